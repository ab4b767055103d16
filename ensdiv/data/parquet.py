"""Hugging Face's Parquet shards: a column of `{bytes, path}` images, and one of labels."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ensdiv.errors import UserError

SUFFIX = ".parquet"
_SHARD = re.compile(r"(.+?)-(\d+)-of-(\d+)")
_LABEL_COLUMNS = ("label", "labels", "cls", "class", "fine_label")


@dataclass(frozen=True)
class Table:
    """One shard, without its images."""

    paths: list[str | None]
    labels: list[int | str | None]
    class_names: list[str] | None
    """What the numbers among `labels` stand for."""


def holds_images(path: Path) -> bool:
    with _open(path) as file:
        return _image_column(file) is not None


def one_split(shards: Sequence[Path]) -> list[Path]:
    """All the shards of the only split, or of the validation split."""
    splits: dict[str, list[Path]] = {}
    for shard in sorted(shards):
        named = _SHARD.match(shard.stem)
        splits.setdefault(str(shard.with_name(named[1]) if named else shard.parent), []).append(shard)
    names = [name for name in splits if len(splits) == 1 or Path(name).name.startswith("val")]
    if len(names) != 1:
        raise UserError(
            f"The shards are of several splits: {', '.join(splits)}. Give one shard, or a folder "
            "that holds those of one split."
        )
    chosen = splits[names[0]]
    totals = {int(named[3]) for shard in chosen if (named := _SHARD.match(shard.stem))}
    if totals and totals != {len(chosen)}:
        raise UserError(
            f"{chosen[0].parent} holds {len(chosen)} shards such as {chosen[0].name}, but their "
            f"names say that there are {max(totals)}. Download the whole split, or give one shard."
        )
    return chosen


def read_table(path: Path) -> Table:
    with _open(path) as file:
        image, schema = _image_column(file), file.schema_arrow
        if image is None:
            raise UserError(
                f"{path} has no column of images, only {', '.join(schema.names)}. Give shards "
                "that hold each image's bytes and path, as Hugging Face's do."
            )
        paths = file.read([f"{image}.path"])[image].flatten()[0].to_pylist()
        label = next((name for name in _LABEL_COLUMNS if name in schema.names), None)
        if label is None:
            return Table(paths, [None] * len(paths), None)
        kind = schema.field(label).type
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        if not (pa.types.is_integer(kind) or kind in (pa.string(), pa.large_string())):
            raise UserError(
                f"The column {label!r} of {path} holds {kind}. Each image needs one class, as a "
                "number or a name."
            )
        about = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
        names = about.get("info", {}).get("features", {}).get(label, {}).get("names")
        return Table(paths, file.read([label])[label].to_pylist(), names)


def read_images(path: Path, rows: Collection[int]) -> Iterator[tuple[int, bytes]]:
    """The bytes in these rows. Only the row groups that hold some are read, each once."""
    with _open(path) as file:
        image, first = _image_column(file), 0
        for group in range(file.num_row_groups):
            start, first = first, first + file.metadata.row_group(group).num_rows
            if not any(row in rows for row in range(start, first)):
                continue
            for batch in file.iter_batches(64, [group], [f"{image}.bytes"], use_threads=False):
                for row, value in enumerate(batch[0].field(0), start):
                    if row in rows:
                        yield row, value.as_py() or b""
                start += len(batch)


def _image_column(file: pq.ParquetFile) -> str | None:
    for field in file.schema_arrow:
        if pa.types.is_struct(field.type) and {"bytes", "path"} <= {f.name for f in field.type}:
            return field.name
    return None


@contextmanager
def _open(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            yield file
    except (OSError, pa.ArrowException) as error:
        raise UserError(
            f"{path} is not a whole Parquet file ({error}). Download it again."
        ) from error
