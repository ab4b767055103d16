"""Each class's recall and what it is taken for: a table to look classes up in, and the weakest."""

from collections.abc import Iterator

import numpy as np
from scipy.special import betainc

from ensdiv.analysis.comparison import Comparison
from ensdiv.analysis.confusions import Confusions
from ensdiv.metrics.estimate import z95
from ensdiv.metrics.recall import Recall
from ensdiv.report import wording
from ensdiv.report.grid import Cell, Grid

MOST_NAMED = 3
"""The most weak classes on the first screen, and the most other classes for each."""

LUCK = 0.01
"""The chance that any class is called weak where all are alike."""


def table(comparison: Comparison, found: Confusions) -> Grid:
    """The classes, the weakest first."""
    by_class, recall = comparison.by_class, _recall(comparison, found)
    classes, z = recall.classes, z95(comparison.joined.looks)
    verdicts = {
        check.rule.label: check.verdict
        for j in comparison.judgements
        if (j.case.variant, j.case.subject) == (found.variant, found.subject)
        for check in reversed(j.checks)
        if check.rule.condition == str(found.condition) and not check.rule.member
    }

    def row(i: int) -> list[Cell]:
        label = int(classes.labels[i])
        paired = None if recall.change is None else recall.paired(label, z)
        return [
            Cell(by_class.name(label)),
            Cell(verdicts.get(label, ""), verdicts.get(label)),
            Cell(f"{classes.images[i]:,}"),
            Cell(f"{100 * paired.reference:.1f}" if paired else ""),
            Cell(f"{100 * recall.value[i]:.1f}"),
            Cell(wording.interval(paired.difference()) if paired else ""),
            Cell(_taken_for(comparison, found, label)),
        ]

    reference = comparison.joined.references.get(found.variant)
    headings = (
        *("class", "result", f"{by_class.unit}s", f"{reference} recall %"),
        *(f"{found.variant} recall %", "change [95% interval]", "taken for"),
    )
    title = f"{found.subject} in {found.variant}, {wording.place(str(found.condition))}"
    return Grid.of(title, headings, map(row, np.lexsort((-classes.images, recall.value))))


def weakest(comparison: Comparison) -> Iterator[str]:
    """The classes that the worst ensemble gets right far less often than the rest, and surely."""
    for found in comparison.confusions[:1]:
        recall = _recall(comparison, found)
        classes = recall.classes
        overall = np.average(recall.value, weights=classes.images)
        right = recall.value * classes.draws
        chance = betainc(classes.draws - right + 1e-9, right + 1, 1 - overall)  # a binomial's tail
        is_far = recall.value < overall - comparison.limits.guard_points / 100
        weak = np.flatnonzero(is_far & (chance < LUCK / len(chance)))
        for i in weak[np.argsort(chance[weak], kind="stable")][:MOST_NAMED]:
            label, unit = int(classes.labels[i]), comparison.by_class.unit
            others = _taken_for(comparison, found, label)
            yield (
                f"{found.subject} in {found.variant} gets {recall.value[i]:.1%} of "
                f"{wording.count(classes.images[i], unit)} of {comparison.by_class.name(label)} "
                f"right {wording.place(str(found.condition))}."
                + (f" It takes them for {others}." if others else "")
            )


def _recall(comparison: Comparison, found: Confusions) -> Recall:
    return comparison.by_class.recalls[found.variant, found.subject, str(found.condition)]


def _taken_for(comparison: Comparison, found: Confusions, label: int) -> str:
    """Such as `yield (12), nothing (3)`."""
    counts = found.taken_for[label].most_common(MOST_NAMED) if label in found.taken_for else []
    name = comparison.by_class.name
    return ", ".join(f"{name(other) if other >= 0 else 'nothing'} ({n:,})" for other, n in counts)
