"""Read a photo's group, box and slices from the columns of a label file or a Parquet file."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ensdiv.data import parquet
from ensdiv.data.crops import check_order, crop_of, read_box
from ensdiv.data.photos import Photo, slices_of
from ensdiv.data.text import whole_number
from ensdiv.errors import UserError
from ensdiv.options.data import LabelOptions

_PATTERN_SIGNS = re.compile(r"[\\()\[\]^$*+?]")
CLASS = "class"
"""The column name under which classes are listed among slices, as in `class=stop`."""
MOST_SLICES = 100
"""The most values that a slice column may have. One with more holds measurements or names."""


@dataclass(frozen=True)
class Columns:
    """The columns that the user asked for, by their headings."""

    group: str | None = None
    group_pattern: str | None = None
    box: tuple[str, ...] = ()
    slices: tuple[str, ...] = ()
    partial: bool = False
    """Photos without a row in the label file, and rows without a photo, are left out."""
    needs_photos: bool = False
    """A row without a photo is an error all the same."""

    def __post_init__(self) -> None:
        if self.box:
            check_order(self.box)

    @classmethod
    def of(cls, options: LabelOptions) -> "Columns":
        box, slices = tuple(getattr(options, "box", None) or ()), tuple(options.slices or ())
        groups = options.group, options.group_pattern
        return cls(*groups, box, slices, options.partial_labels, options.needs_photos)

    @property
    def flags(self) -> dict[str, str]:
        """Each heading, with the flag that names it."""
        flags = dict.fromkeys(self.slices, "--slice") | dict.fromkeys(self.box, "--box")
        return flags | ({self.group: "--group"} if self.group else {})

    def among(self, headings: Sequence[str]) -> "Columns":
        """Take `--group` as a regular expression if it looks like one and names no column."""
        if self.group and _PATTERN_SIGNS.search(self.group) and not places(self.group, headings):
            return replace(self, group=None, group_pattern=self.group)
        return self

    def places_in(self, headings: Sequence[str], where: object) -> dict[str, int]:
        found = {}
        for heading, flag in self.flags.items():
            matches = places(heading, headings)
            if len(matches) > 1:
                raise UserError(f"{where} has {len(matches)} columns {heading!r}. Rename one.")
            if not matches:
                has = f"only {', '.join(filter(None, headings))}" if headings else "nor a header"
                raise UserError(
                    f"{where} has no column {heading!r} for {flag}, {has}. Name a column as its "
                    "header does."
                )
            found[heading] = matches[0]
        return found

    def filled(self, photo: Photo, cells: Mapping[str, str], place: str) -> Photo:
        """The photo, or its crop, with its row's group and slices. `cells` is by heading."""
        for heading, flag in self.flags.items():
            if not cells[heading] and flag != "--slice":
                raise UserError(f"{place} has no {heading}, which {flag} needs. Fill it in.")
        if self.slices:
            photo = replace(photo, slices=self.slices_in(cells))
        photo = (
            replace(photo, group=_value(cells[self.group])) if self.group else self.matched(photo)
        )
        return (
            crop_of(photo, read_box({h: cells[h] for h in self.box}, place)) if self.box else photo
        )

    def slices_in(self, cells: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
        return tuple(dict(slice_of(heading, cells[heading]) for heading in self.slices).items())

    def matched(self, photo: Photo) -> Photo:
        """The photo, with the group that `group_pattern` finds in its name, if there is one."""
        pattern = self.group_pattern
        if not pattern:
            return photo
        name = photo.listed_as or photo.id
        name = name if "/" in pattern.replace("[^/]", "") else name.rpartition("/")[2]
        name += photo.path.suffix if photo.row is None else ""
        try:
            found = re.search(unicodedata.normalize("NFC", pattern), name)
        except re.error as error:
            raise UserError(
                f"The group pattern {pattern} is malformed: {error}. Mend it."
            ) from None
        group = found and "/".join(filter(None, found.groups() or [found[0]]))
        if not group:
            raise UserError(
                f"The group pattern {pattern} finds nothing in {name}. It must fit every photo, "
                r"with the group's name in brackets, as in '(track\d+)_'."
            )
        return replace(photo, group=group)


NO_COLUMNS = Columns()


def without_label_file(photos: list[Photo], columns: Columns) -> list[Photo]:
    """Add groups, boxes and slices from the photos' Parquet columns or file names."""
    if photos[0].row is None:
        columns = columns.among(())
        for heading, flag in columns.flags.items():
            pattern = r", or a pattern on the file names, as in --group-pattern '(track\d+)_'"
            raise UserError(
                f"{flag} {heading} names a column, but there is no label file or Parquet file to "
                f"have it. Give --labels FILE{pattern if flag == '--group' else ''}."
            )
        return list(map(columns.matched, photos)) if columns.group_pattern else photos
    if not (columns.flags or columns.group_pattern):
        return photos
    tables = {}
    for path in {photo.path for photo in photos}:
        headings = parquet.column_names(path)
        columns = columns.among(headings)
        found = columns.places_in(headings, path)
        tables[path] = {h: parquet.read_column(path, headings[i]) for h, i in found.items()}

    def filled(photo: Photo) -> Photo:
        cells = {heading: texts[photo.row or 0] for heading, texts in tables[photo.path].items()}
        return columns.filled(photo, cells, f"Row {photo.row} of {photo.path}")

    return list(map(filled, photos))


def slice_of(heading: str, cell: str) -> tuple[str, str]:
    """A slice's column and value in lower case. An empty cell is the slice `unknown`."""
    return heading.lower(), " ".join(_value(cell).lower().split()) or "unknown"


def check_slices(photos: Sequence[Photo]) -> None:
    values: dict[str, set[str]] = {}
    for column, value in set(slices_of(photos)):
        values.setdefault(column, set()).add(value)
    for column, held in values.items():
        if len(held) > MOST_SLICES:
            raise UserError(
                f"The slice {column} has {len(held):,} values, such as {min(held)}, and each would "
                f"be judged by itself. Sort them into at most {MOST_SLICES} ranges, or give it as "
                "--group if it says which images belong together."
            )


def unused_note(headings: Sequence[str], where: object) -> list[str]:
    if not headings:
        return []
    return [
        f"These columns of {where} are not used: {', '.join(headings)}. --group, --slice and --box "
        "take a column's heading."
    ]


def places(heading: str, headings: Sequence[str]) -> list[int]:
    """The indices of a heading: its exact matches, or else those in any case and spacing."""
    exact = [i for i, other in enumerate(headings) if other == heading]
    if exact or "\\" in heading:
        return exact
    return [i for i, other in enumerate(headings) if _loose(other) == _loose(heading)]


def _loose(heading: str) -> str:
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFC", heading).casefold())


def _value(cell: str) -> str:
    """A spreadsheet may write `7` as `7.0`."""
    number = whole_number(cell)
    return cell if number is None or cell.isdecimal() else str(number)
