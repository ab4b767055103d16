"""Lay out scatter plots, side by side under one legend.

`Axis` chooses the ticks of every plot. Matplotlib's `MaxNLocator` would add 60 MB to what a board
installs, and its import would slow every report.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise, product
from math import ceil, floor, hypot, log10
from statistics import median
from typing import ClassVar

from ensdiv.report.wording import MODEL_LABELLED

COLOURS = (
    *("#1580c4", "#d55e00", "#009e73", "#56b4e9", "#a5695c"),
    *("#cc79a7", "#e69f00", "#808080", "#8b62c4"),
)
MARKERS = (
    "m-3 0a3 3 0 1 0 6 0a3 3 0 1 0-6 0",
    "m-2.7-2.7h5.4v5.4h-5.4z",
    "m0-3.6l3.4 6h-6.8z",
    "m0-3.8l3.8 3.8l-3.8 3.8l-3.8-3.8z",
    "m0 3.6l3.4-6h-6.8z",
    "m-3.5-3.5h7l-7 7h7z",
    "m3.6 0l-6 3.4v-6.8z",
    "m-3.5-3.5v7l7-7v7z",
)
"""SVG paths around a point, so that series differ in grey print too. There are 72 styles."""
MOST_LABELS, OUTLIERS = 24, 3
"""With more than MOST_LABELS labelled points, only the OUTLIERS farthest out show their labels."""
LETTER_WIDTH, LINE_HEIGHT = 8, 12
OFFSETS = ((9, -8), (9, 8), (14, -20), (14, 20))
"""Where a label may start, from its point, on either side."""


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    series: str
    detail: str = ""
    """Its name and its figures, by which the reader finds it."""
    label: str = ""
    hollow: bool = False


@dataclass(frozen=True)
class Label:
    """A point's name. Its text runs away from the point, from the end of a line that joins them."""

    point: Point
    x: float
    y: float
    side: int
    """1 for right of the point, and -1 for left."""

    @property
    def box(self) -> tuple[float, float, float, float]:
        """Left, top, right and bottom."""
        left, right = sorted((self.x, self.x + self.side * LETTER_WIDTH * len(self.point.label)))
        return left, self.y - LINE_HEIGHT / 2, right, self.y + LINE_HEIGHT / 2

    def covers(self, left: float, top: float, right: float, bottom: float) -> bool:
        own = self.box
        return own[0] < right and left < own[2] and own[1] < bottom and top < own[3]


@dataclass(frozen=True)
class Axis:
    ticks: Sequence[float]
    logarithmic: bool = False

    @classmethod
    def over(
        cls, values: Iterable[float], may_be_logarithmic: bool = False, least_span: float = 1e-9
    ) -> "Axis":
        """Round ticks around the values. If those span under `least_span`, the axis is widened."""
        values = list(values)
        low, high = min(values), max(values)
        if may_be_logarithmic and high > 10 * low > 0:
            powers = range(floor(log10(low)), ceil(log10(high)) + 1)
            marks = [digit * 10.0**power for power in powers for digit in (1, 2, 5)]
            start, stop = max(m for m in marks if m <= low), min(m for m in marks if m >= high)
            return cls([mark for mark in marks if start <= mark <= stop], True)
        if high - low < least_span:
            margin = max(least_span / 2, abs(high) / 20) if high else 0.5
            low, high = low - margin, high + margin
        unit = 10.0 ** floor(log10((high - low) / 5))
        step = next(unit * digit for digit in (1, 2, 5, 10, 20) if high - low <= 5 * unit * digit)
        return cls([step * i for i in range(floor(low / step), ceil(high / step) + 1)])

    def share(self, value: float) -> float:
        """How far along the axis `value` lies, from 0 to 1."""
        values = self.ticks[0], value, self.ticks[-1]
        low, at, high = map(log10, values) if self.logarithmic else values
        return (at - low) / (high - low)


@dataclass(frozen=True)
class Panel:
    x_title: str
    y_title: str
    points: Sequence[Point]
    x: Axis
    y: Axis
    limit: float | None
    """Where to draw a dashed line up from the x axis."""
    by_severity: bool = False
    """Whether x is a severity, where 0 is clean."""

    PLOT_WIDTH: ClassVar = 276
    PLOT_HEIGHT: ClassVar = 220
    width: ClassVar = 346
    height: ClassVar = 294
    is_empty: ClassVar = False

    @classmethod
    def of(
        cls,
        x_title: str,
        y_title: str,
        points: Sequence[Point],
        limit: float | None = None,
        is_latency: bool = False,
    ) -> "Panel":
        xs = [point.x for point in points] + ([] if limit is None else [limit])
        y = Axis.over((point.y for point in points), least_span=1e-3)
        return cls(x_title, y_title, points, Axis.over(xs, is_latency), y, limit)

    def x_at(self, value: float) -> float:
        return round(self.PLOT_WIDTH * self.x.share(value), 1)

    def y_at(self, value: float) -> float:
        return round(self.PLOT_HEIGHT * (1 - self.y.share(value)), 1)

    @cached_property
    def series(self) -> dict[str, list[Point]]:
        found: dict[str, list[Point]] = {}
        for point in self.points:
            found.setdefault(point.series, []).append(point)
        return found

    def segments(self, series: str) -> list[tuple[Point, Point]]:
        """Between neighbouring severities only, so that no line crosses one that is unmeasured."""
        pairs = pairwise(self.series[series]) if self.by_severity else ()
        return [(a, b) for a, b in pairs if b.x - a.x == 1]

    def labels(self) -> list[Label]:
        """One that would cover another, or one of few points, is left to the pointer."""
        spots = {point: (self.x_at(point.x), self.y_at(point.y)) for point in self.points}
        named = [point for point in spots if point.label]
        if not named:
            return []
        mid_x, mid_y = map(median, zip(*spots.values(), strict=True))
        named.sort(key=lambda p: -hypot(spots[p][0] - mid_x, spots[p][1] - mid_y))
        is_sparse = len(named) <= MOST_LABELS
        taken = [(x - 4, y - 4, x + 4, y + 4) for x, y in spots.values() if is_sparse]
        placed = []
        for point in named if is_sparse else named[:OUTLIERS]:
            x, y = spots[point]
            for (right, down), side in product(OFFSETS, (1, -1)):
                label = Label(point, round(x + side * right, 1), round(y + down, 1), side)
                left, top, end, bottom = label.box
                is_across = left >= 0 and end <= self.PLOT_WIDTH + 22
                is_inside = is_across and top >= -LINE_HEIGHT and bottom <= self.PLOT_HEIGHT
                if is_inside and not any(label.covers(*box) for box in taken):
                    placed.append(label)
                    taken.append(label.box)
                    break
        return placed


@dataclass(frozen=True)
class Scatter:
    title: str
    tiles: Sequence[Panel]
    key: str = ""
    """What hollow points and the dashed line stand for."""
    model_labelled: bool = False
    letters: Mapping[str, str] = field(default_factory=dict)
    """Each member's letter, so that the page finds a point by its members' names too."""

    @property
    def notes(self) -> list[str]:
        notes = [self.key] if self.key else []
        return [*notes, MODEL_LABELLED] if self.model_labelled else notes

    @cached_property
    def styles(self) -> dict[str, tuple[str, str]]:
        """Each series' colour and marker."""
        names = sorted({point.series for panel in self.tiles for point in panel.points})
        return {
            name: (COLOURS[i % len(COLOURS)], MARKERS[i % len(MARKERS)])
            for i, name in enumerate(names)
        }
