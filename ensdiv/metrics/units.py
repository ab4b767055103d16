"""Figures on units that lie several to an image: objects, or regions. Intervals are by image."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from ensdiv.metrics.diversity import zero_one
from ensdiv.metrics.estimate import Estimate, average
from ensdiv.records.kinds import Truth

SIZES = {"small": 0, "medium": 32**2, "large": 96**2}
"""The area in pixels from which a unit is of each of COCO's sizes."""


def by_image(estimate: Estimate, image: np.ndarray, images: int) -> Estimate:
    """Cluster a figure on objects by their `image`, as those of one image are not independent."""
    scale = images / len(image)
    influence = np.bincount(image, estimate.influence, images) * scale
    return Estimate(estimate.value, influence.astype("f4"), estimate.reach * _bunch(image) * scale)


def share(which: np.ndarray, image: np.ndarray, images: int) -> Estimate:
    """The share of true values in `which`, with an interval that clusters by `image`."""
    if not len(image):
        return Estimate.undefined(images)
    # An image can only lose the true values that it has, or gain those that it lacks.
    bunch = max(_bunch(image[which]), _bunch(image[~which]))
    return replace(by_image(Estimate.mean(which), image, images), reach=bunch * images / len(image))


def per_image(image: np.ndarray, images: int) -> Estimate:
    """The mean number of boxes or objects in an image, from the `image` of each."""
    return Estimate.mean(np.bincount(image, minlength=images), _bunch(image))


def size_names(truth: Truth) -> np.ndarray:
    """str[unit]: each one's COCO size, such as `small`."""
    return np.array(list(SIZES))[_size_index(truth)]


def recalls(found: np.ndarray, truth: Truth) -> Iterator[tuple[str, Estimate]]:
    image = truth.counted[1]
    yield "recall", share(found, image, len(truth))
    for name, among in _sizes(truth).items():
        yield f"recall_{name}", share(found[among], image[among], len(truth))


def overlap_of_misses(found: np.ndarray, truth: Truth) -> Iterator[tuple[str, Estimate]]:
    """The joint miss rates and kappas, from which members found which objects: bool[member, N]."""
    image, images, sizes = truth.counted[1], len(truth), _sizes(truth)
    yield "joint_miss", share(~np.logical_or.reduce(found), image, images)
    spread = by_image(zero_one(found), image, images) if len(image) else Estimate.undefined(images)
    yield "diversity01", spread
    alone = [share(~row, image, images) for row in found]
    rates = np.array([miss.value for miss in alone])
    slopes = average(miss * np.delete(rates, i).prod() for i, miss in enumerate(alone)) * len(alone)
    yield "joint_miss_if_independent", Estimate(rates.prod(), slopes.influence, slopes.reach)

    def kappa(strata: Sequence[np.ndarray]) -> Estimate:
        among = np.any(strata, 0)
        if not among.any():
            return Estimate.undefined(images)
        pairs = combinations(found[:, among], 2)
        mean = average(_kappa(a, b, [stratum[among] for stratum in strata]) for a, b in pairs)
        return by_image(mean, image[among], images)

    yield "kappa", kappa(list(sizes.values()))
    yield from ((f"kappa_{name}", kappa([among])) for name, among in sizes.items())


def lost_and_gained(
    found: np.ndarray, reference: np.ndarray, truth: Truth
) -> tuple[Estimate, Estimate]:
    """The shares of the units that only the reference finds, and that only the subject does."""
    image, images = truth.counted[1], len(truth)
    return share(reference & ~found, image, images), share(found & ~reference, image, images)


def _kappa(a: np.ndarray, b: np.ndarray, strata: Sequence[np.ndarray]) -> Estimate:
    """1 - observed / expected disagreement, where chance is reckoned within each stratum."""
    chance = np.zeros(len(a))
    for among in filter(np.any, strata):
        ours, theirs = a[among].astype("f8"), b[among].astype("f8")
        p, q = ours.mean(), theirs.mean()
        # Its mean is p (1 - q) + q (1 - p), and it departs from that by each object's influence.
        chance[among] = ours * (1 - 2 * q) + theirs * (1 - 2 * p) + 2 * p * q
    ratio = Estimate.mean(a ^ b) / Estimate.mean(chance, reach=float(np.ptp(chance)))
    return Estimate(1 - ratio.value, -ratio.influence, ratio.reach)


def _sizes(truth: Truth) -> dict[str, np.ndarray]:
    size = _size_index(truth)
    return {name: size == i for i, name in enumerate(SIZES)}


def _size_index(truth: Truth) -> np.ndarray:
    return np.searchsorted(list(SIZES.values()), truth.counted[0]["area"], "right") - 1


def _bunch(image: np.ndarray) -> float:
    """The size-weighted mean of the counts by image: how many one unseen image could sway."""
    return float(np.square(np.bincount(image)).sum() / len(image)) if len(image) else 1.0
