"""An image's bytes, whether it is a file of its own or lies inside a tar or a Parquet file."""

import os
import tempfile
import threading
import weakref
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ensdiv.errors import UserError
from ensdiv.native.library import call

_FIRST_READ = 1 << 16
"""Bytes: more than an ImageNet-C file, and few enough for malloc not to map new pages."""


class Unreadable(UserError):
    """An error in one image, which `--skip-unreadable` may leave out."""

    def with_way_out(self) -> UserError:
        return UserError(f"{self} Or give --skip-unreadable, to leave such photos out.")


class Packed(NamedTuple):
    """An image inside an archive."""

    archive: "InPlace | Spool"
    id: str
    place: int
    """Its offset in a tar, or its row in a Parquet file."""
    size: int = 0
    whole: bool = False
    """Whether it looked like a whole ImageNet-C image when its tar was indexed."""

    def __str__(self) -> str:
        return f"{self.archive.name}/{self.id}"


class Box(NamedTuple):
    """A rectangle in pixels. `right` and `bottom` are exclusive."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def checksum(self) -> int:
        return zlib.crc32(repr(tuple(self)).encode())


class Crop(NamedTuple):
    """A part of an image. Its bytes are the whole image's."""

    file: str | Packed
    box: Box

    def __str__(self) -> str:
        return str(self.file)


File = str | Packed | Crop


def whole(file: File) -> str | Packed:
    return file.file if isinstance(file, Crop) else file


def checksum(file: File, data: bytes) -> int:
    """The CRC-32 of a file's bytes. A crop's box is XORed in, so that it can be removed again."""
    return zlib.crc32(data) ^ (file.box.checksum if isinstance(file, Crop) else 0)


def read(file: File) -> bytes:
    file = whole(file)
    if not isinstance(file, str):
        handle, offset, size = file.archive.span(file.place, file.size)
        return os.pread(handle, size, offset)
    # Each system call hands over the GIL, and `open(file).read()` makes more of them.
    try:
        handle = os.open(file, os.O_RDONLY)
        try:
            data = os.read(handle, _FIRST_READ)
            while more := os.read(handle, 4 * len(data)):
                data += more
            return data
        finally:
            os.close(handle)
    except OSError as error:
        raise _cannot_read(file, error) from error


def stamp(file: File) -> tuple[int, ...]:
    """The size and modification time of a file. In an archive: the archive's, and the offset."""
    file = whole(file)
    if not isinstance(file, str):
        return (*file.archive.stamp, file.place)
    try:
        status = os.stat(file)  # noqa: PTH116 (no Path objects for millions of files)
    except OSError as error:
        raise _cannot_read(file, error) from error
    return status.st_size, status.st_mtime_ns


def stamps(files: Sequence[File]) -> list[Sequence[int]]:
    """The `stamp` of each file. Loose files are handled in one call that releases the GIL."""
    found = np.empty((len(files), 2), np.int64)
    call("stamp_files", paths_of(files), len(files), found)
    taken: list[Sequence[int]] = [*found.tolist()]
    for row in np.flatnonzero(found[:, 0] < 0).tolist():
        taken[row] = stamp(files[row])
    return taken


def paths_of(files: Sequence[File]) -> bytes:
    """The paths as consecutive C strings. A crop or an image in an archive has an empty one."""
    paths = [file if isinstance(file, str) and "\0" not in file else "" for file in files]
    return os.fsencode("\0".join(paths))


def archive_stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


class InPlace:
    """An archive whose images can be read where they lie."""

    def __init__(self, path: Path, name: str) -> None:
        self.name, self.stamp = name, archive_stamp(path)
        self._handle = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._handle)

    def span(self, place: int, size: int) -> tuple[int, int, int]:
        """An open file, and the offset and the size of an image in it."""
        return self._handle, place, size


class Spool:
    """Some images of an archive that can only be read front to back, as a compressed one.

    The first read copies them to a nameless temporary file, which is gone with this object.
    """

    def __init__(
        self, path: Path, name: str, contents: Callable[[], Iterable[tuple[int, bytes]]]
    ) -> None:
        self.name, self.stamp, self._contents = name, archive_stamp(path), contents
        self._lock = threading.Lock()
        self._spans: dict[int, tuple[int, int]] | None = None

    def span(self, place: int, size: int) -> tuple[int, int, int]:
        size, offset = (self._spans or self.fill())[place]
        return self._handle, offset, size

    def fill(self) -> dict[int, tuple[int, int]]:
        with self._lock:
            if self._spans is None:
                self._spans = self._copy()
            return self._spans

    def _copy(self) -> dict[int, tuple[int, int]]:
        spans, offset = {}, 0
        try:
            with tempfile.TemporaryFile(buffering=1 << 20) as file:
                for place, data in self._contents():
                    spans[place] = (len(data), offset)
                    offset += file.write(data)
                file.flush()
                self._handle = os.dup(file.fileno())
        except OSError as error:
            raise UserError(
                f"The images of {self.name} could not be copied to {tempfile.gettempdir()} "
                f"({error}). Free some space there, or set TMPDIR to another folder."
            ) from error
        weakref.finalize(self, os.close, self._handle)
        return spans


def read_ahead(files: Sequence[File]) -> None:
    """If these files are in an archive that must be spooled, start that in the background."""

    def fill(spool: Spool) -> None:
        with suppress(UserError):  # The first read tries again, and reports it.
            spool.fill()

    if isinstance(files[0], Packed) and isinstance(files[0].archive, Spool):
        threading.Thread(target=fill, args=[files[0].archive], daemon=True).start()


def _cannot_read(file: str, error: OSError) -> Unreadable:
    return Unreadable(f"{file} cannot be read: {error.strerror}. Replace or remove it.")
