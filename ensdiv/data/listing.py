"""Which files of a folder are images, and the id that each has on every machine."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from ensdiv.errors import UserError

EXTENSIONS = frozenset({".jpg", ".jpeg", ".png", ".bmp", ".webp", ".ppm", ".tif", ".tiff"})


def image_id(folder: str, name: str) -> str | None:
    """`folder` is empty or ends in a slash. A hidden file, or one that is no image, has no id."""
    stem, dot, extension = name.rpartition(".")
    if name.startswith(".") or (dot + extension).lower() not in EXTENSIONS:
        return None
    # macOS stores accents decomposed; an id must not depend on that.
    return unicodedata.normalize("NFC", folder + stem)


def list_images(folder: Path) -> dict[str, str]:
    """The path of each image below `folder`, by id."""
    return list_files(folder)[0]


def list_files(folder: Path) -> tuple[dict[str, str], list[Path]]:
    """The images by id, and all other files. Hidden files and folders are passed over."""
    images: dict[str, str] = {}
    others = []
    for id, path in _walk(str(folder), ""):
        if id is None:
            others.append(Path(path))
        elif images.setdefault(id, path) != path:
            raise UserError(
                f"{images[id]} and {path} differ only in extension, so they would count as one "
                "image. Rename or remove one."
            )
    return images, sorted(others)


def _walk(folder: str, prefix: str) -> Iterator[tuple[str | None, str]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith("."):
                continue
            if entry.is_dir():
                yield from _walk(entry.path, f"{prefix}{entry.name}/")
            else:
                yield image_id(prefix, entry.name), entry.path
