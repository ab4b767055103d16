"""Pair boxes with labelled objects as COCO does."""

import numpy as np

from ensdiv.native.library import call
from ensdiv.records import RunInfo
from ensdiv.records.boxes import BOX, OBJECT, Boxes, Truth, cells, flat
from ensdiv.tasks.detection.metrics.overlap import keys, ranks
from ensdiv.tasks.detection.scores.fusion import fused

MOST_OF_A_CLASS = 100
"""The boxes of one class in one image that COCO's evaluation looks at."""

THRESHOLDS = np.linspace(0.5, 0.95, 10)
"""COCO's IoU thresholds."""


def score_boxes(members: list[Boxes], info: RunInfo, truth: Truth) -> np.ndarray:
    """[subject, image] cells of `BOX`: each member, then each ensemble, fused."""
    ensembles = [
        fused([members[m] for m in group], truth.sizes, combiner.shares_of(names))
        for group, combiner, names in zip(
            info.groups, info.group_combiners, info.ensembles, strict=True
        )
    ]
    return np.stack([matched(boxes, truth) for boxes in (*members, *ensembles)])


def matched(boxes: Boxes, truth: Truth) -> np.ndarray:
    boxes = boxes[np.lexsort((-boxes.score, boxes.image))]
    key = keys(boxes.image, boxes.label)
    if np.unique(key, return_counts=True)[1].max(initial=0) > MOST_OF_A_CLASS:
        order = np.argsort(key, kind="stable")
        boxes = boxes[np.sort(order[ranks(key[order]) < MOST_OF_A_CLASS])]

    objects, holder = flat(truth.objects, OBJECT)
    starts, count = np.searchsorted(holder, np.arange(len(truth) + 1)), len(boxes.image)
    taken, found = np.zeros(len(objects), "u2"), np.empty(count, "i8")
    on_object, on_crowd = np.zeros((2, count), "u2")
    call(
        "match",
        np.ascontiguousarray(boxes.box, "f8"),
        *(boxes.image.astype("i8"), boxes.label.astype("i8"), count, objects, starts),
        *(THRESHOLDS, len(THRESHOLDS), taken, on_object, on_crowd, found),
    )
    rows = np.empty(count, BOX)
    rows["box"], rows["score"], rows["label"] = boxes.box, boxes.score, boxes.label
    rows["matched"], rows["ignored"] = on_object, on_crowd
    counted_before = np.cumsum(np.r_[0, objects["crowd"] == 0])
    place = counted_before[found] - counted_before[starts[boxes.image]]
    rows["object"] = np.where(found >= 0, place, -1)
    return cells(rows, boxes.image, len(truth))
