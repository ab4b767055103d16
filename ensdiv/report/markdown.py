"""`summary.md`: the first screen, for a pull request comment or a job summary."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ensdiv.analysis.comparison import Comparison
from ensdiv.report import headline, overview, requirements, standing
from ensdiv.report.grid import Grid
from ensdiv.storage import write_text
from ensdiv.storage.paths import shown

MOST_CHARACTERS = 60_000
"""GitHub takes 65,536 in a comment."""

_LINKED = re.compile(r"@|#\d|://|www\.|:\w+:")
"""What GitHub turns into a mention, a link or an emoji, even if it is escaped."""
_PIECES = re.compile(r"`ensdiv [a-z0-9 .-]+`|\S+")


def write_summary(comparison: Comparison, path: Path) -> None:
    text = "\n".join(_lines(comparison))
    if len(text) > MOST_CHARACTERS:
        kept = text[:MOST_CHARACTERS].rpartition("\n")[0]
        text = f"{kept}\n\nThis summary is cut short. `report.html` has the rest.\n"
    write_text(path, text)


def as_text(text: str) -> str:
    """Escape text for Markdown: on one line, and safe in a paragraph, a list or a table's cell."""
    printable = "".join(char if char.isprintable() else " " for char in shown(text))
    line = " ".join(map(_piece, _PIECES.findall(printable)))
    return re.sub(r"^(\d*)([-+.)=])(?=\s|$|[-=])", r"\1\\\2", line)  # not a list, nor a rule


def _piece(piece: str) -> str:
    if " " in piece:  # one of ensdiv's own commands, already a code span
        return piece
    if not _LINKED.search(piece):
        return re.sub(r"[\\`*\[\]<>|~$&#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", piece)
    # A table splits its cells at | before it reads code spans, so | stays outside them.
    escaped: list[str] = []
    for i, part in enumerate(re.split(r"([`|\\]+)", piece)):
        if i % 2:
            escaped += (f"&#{ord(char)};" for char in part)
        elif part:
            escaped.append(f"`{part}`")
    return "".join(escaped)


def _lines(comparison: Comparison) -> Iterator[str]:
    yield f"## ensdiv: {comparison.verdict.upper()}\n"
    yield as_text(headline.tested(comparison)) + "\n"
    yield as_text(headline.summary(comparison)) + "\n"
    yield as_text(" ".join(standing.figures(comparison))) + "\n"
    short = overview.letters(comparison)
    yield from (f"- **{short[m]}** is {as_text(m)}" for m in comparison.joined.families)
    yield from _table(overview.results(comparison))
    if rest := overview.left_out(comparison):
        yield f"\n{rest}"
    yield from _table(requirements.table(comparison, short))
    yield from _table(overview.own_limits(comparison))
    yield from _table(overview.side_by_side(comparison))
    for label, sentences in headline.details(comparison).items():
        yield f"\n**{label}**\n"
        yield from (f"- {as_text(sentence)}" for sentence in sentences)
    yield f"\n{as_text(headline.setting(comparison))} A change in pt is in percentage points.\n"


def _table(grid: Grid) -> Iterator[str]:
    def row(cells: Sequence[str]) -> str:
        return f"| {' | '.join(map(as_text, cells))} |"

    if grid.rows:
        yield f"\n**{as_text(grid.title)}**\n"
        yield row(grid.headings)
        yield "|---" * len(grid.headings) + "|"
        yield from (row([cell.text for cell in cells]) for cells in grid.rows)
