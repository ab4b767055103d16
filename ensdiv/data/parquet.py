"""Hugging Face's Parquet files: a column of `{bytes, path}` images, and one of labels."""

import json
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from ensdiv.data.listing import image_id
from ensdiv.errors import UserError
from ensdiv.records.checksum import DAMAGE

SUFFIX = ".parquet"
_NUMBERED = re.compile(r"(.+?)-(\d+)-of-(\d+)")
_WITH_WNID = re.compile(r"(.+)_(n\d{8})")
_LABEL_COLUMNS = ("label", "labels", "cls", "class", "fine_label")


class ImageRow(NamedTuple):
    path: Path
    number: int
    name: str
    """The file name without extension."""
    label: int | str | None


def holds_images(path: Path) -> bool:
    with _open(path) as file:
        return _image_column(file) is not None


def one_split(paths: Sequence[Path], wanted: str = "val") -> list[Path]:
    """All the files of the only split, or of the one whose name starts with `wanted`."""
    splits: dict[str, list[Path]] = {}
    for path in sorted(paths):
        named = _NUMBERED.match(path.stem)
        split = path.with_name(named[1]) if named else path.parent
        splits.setdefault(str(split), []).append(path)
    names = [name for name in splits if len(splits) == 1 or Path(name).name.startswith(wanted)]
    if len(names) != 1:
        raise UserError(
            f"The Parquet files are of several splits: {', '.join(splits)}. Give one file, or a "
            "folder that holds those of one split."
        )
    chosen = splits[names[0]]
    matches = filter(None, (_NUMBERED.match(path.stem) for path in chosen))
    totals = {int(named[3]) for named in matches}
    numbers = [int(path.stem) for path in chosen if path.stem.isdecimal()]
    if len(numbers) > 1:  # as in 0000.parquet
        totals.add(max(numbers) + 1 - min(1, *numbers))
    if totals and totals != {len(chosen)}:
        raise UserError(
            f"{chosen[0].parent} holds {len(chosen)} Parquet files such as {chosen[0].name}, but "
            f"their names say that there are {max(totals)}. Download the whole split, or give one "
            "file."
        )
    return chosen


def read_rows(paths: Sequence[Path]) -> tuple[list[ImageRow], list[str] | None]:
    """Every row without its image, and the names that numbered labels stand for."""
    tables = [_read_table(path) for path in paths]
    for path, (_, names) in zip(paths, tables, strict=True):
        if names != tables[0][1]:
            raise UserError(
                f"{paths[0]} and {path} name their classes differently. Give the Parquet files "
                "of one data set."
            )
    return _without_wnids([row for rows, _ in tables for row in rows]), tables[0][1]


def column_names(path: Path) -> list[str]:
    with _open(path) as file:
        return [name for name in file.schema_arrow.names if name != _image_column(file)]


def other_columns(path: Path) -> list[str]:
    """The names of the columns that hold neither images nor labels."""
    names = column_names(path)
    label = next((name for name in _LABEL_COLUMNS if name in names), None)
    return [name for name in names if name != label and not name.startswith("__index_level")]


def read_column(path: Path, name: str) -> list[str]:
    """Each row's value as text, which is empty where it has none."""
    with _open(path) as file:
        values, names = _values(file, name), _value_names(file, name)
        odd = set(map(type, values)) & {list, dict, bytes}
        if odd:
            raise UserError(
                f"The column {name!r} of {path} holds a {odd.pop().__name__}. Name a column that "
                "has one word or number for each image."
            )
        known = dict(enumerate(names or ())) | {None: ""}
        return ["" if v != v else str(known.get(v, v)).strip() for v in values]  # NaN is no value.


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
            if start != first:
                raise ValueError(f"row group {group} has another length than its footer says")
        if first <= max(rows):
            raise ValueError(f"its row groups end at row {first}")


def _read_table(path: Path) -> tuple[list[ImageRow], list[str] | None]:
    with _open(path) as file:
        image, schema = _image_column(file), file.schema_arrow
        if image is None:
            raise UserError(
                f"{path} has no column of images, only {', '.join(schema.names)}. Give Parquet "
                "files that hold each image's bytes and path, as Hugging Face's do."
            )
        paths = file.read([f"{image}.path"])[image].flatten()[0].to_pylist()
        column = next((name for name in _LABEL_COLUMNS if name in schema.names), None)
        labels = _values(file, column) if column else [None] * len(paths)
        if len(paths) != file.metadata.num_rows or {type(p) for p in paths} - {str, type(None)}:
            raise ValueError("its images' paths are not as its footer says")
        names = _value_names(file, column)
    odd = set(map(type, labels)) - {int, str, type(None)}
    if odd:
        raise UserError(
            f"The column {column!r} of {path} holds a {odd.pop().__name__}. Each image needs one "
            "class, as a whole number or a name."
        )
    labels = [None if label == -1 else label for label in labels]  # as in a test split
    rows = [
        ImageRow(path, i, _name(name) if name else f"{path.stem}-{i}", label)
        for i, (name, label) in enumerate(zip(paths, labels, strict=True))
    ]
    return rows, names


def _values(file: pq.ParquetFile, column: str) -> list[Any]:
    values = file.read([column])[column].to_pylist()
    if len(values) != file.metadata.num_rows:
        raise ValueError(f"its column {column} has another length than its footer says")
    return values


def _value_names(file: pq.ParquetFile, column: str | None) -> list[str] | None:
    """What a column's numbers stand for, if the file says."""
    about = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", b"{}"))
    feature = about.get("info", {}).get("features", {}).get(column)
    return feature.get("names") if isinstance(feature, dict) else None


def _name(path: str) -> str:
    name = PureWindowsPath(path).name  # which takes both kinds of slash
    return image_id("", name) or unicodedata.normalize("NFC", name)


def _without_wnids(rows: list[ImageRow]) -> list[ImageRow]:
    """ImageNet's files end each image's name in its wnid, and have words as their class names."""
    found = list(filter(None, (_WITH_WNID.fullmatch(row.name) for row in rows)))
    if len(found) < len(rows):
        return rows
    pairs = {(row.label, match[2]) for row, match in zip(rows, found, strict=True)}
    labels, wnids = {label for label, _ in pairs}, {wnid for _, wnid in pairs}
    agree = None not in labels and len(labels) == len(wnids) == len(pairs)
    return [
        row._replace(name=match[1], label=match[2] if agree else row.label)
        for row, match in zip(rows, found, strict=True)
    ]


def _image_column(file: pq.ParquetFile) -> str | None:
    for field in file.schema_arrow:
        if pa.types.is_struct(field.type) and {"bytes", "path"} <= {f.name for f in field.type}:
            return field.name
    return None


@contextmanager
def _open(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(
            path, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        ) as file:
            yield file
    except DAMAGE as error:
        raise UserError(
            f"{path} is not a whole Parquet file ({error}). Download it again."
        ) from error
