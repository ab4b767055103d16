"""Classification: one label an image, and a member's logits over the classes. See `Task`."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from math import inf
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import bdtr

from ensdiv.conditions import CLEAN, Condition
from ensdiv.data.columns import Columns
from ensdiv.data.labelled import LabelledPhotos
from ensdiv.errors import UserError
from ensdiv.formats.manifest import Manifest
from ensdiv.metrics.averages import MEAN_ALL
from ensdiv.metrics.figures import Figures, Roster
from ensdiv.metrics.rule import Rule, accuracy_rules, clean_and_corrupted
from ensdiv.native.program import Program
from ensdiv.options.data import DataOptions
from ensdiv.options.limits import OF_DETECTORS, Limits
from ensdiv.records import Images, Run, RunInfo, Scores
from ensdiv.records.scores import score_table
from ensdiv.tasks.classification.labels.photos import label_photos
from ensdiv.tasks.classification.metrics import measure as figures
from ensdiv.tasks.classification.metrics.drift import flip_rate

ACCURACY, UNIT, HAS_LOGITS = "top1", "image", True

BLIND, NEAR, WORKING = 0.01, 0.1, 0.25
"""Accuracies, as shares of the way from chance to 100%."""
FALSE_ALARM_RATE = 1e-4
"""For a member whose true accuracy is `WORKING`. A better one has fewer."""

_WRONG_ORDER = (
    "The labels are probably in another order than the outputs, as with ILSVRC's own ids, indices "
    "that start at 1, or class folders that sort differently. Correct the labels, or give the "
    "order with --class-map."
)
_ONE_OUTPUT = (
    "An earlier ensdiv exported these members with one class, so they are right whatever they "
    "compute. Repeat `ensdiv export`, which makes a yes or no into two classes, and sweep again."
)


def targets(data: str | Path, export: Manifest | None, options: DataOptions) -> LabelledPhotos:
    classes, names = (export.classes, export.class_names) if export else (None, None)
    if classes == 1:
        raise UserError(_ONE_OUTPUT)
    return label_photos(
        data,
        classes,
        names,
        options.labels,
        options.class_map,
        options.unlabelled,
        Columns.of(options),
    )


def reductions(export: Manifest, images: Images | None) -> dict[str, Program]:
    return {}


def score(info: RunInfo, outputs: Sequence[np.ndarray], targets: np.ndarray) -> np.ndarray:
    return score_table(outputs, targets, info.groups, info.mixing)


def thresholds(scores: Scores, images: Images, among: np.ndarray) -> list[float]:
    return [0.0] * len(scores.rank)  # The top class counts, however unsure.


def answers(
    roster: Roster,
    scores: Scores,
    images: Images,
    among: np.ndarray,
    threshold: Callable[[str], float],
) -> Scores:
    return scores


def units(images: Images, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return images.labels[among], np.arange(np.count_nonzero(among))


def measure(roster: Roster, answers: Scores, clean: Scores | None, judged_only: bool) -> Figures:
    if judged_only:
        return figures.measure_judged(roster, answers) | figures.measure_calibration(
            roster, answers
        )
    return figures.measure(roster, answers, clean.rank if clean else None)


def hits(answers: Scores) -> np.ndarray:
    return answers.rank == 0


def sureness(answers: Scores) -> np.ndarray:
    return answers.p_top


def instead(answers: Scores, subject: int, units: np.ndarray) -> int:
    return int(answers.top[subject, units[0]])


def drift(own: tuple[Roster, Scores], reference: tuple[Roster, Scores]) -> Figures:
    ours, theirs = (dict(zip(r.subjects, s.top, strict=True)) for r, s in (own, reference))
    return {(s, "flip_rate"): flip_rate(ours[s], theirs[s]) for s in ours if s in theirs}


def check_limits(limits: Limits) -> None:
    limits.refuse("classifiers", *OF_DETECTORS)


def rules(limits: Limits, conditions: Sequence[Condition], is_ensemble: bool) -> Iterator[Rule]:
    yield from accuracy_rules(ACCURACY, limits, conditions)
    for place in clean_and_corrupted(conditions):
        if limits.flip_percent:
            yield Rule("flip_rate", place, False, -inf, limits.flip_percent / 100)
        if shift := (limits.calibration_points or 0) / 100:
            yield from (
                Rule(metric, place, False, -shift, shift) for metric in ("ece", "confidence")
            )
    if is_ensemble and (rise := limits.same_wrong_points):
        yield from (Rule("same_wrong", str(c), False, -inf, rise / 100) for c in conditions)
    if conditions and is_ensemble:
        diversity = limits.diversity_percent / 100
        yield Rule("joint_error_top1", MEAN_ALL, False, -inf, limits.joint_error_points / 100)
        yield Rule("kappa_top1", MEAN_ALL, False, -limits.kappa_shift, limits.kappa_shift)
        yield Rule("diversity01_top1", MEAN_ALL, True, -diversity, diversity)
        yield Rule("diversity_ce", MEAN_ALL, True, -diversity, diversity)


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
        return _ONE_OUTPUT
    clean = None if run.info.model_labelled else run.records(variant, CLEAN)
    if clean:
        chance = _chance(clean.scores, run.images.labels[clean.image], classes)
        found = zip(members, hits(clean.scores), _below(clean.scores, chance, NEAR), strict=False)
        if named := [f"{member} {right.mean():.1%}" for member, right, near in found if near]:
            return (
                f"Clean {variant} accuracy is near chance ({100 * chance[0]:.2g}%) on "
                f"{len(clean.image):,} images: {', '.join(named)}. {_WRONG_ORDER}"
            )
    # Harsh corruption takes a working member near chance. Clean images show that it works.
    labels_hold, suspects, tried = bool(clean) or run.info.model_labelled, set(members), 0
    for condition in sorted(set(conditions) - {CLEAN}, key=lambda c: (c.severity, c.corruption)):
        if suspects and (records := run.records(variant, condition)):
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


def hashes(scores: Scores) -> Iterator[int | None]:
    for log_p, p_top in zip(scores.log_p, scores.p_top, strict=True):
        varies = p_top.min() < p_top.max()
        yield zlib.crc32(log_p.tobytes(), zlib.crc32(p_top.tobytes())) if varies else None


def _chance(scores: Scores, labels: np.ndarray, classes: int | None) -> np.ndarray:
    """float[subject]: the accuracy of the same answers in a random order, or of a blind guess."""
    classes = classes or 1 + int(max(labels.max(), scores.top.max()))
    shares = np.bincount(labels, minlength=max(classes, scores.top.max() + 1)) / len(labels)
    # Where nearly all images are of one class, any order of the answers is as good.
    shuffled = shares[scores.top].mean(1) if shares.max() < 0.99 else np.zeros(len(scores.top))
    return np.maximum(shuffled, 1 / classes)


def _below(scores: Scores, chance: np.ndarray, share: float, luck: Any = 0) -> np.ndarray:
    """bool[subject]: under that share of the way from chance to 100%, and surely not `WORKING`."""
    right, images = hits(scores).sum(1), scores.rank.shape[1]
    low = right < (chance + share * (1 - chance) + luck) * images
    return low & (bdtr(right, images, chance + WORKING * (1 - chance)) < FALSE_ALARM_RATE)
