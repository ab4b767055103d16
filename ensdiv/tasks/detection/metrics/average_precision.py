"""COCO's AP, which hotcoco computes, and each image's influence on it."""

import numpy as np

from ensdiv.metrics.estimate import Estimate
from ensdiv.records.boxes import Truth

IOU_THRESHOLDS = 10


def average_precision(
    boxes: np.ndarray, image: np.ndarray, truth: Truth
) -> tuple[Estimate, Estimate]:
    """AP over IoU 0.5 to 0.95, and at 0.5, from one subject's `BOX` rows and the image of each."""
    objects, holder = truth.counted
    images, labels = len(truth), np.unique(objects["label"])
    if not len(labels):
        return Estimate.undefined(images), Estimate.undefined(images)
    order = np.argsort(truth.order[image], kind="stable")
    order = order[np.argsort(_rank(boxes)[order], kind="stable")]
    matched, ignored, image = boxes["matched"][order], boxes["ignored"][order], image[order]
    starts, stops = (np.searchsorted(boxes["label"][order], labels, s) for s in ("left", "right"))

    values, influence, sway = np.empty((len(labels), 2)), np.zeros((2, images)), np.zeros(images)
    lone = {}
    for i, (label, span) in enumerate(zip(labels, map(slice, starts, stops), strict=True)):
        held = np.bincount(holder[objects["label"] == label], minlength=images)
        share = held / held.sum()
        values[i], pull = _of_class(matched[span], ignored[span], int(held.sum()))
        own = np.stack([np.bincount(image[span], p, images) for p in pull]) - np.outer(
            values[i], share
        )
        # As a jackknife would: an image pulls a rare class's AP towards itself, and so hides
        # its own influence. Without the only image of a class, the mean has one class fewer.
        influence += own / np.where(share < 1, 1 - share, 1)
        if share.max() == 1:
            lone[i] = share.argmax()
        sway += share
    for i, place in lone.items():
        influence[:, place] += values[i] - values.mean(0)

    influence = (influence - influence.mean(1, keepdims=True)) * images / len(labels)
    # An image can lose what it adds to AP: about its weight times AP, which may be 0 by luck.
    weight = images / len(labels) * float(np.square(sway).sum() / sway.sum())
    ap, ap50 = (
        Estimate(float(value), row.astype("f4"), weight * min(float(value) + 1 / images, 1))
        for value, row in zip(values.mean(0), influence, strict=True)
    )
    return ap, ap50


def _rank(boxes: np.ndarray) -> np.ndarray:
    """A sort key by class, then by falling score. Positive floats sort as their bits do."""
    return (boxes["label"].astype("i8") << 32) - boxes["score"].view("i4")


def _of_class(matched: np.ndarray, ignored: np.ndarray, objects: int) -> tuple[np.ndarray, ...]:
    """AP and AP50, and how fast each grows with the weight of each box, as float[2, box].

    AP is the sum over right boxes of the best precision from there on, over the objects. A box
    adds its own term if it is right, and moves each precision that is taken at or after it.
    """
    from hotcoco.metrics import average_precision

    count = len(matched)
    ap, pull = np.zeros(IOU_THRESHOLDS), np.zeros((IOU_THRESHOLDS, count))
    descending = np.arange(count, 0, -1, dtype="f8")
    for level in range(IOU_THRESHOLDS):
        right, unjudged = matched & (1 << level) > 0, ignored & (1 << level) > 0
        at = np.flatnonzero(right)
        if not len(at):
            continue
        ap[level] = average_precision(descending, right, objects, unjudged)
        judged = at + 1 - np.searchsorted(np.flatnonzero(unjudged), at)
        precision = np.arange(1, len(at) + 1) / judged
        best = np.maximum.accumulate(precision[::-1])[::-1]
        peaks = np.flatnonzero(precision == best)
        uses = np.zeros(len(at))
        uses[peaks] = np.diff(peaks, prepend=-1)
        raised, lowered = (np.cumsum((x / judged)[::-1])[::-1] for x in (uses, uses * precision))
        pull[level, : at[-1] + 1] = -np.repeat(lowered, np.diff(at, prepend=-1))
        pull[level, at] += best + raised
        pull[level, unjudged] = 0
    return np.array([ap.mean(), ap[0]]), np.stack([pull.mean(0), pull[0]]) / objects
