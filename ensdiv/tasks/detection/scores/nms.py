"""From a detector's top candidates to its boxes: non-maximum suppression (NMS) and a cap."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ensdiv.data.fitting import placements
from ensdiv.formats.card import Card
from ensdiv.formats.frame import Frame
from ensdiv.formats.head import Head, canvas
from ensdiv.native.library import call
from ensdiv.records.boxes import MOST_BOXES, Boxes, Truth
from ensdiv.tasks.detection.metrics.overlap import from_corners, ranks
from ensdiv.tasks.detection.scores.candidates import COLUMNS, MOST_CANDIDATES
from ensdiv.tasks.detection.scores.fusion import fused


def boxes_on_photos(candidates: np.ndarray, card: Card | None, frame: Frame, truth: Truth) -> Boxes:
    """The boxes after NMS, in each photo's own pixels, from a `compaction` row for each image."""
    assert card and card.head
    found = suppressed(candidates, card.head)
    origins, extents = placements(truth.sizes, frame)
    scale = canvas(frame.size, card.size) * truth.sizes / extents
    shift = origins * truth.sizes / extents
    scale, shift, sides = (x[found.image][:, [1, 0, 1, 0]] for x in (scale, shift, truth.sizes))
    found = replace(found, box=from_corners((found.box * scale - shift).clip(0, sides)))
    return found[(found.box[:, 2:] > 0).all(1)]


def suppressed(candidates: np.ndarray, head: Head) -> Boxes:
    """Apply NMS. The boxes are still corners, as shares of the canvas."""
    rows = np.ascontiguousarray(candidates, "f4").reshape(len(candidates), MOST_CANDIDATES, COLUMNS)
    kept, heap = np.full((len(rows), MOST_BOXES), -1, "i8"), np.empty(MOST_CANDIDATES, "u8")
    call("suppress", rows, len(rows), MOST_CANDIDATES, float(head.nms_iou), MOST_BOXES, heap, kept)
    image = np.nonzero(kept >= 0)[0]
    found = rows[image, kept[kept >= 0]]
    return Boxes(image, found[:, :4], found[:, 4], found[:, 5].astype(int))


def surest(boxes: Boxes) -> Boxes:
    """The `MOST_BOXES` of each image."""
    boxes = boxes[np.lexsort((-boxes.score, boxes.image))]
    return boxes[ranks(boxes.image) < MOST_BOXES]


def one_frame(heads: Sequence[Head]) -> Callable[[np.ndarray], Boxes]:
    """All that the host does with the members' candidates on a frame, for `bench` to time."""
    whole = np.ones((1, 2))

    def answer(candidates: np.ndarray) -> Boxes:
        found = [suppressed(row[None], head) for row, head in zip(candidates, heads, strict=True)]
        found = [replace(boxes, box=from_corners(boxes.box)) for boxes in found]
        return fused(found, whole) if len(found) > 1 else found[0]

    return answer
