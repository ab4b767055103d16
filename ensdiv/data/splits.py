"""The photos of a YOLO data set, as its data.yaml lists them."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from ensdiv.data.listing import image_id, list_files, refuse_unread
from ensdiv.data.name_files import read_yaml
from ensdiv.data.text import read_lines
from ensdiv.errors import UserError

SPLITS = ("val", "valid", "validation", "test", "train")
"""The first that a data set has is judged. CVAT calls a whole export `train`."""


def split_of(
    path: Path, root: Path | None = None, splits: tuple[str, ...] = SPLITS
) -> tuple[str, dict[str, str]]:
    """The split's name, and its files by their ids below the data set's `root`."""
    document = read_yaml(path)
    split = next((name for name in splits if document.get(name)), None)
    if not split:
        wanted = "`val`, `test` or `train`" if splits == SPLITS else f"`{splits[0]}`"
        raise UserError(f"{path} has no {wanted}. Give the folder of the photos.")
    stated = path.parent / str(document.get("path") or "")
    roots = [root] if root else [stated, path.parent, path.parent / stated.name]
    entries, files = document[split], dict[str, str]()
    for entry in entries if isinstance(entries, list) else [entries]:
        base, place = found_below(str(entry), roots, path)
        for file in _files(place, base):
            folder, name = os.path.split(os.path.relpath(file, base))
            folders = "".join(f"{part}/" for part in Path(folder).parts if part != "..")
            if id := image_id(folders, name):
                files[id] = file
    if not files:
        raise UserError(f"The `{split}` set of {path} holds no images. Give the folder of photos.")
    return split, files


def _files(place: Path, root: Path) -> Iterator[str]:
    """Of a folder, or of a text file that lists them."""
    if place.is_dir():
        images, others = list_files(place)
        refuse_unread(others, place, images)
        yield from images.values()
    else:
        for line in filter(str.strip, read_lines(place)):
            yield str(found_below(line.strip(), [place.parent, root], place)[1])


def found_below(written: str, roots: list[Path], where: Path) -> tuple[Path, Path]:
    """The root and the place of a path. Tools write it from other folders, and other machines.

    So its first folders are dropped until it is found, but never its last.
    """
    parts = PurePosixPath(written.replace("\\", "/")).parts or (".",)
    # Roboflow writes ../valid/images for what lies beside the file, so that is tried first.
    inside = [parts[1:]] if parts[0] == ".." else []
    for end in (*inside, parts, *(parts[start:] for start in range(1, len(parts) - 1))):
        for root in roots:
            if root.joinpath(*end).exists():
                return root, root.joinpath(*end)
    raise UserError(f"{where} names {written}, which is not there. Correct that path.")
