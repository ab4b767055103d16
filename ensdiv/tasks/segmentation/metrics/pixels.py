"""Figures on pixels. Pixels are not independent, so every influence is that of a whole image."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from ensdiv.metrics.estimate import Estimate, average


def ious(
    right: np.ndarray, predicted: np.ndarray, areas: np.ndarray
) -> tuple[Estimate, dict[int, Estimate]]:
    """mIoU, and the IoU of each class that the masks hold, from counts of [image, class].

    A rare class lies in few images, so the influences are the jackknife's, and not a slope's.
    """
    images, held = len(areas), np.flatnonzero(areas.any(0))
    if not len(held):
        return Estimate.undefined(images), {}
    right, predicted, areas = (counts[:, held].astype("f8") for counts in (right, predicted, areas))
    union, weights = areas + predicted - right, areas / areas.sum(0)
    values, remains = right.sum(0) / union.sum(0), weights < 1
    without = (right.sum(0) - right) / np.maximum(union.sum(0) - union, 1)
    means = without.sum(1, where=remains) / np.maximum(remains.sum(1), 1)
    by_class = zip(values, np.where(remains, without, values).T, weights.T, strict=True)
    each = (_jackknifed(*own) for own in by_class)
    mean = _jackknifed(values.mean(), means, weights.mean(1))
    return mean, dict(zip(held.tolist(), each, strict=True))


def _jackknifed(value: float, without: np.ndarray, weights: np.ndarray) -> Estimate:
    """From the figure without each image. An unseen image could lose its `weights` of it."""
    images = len(without)
    influence = (images - 1) * (without.mean() - without)
    reach = images * np.square(weights).sum() * min(value + 1 / images, 1)
    return Estimate(float(value), influence.astype("f4"), float(reach))


def pixel_share(part: np.ndarray, whole: np.ndarray) -> Estimate:
    """The share of all pixels, from each image's counts."""
    if not whole.any():
        return Estimate.undefined(len(whole))
    value, sizes = part.sum(dtype="f8") / whole.sum(dtype="f8"), whole / whole.mean()
    influence = part / whole.mean() - value * sizes
    return Estimate(float(value), influence.astype("f4"), float(np.square(sizes).mean()))


def overlap_of_errors(
    wrong: Sequence[np.ndarray], all_wrong: np.ndarray, split: np.ndarray, pixels: np.ndarray
) -> Iterator[tuple[str, Estimate]]:
    """The figures away from boundaries. `wrong` is by member, and the counts are as in `Counts`."""
    count, errors = len(wrong), [pixel_share(own, pixels) for own in wrong]
    observed = pixel_share(split / (count * (count - 1) / 2), pixels)
    yield "joint_error_interior", pixel_share(all_wrong, pixels)
    yield "diversity01_interior", observed * ((count - 1) / (2 * count))

    def by_chance(a: Estimate, b: Estimate) -> Estimate:
        slopes = a * (1 - 2 * b.value) + b * (1 - 2 * a.value)
        return Estimate(a.value + b.value - 2 * a.value * b.value, slopes.influence, slopes.reach)

    ratio = observed / average(by_chance(a, b) for a, b in combinations(errors, 2))
    yield "kappa_interior", Estimate(1 - ratio.value, -ratio.influence, ratio.reach)
