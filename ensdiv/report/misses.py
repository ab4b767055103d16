"""In words: do an ensemble's members miss the same things, and has a variant changed that?"""

from collections.abc import Iterator
from itertools import islice
from math import inf, isnan

from ensdiv.analysis.comparison import Comparison
from ensdiv.metrics.averages import MEAN_ALL
from ensdiv.metrics.rule import RECALL
from ensdiv.metrics.table import Row
from ensdiv.report import wording

JOINT, INDEPENDENT, KAPPA = "joint_miss", "joint_miss_if_independent", "kappa"

ALIKE = {0.5: "largely the same", 0.2: "partly the same", -inf: "unrelated"}
"""By the kappa from which it is said."""

OF_ITS_OWN, OF_THE_BEST = 0.5, 0.1
"""A member has collapsed below this share of its reference's recall, or of the best member's."""


def collapsed(
    comparison: Comparison, variant: str, ensemble: str, place: str = MEAN_ALL
) -> dict[str, Row]:
    """The members that find next to nothing, with their recall. Their misses look independent."""
    roster = comparison.joined.variants[variant].roster
    if ensemble not in roster.groups or JOINT not in comparison.joined.task.metrics.table:
        return {}
    rows = {m: comparison.row(variant, m, place, RECALL) for m in roster.members_of(ensemble)}
    best = max((row.value for row in rows.values() if row), default=0)

    def fell(row: Row) -> bool:
        is_sure = row.change and row.change.high < 0
        return bool(is_sure and row.paired and row.value < OF_ITS_OWN * row.paired.reference)

    return {m: r for m, r in rows.items() if r and (fell(r) or r.value < OF_THE_BEST * best)}


def answer(comparison: Comparison, ensemble: str, variants: list[str] | None = None) -> list[str]:
    """On each of these variants, or all, after its reference. Means over all conditions."""
    joined, said = comparison.joined, list[str]()
    names = variants or list(joined.variants)
    for variant in dict.fromkeys(n for v in names for n in (joined.references.get(v, v), v)):
        rows = [comparison.row(variant, ensemble, MEAN_ALL, m) for m in (JOINT, INDEPENDENT, KAPPA)]
        if not all(rows):
            continue
        if not collapsed(comparison, variant, ensemble):
            said.append(_likeness(comparison, variant, ensemble, *filter(None, rows)))
        said += islice(_collapses(comparison, variant, ensemble), 1)
    return said


def _collapses(comparison: Comparison, variant: str, ensemble: str) -> Iterator[str]:
    """A mean could hide a collapse in one condition, so those follow."""
    units = f"{comparison.joined.task.labels.unit}s"
    for place in (MEAN_ALL, *map(str, comparison.joined.conditions)):
        joint = comparison.row(variant, ensemble, place, JOINT)
        for member, row in collapsed(comparison, variant, ensemble, place).items():
            where = "" if place == MEAN_ALL else f" {wording.place(place)}"
            before = f", against {row.paired.reference:.1%} before" if row.paired else ""
            missed = f": {joint.value:.1%} are missed by every member" if joint else ""
            yield (
                f"In {variant}, {member} has collapsed{where}: it finds {row.value:.1%} of the "
                f"{units}{before}. That lowers kappa, and is not diversity{missed}."
            )


def _likeness(
    comparison: Comparison, variant: str, ensemble: str, joint: Row, independent: Row, kappa: Row
) -> str:
    if isnan(kappa.value):
        return f"In {variant}, the members' misses cannot be compared, as kappa is undefined."
    if not (joint.change and kappa.change) or isnan(kappa.change.estimate):
        how = next(words for least, words in ALIKE.items() if kappa.value >= least)
        over = " on average over the conditions" if len(comparison.joined.conditions) > 1 else ""
        return (
            f"In {variant}, the members of {ensemble} miss {how} "
            f"{comparison.joined.task.labels.unit}s (kappa {kappa.value:.2f}): {joint.value:.1%} "
            f"are missed by all{over}, where independent members would miss "
            f"{independent.value:.1%}."
        )
    change = "no change in that can be shown"
    if kappa.change.low > 0:
        change = "their misses are more alike"
    elif kappa.change.high < 0:
        gain = "" if joint.change.estimate < 0 else ", but no fewer are missed by all"
        change = f"their misses are less alike{gain}"
    return (
        f"In {variant}, {change}: kappa moves by {wording.interval(kappa.change, KAPPA)}, and "
        f"joint misses by {wording.interval(joint.change, JOINT)}."
    )
