"""Reduce a detector's outputs to what a run stores."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from ensdiv.conditions import CLEAN, Condition
from ensdiv.formats.card import Card
from ensdiv.formats.frame import Frame
from ensdiv.formats.manifest import Manifest
from ensdiv.native.program import Program
from ensdiv.options.sweep import ImportOptions
from ensdiv.records import Images, Run, RunInfo
from ensdiv.records.boxes import BOX, Boxes, Detections, Truth, flat
from ensdiv.tasks import parts
from ensdiv.tasks.detection.labels.class_order import class_order
from ensdiv.tasks.detection.scores.candidates import compaction
from ensdiv.tasks.detection.scores.format_check import misreading
from ensdiv.tasks.detection.scores.fusion import fused
from ensdiv.tasks.detection.scores.imported import Results
from ensdiv.tasks.detection.scores.matching import matched, score_boxes
from ensdiv.tasks.detection.scores.nms import boxes_on_photos, one_frame, surest

LEAST_OBJECTS, BLIND = 50, 0.02
"""A member that finds under this share of so many objects, at any score, does not work."""


class Scores(parts.Scores):
    row_bytes, suffix, recombines = 2500, ".json", True
    stored_outputs = attrgetter("boxes")

    def reductions(self, export: Manifest, images: Images | None) -> dict[str, Program]:
        """Without `images`, every class of every member counts."""
        heads = export.heads
        names = [
            name for head in heads.values() for name in head.names or map(str, range(head.classes))
        ]
        labelled = images.truth.names if images and images.truth else list(dict.fromkeys(names))
        return {
            member: compaction(head, class_order(head, labelled)) for member, head in heads.items()
        }

    def score(self, info: RunInfo, outputs: Sequence[np.ndarray], targets: Truth) -> np.ndarray:
        # An image whose outputs were not finite leaves no cell, for which the sweep stops.
        broken = [np.isnan(r[:, 0]) if r.ndim > 1 else np.zeros(len(r), bool) for r in outputs]
        if np.any(broken):
            table = np.full((len(info.subjects), 1, len(targets)), 0, object)
            table[: len(outputs), 0][np.array(broken)] = None
            return table
        found = [
            _found(rows, member.card, info.frame, targets)
            for rows, member in zip(outputs, info.members.values(), strict=True)
        ]
        return score_boxes(found, info, targets)[:, None]

    def answer(self, export: Manifest, members: Sequence[str]) -> Callable[..., Any]:
        return one_frame([export.heads[member] for member in members])

    def weighings(self, members: int) -> list[list[float]]:
        """Each member in turn counts more than the rest. A finer search would fit noise."""
        return [(1 + more * own).tolist() for more in (0.5, 1, 2) for own in np.eye(members)]

    def rescore(
        self, members: Detections, swept: Any, shares: Sequence[float], targets: Truth
    ) -> Detections:
        boxes = fused([Boxes.of(cells) for cells in members.boxes], targets.sizes, shares)
        return Detections(matched(surest(boxes), targets)[None])

    def importer(self, paths: list[Path], options: ImportOptions) -> Results:
        return Results(paths, options)

    def doubt(self, run: Run, variant: str, conditions: Sequence[Condition]) -> str | None:
        """It goes by the clean images, or else by the mildest condition."""
        mildest = sorted({CLEAN, *conditions}, key=lambda c: (c != CLEAN, c.severity, c.corruption))
        records = next(filter(None, (run.records(variant, c) for c in mildest)), None)
        if not records:
            return None
        truth = run.images.targets[records.image]
        count = len(truth.counted[0])
        for member, cells in zip(run.info_of(variant).members, records.scores.boxes, strict=False):
            if slip := misreading(_boxes_in(cells), truth, np.arange(len(truth.names))):
                return (
                    f"Beside the labels, for {member} in {variant} {slip}. Correct the labels, "
                    "or the member's --detector or --class-names."
                )
            found = (flat(cells, BOX)[0]["object"] >= 0).sum()
            if count >= LEAST_OBJECTS and found < BLIND * count:
                return (
                    f"{member} in {variant} finds {found:,} of {count:,} objects, even at its "
                    "lowest score. Check the labels' boxes and classes, and how the member's "
                    "input is normalised and its outputs are read."
                )
        return None

    def hashes(self, scores: Detections) -> Iterator[int | None]:
        for row in _checksums(scores.boxes):
            yield zlib.crc32(row.tobytes()) if np.ptp(row) else None


def _found(outputs: np.ndarray, card: Card | None, frame: Frame, truth: Truth) -> Boxes:
    """From a member's candidates, or its stored cells. Both give boxes as they are stored."""
    is_stored = outputs.dtype == object
    boxes = _boxes_in(outputs) if is_stored else boxes_on_photos(outputs, card, frame, truth)
    return replace(boxes, box=boxes.box.astype("f4").astype("f8"), label=boxes.label.astype("i8"))


def _boxes_in(cells: np.ndarray) -> Boxes:
    rows, image = flat(cells, BOX)
    return Boxes(image, rows["box"], rows["score"], rows["label"])


def _checksums(boxes: np.ndarray) -> np.ndarray:
    """uint32[subject, image], and 0 where there is no box."""
    return np.array([[zlib.crc32(cell.tobytes()) for cell in row] for row in boxes], "u4")
