"""Give each photo its labelled objects, from a COCO file or a folder of YOLO text files."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ensdiv.data.columns import Columns, check_slices, without_label_file
from ensdiv.data.label_pairing import pair, photo_sizes, require_all
from ensdiv.data.labelled import LabelledPhotos, parts
from ensdiv.data.listing import image_id
from ensdiv.data.name_files import NAME_FILES, read_names
from ensdiv.data.photos import Photo, find_data
from ensdiv.data.text import read_lines
from ensdiv.errors import UserError
from ensdiv.records.boxes import OBJECT, Truth, cells

MOST_BARE = 0.1
"""The share of photos that may lack a YOLO file. More suggests labels for only a part of them."""


@dataclass(frozen=True, kw_only=True)
class LabelledObjects(LabelledPhotos):
    """A photo's label is the checksum of its objects, so that a run notices when they change."""

    truth: Truth
    image_ids: list[str]
    category_ids: np.ndarray
    """With `image_ids`, by photo: what a COCO result file calls them."""


def label_objects(
    data: str | Path | None,
    labels: str | Path | None,
    class_map: str | Path | None,
    columns: Columns,
    members_classes: Sequence[str] | None = None,
) -> LabelledObjects:
    """Without `data`, the photos are only named. YOLO labels may take the members' classes."""
    if not labels:
        raise UserError(
            "Detectors are judged on labelled objects. Give --labels: a COCO JSON file, or a "
            "folder of YOLO text files."
        )
    photos, notes = find_data(data).photos if data else None, list[str]()
    if not Path(labels).is_dir():
        if class_map:
            raise UserError("A COCO file names its own classes. Leave out --class-map.")
        labelled = _coco(Path(labels), photos, columns, notes)
    elif photos:
        named = (Path(labels, name) for name in NAME_FILES)
        class_map = class_map or next(filter(Path.is_file, named), None)
        names = read_names(Path(class_map)) if class_map else members_classes
        if names and not class_map:
            notes.append(
                f"No file names the classes of {labels}, so they are taken to be the members', "
                f"in that order: 0 is {names[0]}. --class-map gives their own."
            )
        labelled = _yolo(Path(labels), photos, columns, names, notes)
    else:
        raise UserError("YOLO labels are shares of each photo's size. Give the photos as --data.")
    if not len(labelled.truth.counted[0]):
        raise UserError(f"{labels} has no object on these photos. Give their own labels.")
    check_slices(labelled.photos)
    return replace(labelled, notes=(*labelled.notes, *_check_form(labelled.truth, labels)))


def read_coco(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    except ValueError as error:
        raise UserError(f"{path} is not a whole JSON file ({error}). Give COCO's JSON.") from error


def _coco(
    path: Path, photos: list[Photo] | None, columns: Columns, notes: list[str]
) -> LabelledObjects:
    document = read_coco(path)
    try:
        entries = {str(entry["id"]): entry for entry in document["images"]}
        names = {int(kind["id"]): str(kind["name"]) for kind in document["categories"]}
        ids = {key: _id_of(entry["file_name"]) for key, entry in entries.items()}
        sizes = {key: (int(e["height"]), int(e["width"])) for key, e in entries.items()}
        in_order = sorted(entries, key=lambda key: entries[key]["id"])
        holders = [str(a["image_id"]) for a in document["annotations"]]
        rows = np.zeros(len(holders), OBJECT)
        rows[:] = list(map(_object, document["annotations"]))
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise UserError(
            f"{path} is not a COCO label file: {cause}. It needs images (id, file_name, height, "
            "width), categories (id, name) and annotations (image_id, category_id, bbox)."
        ) from error
    if len(set(ids.values())) < len(document["images"]):
        raise UserError(f"{path} lists an image's id or file name twice. List each image once.")
    stray = set(holders) - entries.keys()
    if stray:
        raise UserError(f"{path} has objects in image {min(stray)}, which it lacks. Add it.")
    unlisted = set(rows["label"].tolist()) - names.keys()
    if unlisted:
        raise UserError(
            f"{path} has objects of category {min(unlisted)}, but its categories run from "
            f"{min(names, default=0)} to {max(names, default=0)} without it. Check whether the "
            "class ids are off by one."
        )
    category_ids = np.array(sorted(names), int)
    rows["label"] = np.searchsorted(category_ids, rows["label"])

    known = pair(ids, photos or [Photo(id, "") for id in ids.values()], path, columns, notes)
    require_all(len(photos or ()) - len(known), f"photos are not in {path}", columns, notes)
    keys = [key for key in in_order if key in known]
    for key, size in (
        zip(keys, photo_sizes([known[k] for k in keys]), strict=True) if photos else ()
    ):
        if size not in (None, sizes[key]):
            raise UserError(
                f"{known[key].id} is {size[1]} wide and {size[0]} high, but {path} says "
                f"{sizes[key][1]} and {sizes[key][0]}. Give the photos as they were labelled, "
                "neither resized nor turned by an EXIF tag."
            )
    headings = list(dict.fromkeys(heading for entry in entries.values() for heading in entry))
    columns = columns.among(headings)
    wanted = {name: headings[i] for name, i in columns.places_in(headings, path).items()}

    def texts(key: str) -> dict[str, str]:
        values = {name: entries[key].get(heading) for name, heading in wanted.items()}
        return {name: "" if value is None else str(value) for name, value in values.items()}

    place = {key: row for row, key in enumerate(keys)}
    image = np.array([place.get(key, -1) for key in holders], int)
    order = np.argsort(image, kind="stable")
    truth = Truth(
        cells(rows[order], image[order], len(keys)),
        np.array([sizes[key] for key in keys]),
        np.arange(len(keys)),
        tuple(names[id] for id in sorted(names)),
    )
    absent = parts(
        (truth.names[label] for label in rows["label"][(image < 0) & (rows["crowd"] == 0)]),
        (part for key in entries.keys() - known.keys() for part in columns.slices_in(texts(key))),
    )
    filled = [columns.filled(known[key], texts(key), f"Image {key} of {path}") for key in keys]
    return _labelled(filled, truth, keys, category_ids, notes, absent)


def _object(annotation: dict[str, Any]) -> tuple[Any, ...]:
    left, top, width, height = map(float, annotation["bbox"])
    area = annotation.get("area") or width * height
    return (left, top, width, height), area, annotation["category_id"], annotation.get("iscrowd", 0)


def _yolo(
    folder: Path,
    photos: list[Photo],
    columns: Columns,
    names: Sequence[str] | None,
    notes: list[str],
) -> LabelledObjects:
    """A few photos without a file have no object, as in YOLO's own tools."""
    texts = (p for p in sorted(folder.rglob("[!.]*.[tT][xX][tT]")) if p.name not in NAME_FILES)
    ids = {str(path): _id_of(path.relative_to(folder).with_suffix(".jpg")) for path in texts}
    files = {photo.id: file for file, photo in pair(ids, photos, folder, columns, notes).items()}
    if bare := [photo.id for photo in photos if photo.id not in files]:
        fate = "are left out" if columns.partial else "count as holding no object"
        notes.append(
            f"{len(bare):,} photos, such as {bare[0]}, have no file in {folder}, and so {fate}."
        )
        photos = [photo for photo in photos if photo.id in files or not columns.partial]
    sizes = np.array([size or (1, 1) for size in photo_sizes(photos, upright=True)])
    lines = [list(_lines(Path(files[p.id]))) if p.id in files else [] for p in photos]
    image = np.repeat(np.arange(len(photos)), list(map(len, lines)))
    values = np.array([line for own in lines for line in own]).reshape(-1, 5)
    rows = np.zeros(len(values), OBJECT)
    shares = np.hstack([values[:, 1:3] - values[:, 3:] / 2, values[:, 3:]])
    rows["label"], rows["box"] = values[:, 0], shares * sizes[image][:, [1, 0, 1, 0]]
    rows["area"] = rows["box"][:, 2:].prod(1)
    unpaired = {int(line[0]) for file in ids.keys() - files.values() for line in _lines(Path(file))}
    count = max([int(rows["label"].max(initial=0)), *unpaired]) + 1
    if names and count > len(names):
        raise UserError(
            f"{folder} has objects of class {count - 1}, but the {len(names)} classes count from "
            "0. Check whether the class ids are off by one, or give their names as --class-map."
        )
    if len(bare) > max(1, MOST_BARE * len(photos)) and not columns.partial:
        raise UserError(
            f"{len(bare):,} of the {len(photos):,} photos, such as {bare[0]}, have no file in "
            f"{folder}. Give each an empty file if it holds no object, or give --partial-labels "
            "to leave them out."
        )
    named = tuple(names or map(str, range(count)))
    truth = Truth(cells(rows, image, len(photos)), sizes, np.arange(len(photos)), named)
    stems = [photo.stem for photo in photos]
    photos, absent = without_label_file(photos, columns), parts((named[i] for i in unpaired), ())
    return _labelled(photos, truth, stems, np.arange(len(named)), notes, absent)


def _lines(path: Path) -> Iterable[list[float]]:
    for number, line in enumerate(read_lines(path), 1):
        words = re.findall(r"[^\s,;]+", line)
        if not words:
            continue
        try:
            label, *box = map(float, words)
        except ValueError:
            label, box = -1, []
        if len(box) != 4 or not (0 <= label < 1e5 and label.is_integer()):
            raise UserError(
                f"Line {number} of {path} is not an object. Write its class's number and then its "
                "centre x, centre y, width and height, with decimal points: 0 0.5 0.5 0.2 0.1."
            )
        if max(box) > 1.5:
            raise UserError(
                f"Line {number} of {path} looks like pixels. Divide them by the photo's sides."
            )
        yield [label, *box]


def _id_of(file_name: object) -> str:
    name = PurePosixPath(str(file_name).replace("\\", "/"))
    return image_id("" if name.name == str(name) else f"{name.parent}/", name.name) or str(name)


def _labelled(
    photos: list[Photo],
    truth: Truth,
    keys: list[str],
    classes: np.ndarray,
    notes: list[str],
    absent: set[str],
) -> LabelledObjects:
    labels = dict(zip((photo.id for photo in photos), truth.checksums().tolist(), strict=True))
    return LabelledObjects(
        photos,
        labels,
        notes=tuple(notes),
        truth=truth,
        without_photo=frozenset(absent),
        image_ids=keys,
        category_ids=classes,
    )


def _check_form(truth: Truth, labels: str | Path) -> list[str]:
    """Refuse boxes in the wrong format: many overhang their photos, but none does in another."""
    objects, image = truth.counted
    start, extent = objects["box"][:, :2], objects["box"][:, 2:]
    photo = truth.sizes[image][:, ::-1]
    if not np.isfinite(objects["box"]).all() or (extent < 0).any():
        raise UserError(f"{labels} has a box of a negative or undefined size. Correct it.")

    def outside(first: np.ndarray, last: np.ndarray) -> np.ndarray:
        return ((first < -0.02 * photo) | (last > 1.02 * photo) | (last < first)).any(1)

    if Path(labels).is_dir():
        centre, right = start + extent / 2, "centre x, centre y, width and height"
        forms = {"two corners": (centre, extent), "a corner and a size": (centre, centre + extent)}
    else:
        right = "left, top, width and height in pixels"
        forms = {
            "two corners": (start, extent),
            "a centre and a size": (start - extent / 2, start + extent / 2),
        }
    fitting = [form for form, ends in forms.items() if outside(*ends).mean() <= 0.01]
    if objects["box"].max() <= 1.5:
        raise UserError(f"The boxes in {labels} look like shares of the photo. Write {right}.")
    count = outside(start, start + extent).sum()
    if count < max(3, len(objects) / 20):
        return []
    if fitting:
        raise UserError(
            f"The boxes in {labels} look like {fitting[0]}: read so, all lie on their photos, and "
            f"as they are {count:,} of {len(objects):,} do not. Write {right}."
        )
    return [
        f"{count:,} of the {len(objects):,} boxes in {labels} overhang their photos, where the "
        "ensembles' boxes end. If that is a surprise, check the boxes and the images' sizes."
    ]
