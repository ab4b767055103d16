"""Pascal VOC's XML: a file for each image."""

from xml.etree import ElementTree

from ensdiv.errors import UserError
from ensdiv.tasks.detection.labels.annotations import Annotations, Entry, Thing, of_things


def read_voc(files: dict[str, Entry]) -> Annotations:
    """The file's own name pairs it, as in VOC's devkit. Its `filename` is often out of date."""
    images, things = {}, []
    for file, entry in files.items():
        try:
            root = ElementTree.parse(file).getroot()
            if root.tag != "annotation":
                raise ValueError(f"it holds <{root.tag}>, and not <annotation>")
            height, width = (
                int(float(root.findtext(f"size/{side}") or 0)) for side in ("height", "width")
            )
            images[file] = entry._replace(size=(height, width) if height and width else None)
            things += [_thing(file, element) for element in root.findall("object")]
        except (ElementTree.ParseError, ValueError, LookupError, OSError) as error:
            raise UserError(f"{file} is not a Pascal VOC file: {error}. Correct it.") from error
    return of_things(images, things)


def _thing(file: str, element: ElementTree.Element) -> Thing:
    """Pixels count from 1, and both ends belong to the box. A difficult object is not judged."""

    def text(path: str) -> str:
        if found := (element.findtext(path) or "").strip():
            return found
        raise ValueError(f"an object lacks {path}")

    left, top, right, bottom = (
        float(text(f"bndbox/{s}")) for s in ("xmin", "ymin", "xmax", "ymax")
    )
    difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "true")
    return Thing(file, text("name"), (max(left - 1, 0), max(top - 1, 0), right, bottom), difficult)
