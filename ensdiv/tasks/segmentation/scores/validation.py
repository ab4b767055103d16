"""Find members whose answers cannot belong to the masks. Two such variants would pass together."""

from collections.abc import Iterator, Sequence

import numpy as np

from ensdiv.conditions import CLEAN, Condition
from ensdiv.records import Run
from ensdiv.records.masks import Counts, Masks
from ensdiv.tasks.segmentation.metrics.pixels import ious

BLIND = 0.02
"""A member whose mIoU is within this of one that gives the same class everywhere does not work."""

UNRELATED, STILL = 0.3, 0.01
"""The classes' areas in a working member's answers correlate more with those in the masks, unless
the roots of the masks' shares vary by less than `STILL`."""


def guesses(scores: Counts, masks: Masks) -> Iterator[str | None]:
    """For each subject, the rest of a sentence on how it does no better than chance, or None."""
    totals = masks.areas.sum(0)
    held = np.count_nonzero(totals)
    for right, predicted in zip(scores.right, map(np.stack, scores.predicted), strict=True):
        miou = ious(np.stack(right), predicted, masks.areas)[0].value
        if held < 2:
            yield None
        elif miou < totals.max() / totals.sum() / held + BLIND:
            yield f"has an mIoU of {100 * miou:.1f}, about what one class on every pixel gives"
        elif _are_unrelated(predicted, masks.areas):
            yield "fits other photos' masks about as well as their own"
        else:
            yield None


def doubt(run: Run, variant: str, conditions: Sequence[Condition]) -> str | None:
    """It goes by the clean images, or else by the mildest condition."""
    mildest = sorted({CLEAN, *conditions}, key=lambda c: (c != CLEAN, c.severity, c.corruption))
    records = next(filter(None, (run.records(variant, c) for c in mildest)), None)
    if not records:
        return None
    masks, scores = run.images.targets[records.image], records.scores
    labels, members = masks.counted[0]["label"], run.info_of(variant).members
    for member, cells, how in zip(members, scores.taken_for, guesses(scores, masks), strict=False):
        given = np.concatenate(cells)
        for shift, way in (1, "taken from"), (-1, "added to"):
            fitting = given[(labels - shift) % len(masks.names) == given]
            if len(fitting) > 2 * (given == labels).sum() + 3 and np.ptp(fitting):
                return (
                    f"The masks seem shifted by one class: {member} in {variant} fits them far "
                    f"better with 1 {way} each value. List the masks' own classes as "
                    "--class-map, or correct the masks."
                )
        if how:
            return (
                f"{member} in {variant} {how}. Check that each mask is its photo's, the order of "
                "the classes and of any imported rows, and the member's --mean, --std and --bgr."
            )
    return None


def _are_unrelated(predicted: np.ndarray, areas: np.ndarray) -> bool:
    """Whether the classes' areas surely do not follow the masks' from image to image.

    mIoU cannot tell: with the road below and the sky above, any street's mask fits any other's.
    """
    judged = areas.any(1)
    pixels = areas[judged].sum(1, keepdims=True)
    roots = (np.sqrt(counts[judged] / pixels) for counts in (predicted, areas))
    ours, theirs = (root - root.mean(0) for root in roots)
    products, scale = (ours * theirs).sum(1), np.linalg.norm(ours) * np.linalg.norm(theirs)
    error = max(np.linalg.norm(products - products.mean()), scale / len(products) ** 0.5)
    return bool(theirs.std() > STILL and products.sum() + 2 * error < UNRELATED * scale)
