"""Suppression and fusion as ONNX nodes of fixed shapes.

TensorRT-RTX does not build NonMaxSuppression, and a shape that depends on the data would rule out
a CUDA graph. Both algorithms are greedy, so a box's fate depends only on surer boxes. Each round
here decides all boxes at once from the round before, and the greedy result is the one fixed point.
Cluster-NMS (Zheng et al., 2020) does so for suppression.

A *table* is float[batch, row, 6]: four corners in the frame's pixels, a score and a class.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ensdiv.formats.head import Head
from ensdiv.options.frame import Size
from ensdiv.records.boxes import MOST_BOXES
from ensdiv.tasks.detection.scores.candidates import LOWEST_SCORE, MOST_CANDIDATES
from ensdiv.tasks.detection.scores.fusion import FUSED_ABOVE

if TYPE_CHECKING:  # A board builds a shipment without ONNX.
    from onnx_ir import Value

    from ensdiv.graph.nodes import Nodes

BARS = 114
"""The grey level of a shipped frame's bars. Photos end in black or white, and hardly in this."""

NMS_ROUNDS, FUSION_ROUNDS = 16, 10
"""More than real photos were seen to need. `ship` checks the result against the greedy loops."""

TINY = 1e-30


def photo_in(op: Nodes, pixels: Value, frame: Size) -> tuple[Value, Value]:
    """Where the photo is: bool[batch, height, width, 1], and its far corner as [batch, 1, 4]."""
    differs = op("Sign", op.reduced("ReduceMax", op("Abs", op("Sub", pixels, float(BARS))), 3))
    ends, within = [], []
    for axis, shape in enumerate(([-1, frame[0], 1, 1], [-1, 1, frame[1], 1])):
        places = np.arange(1.0, frame[axis] + 1)
        lines = op("Mul", op.reduced("ReduceMax", differs, 2 - axis), places)
        ends.append(op.reduced("ReduceMax", lines, 1, keepdims=1))
        within.append(op("Reshape", op("LessOrEqual", places, ends[-1]), shape))
    return op("And", *within), op("Unsqueeze", op("Concat", *ends[::-1] * 2, axis=1), [1])


def decoded(op: Nodes, row: Value, head: Head, canvas: Size) -> tuple[Value, Value]:
    """A member's row as [batch, candidate, 4] in pixels, and [batch, candidate, class]."""
    sizes = [4 * head.candidates, head.classes * head.candidates]
    shares, scores = op("Split", row, sizes, axis=1, outputs=2)
    shares = op("Reshape", shares, [-1, head.candidates, 4])
    boxes = op("Mul", shares, np.array(canvas[::-1] * 2, "f4"))
    return boxes, op("Reshape", scores, [-1, head.candidates, head.classes])


def candidates(op: Nodes, boxes: Value, scores: Value, head: Head, labels: np.ndarray) -> Value:
    """A table of the surest pairs of box and class. `labels` is -1 for a class to leave out."""
    if (labels < 0).any():
        scores = op("Mul", scores, (labels >= 0).astype("f4"))
    count = min(MOST_CANDIDATES, head.candidates * head.classes)
    best, places = op("TopK", op("Flatten", scores), [count], axis=1, outputs=2)
    best, places = op("Unsqueeze", best, [2]), op("Unsqueeze", places, [2])
    box = op("Div", places, head.classes)
    label = op("Gather", labels.astype("f4"), op("Sub", places, op("Mul", box, head.classes)))
    table = op("Concat", op("GatherND", boxes, box, batch_dims=1), best, label, axis=2)
    return op("Pad", table, [0, 0, 0, 0, MOST_CANDIDATES - count, 0])


def suppressed(op: Nodes, table: Value, above: float, corner: Value | np.ndarray) -> Value:
    """NMS on `candidates`. What is left is clipped to the photo, and scores 0 if it lay outside."""
    boxes, scores, labels = _columns(op, table)
    kept = valid = op.cast(op("Greater", scores, LOWEST_SCORE), "f4")
    if above < 1:
        overlaps = op("Greater", _iou(op, boxes, boxes), float(above))
        beaten_by = op.cast(op("And", overlaps, _rivals(op, labels, MOST_CANDIDATES)), "f4")
        for _ in range(NMS_ROUNDS):
            kept = op("Relu", op("Sub", valid, op("MatMul", beaten_by, kept)))
    boxes, scores, labels = _columns(op, best(op, boxes, op("Mul", scores, kept), labels))
    boxes = op("Min", op("Relu", boxes), corner)
    near, far = op("Split", boxes, [2, 2], axis=2, outputs=2)
    has_area = op("Sign", op("Relu", op.reduced("ReduceMin", op("Sub", far, near), 2, keepdims=1)))
    return op("Concat", boxes, op("Mul", scores, has_area), labels, axis=2)


def fused(op: Nodes, tables: Sequence[Value], shares: Sequence[float]) -> Value:
    """Weighted boxes fusion, as scores/fusion.py has it.

    A cluster is known by the row of its first box. Each box carries its cluster's mean as it was
    once that box had joined, and a later box sees only the last of these before itself.
    """
    members, count = len(tables), len(tables) * MOST_BOXES
    boxes, scores, labels = _columns(op, op("Concat", *tables, axis=1))
    if len(set(shares)) > 1:
        scores = op("Mul", scores, members * np.repeat(shares, MOST_BOXES)[:, None])
    boxes, scores, labels = _columns(op, best(op, boxes, scores, labels, count))
    valid, places = op("Sign", scores), np.arange(count, dtype="f4")
    rivals = op("And", _rivals(op, labels, count), op("Greater", scores, 0.0))
    own = op("Concat", op("Mul", boxes, scores), scores, valid, axis=2)
    clusters, means, open_to = op("Add", op("Mul", valid, 0.0), places[:, None]), boxes, rivals
    for _ in range(FUSION_ROUNDS):
        iou = op("Where", open_to, _iou(op, boxes, means), 0.0)
        joins = op("Greater", op.reduced("ReduceMax", iou, 2, keepdims=1), FUSED_ABOVE)
        nearest = op("GatherElements", clusters, op("ArgMax", iou, axis=2), axis=1)
        clusters = op("Where", joins, nearest, places[:, None])
        # Where a cluster's first box has joined another, its boxes go along. That saves rounds.
        clusters = op("GatherElements", clusters, op.cast(clusters, "i8"), axis=1)

        follows = op("And", op("Equal", clusters, _turned(op, clusters)), rivals)
        sums = op("Add", own, op("MatMul", op.cast(follows, "f4"), own))
        weighted, total, size = op("Split", sums, [4, 1, 1], axis=2, outputs=3)
        means = op("Div", weighted, op("Max", total, TINY))
        followers = op("Where", follows, places[:, None], float(count))
        follower = op.reduced("ReduceMin", followers, 1, keepdims=1)
        open_to = op("And", op("LessOrEqual", places[:, None], follower), rivals)
    is_last = op("Equal", _turned(op, follower), float(count))
    scores = op("Where", is_last, op("Div", total, op("Max", size, float(members))), 0.0)
    return op("Concat", means, scores, labels, axis=2)


def answer(op: Nodes, table: Value) -> tuple[Value, Value, Value, Value]:
    """The boxes, scores, classes and count. Past the count they are 0, 0 and -1."""
    boxes, scores, labels = _columns(op, best(op, *_columns(op, table)))
    found = op("Greater", scores, 0.0)
    classes = op.cast(op("Flatten", op("Where", found, labels, -1.0)), "i4")
    count = op.cast(op.reduced("ReduceSum", op("Flatten", op("Sign", scores)), 1), "i4")
    return op("Where", found, boxes, 0.0), op("Flatten", scores), classes, count


def best(op: Nodes, boxes: Value, scores: Value, labels: Value, count: int = MOST_BOXES) -> Value:
    """A table of the surest, in order."""
    _, rows = op("TopK", scores, [count], axis=1, outputs=2)
    return op("GatherND", op("Concat", boxes, scores, labels, axis=2), rows, batch_dims=1)


def _columns(op: Nodes, table: Value) -> tuple[Value, Value, Value]:
    return op("Split", table, [4, 1, 1], axis=2, outputs=3)


def _turned(op: Nodes, value: Value) -> Value:
    return op("Transpose", value, perm=[0, 2, 1])


def _rivals(op: Nodes, labels: Value, count: int) -> Value:
    """bool[batch, i, j]: whether box j comes before box i, and is of its class."""
    earlier = op("Greater", np.arange(count, dtype="f4")[:, None], np.arange(count, dtype="f4"))
    return op("And", op("Equal", labels, _turned(op, labels)), earlier)


def _iou(op: Nodes, ours: Value, theirs: Value) -> Value:
    """float[batch, our box, their box]."""
    a = op("Split", ours, [1] * 4, axis=2, outputs=4)
    b = op("Split", _turned(op, theirs), [1] * 4, axis=1, outputs=4)
    sides = (op("Sub", op("Min", a[i + 2], b[i + 2]), op("Max", a[i], b[i])) for i in (0, 1))
    shared = op("Mul", *(op("Relu", side) for side in sides))
    areas = (op("Mul", op("Sub", x[2], x[0]), op("Sub", x[3], x[1])) for x in (a, b))
    return op("Div", shared, op("Max", op("Sub", op("Add", *areas), shared), TINY))
