"""Signs that a classifier does not work, or that the labels are not in its order."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import bdtr

from ensdiv.conditions import CLEAN, Condition
from ensdiv.records import Run, Scores
from ensdiv.tasks.classification.labels import ONE_OUTPUT

BLIND, NEAR, WORKING = 0.01, 0.1, 0.25
"""Accuracies, as shares of the way from chance to 100%."""

FALSE_ALARM_RATE = 1e-4
"""For a member whose true accuracy is `WORKING`. A better one has fewer."""

_WRONG_ORDER = (
    "The labels are probably in another order than the outputs, as with ILSVRC's own ids, indices "
    "that start at 1, or class folders that sort differently. Correct the labels, or give the "
    "order with --class-map."
)


def guesses(scores: Scores, targets: np.ndarray, classes: int | None) -> np.ndarray:
    chance = _chance(scores, targets, classes)
    luck = 3 * np.sqrt(chance * (1 - chance) / len(targets))
    return _below(scores, chance, BLIND, luck)


def doubt(run: Run, variant: str, conditions: Sequence[Condition]) -> str | None:
    """Cause and fix, if a member is near chance on clean images or in all of these conditions.

    It goes by what is finished so far. With 1,000 classes, it takes 33 images to tell.
    """
    members, classes = list(run.info_of(variant).members), run.info.classes
    if classes == 1:
        return ONE_OUTPUT
    clean = None if run.info.model_labelled else run.records(variant, CLEAN)
    if clean:
        chance = _chance(clean.scores, run.images.labels[clean.image], classes)
        found = zip(
            members, clean.scores.rank == 0, _below(clean.scores, chance, NEAR), strict=False
        )
        if named := [f"{member} {right.mean():.1%}" for member, right, near in found if near]:
            return (
                f"Clean {variant} accuracy is near chance ({100 * chance[0]:.2g}%) on "
                f"{len(clean.image):,} images: {', '.join(named)}. {_WRONG_ORDER}"
            )
    # Harsh corruption takes a working member near chance. Clean images show that it works.
    labels_hold, suspects, tried = bool(clean) or run.info.model_labelled, set(members), 0
    for condition in sorted(set(conditions) - {CLEAN}, key=lambda c: (c.severity, c.corruption)):
        if not suspects:
            break
        if records := run.records(variant, condition):
            scores, labels, tried = records.scores, run.images.labels[records.image], tried + 1
            near = _below(scores, _chance(scores, labels, classes), NEAR)
            poor = guesses(scores, labels, classes) if labels_hold else near
            suspects &= {member for member, is_poor in zip(members, poor, strict=False) if is_poor}
    if not (suspects and tried):
        return None
    fix = (
        "Its rows are probably in another order than their ids, or these conditions are too harsh "
        "to show a loss. Write them again, or add milder ones."
        if labels_hold
        else f"{_WRONG_ORDER} If the conditions are only harsh, sweep clean too, to show that."
    )
    who = " and ".join(sorted(suspects))
    return f"In every corrupted condition, {variant} accuracy is near chance for {who}. {fix}"


def _chance(scores: Scores, labels: np.ndarray, classes: int | None) -> np.ndarray:
    """float[subject]: the accuracy of the same answers in a random order, or of a blind guess."""
    classes = classes or 1 + int(max(labels.max(), scores.top.max()))
    shares = np.bincount(labels, minlength=max(classes, scores.top.max() + 1)) / len(labels)
    # Where nearly all images are of one class, any order of the answers is as good.
    shuffled = shares[scores.top].mean(1) if shares.max() < 0.99 else np.zeros(len(scores.top))
    return np.maximum(shuffled, 1 / classes)


def _below(scores: Scores, chance: np.ndarray, share: float, luck: Any = 0) -> np.ndarray:
    """bool[subject]: under that share of the way from chance to 100%, and surely not `WORKING`."""
    right, images = (scores.rank == 0).sum(1), scores.rank.shape[1]
    low = right < (chance + share * (1 - chance) + luck) * images
    return low & (bdtr(right, images, chance + WORKING * (1 - chance)) < FALSE_ALARM_RATE)
