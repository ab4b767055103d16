"""Which objects a detector's boxes find, and which boxes are false alarms."""

from collections.abc import Sequence

import numpy as np

from ensdiv.metrics.estimate import Estimate
from ensdiv.metrics.units import share
from ensdiv.records.boxes import Boxes, Truth
from ensdiv.tasks.detection.metrics.overlap import SAME_OBJECT, corners, covered, iou, pairs


def finding_scores(boxes: np.ndarray, image: np.ndarray, truth: Truth) -> np.ndarray:
    """float[object]: the score of the box that found it, or -1. Boxes are matched from the highest
    score down, so a threshold takes matches away and changes none."""
    holder, right = truth.counted[1], boxes["object"] >= 0
    scores = np.full(len(holder), -1, "f4")
    scores[np.searchsorted(holder, image[right]) + boxes["object"][right]] = boxes["score"][right]
    return scores


def false_alarms(boxes: np.ndarray, image: np.ndarray, threshold: float) -> Boxes:
    false = ((boxes["matched"] | boxes["ignored"]) & 1 == 0) & (boxes["score"] >= threshold)
    return Boxes(image, boxes["box"], boxes["score"], boxes["label"])[false]


def break_even(boxes: np.ndarray, objects: int) -> float:
    """The threshold that leaves as many boxes as there are objects: precision then equals recall.

    It never looks at which boxes are right. The threshold of the best F1 would, and its luck
    would count against every other variant.
    """
    scores = np.sort(boxes["score"][boxes["ignored"] & 1 == 0])[::-1][: max(objects, 1)]
    last = float(scores[-1]) if len(scores) else 1.0
    return (last + float(boxes["score"].max(initial=0, where=boxes["score"] < last))) / 2


def taken_for(boxes: np.ndarray, image: np.ndarray, truth: Truth, threshold: float) -> np.ndarray:
    """int[object]: the class of the top-scoring box on it that reaches the threshold, or -1."""
    (objects, holder), sure = truth.counted, boxes["score"] >= threshold
    boxes, image = boxes[sure], image[sure]
    thing, box = pairs(holder, image)
    near = iou(corners(objects["box"][thing]).T, corners(boxes["box"][box]).T) >= SAME_OBJECT
    found, first = np.unique(thing[near], return_index=True)  # Cells start with the surest.
    answers = np.full(len(objects), -1)
    answers[found] = boxes["label"][box[near][first]]
    return answers


def shared_alarms(members: Sequence[Boxes], images: int) -> Estimate:
    """The share of the members' false alarms that each of the other members makes too."""
    by_all = [np.all([covered(a, b) for b in members if b is not a], 0) for a in members]
    return share(np.concatenate(by_all), Boxes.joined(list(members)).image, images)
