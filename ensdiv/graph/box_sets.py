"""Compare two runs of a head whose boxes come in no fixed order, by matching the boxes."""

from itertools import combinations

import numpy as np

MOST_MATCHED = 300
"""Only so many of the best boxes are compared. A sweep keeps 100."""

SMALLEST_SIDE = 0.05
"""As a share of the input. The shift of a smaller box is measured against this."""

REPLACED, SURE = 0.05, 0.5
"""The share of the boxes that may be replaced, if their scores are below `SURE`.

A head that picks its queries with a top-k picks a few others after any rounding.
"""


def set_distance(
    outputs: np.ndarray, expected: np.ndarray, reference: np.ndarray, boxes: int
) -> float:
    """`probe.distance`, for rows that each hold this many `boxes` in the layout of `Head`."""
    if not np.isfinite(outputs).all():
        return float("inf")
    worst = max(_difference(*pair, boxes) for pair in zip(outputs, expected, strict=True))
    # The variance is the mean squared difference of all pairs, halved.
    variance = sum(_difference(*pair, boxes) for pair in combinations(reference, 2))
    return float(np.sqrt(worst * len(reference) ** 2 / max(variance, 1e-30)))


def _difference(row: np.ndarray, other: np.ndarray, boxes: int) -> float:
    """The least sum of squared differences, over all ways to pair the boxes.

    Two boxes in one place cost the difference of their scores, and two that lie apart cost both.
    The last box of a list may drop off its end, so it is only charged for its lead on that end.
    """
    from scipy.optimize import linear_sum_assignment

    (a, p), (b, q) = _best(row, boxes), _best(other, boxes)
    sides = np.abs(a[:, None, 2:] - a[:, None, :2]) + np.abs(b[:, 2:] - b[:, :2])
    shifts = (a[:, None] - b) / np.tile((sides / 2).clip(SMALLEST_SIDE), 2)
    nearness = np.exp(-np.square(shifts).sum(2) / 2)
    paired = np.square(p).sum(1)[:, None] + np.square(q).sum(1) - 2 * (p @ q.T) * nearness
    if boxes > 1:
        end = min(p.max(1).min(), q.max(1).min())
        leads = [np.square((scores - end).clip(0)).sum(1) for scores in (p, q)]
        paired = np.minimum(paired, leads[0][:, None] + leads[1])
    ours, theirs = linear_sum_assignment(paired)
    costs = paired[ours, theirs].clip(0)
    is_sure = np.maximum(p[ours].max(1), q[theirs].max(1)) >= SURE
    unsure = np.sort(costs[~is_sure])[::-1]
    return costs[is_sure].sum() + unsure[int(REPLACED * len(costs)) :].sum()


def _best(row: np.ndarray, boxes: int) -> tuple[np.ndarray, np.ndarray]:
    corners, scores = (part.reshape(boxes, -1) for part in np.split(row.astype("f8"), [4 * boxes]))
    best = np.argsort(-scores.max(1), kind="stable")[:MOST_MATCHED]
    return corners[best], scores[best]
