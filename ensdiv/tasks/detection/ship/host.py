"""What a shipped graph of detectors should give, as a sweep computes it on the host."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ensdiv.formats.head import Head
from ensdiv.records.boxes import Boxes
from ensdiv.tasks.detection.metrics.overlap import corners, from_corners, iou, keys, pairs
from ensdiv.tasks.detection.scores.candidates import COLUMNS, LOWEST_SCORE, MOST_CANDIDATES
from ensdiv.tasks.detection.scores.fusion import fused
from ensdiv.tasks.detection.scores.nms import suppressed, surest
from ensdiv.tasks.detection.ship.graph import BARS


def candidates(boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """As `graph.candidates`."""
    flat = (scores * (labels >= 0)).reshape(len(scores), -1)
    places = np.argsort(-flat, axis=1, kind="stable")[:, :MOST_CANDIDATES]
    image, (box, own_class) = np.arange(len(flat))[:, None], np.divmod(places, len(labels))
    table = np.zeros((len(flat), MOST_CANDIDATES, COLUMNS), "f4")
    columns = boxes[image, box], flat[image, places], labels[own_class]
    table[:, : places.shape[1]] = np.dstack(columns)
    return table


def photo_sizes(frames: np.ndarray) -> np.ndarray:
    """int[image, 2]: the height and the width of all but the bars, as `graph.photo_in` has them."""
    differs = (frames != BARS).any(3)
    lines = differs.any(2), differs.any(1)
    return np.stack([(own * np.arange(1, own.shape[1] + 1)).max(1) for own in lines], 1)


def clipped(table: np.ndarray, sizes: np.ndarray) -> Boxes:
    """The rows of a table that have a score, clipped to photos of these `sizes`."""
    image, row = np.nonzero(table[..., 4] > 0)
    rows = table[image, row]
    return _within(Boxes(image, rows[:, :4], rows[:, 4], rows[:, 5].astype(int)), sizes)


def member_boxes(table: np.ndarray, head: Head, sizes: np.ndarray) -> Boxes:
    """From a table of candidates, the surest first."""
    return _within(suppressed(table * (table[..., 4:5] > LOWEST_SCORE), head), sizes)


def from_frame(boxes: Boxes, origins: np.ndarray, sizes: np.ndarray) -> Boxes:
    """Boxes in the frame, measured from the top and left of each photo, and clipped to it."""
    ends = corners(boxes.box) - np.tile(origins[boxes.image, ::-1], 2)
    return _within(replace(boxes, box=ends), sizes)


def answer(members: list[Boxes], shares: Sequence[float], sizes: np.ndarray) -> Boxes:
    return surest(fused(members, sizes, shares) if len(members) > 1 else members[0])


def unexplained(ours: Boxes, theirs: Boxes, images: int) -> np.ndarray:
    """float[image]: the share of our boxes' scores that their nearest boxes do not account for.

    An image's total has 1 added, so that a few faint boxes cannot make the share large.
    """
    our, their = pairs(keys(ours.image, ours.label), keys(theirs.image, theirs.label))
    a, b, gaps = ours[our], theirs[their], ours.score.astype("f8")
    apart = 1 - iou(corners(a.box).T, corners(b.box).T)
    np.minimum.at(gaps, our, np.abs(a.score - b.score) + a.score * apart)
    return np.bincount(ours.image, gaps, images) / (1 + np.bincount(ours.image, ours.score, images))


def difference(ours: Boxes, theirs: Boxes, images: int) -> np.ndarray:
    return np.maximum(unexplained(ours, theirs, images), unexplained(theirs, ours, images))


def _within(boxes: Boxes, sizes: np.ndarray) -> Boxes:
    """From corners to the boxes that a run stores."""
    box = from_corners(boxes.box.clip(0, np.tile(sizes[boxes.image, ::-1], 2)))
    return replace(boxes, box=box)[(box[:, 2:] > 0).all(1)]
