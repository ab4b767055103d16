"""What a label file says, in any format, before it is paired with the photos."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from ensdiv.data.listing import image_id
from ensdiv.data.name_files import NAME_FILES
from ensdiv.data.text import plain_name
from ensdiv.errors import UserError
from ensdiv.records.boxes import OBJECT

SUFFIXES = (".txt", ".xml", ".json")
"""Of the formats that have a file for each image."""


class Entry(NamedTuple):
    """One labelled image."""

    id: str
    """Its path, spelled as a photo's id."""
    size: tuple[int, int] | None = None
    """The height and the width, if the labels state them."""
    fields: Mapping[str, Any] = {}
    """What `--group` and `--slice` can name."""


class Thing(NamedTuple):
    """An object of a format that names its classes."""

    image: str
    name: str | None
    """None for a region in which no class is judged."""
    corners: Sequence[float]
    crowd: bool = False


@dataclass(frozen=True)
class Annotations:
    images: dict[str, Entry]
    """By the `image_id` of a result file, or else by the label file's path."""
    holders: list[str]
    rows: np.ndarray
    """Every `OBJECT`, with the image of each in `holders`."""
    names: tuple[str, ...]
    category_ids: np.ndarray
    """What a result file calls each class."""
    form: str
    """How the format writes a box, for messages."""
    slices: tuple[str, ...] = ()
    """The fields that are slices unless the user names others."""
    optional: frozenset[str] = frozenset()
    """The classes that the format's own benchmark does not judge."""
    notes: list[str] = field(default_factory=list)


CORNERS = "left, top, right and bottom in pixels"


def of_things(
    images: dict[str, Entry], things: Sequence[Thing], usual: Sequence[str] = ()
) -> Annotations:
    """The `usual` classes come first, and any others in the order of the alphabet, all from 1."""
    found = sorted({thing.name for thing in things if thing.name is not None})
    spellings = {plain_name(name): name for name in reversed([*usual, *found])}
    labels = {name: i for i, name in enumerate(dict.fromkeys(map(plain_name, [*usual, *found])))}
    holders, rows = [], []
    for image, name, (left, top, right, bottom), crowd in things:
        for label in labels.values() if name is None else [labels[plain_name(name)]]:
            width, height = right - left, bottom - top
            holders.append(image)
            rows.append(((left, top, width, height), width * height, label, crowd))
    names = tuple(spellings[name] for name in labels)
    ids = np.arange(1, len(names) + 1)
    return Annotations(images, holders, np.array(rows, OBJECT), names, ids, CORNERS)


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    except ValueError as error:
        raise UserError(f"{path} is not a whole JSON file ({error}). Correct it.") from error


def files_in(folder: Path, suffix: str) -> dict[str, Entry]:
    """A folder that has a file for each image: by the path of each, with that image's id."""
    paths: Iterable[Path] = (p for p in folder.rglob("[!.]*") if p.suffix.lower() == suffix)
    return {
        str(path): Entry(id_of(path.relative_to(folder).with_suffix(".jpg")))
        for path in sorted(paths)
        if path.name.lower() not in NAME_FILES and not path.name.lower().startswith("readme")
    }


def id_of(file_name: object) -> str:
    name = PurePosixPath(str(file_name).replace("\\", "/"))
    return image_id("" if name.name == str(name) else f"{name.parent}/", name.name) or str(name)
