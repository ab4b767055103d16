"""Classes on which a reference does not work, so that no variant could lose anything there."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import betaln

from ensdiv.analysis.class_names import class_names
from ensdiv.analysis.join import FP32, Joined
from ensdiv.analysis.thresholds import Thresholds
from ensdiv.analysis.variant import scores_of
from ensdiv.conditions import CLEAN
from ensdiv.metrics.class_order import better_order, whole_order
from ensdiv.metrics.figures import Roster
from ensdiv.metrics.recall import Recall

FEW_GROUPS = 10
"""With this many groups or more, a class that is never right is never put down to chance."""

LIKENESS = 10
"""The a + b of the beta distribution of classes' error rates. At 80%, they spread by 12 points."""

MOST_SPELLED = 100
"""The most classes of an order that a message spells out. `verdict.json` has them all."""


def never_right(recall: Recall) -> np.ndarray:
    """The labels of the classes without one right answer, unless luck explains that.

    It does where the sample has so many small classes that a working model would be expected to
    miss one like this. Among 1,000 classes of 2 images it will, and on the one rare class it won't.
    """
    groups = recall.classes.groups
    wrong = (1 - recall.value) * groups
    error = (wrong.sum() - wrong + 1) / (groups.sum() - groups + 2)  # of the other classes
    a, b = LIKENESS * error, LIKENESS * (1 - error)
    small = groups < FEW_GROUPS
    expected = small.sum() * np.exp(betaln(a + groups, b) - betaln(a, b))
    is_luck = small & (expected > 0.5) & (small.sum() > 1)
    return recall.classes.labels[(recall.value == 0) & ~is_luck]


@dataclass(frozen=True)
class WrongOrder:
    member: str
    variant: str
    names: tuple[str, ...]
    """The name of each class, by label."""
    order: tuple[int, ...]
    """By output: the label that fits it."""
    right: float
    right_in_order: float
    """The shares of its answers that are right: as the labels are, and in that order."""

    @property
    def moved(self) -> list[int]:
        return [output for output, label in enumerate(self.order) if output != label]

    @property
    def classes(self) -> list[str]:
        return [self.names[label] for label in self.order]

    def __str__(self) -> str:
        shown = self.moved[:4]
        moves = "; ".join(f"what counts as {self.names[i]} is {self.classes[i]}" for i in shown)
        rest = f"; and {len(self.moved) - len(shown):,} more" if self.moved != shown else ""
        spelled = ", ".join(self.classes) if len(self.order) <= MOST_SPELLED else "in verdict.json"
        return (
            f"With its classes in another order, {self.right_in_order:.1%} of the answers of "
            f"{self.member} in {self.variant} are right, and not {self.right:.1%}: {moves}{rest}. "
            f"That order is {spelled}."
        )


def wrong_orders(joined: Joined, excluded: Collection[int] = ()) -> Iterator[WrongOrder]:
    """The references' members that fit another class order, on clean or the mildest images.

    One excluded class may be taken for another. Classes that trade places cannot be excluded.
    """
    for name in () if joined.model_labelled else reference_names(joined):
        for member, labels, answers, groups in _answers(joined, name):
            outputs: dict[int, int] = {}
            for exchange in better_order(labels, answers, groups):
                if len(exchange.gainers) > 1 or exchange.gainers.isdisjoint(excluded):
                    outputs |= exchange.outputs
            if outputs:
                known, stated = class_names(joined.images), joined.runs[0].info.classes or 0
                size = max(stated, 1 + max(labels.max(), answers.max(), *known))
                names = tuple(known.get(label, f"class {label}") for label in range(size))
                order = whole_order(outputs, size)
                before, after = (
                    np.mean(answers == labels),
                    np.mean(np.take(order, answers) == labels),
                )
                yield WrongOrder(member, name, names, tuple(order), float(before), float(after))


def reference_names(joined: Joined) -> list[str]:
    return list(dict.fromkeys(joined.references.values() or joined.variants.keys() & {FP32}))


def _answers(joined: Joined, name: str) -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray]]:
    """Each member, with the label, its answer and the group of each unit that it answered."""
    variant = joined.variants[name]
    conditions = [c for c in joined.conditions if c in variant.finished]
    if not conditions:
        return
    condition = min(conditions, key=lambda c: (c != CLEAN, c.severity))
    images, members = variant.finished[condition], variant.roster.members
    scores = scores_of(list(variant.records(condition, members)), images)
    labels, holder = joined.images.units(images)
    groups = joined.groups.codes[images][holder]
    own = Thresholds(joined).answers(name, Roster(members, ()), scores, images)
    for member, answers in zip(members, joined.task.metrics.predicted(own), strict=False):
        given = answers >= 0
        yield member, labels[given], answers[given], groups[given]
