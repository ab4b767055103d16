"""Named arrays that another program wrote: an `.npz`, a Parquet table, or `.npy` files."""

import zlib
from collections.abc import Callable
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.lib.npyio import NpzFile

from ensdiv.errors import UserError

NPZ, NPY, PARQUET = ".npz", ".npy", ".parquet"

GROUPS, SLICE = "groups", "slice_"
_PLURALS = {"id": "ids", "label": "labels", "group": GROUPS}
"""A table's column is often named for one row."""


def is_about_images(name: str) -> bool:
    """Whether an array of this name says what the images are, and is not an output."""
    return name.lower() in (*_PLURALS, *_PLURALS.values()) or name.startswith(SLICE)


def companions(path: Path) -> list[Path]:
    """The files, such as `ids.npy`, that describe the images of a bare `.npy` file of outputs."""
    beside = path.parent.glob(f"*{NPY}") if path.suffix.lower() == NPY else ()
    return sorted(file for file in beside if is_about_images(file.stem))


def read_arrays(path: Path, is_wanted: Callable[[str], bool]) -> dict[str, np.ndarray]:
    """The arrays by name. That of an `.npy` file is `logits`, and its `companions` come with it."""
    kind = path.suffix.lower()
    try:
        if kind == PARQUET:
            return _columns(path, is_wanted)
        if kind == NPY:
            files = {"logits": path} | {file.stem: file for file in companions(path)}
            return {name: np.asarray(np.load(file)) for name, file in files.items()}
        with path.open("rb") as file, NpzFile(file, allow_pickle=False) as archive:
            return {name: np.asarray(archive[name]) for name in archive if is_wanted(name)}
    except (BadZipFile, zlib.error, EOFError, ValueError, pa.ArrowException) as error:
        if "Object arrays" in str(error):
            raise UserError(
                f"{path} holds Python objects, which ensdiv never loads. Save plain arrays, as "
                "in ids=np.array(ids, dtype=str)."
            ) from None
        raise UserError(f"{path} is not a whole {kind} file ({error}). Write it again.") from error


def _columns(path: Path, is_wanted: Callable[[str], bool]) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    with pq.ParquetFile(path) as file:
        for heading in file.schema_arrow.names:
            name = heading if heading.startswith(SLICE) else heading.strip().lower()
            name = _PLURALS.get(name, name)
            if name in arrays:
                raise UserError(f"{path} has two columns for {name}. Remove {heading!r}.")
            if is_wanted(name):
                arrays[name] = _as_array(file.read([heading])[0].combine_chunks(), heading, path)
    return arrays


def _as_array(column: pa.Array, heading: str, path: Path) -> np.ndarray:
    """A column of lists becomes a matrix."""
    if column.null_count and not heading.startswith(SLICE):
        raise UserError(f"{path} has rows without a value in {heading!r}. Fill them in.")
    if not pa.types.is_nested(column.type):
        return np.array(["" if value is None else value for value in column.to_pylist()])
    lengths = pc.unique(pc.list_value_length(column)).to_pylist()
    if len(lengths) > 1:
        raise UserError(f"The lists in {heading!r} of {path} differ in length. Write whole rows.")
    return column.flatten().to_numpy(zero_copy_only=False).reshape(len(column), *lengths)
