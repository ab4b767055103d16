"""A table as text, which the terminal, the page and `summary.md` each lay out."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ensdiv.verdict import Check, Verdict


@dataclass(frozen=True)
class Cell:
    text: str = ""
    verdict: Verdict | None = None
    detail: str = ""
    check: Check | None = None
    """For the page to draw its interval against its limits."""


@dataclass(frozen=True)
class Grid:
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]

    @classmethod
    def of(cls, title: str, headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> Grid:
        """A grid without the columns that are empty."""
        rows = list(rows)
        used = [i for i in range(len(headings)) if any(row[i].text for row in rows)]
        return cls(title, [headings[i] for i in used], [[row[i] for i in used] for row in rows])
