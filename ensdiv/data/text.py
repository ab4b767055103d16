"""The small text files that describe a data set, as people and spreadsheets save them."""

import csv
import re
import unicodedata
from pathlib import Path

from ensdiv.errors import UserError

SEPARATORS = (",", ";", "\t", "|")
WNID = re.compile(r"n\d{8}", re.IGNORECASE)


def read_lines(path: Path) -> list[str]:
    try:
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    except UnicodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as text or CSV in UTF-8.") from error
    return unicodedata.normalize("NFC", text).split("\n")


def cells(line: str, separator: str) -> list[str]:
    try:
        row = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return [line]
    return [cell.strip() for cell in row]


def whole_number(text: str) -> int | None:
    """Parse an integer, also as `65.0`. `1.000` may mean a thousand, so it gives None."""
    found = re.fullmatch(r"([+-]?[0-9]{1,18})(?:[.,]00?)?", text)
    return int(found[1]) if found else None


def plain_name(name: str) -> str:
    """A class name without differences in case, underscores and spacing."""
    name = unicodedata.normalize("NFC", name).casefold()
    return " ".join(re.sub(r"[_/\x00-\x1f\x7f-\x9f]", " ", name).split())
