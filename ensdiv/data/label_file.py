"""`--labels FILE`: a row for each photo, with its name and its class."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PureWindowsPath

from ensdiv.console import say
from ensdiv.data.columns import NO_COLUMNS, Columns, places, unused_note
from ensdiv.data.listing import EXTENSIONS
from ensdiv.data.photos import Photo
from ensdiv.data.text import SEPARATORS, WNID, cells, read_lines, whole_number
from ensdiv.errors import UserError

_EXTENSION = "|".join(re.escape(extension) for extension in sorted(EXTENSIONS))
_ENDING = re.compile(rf"(?:{_EXTENSION})$", re.IGNORECASE)
_SPACED = re.compile(rf"(.+?(?:{_EXTENSION}))\"?\s+(.+)", re.IGNORECASE)
_FILE_NAME = re.compile(r"\.[a-z][a-z0-9]{1,4}$", re.IGNORECASE)
_BOXES = re.compile(r"(?:n\d{8}(?:\s+\d+){4}\s*)+", re.IGNORECASE)
_HEADINGS = frozenset(
    {"label", "labels", "class", "classname", "classid", "category", "wnid", "synset", "target"}
    | {"predictionstring"}
)
_NAMES = frozenset({"file", "filename", "path", "filepath", "image", "imagename", "photo"})
_TRIED = 200
"""How many rows must name a photo before the separator counts as known."""


@dataclass(frozen=True)
class LabelFile:
    photos: list[Photo]
    """The photos, with their rows' groups, boxes and slices."""
    labels: dict[str, str]
    """The label of each photo, by id."""
    absent: dict[str, str]
    """The labels of the rows that match no photo, by name."""
    absent_slices: set[tuple[str, str]]
    """The slices of the rows that match no photo."""
    lines: dict[str, int]
    """The line where each label first appears."""
    notes: list[str]


def read_label_file(
    path: Path, photos: Sequence[Photo], wanted: Columns = NO_COLUMNS, labelled: bool = True
) -> LabelFile:
    """Read a label file. The photos' names reveal its separator, name column and data rows.

    Unless it is `labelled`, the file needs no column of labels, and every label is empty.
    """
    lines, find = read_lines(path), _finder(photos)
    split = _splitter(lines, find, several=bool(wanted.among(()).flags))
    rows = [split(line) for line in lines]
    names, named = _name_column(path, rows, find, photos[0], wanted)
    namesakes = set(named)
    named = _of_this_folder(
        path, {n: (rows[n][names], id) for n, id in named.items()}, photos, wanted.partial
    )
    header = _header(rows[: min(named)], wanted)
    wanted = wanted.among(header)
    asked = wanted.places_in(header, path)
    column = _label_column(path, rows, list(named), names, asked.values()) if labelled else None

    listed, filled = {photo.id: photo for photo in photos}, dict[str, Photo]()
    labels: dict[str, str] = {}
    first: dict[str, int] = {}
    covered = set()
    for number, id in named.items():
        place = f"Line {number + 1} of {path}"
        written = "" if column is None else _cell(rows[number], column)
        said = {heading: _cell(rows[number], i) for heading, i in asked.items()}
        if wanted.partial and labelled and not written:
            continue
        covered.add(id)
        if wanted.box and not (written or any(said[heading] for heading in wanted.box)):
            continue  # a photo with nothing in it
        label = _label(written)
        if not label and labelled:
            raise UserError(f"{place} gives {id} no label, or several. Give it one.")
        photo = wanted.filled(listed[id], said, place)
        earlier = labels.setdefault(photo.id, label)
        if earlier.lower() != label.lower():
            crops = "" if wanted.box else ", or give --box if each row is a crop"
            raise UserError(
                f"{place} labels {photo.id} {label}, after {earlier} above. Remove one{crops}."
            )
        first.setdefault(label, number + 1)
        if filled.setdefault(photo.id, photo) != photo:
            raise UserError(f"{place} contradicts an earlier row of {photo.id}. Remove one.")
    if not filled:
        raise UserError(f"No row of {path} has a {'box' if wanted.box else 'label'}. Fill them in.")

    used = {names, column, *asked.values()}
    notes = _uncovered(path, [p.id for p in photos if p.id not in covered], len(photos), wanted)
    notes += unused_note([h for i, h in enumerate(header) if h and i not in used], path)
    namesakes -= named.keys()  # Such as `train/1.jpg` beside `val/1.jpg`.
    shapes = set(map(_shape, labels.values()))
    absent, absent_slices, inside = {}, set[tuple[str, str]](), range(min(named), max(named))
    for number, row in enumerate(rows):
        if number in named or number in namesakes:
            continue
        name, label = _cell(row, names), "" if column is None else _label(_cell(row, column))
        if _is_data(name, label, shapes, row == header, number in inside) and (
            label or not labelled
        ):
            absent[name] = label
            absent_slices.update(wanted.slices_in({h: _cell(row, i) for h, i in asked.items()}))
    notes += _unmatched(path, list(absent), wanted)
    found = [filled[id] for id in sorted(filled)]
    return LabelFile(found, labels, absent, absent_slices, first, notes)


def _uncovered(path: Path, lacking: list[str], total: int, wanted: Columns) -> list[str]:
    if not lacking:
        return []
    fact = (
        f"{path} has no label for {len(lacking):,} of the {total:,} photos, such as {lacking[0]}."
    )
    if not wanted.partial:
        raise UserError(f"{fact} Add their rows, or give --partial-labels to leave them out.")
    return [f"{fact} They are left out."]


def _unmatched(path: Path, absent: list[str], wanted: Columns) -> list[str]:
    if not absent:
        return []
    fact = f"{path} labels {len(absent):,} photos that are not in --data, such as {absent[0]}."
    if wanted.needs_photos:
        raise UserError(f"{fact} Add them.")
    if not wanted.partial:
        raise UserError(f"{fact} Add them, or give --partial-labels to leave their rows out.")
    return [f"{fact} They are left out."]


def _is_data(name: str, label: str, shapes: set[str], header: bool, inside: bool) -> bool:
    """Whether a row that matches no photo is still a data row, and not a title or a total.

    `shapes` has the `_shape` of each photo's label. `inside` says that it is among their rows.
    """
    if _ENDING.search(name):
        return True
    numbered = any(map(str.isdecimal, name))
    if _shape(label) in shapes and label and not name.startswith("#"):
        return bool(name) and (numbered or inside or bool(_FILE_NAME.search(name)))
    return " " not in name and bool(_FILE_NAME.search(name) or (numbered and not header))


def _cell(row: list[str], column: int) -> str:
    return row[column] if column < len(row) else ""


def _header(above: list[list[str]], wanted: Columns) -> list[str]:
    """The header: of the rows above the first photo's, the one with the most known headings."""

    def merit(row: list[str]) -> tuple[int, int]:
        asked = sum(bool(places(heading, row)) for heading in wanted.flags)
        return asked, sum(_word(cell) in _HEADINGS for cell in row)

    rows = [row for row in above if len(list(filter(None, row))) > 1]
    headed = [row for row in rows if any(merit(row)) or not any(map(_ENDING.search, row))]
    return max(reversed(headed), key=merit, default=[])


def _word(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())


def _finder(photos: Sequence[Photo]) -> Callable[[str], str | None]:
    """A function from a name or path, in any case and with any extension, to a photo's id."""
    exact = {photo.id for photo in photos}
    endings: dict[str, str | None] = {}
    for id in exact:
        parts = id.lower().split("/")
        for ending in ("/".join(parts[i:]) for i in range(len(parts))):
            endings[ending] = None if ending in endings else id

    def find(cell: str) -> str | None:
        name = _ENDING.sub("", cell).replace("\\", "/")
        while name:
            if name in exact:
                return name
            if name.lower() in endings:
                return endings[name.lower()]
            name = name.partition("/")[2]
        return None

    return find


def _of_this_folder(
    path: Path, rows: dict[int, tuple[str, str]], photos: Sequence[Photo], some: bool
) -> dict[int, str]:
    """The id that each row refers to, without rows for a photo of that name in another folder.

    `train/1.jpg` is not `val/1.jpg` if both have rows. Nor is it if the file is for only `some`
    photos, and other rows do fit.
    """
    places = {photo.id: (*photo.path.absolute().parts, *photo.id.split("/")) for photo in photos}

    def fits(name: str, id: str) -> bool:
        parts, above = PureWindowsPath(name.lower()).parts, id.count("/") + 2
        folders = {*parts[-2:-1], *parts[-above : 1 - above]}
        return not folders or folders <= {part.lower() for part in places[id]}

    fitting = {number: id for number, (name, id) in rows.items() if fits(name, id)}
    if some and fitting:
        return fitting
    lost = {id for _, id in rows.values()} - set(fitting.values())
    if lost:
        name, id = next(row for row in rows.values() if row[1] in lost)
        say(f"Warning: {path} names {name}, which is taken for {id} although its folder differs.")
    return {number: id for number, (_, id) in rows.items() if number in fitting or id in lost}


def _splitter(
    lines: list[str], find: Callable[[str], str | None], several: bool
) -> Callable[[str], list[str]]:
    """The first way to split lines under which the most rows have a photo and something else.

    `several` says that a row has more than a name and a label.
    """
    ways: list[Callable[[str], list[str]]] = [
        *(partial(cells, separator=mark) for mark in SEPARATORS),
        partial(cells, separator=" ") if several else _at_space,
    ]
    hits: Counter[int] = Counter()
    for line in lines:
        for i, split in enumerate(ways):
            row = list(filter(None, split(line)))
            hits[i] += len(row) > 1 and any(map(find, row))
        if max(hits.values()) >= _TRIED:
            break
    return ways[max(hits, key=hits.__getitem__)]


def _at_space(line: str) -> list[str]:
    """Both the name and the label may have spaces of their own."""
    found = _SPACED.fullmatch(line.strip())
    return [cell.strip('"') for cell in (found.groups() if found else line.strip().rsplit(None, 1))]


def _name_column(
    path: Path,
    rows: list[list[str]],
    find: Callable[[str], str | None],
    example: Photo,
    wanted: Columns,
) -> tuple[int, dict[int, str]]:
    """The index of the column of names, and the photo's id for each row that names one.

    Where photos are named by numbers, any column of numbers may match them.
    """
    boxes = {i for row in rows[:_TRIED] for heading in wanted.box for i in places(heading, row)}
    columns = {}
    for i in sorted(set(range(max(map(len, rows)))) - boxes):
        found = (find(_cell(row, i)) for row in rows)
        columns[i] = {number: id for number, id in enumerate(found) if id}
    counts = {i: len(set(ids.values())) for i, ids in columns.items() if ids}
    if not counts:
        raise UserError(
            f"{path} has no row with a photo's name and a label, as in `{example.stem} 65` or "
            f"`{example.stem},n01751748`. Check that it is the label file of --data."
        )
    best = [i for i in counts if any(_ENDING.search(rows[n][i]) for n in columns[i])]
    best = best or [
        i for i in counts if any(_word(_cell(row, i)) in _NAMES for row in rows[: min(columns[i])])
    ]
    if best or not wanted.partial:  # Of a part of the photos, other numbers may match the most.
        most = max(counts[i] for i in best or counts)
        best = [i for i in best or counts if counts[i] == most]
    first, *others = best or counts
    if other := next((i for i in others if columns[i] != columns[first]), None):
        raise UserError(
            f"Columns {first + 1} and {other + 1} of {path} could both be the photos' names. "
            "Write the names with their extension, or head their column `file`."
        )
    return first, columns[first]


def _label_column(
    path: Path, rows: list[list[str]], data: list[int], names: int, asked: Collection[int]
) -> int:
    filled = sorted({i for number in data for i, cell in enumerate(rows[number]) if cell} - {names})
    if len(filled) == 1:
        return filled[0]
    for row in rows[: data[0]]:
        words = list(map(_word, row))
        headed = [i for i in filled if i < len(words) and words[i] in _HEADINGS]
        headed = [i for i in headed if words[i] == "label"] or headed
        if len(headed) == 1:
            return headed[0]
    left = set(filled).difference(asked)
    if len(left) == 1:
        return left.pop()
    raise UserError(
        f"Line {data[0] + 1} of {path} has {len(filled)} values beside the name, and it is not "
        "clear which is the label. Keep two columns, or head exactly one of them `label`."
    )


def _label(cell: str) -> str:
    """A cell's label. Kaggle's cells list a wnid and a box per object: mixed wnids give none."""
    if _BOXES.fullmatch(cell):
        wnids = set(WNID.findall(cell.lower()))
        return wnids.pop() if len(wnids) == 1 else ""
    number = whole_number(cell)
    return cell if number is None or cell.isdecimal() else str(number)


def _shape(label: str) -> str:
    """The kind of a label, which tells a row of data from a title or a header."""
    return "<number>" if label.isdecimal() else "<wnid>" if WNID.fullmatch(label) else label.lower()
