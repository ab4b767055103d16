"""Lay out the figures that are grids of numbers: the paper's matrices and the heat map.

They are drawn here for one choice of variant, condition and k, so that the page prints and needs
no script. Each cell says what it stands for, and `report.js` refills it for any other choice.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import isnan
from typing import ClassVar

from ensdiv.analysis.comparison import Comparison
from ensdiv.conditions import CLEAN, SEVERITIES, Condition
from ensdiv.metrics.table import Row
from ensdiv.records import ensemble_name
from ensdiv.report import wording
from ensdiv.report.overview import letters
from ensdiv.tasks.parts import Quantity

SHEET_WIDTH = 1170
"""The width of a saved figure, in pixels."""

MATRICES = (
    "top{k}",
    "diversity01_top{k}",
    "diversity_ce",
    "kappa_top{k}",
    "only_first_top{k}",
    "retention_top{k}",
)


@dataclass(frozen=True)
class Menus:
    """What a figure's menus select."""

    variant: str
    k: int = 1
    condition: str = ""
    subject: str = ""


@dataclass(frozen=True)
class Square:
    """One cell of a `Heat`."""

    row: int
    column: int
    metric: str
    subject: str = ""
    condition: str = ""
    """With `subject`: empty where the figure's menus decide."""
    text: str = ""
    sure: bool = False
    shade: float = 0.0
    """From -1, the deepest red, to 1, the deepest blue."""


@dataclass(frozen=True)
class Heat:
    title: str
    rows: Sequence[str]
    columns: Sequence[str]
    cells: Sequence[Square]
    full_colour: float | None
    """None for a grid of values, which are shaded from their least to their greatest."""

    CELL_HEIGHT: ClassVar = 22

    @property
    def label_width(self) -> int:
        return 10 + 7 * max(map(len, self.rows))

    @property
    def cell_width(self) -> int:
        return min(max((270 - self.label_width) // len(self.columns), 42), 70)

    @property
    def width(self) -> int:
        return max(self.label_width + self.cell_width * len(self.columns) + 1, 270)

    @property
    def height(self) -> int:
        return 60 + self.CELL_HEIGHT * len(self.rows)

    @property
    def is_empty(self) -> bool:
        return not any(cell.text for cell in self.cells)

    @property
    def key_ends(self) -> tuple[str, str]:
        """What the ends of the colour key stand for."""
        full = self.full_colour
        if not full:
            return "least", "greatest"
        red, blue = (f"{end:+g} or {'more' if end > 0 else 'less'}" for end in (-full, full))
        return red, blue


@dataclass(frozen=True)
class HeatFigure:
    name: str
    menus: Menus
    title: str
    tiles: Sequence[Heat]
    notes: Sequence[str]

    styles: ClassVar[dict[str, tuple[str, str]]] = {}
    """It has no series, and so no legend."""


def matrices(comparison: Comparison, menus: Menus) -> HeatFigure | None:
    """Members on the diagonal and pairs off it, as in the paper's figures 2 to 4.

    None for a task without the paper's metrics.
    """
    shown = [metric for metric in comparison.joined.task.report.quantities if metric in MATRICES]
    if not shown:
        return None
    members, short = list(comparison.joined.families), letters(comparison)
    labels = [short[member] for member in members]
    pairs = [
        (row, column, ensemble_name((a, b)))
        for row, a in enumerate(members)
        for column, b in enumerate(members)
        if ensemble_name((a, b)) in short
    ]
    heats = []
    for metric in shown:
        cells = [Square(row, column, metric, pair) for row, column, pair in pairs if row > column]
        if metric.startswith(("top", "retention")):
            cells += [Square(i, i, metric, member) for i, member in enumerate(members)]
        elif metric.startswith("only_first"):
            side = {True: metric, False: "only_second_top{k}"}
            cells = [Square(r, c, side[members[r] < members[c]], pair) for r, c, pair in pairs]
        if cells:
            heats += _level_and_change(comparison, menus, labels, labels, cells)
    name = f"matrices-{menus.condition.replace(':', '-')}"
    origin = "Laid out as figures 2 to 4 of Filipiuk and Singh (2022)."
    key = (f"{short[m]}: {m} ({family})" for m, family in comparison.joined.families.items())
    return _figure(comparison, name, menus, heats, [*key, origin])


def heat_map(comparison: Comparison, menus: Menus) -> HeatFigure | None:
    """Accuracy by corruption and severity. None where there is no corrupted condition."""
    corrupted = [condition for condition in comparison.joined.conditions if condition != CLEAN]
    corruptions = list(dict.fromkeys(c.corruption for c in corrupted))
    if not corruptions:
        return None
    severities = SEVERITIES if all(c.severity for c in corrupted) else (*SEVERITIES, 0)
    task = comparison.joined.task
    accuracy, *of_ensembles = task.report.heat_map
    cells = [
        Square(row, column, accuracy, condition=str(Condition(corruption, severity)))
        for row, corruption in enumerate(corruptions)
        for column, severity in enumerate(severities)
    ]
    columns = [str(severity or "none") for severity in severities]
    heats = _level_and_change(comparison, menus, corruptions, columns, cells)
    relative = f"relative_loss_{task.metrics.accuracy}"
    quantity = task.report.quantities.get(relative)
    if comparison.joined.references and quantity:
        loss = [replace(cell, metric=relative) for cell in cells]
        filled = _fill(comparison, menus, loss, quantity.full_colour)
        heats.append(Heat(quantity.title, corruptions, columns, filled, quantity.full_colour))
    if any(variant.roster.groups for variant in comparison.joined.variants.values()):
        for metric in of_ensembles:
            own = [replace(cell, metric=metric) for cell in cells]
            heats += _level_and_change(comparison, menus, corruptions, columns, own)
    return _figure(comparison, "heat-map", menus, heats, [])


def lookup(comparison: Comparison) -> dict[str, object]:
    """What `report.js` refills cells from: texts by variant, condition, metric and subject."""
    subjects = list(letters(comparison))
    report = comparison.joined.task.report
    metrics = {metric.format(k=k): q for metric, q in report.quantities.items() for k in report.ks}

    def texts(variant: str, condition: str) -> dict[str, list]:
        return {
            metric: [
                "|".join(_texts(quantity, comparison.row(variant, s, condition, metric))).rstrip(
                    "|"
                )
                for s in subjects
            ]
            for metric, quantity in metrics.items()
        }

    joined = comparison.joined
    return {
        "subjects": subjects,
        "titles": [(v, wording.against(comparison, v)) for v in joined.variants],
        "measure": _measure(comparison),
        "sheetWidth": SHEET_WIDTH,
        "texts": [
            (v, {str(c): texts(v, str(c)) for c in joined.conditions}) for v in joined.variants
        ],
    }


def _measure(comparison: Comparison) -> str | None:
    """None where a menu chooses the k of top-k."""
    return wording.measure(comparison) if len(comparison.joined.task.report.ks) == 1 else None


def _texts(quantity: Quantity, row: Row | None) -> tuple[str, str, str]:
    """The value, its change, and a mark if that change's interval excludes zero."""

    def text(value: float) -> str:
        return "n/a" if isnan(value) else wording.signed(quantity.scale * value, quantity.digits)

    if row is None:
        return "", "", ""
    value, change = text(row.value).removeprefix("+"), row.change
    if change is None:
        return value, "", ""
    return value, text(change.estimate), "*" if change.low > 0 or change.high < 0 else ""


def _figure(
    comparison: Comparison, name: str, menus: Menus, heats: Sequence[Heat], notes: Sequence[str]
) -> HeatFigure:
    variants, what = wording.against(comparison, menus.variant), menus.condition or menus.subject
    notes = [*notes, "A blank cell was not measured, and n/a is undefined: it divides by zero."]
    if comparison.joined.model_labelled:
        notes = [*notes, wording.MODEL_LABELLED]
    measure = _measure(comparison) or f"top-{menus.k}"
    return HeatFigure(name, menus, f"{variants}, {what}, {measure}", heats, notes)


def _level_and_change(
    comparison: Comparison,
    menus: Menus,
    rows: Sequence[str],
    columns: Sequence[str],
    cells: Sequence[Square],
) -> list[Heat]:
    quantity = comparison.joined.task.report.quantities[cells[0].metric]
    title = quantity.title.replace("Accuracy", wording.accuracy(comparison).capitalize())
    short = quantity.short.replace("accuracy", wording.accuracy(comparison).split()[-1])
    heats = [Heat(title, rows, columns, _fill(comparison, menus, cells, None), None)]
    if comparison.joined.references:
        changes = _fill(comparison, menus, cells, quantity.full_colour)
        heats.append(Heat(f"Change in {short}", rows, columns, changes, quantity.full_colour))
    return heats


def _fill(
    comparison: Comparison, menus: Menus, cells: Sequence[Square], full_colour: float | None
) -> list[Square]:
    filled = []
    for cell in cells:
        subject, condition = cell.subject or menus.subject, cell.condition or menus.condition
        row = comparison.row(menus.variant, subject, condition, cell.metric.format(k=menus.k))
        value, change, sure = _texts(comparison.joined.task.report.quantities[cell.metric], row)
        text = change if full_colour else value
        filled.append(replace(cell, text=text, sure=bool(full_colour and sure)))

    numbers = {cell: float(cell.text) for cell in filled if cell.text not in ("", "n/a")}
    least = 0 if full_colour else min(numbers.values(), default=0)
    span = full_colour or (max(numbers.values(), default=0) - least) or 1
    shades = {cell: min(max((number - least) / span, -1), 1) for cell, number in numbers.items()}
    return [replace(cell, shade=shades.get(cell, 0.0)) for cell in filled]
