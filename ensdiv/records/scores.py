"""Reduce logits to the four numbers an image that the metrics need.

The same lines run on NumPy arrays and on torch tensors, so that a GPU scores its own logits.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Scores:
    """Arrays of [subject, image]."""

    rank: np.ndarray
    """int32: how many classes beat the label, so 0 is right. A tie goes to the lower index."""
    log_p: np.ndarray
    """float32: the label's log-probability."""
    top: np.ndarray
    """int32: the predicted class."""
    p_top: np.ndarray
    """float32: the predicted class's probability."""

    @classmethod
    def from_table(cls, table: np.ndarray) -> "Scores":
        """Copy out of what `score_table` returned."""
        rank, log_p, top, p_top = table.swapaxes(0, 1)
        return cls(rank.astype("i4"), log_p.astype("f4"), top.astype("i4"), p_top.astype("f4"))


def score(logits: np.ndarray, labels: np.ndarray, groups: Sequence[Sequence[int]]) -> Scores:
    """Score float[M, N, C] logits: each member, then each group of members as an ensemble."""
    return Scores.from_table(score_table(logits, labels, groups))


def score_table(
    logits: Any, labels: Any, groups: Sequence[Sequence[int]], xp: ModuleType = np
) -> Any:
    """`score` as one float64[subject, 4, image] array of `xp`, with no wait for the device.

    `log_p` is NaN where any of an image's logits is not finite.
    """
    images = xp.ones_like(labels).cumsum(0) - 1  # arange, on whichever device holds the labels
    classes = xp.ones_like(logits[0][0], dtype=xp.int64).cumsum(0) - 1
    wins_ties = classes < labels[:, None]

    def row(order: Any, p: Any, log_p: Any) -> Any:
        own = order[images, labels][:, None]
        rank = ((order > own) | ((order == own) & wins_ties)).sum(1)
        top = order.argmax(1)
        return xp.stack(
            [xp.asarray(x, dtype=xp.float64) for x in (rank, log_p, top, p[images, top])]
        )

    rows, softmax, log_ps = [], [], []
    for member in logits:
        # Float64 keeps an ensemble's order exact far into the tail, where float32 underflows.
        shifted = xp.asarray(member, dtype=xp.float64) - xp.amax(member, 1)[:, None]
        p = xp.exp(shifted)
        total = p.sum(1)
        p /= total[:, None]
        log_p = shifted[images, labels] - xp.log(total)
        softmax.append(p)
        log_ps.append(xp.where(xp.isfinite(member).all(1), log_p, xp.nan))
        rows.append(row(member, p, log_ps[-1]))

    for group in groups:
        p = sum(softmax[m] for m in group) / len(group)
        own = xp.stack([log_ps[m] for m in group])
        best = xp.amax(own, 0)
        rows.append(row(p, p, best + xp.log(xp.exp(own - best).mean(0))))
    return xp.stack(rows)
