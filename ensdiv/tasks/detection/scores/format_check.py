"""Detect results in the wrong format: another layout of the box, or other class ids."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ensdiv.records.boxes import Boxes, Truth
from ensdiv.tasks.detection.metrics.overlap import covered, from_corners

EXAMINED = 200
"""How many images are examined."""
LEAST_GAINED, LEAST_SHARE, CLEARLY = 3, 0.02, 2
"""Another reading must gain so many objects, such a share of all, and so many times what it loses.

What both find is left out: COCO's ids and their places in its list agree up to the eleventh.
"""


def misreading(boxes: Boxes, truth: Truth, ids: np.ndarray) -> str | None:
    """A phrase on the format that the boxes seem to have, if it finds far more of the objects.

    Their labels are still the numbers that were written, and `ids` has those of the classes.
    """
    objects, image = truth.counted
    wanted = Boxes(image, objects["box"], objects["area"], ids[objects["label"]])
    examined = np.intersect1d(image, boxes.image)[:EXAMINED]
    wanted, boxes = wanted[np.isin(image, examined)], boxes[np.isin(boxes.image, examined)]
    boxes = boxes[np.argsort(-boxes.score)[: 2 * len(wanted.image)]]

    usual = covered(wanted, boxes)
    found = {how: covered(wanted, read) for how, read in _readings(boxes, truth, ids)}
    best = max(found, key=lambda how: found[how].sum())
    gained, lost = (found[best] & ~usual).sum(), (usual & ~found[best]).sum()
    if gained < max(LEAST_GAINED, LEAST_SHARE * len(usual), CLEARLY * lost):
        return None
    return (
        f"{best}: read so, they find {found[best].sum():,} of {len(usual):,} objects, and as they "
        f"are {usual.sum():,}"
    )


def _readings(boxes: Boxes, truth: Truth, ids: np.ndarray) -> Iterator[tuple[str, Boxes]]:
    box, label = boxes.box, boxes.label
    for unit, scale in (
        ("", 1),
        (" as shares of the photo", truth.sizes[boxes.image][:, [1, 0] * 2]),
    ):
        forms = {
            "[left, top, width, height]": box,
            "corners, [left, top, right, bottom]": from_corners(box),
            "corners, [top, left, bottom, right]": from_corners(box[:, [1, 0, 3, 2]]),
            "[centre x, centre y, width, height]": box - np.pad(box[:, 2:] / 2, ((0, 0), (0, 2))),
        }
        for form, read in forms.items():
            yield f"the boxes look like {form}{unit}", replace(boxes, box=read * scale)
    for shift, how in (1, "low"), (-1, "high"):
        yield f"the class ids look off by one, too {how}", replace(boxes, label=label + shift)
    for first in (0, 1):
        read = ids[(label - first).clip(0, len(ids) - 1)]
        yield f"the class ids look like places in a list, from {first}", replace(boxes, label=read)
