"""Detection: any number of labelled objects an image, and a member's scored boxes. See `Task`."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from math import inf
from pathlib import Path
from typing import Any

import numpy as np

from ensdiv.conditions import CLEAN, Condition
from ensdiv.data.columns import Columns
from ensdiv.errors import UserError
from ensdiv.formats.manifest import Manifest
from ensdiv.metrics.averages import MEAN_ALL
from ensdiv.metrics.figures import Figures, Roster
from ensdiv.metrics.rule import RECALL, Rule, accuracy_rules, clean_and_corrupted
from ensdiv.native.program import Program
from ensdiv.options.data import DataOptions
from ensdiv.options.limits import Limits
from ensdiv.records import Images, Run, RunInfo
from ensdiv.records.boxes import BOX, Boxes, Detections, Truth, flat
from ensdiv.tasks.detection.labels.class_order import check_classes, class_order, shared_names
from ensdiv.tasks.detection.labels.objects import LabelledObjects, label_objects
from ensdiv.tasks.detection.metrics import objects
from ensdiv.tasks.detection.metrics.measure import Findings, measure_findings
from ensdiv.tasks.detection.scores.candidates import compaction
from ensdiv.tasks.detection.scores.format_check import misreading
from ensdiv.tasks.detection.scores.matching import score_boxes
from ensdiv.tasks.detection.scores.nms import boxes_on_photos

ACCURACY, UNIT, HAS_LOGITS = "ap", "object", False

LEAST_OBJECTS, BLIND = 50, 0.02
"""A member that finds under this share of so many objects, at any score, does not work."""


def targets(data: str | Path, export: Manifest | None, options: DataOptions) -> LabelledObjects:
    lacking = {
        "--unlabelled": (options.unlabelled, "Give --labels."),
        "--box": (options.box, "Leave it out: --labels has the boxes."),
        "--imagenet-c": (
            options.imagenet_c,
            "Let the corruptions be generated, or run the detectors on those files yourself and "
            "use `ensdiv import`.",
        ),
    }
    for flag, (given, fix) in lacking.items():
        if given:
            raise UserError(f"{flag} does not serve detectors. {fix}")
    check_fit(options.fit, options.crop_pct)
    heads = export.heads if export else {}
    found = label_objects(
        data, options.labels, options.class_map, Columns.of(options), shared_names(heads)
    )
    check_classes(heads, found.truth)
    return found


def check_fit(fit: str | None, crop_pct: float | None) -> None:
    if fit == "crop" or crop_pct:
        raise UserError("A crop would cut labelled objects off. Use --fit letterbox or squash.")


def reductions(export: Manifest, images: Images | None) -> dict[str, Program]:
    """Without `images`, every class of every member counts."""
    heads = export.heads
    names = [
        name for head in heads.values() for name in head.names or map(str, range(head.classes))
    ]
    labelled = images.truth.names if images and images.truth else list(dict.fromkeys(names))
    return {member: compaction(head, class_order(head, labelled)) for member, head in heads.items()}


def score(info: RunInfo, outputs: Sequence[np.ndarray], targets: Truth) -> np.ndarray:
    # An image whose outputs were not finite leaves no cell, for which the sweep stops.
    broken = [np.isnan(rows[:, 0]) for rows in outputs]
    if np.any(broken):
        table = np.full((len(info.subjects), 1, len(targets)), 0, object)
        table[: len(outputs), 0][np.array(broken)] = None
        return table
    found = [
        boxes_on_photos(rows, member.card, info.frame, targets)
        for rows, member in zip(outputs, info.members.values(), strict=True)
    ]
    return score_boxes(found, info.groups, targets)[:, None]


def thresholds(scores: Detections, images: Images, among: np.ndarray) -> list[float]:
    count = len(units(images, among)[0])
    return [objects.break_even(flat(cells, BOX)[0], count) for cells in scores.boxes]


def answers(
    roster: Roster,
    scores: Detections,
    images: Images,
    among: np.ndarray,
    threshold: Callable[[str], float],
) -> Findings:
    boxes = [flat(cells, BOX) for cells in scores.boxes]
    return Findings(
        boxes, _truth(images, among), np.array([*map(threshold, roster.subjects)], "f4")
    )


def units(images: Images, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    counted, image = _truth(images, among).counted
    return counted["label"], image


def measure(
    roster: Roster, answers: Findings, clean: Findings | None, judged_only: bool
) -> Figures:
    return measure_findings(roster, answers, None if judged_only else clean)


def hits(answers: Findings) -> np.ndarray:
    return answers.found


def sureness(answers: Findings) -> np.ndarray:
    return answers.scores


def instead(answers: Findings, subject: int, units: np.ndarray) -> tuple[Any, ...]:
    missed = answers.truth.counted[0][units]
    return tuple(zip(missed["label"].tolist(), map(tuple, missed["box"].tolist()), strict=True))


def drift(own: tuple[Roster, Findings], reference: tuple[Roster, Findings]) -> Figures:
    ours, theirs = (dict(zip(r.subjects, f.found, strict=True)) for r, f in (own, reference))
    truth = own[1].truth
    return {
        (subject, metric): objects.share(which, truth.counted[1], len(truth))
        for subject, now in ours.items()
        if (before := theirs.get(subject)) is not None
        for metric, which in (("objects_lost", before & ~now), ("objects_gained", now & ~before))
    }


def check_limits(limits: Limits) -> None:
    limits.refuse(
        "detectors", "flip_percent", "calibration_points", "same_wrong_points", "diversity_percent"
    )


def rules(limits: Limits, conditions: Sequence[Condition], is_ensemble: bool) -> Iterator[Rule]:
    yield from accuracy_rules(ACCURACY, limits, conditions)
    for place in clean_and_corrupted(conditions):
        yield Rule(RECALL, place, False, -limits.recall_points / 100, inf)
    # Under harsh corruption there may be no false alarm to rise from, so not on that mean.
    rise = limits.false_alarm_percent / 100
    for place in [str(CLEAN)] * (CLEAN in conditions) + [MEAN_ALL] * bool({*conditions} - {CLEAN}):
        yield Rule("false_alarms", place, True, -inf, rise)
    if conditions and is_ensemble:
        yield Rule("joint_miss", MEAN_ALL, False, -inf, limits.joint_error_points / 100)
        yield Rule("kappa", MEAN_ALL, False, -limits.kappa_shift, limits.kappa_shift)


def guesses(scores: Detections, targets: np.ndarray, classes: int | None) -> np.ndarray:
    return np.zeros(len(scores.boxes), bool)  # Chance finds nothing, which `doubt` looks for.


def doubt(run: Run, variant: str, conditions: Sequence[Condition]) -> str | None:
    """It goes by the clean images, or else by the mildest condition."""
    mildest = sorted({CLEAN, *conditions}, key=lambda c: (c != CLEAN, c.severity, c.corruption))
    if not (records := next(filter(None, (run.records(variant, c) for c in mildest)), None)):
        return None
    truth = _truth(run.images, records.image)
    count = len(truth.counted[0])
    for member, cells in zip(run.info_of(variant).members, records.scores.boxes, strict=False):
        rows, image = flat(cells, BOX)
        boxes = Boxes(image, rows["box"], rows["score"], rows["label"])
        if slip := misreading(boxes, truth, np.arange(len(truth.names))):
            return (
                f"Beside the labels, for {member} in {variant} {slip}. Correct the labels, or the "
                "member's --detector or --class-names."
            )
        if count >= LEAST_OBJECTS and (found := (rows["object"] >= 0).sum()) < BLIND * count:
            return (
                f"{member} in {variant} finds {found:,} of {count:,} objects, even at its lowest "
                "score. Check the labels' boxes and classes, and how the member's input is "
                "normalised and its outputs are read."
            )
    return None


def hashes(scores: Detections) -> Iterator[int | None]:
    for row in _checksums(scores.boxes):
        yield zlib.crc32(row.tobytes()) if np.ptp(row) else None


def _checksums(boxes: np.ndarray) -> np.ndarray:
    """uint32[subject, image], and 0 where there is no box."""
    return np.array([[zlib.crc32(cell.tobytes()) for cell in row] for row in boxes], "u4")


def _truth(images: Images, among: np.ndarray) -> Truth:
    assert images.truth is not None
    return images.truth[among]
