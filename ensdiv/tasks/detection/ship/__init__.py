"""What a shipment of detectors gives, and how that is checked."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ensdiv.conditions import Condition
from ensdiv.data.fitting import extents, paint_bars, placements
from ensdiv.data.text import plain_name
from ensdiv.formats.frame import Frame
from ensdiv.formats.head import Head, canvas
from ensdiv.formats.manifest import INPUT
from ensdiv.graph.ensemble_probe import Tensors
from ensdiv.options.frame import Size
from ensdiv.records import Records, Run, RunInfo
from ensdiv.records.boxes import MOST_BOXES, Boxes, Detections, Truth
from ensdiv.records.shipment import Stage, Tensor
from ensdiv.tasks import parts
from ensdiv.tasks.detection.labels.class_order import class_order
from ensdiv.tasks.detection.metrics.overlap import from_corners
from ensdiv.tasks.detection.scores.candidates import COLUMNS, LOWEST_SCORE, MOST_CANDIDATES
from ensdiv.tasks.detection.scores.fusion import FUSED_ABOVE
from ensdiv.tasks.detection.scores.matching import matched
from ensdiv.tasks.detection.scores.nms import surest
from ensdiv.tasks.detection.ship import graph, host

if TYPE_CHECKING:  # A board builds a shipment without ONNX.
    from onnx_ir import Value

    from ensdiv.graph.nodes import Nodes

BOXES, SCORES, CLASSES, COUNT = "boxes", "scores", "classes", "count"
CANDIDATES = "member_candidates"

SAME, TIE = 1e-3, 0.05
"""The `host.difference` that FP32's rounding explains, and that of boxes at an IoU's threshold."""

FIGURES = {"recall": "Recall", "ap": "AP", "ap50": "AP50", "joint_miss": "All members miss"}


class Detector(NamedTuple):
    head: Head
    canvas: Size
    labels: np.ndarray
    """For each of its classes, the shipment's class or -1."""


class Ship(parts.Ship):
    figures, answer, scale, picks = FIGURES, "set of boxes", "the share of the scores", True
    bars = graph.BARS

    def class_names(self, stage: Stage) -> tuple[str, ...]:
        """Those that were judged, as a sweep drops the rest. Without a run, all the members'."""
        heads = [card.head for card in stage.cards if card and card.head]
        names = [name for head in heads for name in head.names or map(str, range(head.classes))]
        return stage.class_names or tuple({plain_name(name): name for name in names}.values())

    def outputs(self, stage: Stage) -> dict[str, Tensor]:
        if stage.raw:
            return {
                f"{name}_{row}": Tensor("float32", (member.head.candidates, columns))
                for row, member in enumerate(self._members(stage))
                for name, columns in ((BOXES, 4), (SCORES, member.head.classes))
            }
        return {
            BOXES: Tensor("float32", (MOST_BOXES, 4)),
            SCORES: Tensor("float32", (MOST_BOXES,)),
            CLASSES: Tensor("int32", (MOST_BOXES,)),
            COUNT: Tensor("int32", ()),
            CANDIDATES: Tensor("float32", (len(stage.members), MOST_CANDIDATES, COLUMNS)),
        }

    def frames(self, nodes: Nodes, images: Value, stage: Stage) -> list[Value]:
        """Each member gets the bars in its own level."""
        if not _fit(stage).has_bars:
            return [images] * len(stage.members)
        pixels = nodes.cast(images, "f4")
        photo, nodes.kept["corner"] = graph.photo_in(nodes, pixels, stage.frame[:2])
        pads = [member.head.pad for member in self._members(stage)]
        return [
            images if p == graph.BARS else nodes("Where", photo, pixels, float(p)) for p in pads
        ]

    def combine(self, nodes: Nodes, rows: Sequence[Value], stage: Stage) -> None:
        members = self._members(stage)
        raw = [
            graph.decoded(nodes, r, m.head, m.canvas) for r, m in zip(rows, members, strict=True)
        ]
        if stage.raw:
            results = [value for own in raw for value in own]
        else:
            corner = nodes.kept.get("corner", np.array(stage.frame[1::-1] * 2, "f4"))
            tables, kept = [], []
            for own, (head, _, labels) in zip(raw, members, strict=True):
                tables.append(graph.candidates(nodes, *own, head, labels))
                kept.append(graph.suppressed(nodes, tables[-1], head.nms_iou, corner))
            nodes.stacked(tables, CANDIDATES)
            joined = graph.fused(nodes, kept, stage.weights) if len(kept) > 1 else kept[0]
            results = list(graph.answer(nodes, joined))
        for name, value in zip(nodes.outputs, results, strict=False):
            nodes.add(name, "Identity", value)

    def of_member(self, stage: Stage, outputs: Tensors, row: int) -> np.ndarray:
        return self._in_any_order(stage, self._candidates(stage, outputs, row))

    def of_rows(self, stage: Stage, row: int, rows: np.ndarray) -> np.ndarray:
        head, size, labels = self._members(stage)[row]
        shape = len(rows), head.candidates, -1
        shares, scores = (part.reshape(shape) for part in np.hsplit(rows, [4 * head.candidates]))
        return self._in_any_order(stage, host.candidates(shares * (size[::-1] * 2), scores, labels))

    def miscombined(self, stage: Stage, inputs: Tensors, outputs: Tensors) -> Iterator[str]:
        if stage.raw:
            return
        frames = inputs[INPUT]
        sizes = np.tile(stage.frame[:2], (len(frames), 1))
        sizes = host.photo_sizes(frames) if _fit(stage).has_bars else sizes
        tables = [self._candidates(stage, outputs, row) for row in range(len(stage.members))]
        expected = host.answer(self._member_boxes(stage, tables, sizes), stage.weights, sizes)
        if not (host.difference(shipped_boxes(outputs), expected, len(frames)) <= TIE).all():
            yield BOXES
        if (outputs[COUNT] != (outputs[SCORES] > 0).sum(1)).any():
            yield COUNT

    def fed(self, stage: Stage, frames: np.ndarray, targets: Truth) -> np.ndarray:
        if _fit(stage).has_bars:
            paint_bars(frames, extents(targets.sizes, _fit(stage)), graph.BARS)
        return frames

    def rounding(self, stage: Stage, run: Run, condition: Condition, records: Records) -> float:
        """Two right runs can differ as much as each does from the reference."""
        reference = run.records(run.info.reference, condition)
        if reference is None:
            return TIE
        _, ours, theirs = np.intersect1d(records.image, reference.image, return_indices=True)
        gaps = [
            host.difference(
                Boxes.of(records.scores.boxes[row, ours]),
                Boxes.of(reference.scores.boxes[row, theirs]),
                len(ours),
            )
            for row in map(run.info.subjects.index, stage.members)
        ]
        return TIE + 2 * max(float(gap.sum()) for gap in gaps) / max(len(ours), 1)

    def answers(
        self,
        stages: Sequence[Stage],
        outputs: Sequence[Tensors],
        scores: Detections,
        targets: Truth,
        rounding: float,
    ) -> parts.Answers:
        (stage,), (given,), count = stages, outputs, len(targets)
        origins, sizes = placements(targets.sizes, _fit(stage))
        scale = np.tile((sizes / targets.sizes)[:, ::-1], 2)
        *swept, recorded = (
            replace(boxes, box=boxes.box * scale[boxes.image])
            for boxes in map(Boxes.of, scores.boxes)
        )
        tables = [
            _from_origin(self._candidates(stage, given, row), origins)
            for row in range(len(stage.members))
        ]
        members = self._member_boxes(stage, tables, sizes)
        # The graph cannot know where the user's fit put the photo's edges, which a sweep clips to.
        on_host = stage.raw or _fit(stage).is_own
        ours = host.answer(members, stage.weights, sizes) if on_host else shipped_boxes(given)
        lead = host.difference(ours, surest(recorded), count)

        # Where another back end rounded the members, suppression and fusion may go another way
        # altogether. The members' recorded boxes must then be among their candidates.
        moved, lost = np.zeros((2, count))
        for table, now, then in zip(tables, members, swept, strict=True):
            offered = host.clipped(table, sizes)
            moved = np.maximum(moved, host.difference(now, then, count))
            lost = np.maximum(lost, host.unexplained(then, offered, count))
        as_swept = moved <= SAME
        return parts.Answers(
            lead <= SAME, np.where(as_swept, lead, lost), np.where(as_swept, TIE, rounding)
        )

    def score(
        self, stages: Sequence[Stage], outputs: Sequence[Tensors], info: RunInfo, targets: Truth
    ) -> np.ndarray:
        (stage,), (given,) = stages, outputs
        origins, sizes = placements(targets.sizes, info.frame)
        tables = [
            _from_origin(self._candidates(stage, given, row), origins)
            for row in range(len(stage.members))
        ]
        members = self._member_boxes(stage, tables, sizes)
        if stage.raw:
            answer = host.answer(members, stage.weights, sizes)
        else:
            answer = host.from_frame(shipped_boxes(given), origins, sizes)
        scale, labels = np.tile((targets.sizes / sizes)[:, ::-1], 2), self._labels(stage, targets)
        subjects = []
        for boxes in (*members, answer) if info.ensembles else (answer,):
            boxes = replace(boxes, box=boxes.box * scale[boxes.image], label=labels[boxes.label])
            subjects.append(matched(boxes[boxes.label >= 0], targets))
        return np.stack(subjects)[:, None]

    def unscored_faults(self, stage: Stage, inputs: Tensors, outputs: Tensors) -> Iterator[str]:
        if not stage.raw:
            classes = outputs[CLASSES][np.arange(MOST_BOXES) < outputs[COUNT][:, None]]
            if ((classes < 0) | (classes >= len(self.class_names(stage)))).any():
                yield CLASSES

    def instructions(self, stage: Stage, threshold: float | None) -> Iterator[str]:
        height, width = stage.frame[:2]
        if _fit(stage).has_bars:
            yield (
                f"Scale the photo by the smaller of {height} / its height and {width} / its width, "
                f"and put it at the top left. Fill the rest of the frame with exactly {graph.BARS} "
                "in every colour: the graph finds the photo's edges by that level."
            )
        yield "A box is left, top, right and bottom in the frame's pixels. " + (
            "Subtract your fit's offset, divide by its scale, and clip the box to the photo. A "
            "sweep of the members clips before it fuses, so a box over the photo's edge can differ."
            if _fit(stage).is_own
            else "Divide it by the scale of the photo to get the photo's own."
        )
        if stage.raw:
            for row, (head, _, labels) in enumerate(self._members(stage)):
                yield (
                    f"Outputs {row} are the candidates of {stage.members[row]}. Its columns of "
                    f"scores are the classes {labels.tolist()}, where -1 is to be left out. Take "
                    f"the {MOST_CANDIDATES:,} best above {LOWEST_SCORE}, suppress within each "
                    f"class above an IoU of {head.nms_iou:g}, keep {MOST_BOXES}, and clip them to "
                    "the photo."
                )
            if len(stage.members) > 1:
                yield f"Join those by weighted boxes fusion at an IoU of {FUSED_ABOVE}."
        else:
            yield (
                f"The first {COUNT} rows of {BOXES}, {SCORES} and {CLASSES} are the answer, the "
                f"surest first. The graph needs no more than that; {CANDIDATES} is for checks."
            )
        if threshold is not None:
            yield (
                f"Keep the boxes with a score of {threshold:.4g} or more. Recall and false alarms "
                "were judged at that score threshold, and AP on all boxes."
            )

    def _members(self, stage: Stage) -> list[Detector]:
        names = self.class_names(stage)
        return [
            Detector(card.head, canvas(stage.frame[:2], card.size), class_order(card.head, names))
            for card in stage.cards
            if card and card.head
        ]

    def _labels(self, stage: Stage, truth: Truth) -> np.ndarray:
        """For each of the shipment's classes, its label or -1. These may be other labels."""
        heads, names = [member.head for member in self._members(stage)], self.class_names(stage)
        is_named = stage.class_names or any(head.names for head in heads)
        whole = replace(heads[0], classes=len(names), names=names if is_named else None)
        return class_order(whole, truth.names)

    def _candidates(self, stage: Stage, outputs: Tensors, row: int) -> np.ndarray:
        if not stage.raw:
            return outputs[CANDIDATES][:, row]
        labels = self._members(stage)[row].labels
        return host.candidates(outputs[f"{BOXES}_{row}"], outputs[f"{SCORES}_{row}"], labels)

    def _member_boxes(
        self, stage: Stage, tables: Sequence[np.ndarray], sizes: np.ndarray
    ) -> list[Boxes]:
        members = zip(tables, self._members(stage), strict=True)
        return [host.member_boxes(table, member.head, sizes) for table, member in members]

    def _in_any_order(self, stage: Stage, table: np.ndarray) -> np.ndarray:
        """Each column times the score, sorted. It stays the same if rounding reorders the rows."""
        spans = (*stage.frame[1::-1] * 2, 1, len(self.class_names(stage)))
        shares = (table / spans).clip(0, 1)
        shares[..., 4] = 1
        return np.sort(shares * table[..., 4:5], axis=1).reshape(len(table), -1).astype("f4")


def shipped_boxes(outputs: Tensors) -> Boxes:
    """A graph's answer on a batch, in the frame's pixels."""
    image, row = np.nonzero(np.arange(MOST_BOXES) < outputs[COUNT][:, None])
    box, score, label = (outputs[name][image, row] for name in (BOXES, SCORES, CLASSES))
    return Boxes(image, from_corners(box), score, label)


def _from_origin(table: np.ndarray, origins: np.ndarray) -> np.ndarray:
    """A table of candidates, measured from the top and left of each image's photo."""
    table = table.copy()
    table[..., :4] -= np.tile(origins[:, None, ::-1], 2)
    return table


def _fit(stage: Stage) -> Frame:
    assert stage.fit
    return stage.fit
