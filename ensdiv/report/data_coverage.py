"""What the test set covers, and whether it is apart from the training set."""

from collections.abc import Iterator
from math import inf

from ensdiv.analysis.comparison import Comparison
from ensdiv.analysis.data_coverage import ALL, ENOUGH, Covered
from ensdiv.console import first_few
from ensdiv.report.grid import Cell, Grid

MOST_CELLS = 1000
"""On the page. `coverage.csv` has them all."""


def sentences(comparison: Comparison) -> Iterator[str]:
    cells = comparison.coverage
    thin = sorted((cell for cell in cells if cell.is_thin), key=lambda cell: cell.groups)
    names = [c.name if c.slice == ALL else f"{c.name} in {c.slice}" for c in thin]
    what = "cells of a class and a slice" if comparison.joined.slices else "classes"
    enough = f"{ENOUGH} independent images or groups"
    if thin:
        yield (
            f"Thin, with under {enough}: {len(thin):,} of the {len(cells):,} {what} "
            f"({first_few(names, 3)})."
        )
    else:
        yield f"Each of the {len(cells):,} {what} has at least {enough}."
    yield from separation(comparison) or [
        "The test images were not checked against a training set (--train)."
    ]


def separation(comparison: Comparison) -> list[str]:
    """What each check against a training set found. An earlier release had its own."""
    joined = comparison.joined
    checks = (run.info.training for run in joined.runs if run is not joined.release)
    return list(dict.fromkeys(check.finding(joined.images.ids) for check in checks if check))


def table(comparison: Comparison) -> Grid:
    """A row for each class, the thinnest first, and those without images last."""
    rows: dict[int, list[Covered]] = {}
    for cell in comparison.coverage:
        rows.setdefault(cell.label, []).append(cell)
    ordered = sorted(rows.values(), key=lambda cells: cells[0].groups or inf)
    shown = ordered[: max(MOST_CELLS // max(len(ordered[0]), 10), 10)]
    title = f"{len(shown)} of the {len(rows):,} classes" if len(shown) < len(rows) else ""
    lines = [[Cell(cells[0].name), *map(_cell, cells)] for cells in shown]
    return Grid(title, ["class", *(cell.slice for cell in shown[0])], lines)


def _cell(cell: Covered) -> Cell:
    text = f"{cell.units:,}" if cell.groups == cell.units else f"{cell.units:,} ({cell.groups:,})"
    return Cell(f"thin: {text}", "inconclusive") if cell.is_thin else Cell(text)
