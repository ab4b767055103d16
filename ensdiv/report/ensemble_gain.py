"""Diversity against top-1, and what else foretells an ensemble's gain over its best member."""

from math import isfinite

from ensdiv.analysis.comparison import Comparison
from ensdiv.metrics.averages import MEAN_ALL
from ensdiv.report import wording
from ensdiv.report.overview import lettered, letters
from ensdiv.report.scatter import Panel, Point, Scatter

QUANTITIES = {
    "top1": ("Top-1, %", 100, 2),
    "gain_top1": ("Gain over best member, pt", 100, 2),
    "diversity01_top1": ("0/1 diversity (variance)", 1, 4),
    "some_right_top1": ("Some member is right, %", 100, 2),
    "headroom_realised_top1": ("Headroom realised, %", 100, 0),
    "kappa_position_top1": ("κ within its range, 0 to 1", 1, 2),
}
"""Metric: title, scale and digits."""

PANELS = [("diversity01_top1", "top1"), *((x, "gain_top1") for x in list(QUANTITIES)[2:])]

MEANS, EACH = "mean of the conditions", "each condition"

MOST_POINTS = 25_000
"""The most points of single conditions on one page. The paper's study has 21,600."""


def potentials(comparison: Comparison, first: str) -> dict[tuple[str, str], Scatter]:
    """The plots by variant, and by `MEANS` or `EACH`. Those of `first` are always included."""
    found, room = {}, MOST_POINTS
    for variant in dict.fromkeys((first, *comparison.joined.variants)):
        if means := potential(comparison, variant, MEANS):
            found[variant, MEANS] = means
        each = potential(comparison, variant, EACH) if room > 0 else None
        room -= sum(len(panel.points) for panel in each.tiles) if each else 0
        if each and (room >= 0 or variant == first):
            found[variant, EACH] = each
    return found


def potential(comparison: Comparison, variant: str, points: str = EACH) -> Scatter | None:
    """One variant's plots, or None without an ensemble. An undefined figure has no point."""
    joined, short = comparison.joined, letters(comparison)
    conditions = [MEAN_ALL] if points == MEANS else list(map(str, joined.conditions))

    def point(subject: str, condition: str, metrics: tuple[str, str]) -> Point | None:
        values, texts = [], []
        for metric in metrics:
            row, (_, scale, digits) = (
                comparison.row(variant, subject, condition, metric),
                QUANTITIES[metric],
            )
            if not row or not isfinite(row.value):
                return None
            values.append(scale * row.value)
            texts.append(wording.signed(scale * row.value, digits).removeprefix("+"))
        name = f"{short[subject]} {condition}" if points == EACH else short[subject]
        return Point(values[0], values[1], short[subject], f"{name}: {', '.join(texts)}", name)

    ensembles, panels = joined.variants[variant].roster.groups, []
    for x, y in PANELS:
        every = (point(subject, c, (x, y)) for subject in ensembles for c in conditions)
        found = list(filter(None, every))
        if found:
            panels.append(Panel.of(QUANTITIES[x][0], QUANTITIES[y][0], found))
    if not panels:
        return None
    key = "; ".join(f"{short[member]}: {member}" for member in joined.families)
    title = f"{wording.variant_name(comparison, variant)}, top-1, {points}"
    return Scatter(title, panels, key, joined.model_labelled, lettered(joined.families))
