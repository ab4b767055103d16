"""Read a gzip file from any offset, resuming from places that an earlier read has passed.

No library fits. `gzip` and isal inflate from the start again for each condition. indexed_gzip has
half the speed. rapidgzip is as fast, but refuses a file that ends in padding. Both of the last two
can read a file that is cut short without an error.
"""

import io
import zlib
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from ensdiv.data.files import archive_stamp
from ensdiv.errors import UserError

MAGIC = b"\x1f\x8b"
SPACING = 128 << 20
"""Inflated bytes between remembered places. Each takes 40 kB, so 66 GB take about 20 MB."""
_BLOCK, _GZIP = 1 << 18, 16 + zlib.MAX_WBITS


def inflate(path: Path, start: int = 0) -> io.BufferedReader:
    """The inflated bytes from `start` on."""
    return io.BufferedReader(_Stream(_blocks(path, start)), _BLOCK)


def cut_short(path: Path) -> UserError:
    return UserError(f"{path} is cut short. Finish its download, or download it again.")


@lru_cache(maxsize=16)
def _places(path: Path, stamp: tuple[int, int]) -> dict[int, tuple[int, int, Any]]:
    """The offset in the inflated bytes, the offset in the file, and zlib's state there."""
    return {0: (0, 0, zlib.decompressobj(_GZIP))}


def _blocks(path: Path, start: int) -> Iterator[memoryview]:
    places = _places(path, archive_stamp(path))
    done, offset, state = places[max(i for i, at in places.copy().items() if at[0] <= start)]
    state = state.copy()
    with path.open("rb") as file:
        file.seek(offset)
        while data := file.read(_BLOCK):
            while data:
                if state.eof:  # A file may be several gzip streams in a row, and end in padding.
                    data = data.lstrip(b"\0")
                    if not data:
                        break
                    state = zlib.decompressobj(_GZIP)
                try:
                    block = state.decompress(data)
                except zlib.error as error:
                    raise UserError(f"{path} is damaged ({error}). Download it again.") from error
                data, done = state.unused_data, done + len(block)
                if block and done > start:
                    yield memoryview(block)[max(0, start - done + len(block)) :]
            if done // SPACING not in places and not state.eof:
                places[done // SPACING] = (done, file.tell(), state.copy())
    if not state.eof:
        raise cut_short(path)


class _Stream(io.RawIOBase):
    def __init__(self, blocks: Iterator[memoryview]) -> None:
        self._blocks, self._rest = blocks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or next(self._blocks, self._rest)
        count = min(len(buffer), len(rest))
        buffer[:count], self._rest = rest[:count], rest[count:]
        return count
