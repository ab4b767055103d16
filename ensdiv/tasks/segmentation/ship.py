"""What a shipped ensemble of segmenters gives, and how that is checked."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import softmax

from ensdiv.conditions import Condition
from ensdiv.data.fitting import extents, paint_bars
from ensdiv.errors import UserError
from ensdiv.formats.grid import Axis, Grid
from ensdiv.formats.manifest import is_quantized
from ensdiv.graph.ensemble_probe import Tensors
from ensdiv.records import Records, Run, RunInfo
from ensdiv.records.info import FP32
from ensdiv.records.masks import Counts, Masks
from ensdiv.records.shipment import AGREE, Stage, Tensor
from ensdiv.tasks import parts
from ensdiv.tasks.segmentation.scores.pixels import Counter, ensembles_in, grids_of

if TYPE_CHECKING:  # A board builds a shipment without ONNX.
    import onnx_ir as ir

    from ensdiv.graph.ensemble import Nodes

CLASSES = "classes"

SAMPLE = 64
"""The checks of a graph take so many rows and columns of pixels, and its square of logits."""

TIE = 1e-3
"""Two probabilities that are this close may change places in FP32."""

FLOAT_ROUNDING, HALF_ROUNDING = 0.002, 0.02
"""The share of an image's pixels that another back end may change, in FP32 and in FP16."""


class Ship(parts.Ship):
    figures = {"recall": "Recall of regions", "miou": "mIoU", "joint_miss": "Joint misses"}  # noqa: RUF012
    answer, scale = "count of classes", "shares of its pixels"

    def outputs(self, stage: Stage) -> dict[str, Tensor]:
        """One member has no `agree`, as a flag that is always true would pass for a safeguard."""
        tensors = {CLASSES: Tensor("int32", stage.frame[:2])}
        if len(stage.members) > 1:
            tensors[AGREE] = Tensor("bool", stage.frame[:2])
        grids = enumerate(grids_of(stage.cards))
        return tensors | {_logits(row): Tensor("float32", grid.shape) for row, grid in grids}

    def combine(self, nodes: Nodes, rows: Sequence[ir.Value], stage: Stage) -> None:
        grids, each = grids_of(stage.cards), []
        if stage.fit and stage.fit.has_bars and len({grid.pad for grid in grids}) > 1:
            raise UserError("One graph takes one frame. Export the members with the same --pad.")
        for row, grid in enumerate(grids):
            logits = nodes.add(_logits(row), "Reshape", rows[row], [-1, *grid.shape])
            each.append(_resized(nodes, logits, grid, stage))
        first, *others = (nodes("ArgMax", logits, axis=1, keepdims=0) for logits in each)
        if others:
            agree = nodes("Equal", first, others[0])
            for other in others[1:]:
                agree = nodes("And", agree, nodes("Equal", first, other))
            nodes.add(AGREE, "Identity", agree)
            weighed = zip(each, stage.weights, strict=True)
            mean = nodes("Sum", *(nodes("Mul", nodes("Softmax", x, axis=1), w) for x, w in weighed))
            first = nodes("ArgMax", mean, axis=1, keepdims=0)
        nodes.add(CLASSES, "Identity", nodes.cast(first, "i4"))

    def of_member(self, stage: Stage, outputs: Tensors, row: int) -> np.ndarray:
        logits = outputs[_logits(row)]
        return self.of_rows(stage, row, logits.reshape(len(logits), -1))

    def of_rows(self, stage: Stage, row: int, rows: np.ndarray) -> np.ndarray:
        return rows[:, _spread(rows.shape[1], SAMPLE**2)]

    def miscombined(self, stage: Stage, inputs: Tensors, outputs: Tensors) -> Iterator[str]:
        height, width = stage.frame[:2]
        down, across, each = _spread(height, SAMPLE), _spread(width, SAMPLE), []
        for row, grid in enumerate(grids_of(stage.cards)):
            left, right = _weights(grid.down, height, down), _weights(grid.across, width, across)
            each.append(softmax(left @ outputs[_logits(row)] @ right.T, axis=1))
        p = np.stack(each)
        mean, given = np.tensordot(stage.weights, p, 1), outputs[CLASSES][:, down][..., across]
        named = given[:, None] == np.arange(stage.classes)[:, None, None]
        if not (named & (mean >= mean.max(1, keepdims=True) - TIE)).any(1).all():
            yield CLASSES
        if AGREE in outputs:
            tops = p >= p.max(2, keepdims=True) - TIE
            may_agree, may_differ = tops.all(0).any(1), tops.any(0).sum(1) > 1
            if not np.where(outputs[AGREE][:, down][..., across], may_agree, may_differ).all():
                yield AGREE

    def fed(self, stage: Stage, frames: np.ndarray, targets: Masks) -> np.ndarray:
        if stage.fit and stage.fit.has_bars:
            paint_bars(frames, extents(targets.sizes, stage.fit), grids_of(stage.cards)[0].pad)
        return frames

    def rounding(self, stage: Stage, run: Run, condition: Condition, records: Records) -> float:
        if set(stage.precisions) == {FP32}:
            return FLOAT_ROUNDING
        quantized = any(map(is_quantized, stage.precisions))
        reference = run.records(run.info.reference, condition) if quantized else None
        if reference is None:
            return HALF_ROUNDING
        # One flipped rounding flips others, until two right runs differ as each does from FP32.
        _, ours, theirs = np.intersect1d(records.image, reference.image, return_indices=True)
        rows = [run.info.subjects.index(member) for member in stage.members]
        own, fp32 = records.scores.predicted[rows], reference.scores.predicted[rows]
        return HALF_ROUNDING + 2 * float(_moved(own[:, ours], fp32[:, theirs]).max(initial=0))

    def answers(
        self,
        stages: Sequence[Stage],
        outputs: Sequence[Tensors],
        scores: Counts,
        targets: Masks,
        rounding: float,
    ) -> parts.Answers:
        """The graph's logits are counted against the masks, as the sweep's were."""
        (stage,), rows = stages, range(len(stages[0].members))
        ensemble = [(rows, stage.weights)] if len(rows) > 1 else []
        counter = Counter(grids_of(stage.cards), ensemble, targets, stage.fit)
        given = Counts.from_table(counter.on_host([outputs[0][_logits(row)] for row in rows]))
        if given.broken().any():
            raise UserError("Nothing was shipped, as the graph gives logits that are not finite.")
        lead = _moved(given.predicted, scores.predicted[: len(given.predicted)])
        return parts.Answers(lead == 0, lead, np.full(len(lead), rounding))

    def score(
        self, stages: Sequence[Stage], outputs: Sequence[Tensors], info: RunInfo, targets: Masks
    ) -> np.ndarray:
        """From the logits, at each photo's size. `miscombined` ties the other outputs to them."""
        grids = grids_of(stages[0].cards)
        counter = Counter(grids, ensembles_in(info), targets, info.frame)
        return counter.on_host([outputs[0][_logits(row)] for row in range(len(grids))])

    def instructions(self, stage: Stage, threshold: float | None) -> Iterator[str]:
        if stage.fit and stage.fit.has_bars:
            yield f"Fill the frame's bars with the grey level {grids_of(stage.cards)[0].pad}."
        yield (
            f"`{CLASSES}` has the class of each pixel of the frame. The figures are of the "
            "members' logits resized to each photo's own size, so they hold exactly for photos of "
            "the frame's size."
        )
        if len(stage.members) > 1:
            yield f"`{AGREE}` is true on the pixels to which every member gives the same class."


def _logits(row: int) -> str:
    return f"member{row}_logits"


def _resized(nodes: Nodes, logits: ir.Value, grid: Grid, stage: Stage) -> ir.Value:
    """The resize that was cut off the member, and then the one to the frame."""
    own = (grid.down.resized, grid.across.resized)
    steps = [(grid.shape[1:], own, grid.coordinates), (own, stage.frame[:2], "half_pixel")]
    for before, after, coordinates in steps:
        if before != after:
            sizes = nodes("Add", nodes("Mul", nodes("Shape", logits), [1, 1, 0, 0]), [0, 0, *after])
            how: dict[str, Any] = {"mode": "linear", "coordinate_transformation_mode": coordinates}
            logits = nodes("Resize", logits, None, None, sizes, **how)
    return logits


def _weights(axis: Axis, side: int, pixels: np.ndarray) -> np.ndarray:
    """float[pixel, logit]: both resizes along one side of the frame."""
    return Axis.of(axis.resized, side).weights()[pixels] @ axis.weights()


def _spread(length: int, count: int) -> np.ndarray:
    return np.linspace(0, length - 1, count).astype(int)


def _moved(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """float[image]: the most of its pixels, in any subject, that moved between classes' counts."""
    a, b = (np.array(cells.tolist()) for cells in (ours, theirs))
    return (np.abs(a - b).sum(2) / np.maximum(2 * b.sum(2), 1)).max(0)
