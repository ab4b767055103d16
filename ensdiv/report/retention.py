"""Lay out retention by severity for each family and pair of families: the paper's figure 1."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isnan, nan
from statistics import fmean

from ensdiv.analysis.comparison import Comparison
from ensdiv.conditions import SEVERITIES, Condition
from ensdiv.report import wording
from ensdiv.report.scatter import Axis, Panel, Point, Scatter

STANDARD = "ImageNet-C"


@dataclass(frozen=True)
class Retention:
    variant: str
    k: int
    origin: str
    """`STANDARD`, or the name of one of the user's own, whose severities are on another scale."""
    figure: Scatter


def retentions(comparison: Comparison, variant: str, k: int) -> list[Retention]:
    """One for ImageNet-C's corruptions, and one for each of the user's own that has severities."""
    member = comparison.joined.variants[variant].roster.members[0]
    measured: dict[str, list[Condition]] = {}
    for c in comparison.joined.conditions:
        if c.severity and comparison.row(variant, member, str(c), f"retention_top{k}"):
            measured.setdefault(c.corruption if c.is_own else STANDARD, []).append(c)
    figures = (_retention(comparison, variant, k, *entry) for entry in measured.items())
    return [found for found in figures if found.figure.tiles]


def _retention(
    comparison: Comparison, variant: str, k: int, origin: str, measured: Sequence[Condition]
) -> Retention:
    joined = comparison.joined
    roster = joined.variants[variant].roster
    metric = f"retention_top{k}"
    corruptions, severities = _largest_grid(measured)

    groups: dict[tuple[str, ...], list[str]] = {}
    for member in roster.members:
        groups.setdefault((joined.families[member],), []).append(member)
    groups |= roster.pairs_by(joined.families)

    def mean(subjects: list[str], severity: int, is_change: bool) -> float:
        conditions = (str(Condition(name, severity)) for name in corruptions)
        rows = [comparison.row(variant, s, c, metric) for c in conditions for s in subjects]
        if is_change:
            return fmean(row.change.estimate if row and row.change else nan for row in rows)
        return fmean(row.value if row else nan for row in rows)

    def panel(title: str, is_change: bool) -> Panel | None:
        points = []
        for kind, subjects in groups.items():
            name, means = " + ".join(kind), {s: mean(subjects, s, is_change) for s in severities}
            known = {s: 100 * value for s, value in means.items() if not isnan(value)}
            for s, value in ({0: 0.0 if is_change else 100.0} | known).items() if known else ():
                figure = wording.signed(value, 2) + " pt" if is_change else f"{value:.2f}%"
                where = f"severity {s}" if s else "clean"
                points.append(Point(s, value, name, f"{name}, {where}: {figure}"))
        if not points:
            return None
        y = Axis.over((point.y for point in points), least_span=1)  # or nothing would fill it
        return Panel("Severity", title, points, Axis((0, *SEVERITIES)), y, None, by_severity=True)

    panels = filter(None, (panel("Retention, %", False), panel("Change, points", True)))
    over = ", ".join(corruptions) if len(corruptions) < 5 else f"{len(corruptions)} corruptions"
    over = f"mean of {over}" if len(corruptions) > 1 else over
    title = f"{wording.against(comparison, variant)}, top-{k}, {over}"
    key = "Laid out as figure 1 of Filipiuk and Singh (2022). Lines join measured neighbours only."
    figure = Scatter(title, list(panels), key, joined.model_labelled)
    return Retention(variant, k, origin, figure)


def _largest_grid(conditions: Sequence[Condition]) -> tuple[list[str], tuple[int, ...]]:
    """Corruptions that share their severities: a line through different ones would mislead."""
    by_severities: dict[tuple[int, ...], list[str]] = {}
    for name in dict.fromkeys(condition.corruption for condition in conditions):
        severities = tuple(c.severity for c in conditions if c.corruption == name)
        by_severities.setdefault(severities, []).append(name)
    best = max(
        by_severities, key=lambda severities: len(severities) * len(by_severities[severities])
    )
    return by_severities[best], best
