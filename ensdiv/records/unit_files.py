"""The columns of a unit's Parquet files. A file that lacks values raises `ValueError`."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def key_columns(subjects: list[str], start: int, count: int) -> dict:
    """The key columns of a table with a row for each subject and image, subject by subject."""
    codes = np.arange(len(subjects), dtype="i4").repeat(count)
    return {
        "subject": pa.DictionaryArray.from_arrays(codes, subjects),
        "image": np.tile(np.arange(start, start + count, dtype="i4"), len(subjects)),
    }


def footer(path: Path) -> dict[bytes, bytes]:
    return pq.read_metadata(path).metadata or {}


def read_scores(file: pq.ParquetFile, kind: Any) -> pa.Table:
    names = ["checksum", *(column.name for column in fields(kind))]
    table = file.read(names, use_threads=False).select(names)
    if len(table) != file.metadata.num_rows or any(c.null_count for c in table.columns):
        raise ValueError("it lacks values")
    if table["checksum"].type != pa.uint32():
        raise ValueError("it misstates a type")
    return table


def read_logits(file: pq.ParquetFile) -> np.ndarray:
    # In small batches, Arrow's list decoding stays in cache and takes half the time.
    batches = file.iter_batches(256, columns=["logits"], use_threads=False)
    flat = np.concatenate([batch["logits"].flatten().to_numpy() for batch in batches])
    if len(flat) != file.metadata.num_rows * getattr(file.schema_arrow.types[-1], "list_size", 0):
        raise ValueError("it lacks values")
    return flat
