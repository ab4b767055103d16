"""What each class is taken for."""

from collections import Counter, defaultdict

from ensdiv.analysis.join import Joined
from ensdiv.analysis.variant import scores_of
from ensdiv.conditions import Condition

Confusions = dict[int, Counter[int]]
"""By label: how many of its images or objects got each other class, or -1 for no answer."""


def confusions(joined: Joined, variant: str, subject: str, condition: Condition) -> Confusions:
    stored = joined.variants[variant]
    images = joined.paired_images(variant)[condition]
    scores = scores_of(list(stored.records(condition, (subject,))), images)
    labels, found = joined.images.units(images)[0], defaultdict[int, Counter[int]](Counter)
    for answers in joined.task.scores.predicted(scores, joined.images, images):
        wrong = answers != labels
        for label, answer in zip(labels[wrong].tolist(), answers[wrong].tolist(), strict=True):
            found[label][answer] += 1
    return found
