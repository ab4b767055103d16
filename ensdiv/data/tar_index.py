"""Where each image lies in a tar of ImageNet-C. A tar is walked once, and the index is cached."""

import json
import os
import re
from array import array
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from filelock import FileLock

from ensdiv.conditions import CORRUPTIONS
from ensdiv.console import say
from ensdiv.data import tars
from ensdiv.data.decode import JPEG_END, is_cropped_jpeg
from ensdiv.data.files import InPlace, Packed, Spool, archive_stamp
from ensdiv.data.listing import image_id
from ensdiv.errors import UserError
from ensdiv.formats.frame import IMAGENET_SIZE
from ensdiv.storage import NPZ_ERRORS, digest, replacing

MARKER = "generated.json"
_VERSION = 3
_FOLDER = re.compile(rf"((?:.*/)??(?:{'|'.join(CORRUPTIONS)})/[1-5])/(.*)", re.IGNORECASE)
_OWN_FOLDER = re.compile(r"((?:.*/)??(?!\d+/)[^/]+/\d+)/(.*)")
_COLUMNS = 4
"""An image's place in `ids`, its offset, its size, and whether it looked whole."""


@dataclass(frozen=True)
class TarIndex:
    tar: Path
    cache: Path
    """An `.npz` with an array for each folder, which is loaded only when it is asked for."""
    folders: list[str]
    """Such as `fog/3`, and any other `<name>/<number>`."""
    ids: list[str]
    markers: dict[str, str]
    """The text of each `generated.json`, by its name in the tar."""

    def rows(self, folder: str) -> dict[str, list[int]]:
        """Each image's row of the index, by id."""
        try:
            with np.load(self.cache) as arrays:
                table = arrays[str(self.folders.index(folder))]
        except NPZ_ERRORS as error:
            raise UserError(f"{self.cache} is damaged. Delete it, and try again.") from error
        rows = {self.ids[row[0]]: row for row in table.tolist()}
        if len(rows) < len(table):
            twice = self.ids[np.bincount(table[:, 0]).argmax()]
            raise UserError(f"{self.tar} holds {folder}/{twice} twice. Pack it again.")
        return rows

    def files(self, folder: str, rows: Sequence[list[int]]) -> list[Packed]:
        tar, name = self.tar, str(self.tar / folder)
        archive: InPlace | Spool
        if tars.is_gzip(tar):
            archive = Spool(
                tar, name, lambda: tars.inflate_members(tar, ((r[1], r[2]) for r in rows))
            )
        else:
            archive = InPlace(tar, name)
        return [Packed(archive, self.ids[i], at, size, whole > 0) for i, at, size, whole in rows]


def index_of(tar: Path) -> TarIndex:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ensdiv"
    key = digest(_VERSION, str(tar.resolve()), archive_stamp(tar))
    return _index(tar, home / f"{tar.name}-{key[:16]}.npz")


@lru_cache(maxsize=16)
def _index(tar: Path, cache: Path) -> TarIndex:
    with suppress(*NPZ_ERRORS):  # It may be absent or damaged.
        return _load(tar, cache)
    try:
        cache.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(cache.with_suffix(".lock")).acquire()  # One of several jobs indexes.
    except OSError as error:
        raise UserError(
            f"The index of {tar} cannot be stored in {cache.parent} ({error.strerror}). Set "
            "XDG_CACHE_HOME to a folder that you can write to."
        ) from error
    with lock:
        try:
            return _load(tar, cache)
        except NPZ_ERRORS:
            say(f"Indexing {tar}, once. The index is kept in {cache.parent}.")
            _write(tar, cache)
    return _load(tar, cache)


def _load(tar: Path, cache: Path) -> TarIndex:
    with np.load(cache) as arrays:
        return TarIndex(tar, cache, **json.loads(arrays["about"].tobytes()))


def _write(tar: Path, cache: Path) -> None:
    tables: dict[str, array] = {}
    numbers: dict[str, int] = {}
    markers = {}
    # Every condition repeats the same names, and every image its folder's: parse each once.
    parents: dict[bytes, tuple[str | None, str]] = {}
    known: dict[tuple[str, bytes], int | None] = {}
    for name, offset, data in tars.members(tar):
        parent, _, base = name.rpartition(b"/")
        if parent not in parents:
            parents[parent] = _split(parent)
        folder, below = parents[parent]
        if folder is None:
            if base == MARKER.encode() and data is not None:
                markers[Path(os.fsdecode(name).lstrip("/")).as_posix()] = os.fsdecode(data)
            continue
        number = known.get((below, base), -1)
        if number == -1:
            id = image_id(below, os.fsdecode(base))
            number = known[below, base] = numbers.setdefault(id, len(numbers)) if id else None
        if number is None:
            continue
        if data is None:
            raise UserError(
                f"{os.fsdecode(name)} in {tar} is a link, or far too large. Unpack the tar, or "
                "pack it again with --dereference --hard-dereference."
            )
        if folder not in tables:
            tables[folder] = array("q")
        whole = data.endswith(JPEG_END) and is_cropped_jpeg(data, IMAGENET_SIZE)
        tables[folder].extend((number, offset, len(data), whole))

    about = json.dumps({"folders": list(tables), "ids": list(numbers), "markers": markers})
    arrays: dict = {
        str(i): np.asarray(t).reshape(-1, _COLUMNS) for i, t in enumerate(tables.values())
    }
    with replacing(cache) as scratch, scratch.open("wb") as file:
        np.savez(file, about=np.frombuffer(about.encode(), np.uint8), **arrays)


def _split(parent: bytes) -> tuple[str | None, str]:
    """`./blur/fog/3/n01` is `blur/fog/3` and `n01/`. Hidden folders belong to no condition."""
    parts = [part for part in os.fsdecode(parent).split("/") if part not in ("", ".")]
    path = "".join(f"{part}/" for part in parts)
    found = _FOLDER.fullmatch(path) or _OWN_FOLDER.fullmatch(path)
    if not found or any(part.startswith((".", "__MACOSX")) for part in parts):
        return None, ""
    return found[1], found[2]
