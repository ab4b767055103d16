"""Weighted boxes fusion (Solovyev, Wang and Gabruseva, 2021)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ensdiv.native.library import call
from ensdiv.records.boxes import Boxes
from ensdiv.tasks.detection.metrics.overlap import corners, from_corners, keys

FUSED_ABOVE = 0.55
"""The IoU with a cluster's box above which a box joins it."""


def fused(members: list[Boxes], sizes: np.ndarray, shares: Sequence[float] = ()) -> Boxes:
    """Fuse each cluster into its score-weighted mean box. One with too few boxes loses score.

    Within an image and a class, boxes are taken in order of score. The members' `shares` sum to 1.
    """
    if len(set(shares)) > 1:
        weights = len(members) * np.array(shares, "f4")
        members = [replace(m, score=m.score * w) for m, w in zip(members, weights, strict=True)]
    boxes = Boxes.joined(members)[::-1]
    ends = corners(boxes.box).clip(0, np.tile(sizes[boxes.image, ::-1], 2))
    key = keys(boxes.image, boxes.label)
    order = np.lexsort((-boxes.score, key))
    order = order[((ends[:, 2:] > ends[:, :2]).all(1) & (boxes.score > 0))[order]]
    means, totals = np.ascontiguousarray(ends[order], "f8"), boxes.score[order].astype("f8")
    counts = np.ones(len(order), "i8")
    call("fuse", key[order], len(order), FUSED_ABOVE, means, totals, counts)
    scores = totals / np.maximum(counts, len(members))
    return Boxes(boxes.image[order], from_corners(means), scores, boxes.label[order])[counts > 0]
