"""What each class is taken for."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ensdiv.analysis.join import Joined
from ensdiv.analysis.regressions import Damage
from ensdiv.analysis.thresholds import Thresholds
from ensdiv.analysis.variant import scores_of
from ensdiv.conditions import Condition
from ensdiv.metrics.figures import Roster


@dataclass(frozen=True)
class Confusions:
    variant: str
    subject: str
    condition: Condition
    taken_for: dict[int, Counter[int]]
    """By label: how many of its images or objects got each other class, or -1 for no answer."""


def confusions(
    joined: Joined, damages: Sequence[Damage], score_threshold: float | None
) -> Iterator[Confusions]:
    """Of each variant's worst ensemble: on clean images, and where it lost the most."""
    thresholds = Thresholds(joined, score_threshold)
    for damage in damages:
        case = damage.case
        for condition in dict.fromkeys((case.conditions[0], damage.condition)):
            yield _count(thresholds, case.variant, case.subject, condition)
    for name, variant in () if damages else joined.variants.items():
        for condition in list(joined.paired_images(name))[:1]:
            yield _count(thresholds, name, variant.roster.subjects[-1], condition)


def _count(thresholds: Thresholds, variant: str, subject: str, condition: Condition) -> Confusions:
    joined = thresholds.joined
    images = joined.paired_images(variant)[condition]
    scores = scores_of(list(joined.variants[variant].records(condition, (subject,))), images)
    labels, found = joined.images.units(images)[0], defaultdict[int, Counter[int]](Counter)
    own = thresholds.answers(variant, Roster((subject,), ()), scores, images)
    for answers in joined.task.metrics.predicted(own):
        wrong = answers != labels
        for label, answer in zip(labels[wrong].tolist(), answers[wrong].tolist(), strict=True):
            found[label][answer] += 1
    return Confusions(variant, subject, condition, dict(found))
