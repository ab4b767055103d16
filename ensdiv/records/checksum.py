"""Parquet files in which any damaged bit shows.

Parquet's own checksums cover neither the footer nor the pages' headers. A seal is the CRC-32 of
all other bytes of the file, kept in the footer's metadata, where other readers pass over it.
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
    """The caller has checked `is_foreign`. Millions of units would be too many for a journal."""
    metadata = {**(table.schema.metadata or {}), b"seal": _MARK + b"0" * _DIGITS}
    sink = pa.BufferOutputStream()
    pq.write_table(
        table.replace_schema_metadata(metadata), sink, write_page_checksum=True, **options
    )
    parts = _around_seal(sink.getvalue())
    assert parts is not None
    before, _, after = parts
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.writelines([before, _seal(before, after), after])


@contextmanager
def verified(path: Path) -> Iterator[pq.ParquetFile]:
    """Raises one of `DAMAGE`. A file without a seal has only its pages' checksums."""
    content = pa.py_buffer(path.read_bytes())
    if parts := _around_seal(content):
        before, seal, after = parts
        if seal != _seal(before, after):
            raise ValueError("its checksum differs")
    reader = pa.BufferReader(content)
    with pq.ParquetFile(reader, pre_buffer=False, page_checksum_verification=not parts) as file:
        yield file


def is_foreign(path: Path) -> bool:
    """Whether something is there that has neither a seal nor a fingerprint, and is no wreck."""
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


def _around_seal(content: pa.Buffer) -> tuple[memoryview, bytes, memoryview] | None:
    view = memoryview(content)
    footer = max(0, len(view) - 8 - int.from_bytes(view[-8:-4], "little"))
    if (mark := bytes(view[footer:]).rfind(_MARK)) < 0:
        return None
    start = footer + mark + len(_MARK)
    return view[:start], bytes(view[start : start + _DIGITS]), view[start + _DIGITS :]


def _seal(before: memoryview, after: memoryview) -> bytes:
    return b"%08x" % zlib.crc32(after, zlib.crc32(before))
