"""Which of the members' classes each value or colour of a mask stands for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ensdiv.data.name_files import YAML, read_names
from ensdiv.data.text import plain_name, read_lines
from ensdiv.errors import UserError
from ensdiv.records.masks import IGNORED

COLOUR = 1 << 24
"""Marks a code as a colour, whose red, green and blue are its lower bytes."""

VOID = ("void", "unlabelled", "unlabeled", "ignore", "ignored")
"""These names are ignored unasked, unless the members have such a class."""

CITYSCAPES = {
    **{7: "road", 8: "sidewalk", 11: "building", 12: "wall", 13: "fence", 17: "pole"},
    **{19: "traffic light", 20: "traffic sign", 21: "vegetation", 22: "terrain", 23: "sky"},
    **{24: "person", 25: "rider", 26: "car", 27: "truck", 28: "bus", 31: "train"},
    **{32: "motorcycle", 33: "bicycle"},
}
"""The classes that its benchmark judges, by `labelIds`, in the order of `labelTrainIds`."""

_GAP = r"[\s,;:|()\[\]]+"
_LEVELS = rf"(?P<levels>\d+{_GAP}\d+{_GAP}\d+|#[0-9a-fA-F]{{6}})"
_NAME = r"(?P<name>\w*[^\W\d](?:(?![,;|\t]\s*\d).)*?)"
_COLOUR_FIRST = re.compile(rf"[(\[]?{_LEVELS}{_GAP}{_NAME}[,;]*")
_NAME_FIRST = re.compile(
    rf"(?:(?P<value>\d+){_GAP})?{_NAME}{_GAP}{_LEVELS}(?:{_GAP}(?:[^\W\d].*)?)?"
)

Table = dict[int, str]
"""The name of each value, and of each colour."""


@dataclass(frozen=True)
class Legend:
    names: tuple[str, ...]
    """The members' classes."""
    labels: dict[int, int]
    """By value or colour."""
    table: Table

    @classmethod
    def of(
        cls, table: Table, classes: int | None, names: Sequence[str] | None, ignore: Sequence[str]
    ) -> "Legend":
        """Without a `table`, the masks hold the members' own indices.

        Before a study has exported its members, nothing is known of their `classes`.
        """
        plain, may_be_white = set(map(plain_name, ignore)), classes in (2, None)
        if not plain or not ("none" in plain or 255 in table or may_be_white):
            plain.add("255")
        plain.discard("none")
        listed = list(dict.fromkeys(table.values()))
        if not names and listed and len(listed) != classes:
            dropped = {*VOID, *plain, *(plain_name(table[c]) for c in table if str(c) in plain)}
            listed = [name for name in listed if plain_name(name) not in dropped]
            if classes not in (None, len(listed)):
                raise UserError(
                    f"The members have {classes} classes without names, and the masks have "
                    f"{len(listed)}. Export them with --class-names, spelled as the masks' are."
                )
        names = tuple(names or listed or map(str, range(classes or IGNORED)))
        known = dict.fromkeys(VOID, IGNORED) | {plain_name(n): i for i, n in enumerate(names)}
        labels = {i: i for i in range(len(names))}
        if table:
            labels = {c: known[plain_name(n)] for c, n in table.items() if plain_name(n) in known}
        elif may_be_white:
            labels[255] = 1  # as a black and white mask has it, unless that is ignored
        table = table or dict(enumerate(names))
        for entry in plain:
            codes = [code for code, name in table.items() if plain_name(name) == entry]
            if classes and not (codes or entry.isdecimal()):
                raise UserError(f"--ignore {entry} is no value of the masks, nor a class's name.")
            labels |= dict.fromkeys([int(entry)] if entry.isdecimal() else codes, IGNORED)
        return cls(names, labels, table)

    @property
    def has_colours(self) -> bool:
        return max(self.table) >= COLOUR

    def why_unknown(self, code: int) -> str:
        """The rest of a sentence that starts with a mask that holds this code."""
        if code in self.table:
            return (
                f"holds {self.table[code]!r}, which is not among the members' classes. Spell it as "
                "their --class-names do, or leave it out with --ignore."
            )
        if code >= COLOUR:
            fix = (
                "which the --class-map lacks. Add it, or save the masks without smoothing"
                if self.has_colours
                else "and nothing says which class that is. Give a table of colours as --class-map"
            )
            red, green, blue = code.to_bytes(4, "big")[1:]
            return f"has the colour {red} {green} {blue}, {fix}. A line is as in: 64 0 128 car"
        count = 1 + max(value for value in self.table if value < IGNORED)
        fact = f"holds the value {code}, but the {count} classes count from 0"
        if code == count:
            return (
                f"{fact}. If the masks are shifted by one, as where 0 is unlabelled, list their "
                f"classes as --class-map, with `void` first. If {code} is unlabelled, give "
                f"--ignore {code}."
            )
        return (
            f"{fact}. List the masks' own classes as --class-map, or leave it out with --ignore. "
            "A mask that was resized must have been so without smoothing."
        )


def read_table(path: Path) -> Table:
    """The classes in the order of their values. Each line may also have a colour."""
    lines = [re.sub(r'"|\.0\b', "", line).strip() for line in read_lines(path)]
    if path.suffix.lower() in YAML or not any(re.search(_LEVELS, line) for line in lines):
        return dict(enumerate(read_names(path)))
    table: Table = {}
    for line in lines:
        row = _COLOUR_FIRST.fullmatch(line) or _NAME_FIRST.fullmatch(line)
        is_heading = not table and not re.search(rf"\d{_GAP}\d", line)
        if is_heading and re.search(rf"\b(b|blue){_GAP}(g|green)\b", line, re.IGNORECASE):
            raise UserError(f"{path} has blue first. Write its colours as red, green and blue.")
        if not row and (is_heading or re.fullmatch(r"#.*|\W*", line)):
            continue
        levels = _levels(row["levels"]) if row else []
        if not row or max(levels) > 255:
            raise UserError(f"{line!r} in {path} is no colour. Write it as in: 64 0 128 car")
        colour = int.from_bytes(bytes([1, *levels]), "big")
        value = int(row.groupdict().get("value") or len(table) // 2)
        if colour in table or value in table:
            raise UserError(f"{path} has the colour or the value of {line!r} twice. Remove one.")
        table[value] = table[colour] = row["name"].strip()
    return dict(sorted(table.items()))


def _levels(text: str) -> list[int]:
    return list(bytes.fromhex(text[1:]) if text[0] == "#" else map(int, re.split(_GAP, text)))


def cityscapes(file_name: str, classes: int | None) -> tuple[Table, list[str]]:
    """Its benchmark's classes, and the values that it ignores even if the members have a `void`.

    Both are empty for other masks, and for members that have other classes.
    """
    if classes in (None, len(CITYSCAPES), len(CITYSCAPES) + 1):
        if file_name.endswith("_labelIds"):
            return CITYSCAPES, [str(v) for v in range(max(CITYSCAPES)) if v not in CITYSCAPES]
        if file_name.endswith("_labelTrainIds"):
            return dict(enumerate(CITYSCAPES.values())), []
    return {}, []
