"""Read `--class-map`, which gives the index of each class among a head's outputs."""

import json
import re
from collections.abc import Iterable
from itertools import zip_longest
from pathlib import Path

from ensdiv.data.name_files import YAML, read_names
from ensdiv.data.text import SEPARATORS, WNID, cells, read_lines, whole_number
from ensdiv.errors import UserError

_EDGES = ' \t\u00a0,;"'
_PAIRS = [
    re.compile(rf"(?P<name>{WNID.pattern})[\s,;:|=\"]+(?P<index>\d+)(?:[\s,;|\"].*)?"),
    re.compile(r"(?P<name>.+?)[\s,;:|=\"]+(?P<index>-?\d+(?:\.0)?)"),
    re.compile(r"(?P<index>-?\d+(?:\.0)?)[\s,;:|=\"]+(?P<name>.+)"),
]
_QUOTED = re.compile(r'(?<![^\n,;\t|])"[^"]*"(?![^\n,;\t|])')
"""A cell that may wrap over several lines, as a spreadsheet's heading does."""
_WORDY = re.compile(r"\d+,[^ ,][^,]*, ")
"""Matches a line such as `0,tench, Tinca tinca`, which has two columns and not three."""
_NAME_HEADINGS = ("name", "classname", "class", "label", "labelname", "category", "wnid")
_INDEX_HEADINGS = ("index", "idx", "classindex", "trainid", "output")
_HEADER_ROWS = 3


def read_class_map(path: Path, classes: int | None) -> dict[str, int]:
    """Each name's index. The file lists all the head's classes in order, or gives indices."""
    lines, is_json = read_lines(path), path.suffix.lower() == ".json"
    if is_json:
        pairs = _from_json(lines, path)
    elif path.suffix.lower() in YAML:
        pairs = [(name, index) for index, name in enumerate(read_names(path))]
    else:
        lines = _QUOTED.sub(lambda cell: cell[0].replace("\n", " "), "\n".join(lines)).split("\n")
        pairs = _from_table(lines, classes, path) or _from_text(lines, classes)
    if not pairs:
        raise UserError(f"{path} names no classes. Write one a line, in the head's order.")
    indices: dict[str, int] = {}
    for name, index in pairs:
        if indices.setdefault(name, index) != index:
            raise UserError(
                f"{path} has {name!r} as class {indices[name]} and as class {index}. Rename one."
            )
    used = set(indices.values())
    if classes is not None and used == set(range(len(used))) and len(used) != classes:
        raise UserError(
            f"{path} lists {len(used):,} classes, but the members have {classes:,}. It must list "
            "each of the head's outputs in order, used or not, and nothing else, such as a title."
        )
    for name, index in pairs:
        if index < 0 or (classes is not None and index >= classes):
            raise UserError(
                f"{path} has {name!r} as class {index}, which the members lack. Their classes "
                "count from 0."
            )
    return indices


def _from_table(lines: list[str], classes: int | None, path: Path) -> list[tuple[str, int]]:
    """Read a table that has an index column among three or more, or a headed column of names."""
    split = ([cells(line, mark) for line in lines] for mark in SEPARATORS)
    tables = ([row for row in table if any(row)] for table in split)
    rows = max(tables, key=lambda table: sum(sum(map(bool, row)) > 1 for row in table))
    wide = [row for row in rows if sum(map(bool, row)) > 1]
    if 2 * len(wide) <= len(rows) or all(_WORDY.match(line) for line in lines if line.strip()):
        return []
    header = _header(wide)
    words = [(i, _word(cell)) for row in reversed(header) for i, cell in enumerate(row)]
    named = [i for heading in _NAME_HEADINGS for i, word in words if word == heading]
    body = rows[rows.index(wide[0]) :]
    for row in header:
        body = body[body.index(row) + 1 :]
    columns = [list(column) for column in zip_longest(*body, fillvalue="")]
    numbers = {i: list(map(whole_number, column)) for i, column in enumerate(columns)}
    indices = {i: [n or 0 for n in column] for i, column in numbers.items() if None not in column}
    texts = [i for i, column in enumerate(columns) if i not in indices and all(column)]
    texts.sort(key=lambda i: i not in named)
    pairs_only = sum(map(any, columns)) < 3 and len(header) < 2 and not named
    if not texts or (pairs_only if indices else not named):
        return []
    stated = [i for i, word in words if word in _INDEX_HEADINGS]
    order = _index_column(indices, stated, classes, path) or range(len(body))
    pairs = list(zip(map(_name, columns[texts[0]]), order, strict=True))
    for i in texts[1:]:  # A label file may use another column that tells the classes apart.
        more = list(zip(map(_name, columns[i]), order, strict=True))
        if len(dict(more)) == len(more) and len(dict(pairs + more)) == len({*pairs, *more}):
            pairs += more
    return pairs


def _header(rows: list[list[str]]) -> list[list[str]]:
    """The header rows. The last has no number, and a known heading or only numbered rows below."""
    numbered = [any(whole_number(cell) is not None for cell in row) for row in rows]
    for depth in range(min(_HEADER_ROWS, len(rows) - 1), 0, -1):
        headed = any(_word(cell) in _NAME_HEADINGS for cell in rows[depth - 1])
        if not numbered[depth - 1] and (headed or all(numbered[depth:])):
            return rows[:depth]
    return []


def _word(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())


def _index_column(
    columns: dict[int, list[int]], stated: list[int], classes: int | None, path: Path
) -> list[int] | None:
    """The column of class indices: the one with such a heading, or else the one that fits."""
    fitting = [i for i in stated if i in columns]
    fitting = fitting or [i for i, c in columns.items() if {*c} == {*range(classes or len(c))}]
    first, *others = fitting or columns or [0]
    other = next((i for i in others if columns[i] != columns[first]), None)
    if classes and other:
        raise UserError(
            f"Columns {first + 1} and {other + 1} of {path} could both be the indices of the "
            "classes. Head the right one `index`."
        )
    return columns.get(first)


def _from_text(lines: list[str], classes: int | None) -> list[tuple[str, int]]:
    lines = [line.strip(_EDGES) for line in lines]
    filled = [line for line in lines if line]
    while lines and not lines[-1]:
        lines.pop()
    # timm counts an empty line as a class. That reading holds only if it fits the head.
    names = lines if len(lines) == classes else filled
    plain = [(_name(name) or f"(line {i + 1})", i) for i, name in enumerate(names)]
    for pattern in _PAIRS:
        found = [pattern.fullmatch(line) for line in filled]
        pairs = [(_name(row["name"]), int(float(row["index"]))) for row in found if row]
        above = len(found) - len(pairs)  # a title and a header
        if not pairs or above > len(pairs) or not all(found[above:]):
            continue
        # `class 1` beside `class 2` is a plain name, and so is `Boeing 737` in a shorter list.
        out_of_reach = max(index for _, index in pairs) > len(found)
        if len(dict(pairs)) < len(pairs) or (len(found) == classes and (above or out_of_reach)):
            continue
        if classes is None and out_of_reach:  # Only a head can tell, so both readings pass for now.
            return list((dict(plain) | dict(pairs)).items())
        return pairs
    return plain


def _name(text: str) -> str:
    """`n01440764 tench, Tinca tinca` is the class `n01440764`."""
    first = re.split(r'[\s,;"]', text, maxsplit=1)[0]
    return first.lower() if WNID.fullmatch(first) else text.strip(_EDGES)


def _from_json(lines: list[str], path: Path) -> list[tuple[str, int]]:
    """A list of names, `{name: index}`, `{index: name}` or `{index: [wnid, word]}`."""
    try:
        value = json.loads("\n".join(lines))
    except ValueError as error:
        raise UserError(f"{path} is not JSON ({error}). Correct it.") from error
    items: Iterable = value.items() if isinstance(value, dict) else ()
    pairs = []
    for key, item in enumerate(value) if isinstance(value, list) else items:
        name = item[0] if isinstance(item, list) and item else item
        index = whole_number(str(key))
        if isinstance(item, int):
            pairs.append((str(key), item))
        elif isinstance(name, str) and index is not None:
            pairs.append((_name(name), index))
        else:
            raise UserError(f"{path} maps {key!r} to {item!r}. Map each name to a class index.")
    return pairs
