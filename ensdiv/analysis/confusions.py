"""What each class is taken for."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ensdiv.analysis.join import Joined
from ensdiv.analysis.regressions import Damage
from ensdiv.analysis.variant import scores_of
from ensdiv.conditions import Condition


@dataclass(frozen=True)
class Confusions:
    variant: str
    subject: str
    condition: Condition
    taken_for: dict[int, Counter[int]]
    """By label: how many of its images or objects got each other class, or -1 for no answer."""


def confusions(joined: Joined, damages: Sequence[Damage]) -> Iterator[Confusions]:
    """Of each variant's worst ensemble: on clean images, and where it lost the most."""
    for damage in damages:
        case = damage.case
        for condition in dict.fromkeys((case.conditions[0], damage.condition)):
            yield _count(joined, case.variant, case.subject, condition)
    for name, variant in () if damages else joined.variants.items():
        for condition in list(joined.paired_images(name))[:1]:
            yield _count(joined, name, variant.roster.subjects[-1], condition)


def _count(joined: Joined, variant: str, subject: str, condition: Condition) -> Confusions:
    images = joined.paired_images(variant)[condition]
    scores = scores_of(list(joined.variants[variant].records(condition, (subject,))), images)
    labels, found = joined.images.units(images)[0], defaultdict[int, Counter[int]](Counter)
    for answers in joined.task.scores.predicted(scores, joined.images, images):
        wrong = answers != labels
        for label, answer in zip(labels[wrong].tolist(), answers[wrong].tolist(), strict=True):
            found[label][answer] += 1
    return Confusions(variant, subject, condition, dict(found))
