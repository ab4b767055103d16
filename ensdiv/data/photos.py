"""Find photos, label them, and put them in the one seeded order that every run uses."""

import hashlib
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ensdiv.data.decode import read_photo
from ensdiv.errors import UserError

EXTENSIONS = frozenset({".jpg", ".jpeg", ".png", ".bmp", ".webp", ".ppm", ".tif", ".tiff"})


@dataclass(frozen=True, slots=True)
class Photo:
    id: str
    """`<class folder>/<file name without extension>`: the same on every machine."""
    path: Path

    @property
    def class_name(self) -> str:
        """The first folder below the root, or nothing for a photo that lies in the root."""
        return self.id.partition("/")[0] if "/" in self.id else ""

    @property
    def key(self) -> int:
        """63 bits that decide this photo's random corruptions."""
        return _hash(self.id) >> 1


def find_photos(folder: str | Path) -> list[Photo]:
    """Every image below `folder`, sorted by id. Hidden files and folders are passed over."""
    folder = Path(folder)
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. Give a folder of photos.")
    files = list_images(folder)
    if not files:
        raise UserError(f"{folder} holds no images ({', '.join(sorted(EXTENSIONS))}).")
    return [Photo(id, Path(files[id])) for id in sorted(files)]


def first_pixels(data: str | Path, count: int) -> np.ndarray:
    """uint8[up to `count`, 224, 224, 3], from any form of `--data`."""
    return np.stack([read_photo(photo.path) for photo in sample(find_photos(data), 0, count)])


def list_images(folder: Path) -> dict[str, str]:
    """The path of each image below `folder`, by id."""
    files: dict[str, str] = {}
    for id, path in _walk(str(folder), ""):
        if files.setdefault(id, path) != path:
            raise UserError(
                f"{files[id]} and {path} differ only in extension, so they would count as one "
                "image. Rename or remove one."
            )
    return files


def sample(photos: Sequence[Photo], seed: int = 0, limit: int | None = None) -> list[Photo]:
    """Deal one photo of every class, then a second, and so on, and keep the first `limit`.

    Places come from hashes of the ids, so no library's random stream or folder order matters.
    """
    if limit is not None and limit < 1:
        raise UserError(f"--limit is {limit}, but it must be 1 or more.")
    dealt: Counter[str] = Counter()
    places = {}
    for photo in sorted(photos, key=lambda photo: _hash(f"{seed}/{photo.id}")):
        turn = dealt[photo.class_name]
        dealt[photo.class_name] += 1
        places[photo.id] = (turn, _hash(f"{seed}/{turn}/{photo.class_name}"))
    return sorted(photos, key=lambda photo: places[photo.id])[:limit]


def class_indices(
    photos: Sequence[Photo], classes: int, names: Sequence[str] | None
) -> dict[str, int]:
    """Map class folders to a head's outputs: by `names`, such as wnids, or in sorted order."""
    if loose := next((photo for photo in photos if not photo.class_name), None):
        raise UserError(
            f"{loose.path} is in no class folder, so it has no label. Arrange the photos as "
            "<class>/<file>, such as n01440764/photo.jpg."
        )
    folders = sorted({photo.class_name for photo in photos})
    if names is not None:
        index = {name.lower(): i for i, name in enumerate(names)}
        if stray := [name for name in folders if name.lower() not in index]:
            raise UserError(
                f"The folder {stray[0]!r} is not one of the members' {classes:,} classes, such as "
                f"{names[0]}. Give the folder that directly holds the class folders."
            )
        return {name: index[name.lower()] for name in folders}
    if len(folders) != classes:
        raise UserError(
            f"The members have {classes:,} classes, but the photos are in {len(folders):,} class "
            "folders. A head that is not ImageNet-1k's needs photos of each of its classes."
        )
    if folders != sorted(folders, key=_natural):
        raise UserError(
            "torchvision and timm sort these class folders differently, so their labels are "
            "ambiguous. Put each class's zero-padded index first in its name, as in 02_car."
        )
    return {name: i for i, name in enumerate(folders)}


def labels_of(photos: Sequence[Photo], indices: dict[str, int]) -> np.ndarray:
    return np.array([indices[photo.class_name] for photo in photos], dtype=np.int64)


def _walk(folder: str, prefix: str) -> Iterator[tuple[str, str]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            stem, dot, extension = entry.name.rpartition(".")
            if entry.name.startswith("."):
                continue
            if entry.is_dir():
                yield from _walk(entry.path, f"{prefix}{entry.name}/")
            elif (dot + extension).lower() in EXTENSIONS:
                # macOS stores accents decomposed; an id must not depend on that.
                yield unicodedata.normalize("NFC", prefix + stem), entry.path


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(os.fsencode(text), digest_size=8).digest(), "big")


def _natural(name: str) -> list[int | str]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name.lower())]
