"""Box overlap: IoU, and pairing boxes of the same image and class."""

import numpy as np

from ensdiv.records.boxes import Boxes

SAME_OBJECT = 0.5
"""The IoU from which two boxes count as the same object."""


def corners(box: np.ndarray) -> np.ndarray:
    return np.concatenate([box[..., :2], box[..., :2] + box[..., 2:]], -1)


def from_corners(box: np.ndarray) -> np.ndarray:
    return np.concatenate([box[..., :2], box[..., 2:] - box[..., :2]], -1)


def iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Intersection over union of [4, ...] corners, which broadcast. It is 0 without an area."""
    across = np.maximum(np.minimum(a[2], b[2]) - np.maximum(a[0], b[0]), 0)
    shared = across * np.maximum(np.minimum(a[3], b[3]) - np.maximum(a[1], b[1]), 0)
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared
    return shared / np.maximum(union, 1e-30)


def keys(image: np.ndarray, label: np.ndarray) -> np.ndarray:
    """One number for each image and class, which sorts by image."""
    return (image.astype("i8") << 32) + label


def ranks(keys: np.ndarray) -> np.ndarray:
    """Each key's position among its equals, in sorted `keys`."""
    return np.arange(len(keys)) - np.searchsorted(keys, keys)


def pairs(own: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every pair of equal keys, as indices into `own` and `other`, in ascending order."""
    order = np.argsort(other, kind="stable")
    first, last = (np.searchsorted(other, own, side, order) for side in ("left", "right"))
    our = np.repeat(np.arange(len(own)), last - first)
    return our, order[np.arange(len(our)) + (last - np.cumsum(last - first))[our]]


def covered(ours: Boxes, theirs: Boxes) -> np.ndarray:
    """bool[our box]: whether one of theirs, of its image and class, is on the same object."""
    our, their = pairs(keys(ours.image, ours.label), keys(theirs.image, theirs.label))
    near = iou(corners(ours.box[our]).T, corners(theirs.box[their]).T) >= SAME_OBJECT
    return np.bincount(our[near], minlength=len(ours.image)) > 0
