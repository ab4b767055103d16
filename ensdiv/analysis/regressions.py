"""Where an ensemble lost accuracy: in which classes, and on which images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ensdiv.analysis.join import Joined
from ensdiv.conditions import Condition
from ensdiv.metrics.averages import MEAN_ALL
from ensdiv.metrics.figures import Roster
from ensdiv.metrics.recall import Recall
from ensdiv.records import Records
from ensdiv.verdict import Case, Judgement
from ensdiv.verdict.classes import ByClass

MOST = 8
"""How many classes, and how many images, are kept."""

NEWLY_WRONG = np.dtype([("image", "i4"), ("label", "i4"), ("answer", "i4"), ("lost", "i4")])
"""An image's place in `Joined.images`, a class, a classifier's answer or else -1, and how many of
that class are newly wrong in it."""


@dataclass(frozen=True)
class ClassLoss:
    label: int
    images: int
    reference: float
    """Top-1, averaged over conditions."""
    value: float


@dataclass(frozen=True)
class Mistake:
    """An image that the reference got right and the variant wrong."""

    image: int
    """Its place in `Joined.images`."""
    answer: Any
    """The class that it gave. Of a detector, each newly missed object's label and box."""
    checksum: int


@dataclass(frozen=True)
class Lost:
    """What one subject newly gets wrong in one condition."""

    newly_wrong: int
    newly_right: int
    mistakes: tuple[Mistake, ...]
    """The images on which the reference was most confident."""
    images: np.ndarray = field(compare=False)
    """All of them, as `NEWLY_WRONG`."""


LostAnswers = dict[tuple[str, str, Condition], Lost]
"""By variant, subject and condition."""


@dataclass(frozen=True)
class Damage:
    case: Case
    classes: tuple[ClassLoss, ...]
    condition: Condition
    """Where the ensemble lost the most top-1."""
    newly_wrong: int
    newly_right: int
    mistakes: tuple[Mistake, ...]
    """Like the two counts, these are of `condition`."""
    by_condition: Mapping[Condition, Lost] = field(default_factory=dict)


def lost_answers(
    joined: Joined,
    own: tuple[Roster, Any],
    reference: tuple[Roster, Any],
    images: np.ndarray,
    records: Sequence[Records],
) -> dict[str, Lost]:
    """Each subject's new errors on `images`, which is bool[image]. `records` are `own`'s."""
    (roster, ours), (their_roster, theirs), task = own, reference, joined.task.metrics
    places, checksums = np.flatnonzero(images), np.zeros(len(images), "u4")
    for part in reversed(records):  # Where runs overlap, the first counts.
        checksums[part.image[part.image >= 0]] = part.checksum[part.image >= 0]
    (labels, holder), hits = joined.images.units(images), (task.hits(ours), task.hits(theirs))
    answers = task.predicted(ours) if joined.task.labels.unit == "image" else ()
    found = {}
    for row, subject in enumerate(roster.subjects):
        if subject in their_roster.subjects:
            their_row = their_roster.subjects.index(subject)
            right, was_right = hits[0][row], hits[1][their_row]
            lost = np.flatnonzero(was_right & ~right)
            lost = lost[np.argsort(-task.sureness(theirs)[their_row, lost], kind="stable")]
            mistakes = tuple(
                Mistake(
                    int(places[image]),
                    task.instead(ours, row, lost[holder[lost] == image]),
                    int(checksums[places[image]]),
                )
                for image in list(dict.fromkeys(holder[lost].tolist()))[:MOST]
            )
            every = _listed(
                places[holder[lost]], labels[lost], answers[row][lost] if answers else None
            )
            gained = int(np.count_nonzero(right & ~was_right))
            found[subject] = Lost(len(lost), gained, mistakes, every)
    return found


def _listed(images: np.ndarray, labels: np.ndarray, answers: np.ndarray | None) -> np.ndarray:
    pairs = images.astype("i8") << 32 | labels
    _, first, counts = np.unique(pairs, return_index=True, return_counts=True)
    found = np.empty(len(first), NEWLY_WRONG)
    found["image"], found["label"], found["lost"] = images[first], labels[first], counts
    found["answer"] = -1 if answers is None else answers[first]
    return found


def damage(lost: LostAnswers, judgement: Judgement, by_class: ByClass) -> Damage:
    case = judgement.case
    changes = {
        check.rule.condition: check.paired.difference().estimate
        for check in judgement.changes
        if check.rule.metric == case.accuracy and not check.rule.is_guard
    }
    worst = min(case.conditions, key=lambda condition: changes[str(condition)])
    classes = _worst_classes(
        by_class.recalls[case.variant, case.subject, MEAN_ALL], len(case.conditions)
    )
    by_condition = {c: lost[case.variant, case.subject, c] for c in case.conditions}
    there = by_condition[worst]
    counts = there.newly_wrong, there.newly_right
    return Damage(case, classes, worst, *counts, there.mistakes, by_condition)


def _worst_classes(recall: Recall, conditions: int) -> tuple[ClassLoss, ...]:
    """The classes that lost the most right answers, so that one of a single image does not lead."""
    assert recall.change is not None
    lost = np.rint(-recall.change * recall.classes.images * conditions)
    worst = (
        int(recall.classes.labels[i])
        for i in np.argsort(-lost, kind="stable")[:MOST]
        if lost[i] > 0
    )
    pairs = ((label, recall.paired(label, 0)) for label in worst)
    return tuple(ClassLoss(label, p.images, p.reference, p.value) for label, p in pairs)
