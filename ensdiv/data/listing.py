"""Which files of a folder are images, and the id that each has on every machine."""

import os
import unicodedata
from collections.abc import Collection, Iterable
from pathlib import Path

from PIL import Image

from ensdiv.errors import UserError

_READ = (
    "jpg jpeg jpe jfif mpo png apng webp avif avifs tif tiff gif bmp dib ppm pgm pbm pnm pfm "
    "jp2 j2k j2c jpc jpf jpx tga icb vda vst sgi rgb rgba bw pcx dcx qoi psd ras dds blp ftc ftu "
    "fit fits fli flc gbr ico icns cur im msp pcd pxr xbm xpm"
)
EXTENSIONS = frozenset(f".{extension}" for extension in _READ.split())
"""Of every format that Pillow decodes by itself. Asking it would import all of its plugins."""

_UNREAD = frozenset(
    {".heic", ".heif", ".jxl", ".exr", ".dcm", ".dng", ".cr2", ".cr3", ".nef", ".arw"}
)
_SIDECARS = frozenset({".txt", ".json", ".xml", ".csv", ".parquet", ".npy"})
"""There may be one for each photo, so they are not opened."""
_SIGNED = ("JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP")
"""Formats whose first bytes leave no doubt."""


def image_id(folder: str, name: str) -> str | None:
    """`folder` is empty or ends in a slash. A hidden file, or one that is no image, has no id."""
    dot = name.rfind(".")
    if name[dot:].lower() not in EXTENSIONS or name[0] == ".":
        return None
    # macOS stores accents decomposed; an id must not depend on that.
    return unicodedata.normalize("NFC", folder + name[:dot])


def list_images(folder: Path) -> dict[str, str]:
    """The path of each image below `folder`, by id."""
    return list_files(folder)[0]


def list_files(folder: Path) -> tuple[dict[str, str], list[Path]]:
    """The images by id, and all other files. Hidden files and folders are passed over."""
    images: dict[str, str] = {}
    others = []

    def walk(inner: str, prefix: str) -> None:
        with os.scandir(inner) as entries:
            for entry in entries:
                name, path = entry.name, entry.path
                if name[0] == ".":
                    continue
                if entry.is_dir():
                    walk(path, f"{prefix}{name}/")
                    continue
                id = image_id(prefix, name)
                if id is None:
                    others.append(path)
                elif images.setdefault(id, path) != path:
                    raise UserError(
                        f"{images[id]} and {path} differ only in extension, so they would count "
                        "as one image. Rename or remove one."
                    )

    walk(str(folder), "")
    return images, list(map(Path, sorted(others)))


def refuse_unread(others: Iterable[Path], folder: Path, ids: Collection[str]) -> None:
    """Raise for a photo among the `others`, but not for a listed one's original or backup."""
    for path in others:
        if path.suffix.lower() in _SIDECARS:
            continue
        bare = path.relative_to(folder).with_suffix("")
        names = (bare, bare.parent / bare.stem)
        if any(unicodedata.normalize("NFC", name.as_posix()) in ids for name in names):
            continue
        if not path.exists():
            raise UserError(f"{path} is a link to nothing. Mend or remove it.")
        if path.suffix.lower() in _UNREAD:
            raise UserError(
                f"{path} is in a format that Pillow does not read. Convert the {path.suffix} "
                f"files to PNG or JPEG, or move them out of {folder}."
            )
        if format := _format_of(path):
            raise UserError(
                f"{path} is a {format} image, but is not named as one. Add .{format.lower()} to "
                f"the names of such files, or move them out of {folder}."
            )


def _format_of(path: Path) -> str | None:
    if not path.is_file():  # Opening a pipe would wait for ever.
        return None
    try:
        with Image.open(path, formats=_SIGNED) as image:
            return image.format
    except (OSError, Image.DecompressionBombError):
        return None
