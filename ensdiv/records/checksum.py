"""Parquet files with a checksum of the whole file.

Parquet's own checksums cover neither the footer nor the pages' headers. Ours is the CRC-32 of all
other bytes of the file. It is kept in the footer's metadata, under the key `seal`.
"""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ensdiv.storage import replacing

DAMAGE = (OSError, pa.ArrowException, ValueError, LookupError, TypeError)
"""What reading a damaged Parquet file raises. A footer can misstate any name, type or length."""

_MARK, _DIGITS = b"crc32 of the rest: ", 8


def write(path: Path, table: pa.Table, **options: Any) -> None:
    """Write a table with its checksum. The caller must have checked `is_foreign`."""
    metadata = {**(table.schema.metadata or {}), b"seal": _MARK + b"0" * _DIGITS}
    sink = pa.BufferOutputStream()
    pq.write_table(
        table.replace_schema_metadata(metadata), sink, write_page_checksum=True, **options
    )
    parts = _around_checksum(sink.getvalue())
    assert parts is not None
    before, _, after = parts
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.writelines([before, _checksum(before, after), after])


@contextmanager
def verified(path: Path) -> Iterator[pq.ParquetFile]:
    """Open a file, or raise one of `DAMAGE`. One without our checksum has only its pages'."""
    content = pa.py_buffer(path.read_bytes())
    if parts := _around_checksum(content):
        before, stored, after = parts
        if stored != _checksum(before, after):
            raise ValueError("its checksum differs")
    reader = pa.BufferReader(content)
    with pq.ParquetFile(reader, pre_buffer=False, page_checksum_verification=not parts) as file:
        yield file


def is_foreign(path: Path) -> bool:
    """Whether the user's own file is there: one with no checksum or fingerprint, and undamaged."""
    if not path.is_file():
        return os.path.lexists(path)
    try:
        if {b"seal", b"fingerprint"} & (pq.read_metadata(path).metadata or {}).keys():
            return False
        with verified(path) as file:
            file.read()
    except DAMAGE:
        with path.open("rb") as file:
            return not b"PAR1".startswith(file.read(4).rstrip(b"\0"))
    return True


def _around_checksum(content: pa.Buffer) -> tuple[memoryview, bytes, memoryview] | None:
    view = memoryview(content)
    footer = max(0, len(view) - 8 - int.from_bytes(view[-8:-4], "little"))
    mark = bytes(view[footer:]).rfind(_MARK)
    if mark < 0:
        return None
    start = footer + mark + len(_MARK)
    return view[:start], bytes(view[start : start + _DIGITS]), view[start + _DIGITS :]


def _checksum(before: memoryview, after: memoryview) -> bytes:
    return b"%08x" % zlib.crc32(after, zlib.crc32(before))
