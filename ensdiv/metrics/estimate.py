"""A figure together with each image's influence on it, and intervals for its change.

To first order, a figure's sampling error is the mean of its images' influences. Two figures on
the same images are paired by subtracting influences, and conditions are averaged by averaging
them, which clusters by source image. Where images come in groups, a group's influences are added
before they are squared.

A normal interval is too short where changes are rare, in two ways. It knows nothing of changes not
seen yet, which pseudo-images stand for, and it ignores the long tail of a count, which its skew
tells. With both, a count of losses gets about its exact mid-p interval, from zero upwards.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import inf, isnan, nan, sqrt
from statistics import NormalDist
from typing import Any

import numpy as np

from ensdiv.metrics.groups import Groups, power_sum
from ensdiv.metrics.metric import ANY

Z95 = NormalDist().inv_cdf(0.975)

PSEUDO_IMAGES = 1.2
"""Imagined worst-case images in each direction: just enough for the rule of three, by which a loss
that none of n images shows may still befall 3 in n."""


def z95(looks: int) -> float:
    """The standard errors at which an interval holds at all of several looks at once."""
    return NormalDist().inv_cdf(1 - 0.025 / looks)


def tries(repair: int) -> int:
    """How many looks the nth repair on one test set counts as, and 1 for what is no repair.

    Their inverses add up to 1, so all repairs together pass by luck as rarely as one variant does.
    """
    return max(repair * (repair + 1), 1)


def unseen(z: float = Z95) -> float:
    """How many groups' worth of loss an interval allows for where no answer has changed."""
    return z * sqrt(2 * PSEUDO_IMAGES)


@dataclass(frozen=True, slots=True)
class Estimate:
    value: float
    """NaN where the figure is undefined."""
    influence: np.ndarray
    """float32[image], with a mean of zero."""
    reach: float
    """How far one image's influence could move, if the variant lost all that the image holds."""
    slack: float = 0.0
    """Allows for the upward bias of a max or an abs near its kink, which no influence shows."""

    @classmethod
    def mean(cls, values: np.ndarray, reach: float = 1.0) -> "Estimate":
        total = np.count_nonzero(values) if values.dtype == bool else values.sum(dtype="f8")
        value = float(total) / len(values)
        influence = values.astype("f4")
        influence -= value
        return cls(value, influence, reach)

    @classmethod
    def undefined(cls, images: int) -> "Estimate":
        return cls(nan, np.zeros(images, "f4"), nan)

    def __add__(self, other: "Estimate") -> "Estimate":
        value, influence = self.value + other.value, self.influence + other.influence
        return Estimate(value, influence, self.reach + other.reach, self.slack + other.slack)

    def __sub__(self, other: "Estimate") -> "Estimate":
        return self + other * -1

    def __mul__(self, factor: float) -> "Estimate":
        value, influence = self.value * factor, self.influence * factor
        return Estimate(value, influence, self.reach * abs(factor), self.slack * abs(factor))

    def __truediv__(self, other: "Estimate") -> "Estimate":
        if other.value == 0:
            return Estimate.undefined(len(self.influence))
        ratio = self.value / other.value
        influence = (self.influence - ratio * other.influence) / other.value
        reach = (self.reach + abs(ratio) * other.reach) / other.value
        slack = (self.slack + abs(ratio) * other.slack) / other.value
        return Estimate(ratio, influence, reach, slack)


def average(estimates: Iterable[Estimate]) -> Estimate:
    first, *rest = estimates
    return sum(rest, first) * (1 / (1 + len(rest))) if rest else first


def maximum(estimates: Iterable[Estimate]) -> Estimate:
    best, second, *_ = sorted(estimates, key=lambda estimate: -estimate.value)
    error = sqrt(power_sum(best.influence - second.influence, 2)) / len(best.influence)
    return replace(best, slack=slack_at_kink(best.value - second.value, error))


def minimum(estimates: Iterable[Estimate]) -> Estimate:
    return maximum(estimate * -1 for estimate in estimates) * -1


def slack_at_kink(gap: float | np.ndarray, error: float | np.ndarray) -> float:
    """One standard error for each gap that is zero, fading to none at two errors from zero."""
    return float(np.maximum(error - np.abs(gap) / 2, 0).sum())


@dataclass(frozen=True, slots=True)
class Interval:
    estimate: float
    low: float
    high: float

    def scaled(self, factor: float) -> "Interval":
        ends = self.low * factor, self.high * factor
        return Interval(self.estimate * factor + 0.0, min(ends), max(ends))  # never -0.0

    def within(self, least: float, most: float) -> "Interval":
        low, high = max(self.low, least), min(self.high, most)
        return Interval(self.estimate, min(low, self.estimate), max(high, self.estimate))


UNDEFINED = Interval(nan, nan, nan)


@dataclass(frozen=True, slots=True)
class Spread:
    """Enough to give an estimate's interval on any number of images. Floats, or arrays by class."""

    observed: Any
    """The groups' squared influences, summed and divided by the number of images."""
    cubed: Any
    """The same of their cubes. Only a change's is needed."""
    worst: Any
    """The sum of the pseudo-images' squared influences."""

    def variance(self, images: Any) -> Any:
        return self.observed / images + self.worst / images**2

    def errors(self, z: float, images: Any) -> Any:
        """The standard errors from the estimate to its interval's end, which is below it if z < 0.

        The arm on the side of the long tail is the Cornish-Fisher quantile of the Bayesian
        bootstrap. The other is not shortened: losses alone do not show that there are no gains.
        """
        skew = self.cubed / images**2 / (self.variance(images) ** 1.5 + 1e-300)
        return z + skew * (skew * z > 0) * max(z * z - 1, 0) / 3

    def arm(self, z: float, images: Any) -> Any:
        return self.errors(z, images) * self.variance(images) ** 0.5


@dataclass(frozen=True, slots=True)
class Paired:
    """One figure in a variant and in its reference, on the same images."""

    value: float
    reference: float
    images: int
    value_spread: Spread
    reference_spread: Spread
    change_spread: Spread
    slack: float
    z: float = Z95
    """The standard errors in a 95% interval: more where a sweep could have stopped early."""
    groups: int | None = None
    """How many groups the images form, where that is known."""
    bounds: tuple[float, float] = ANY
    """The figure's range. No interval leads from the reference's value to outside it."""

    @classmethod
    def of(
        cls,
        variant: Estimate,
        reference: Estimate,
        z: float = Z95,
        groups: Groups | None = None,
        bounds: tuple[float, float] = ANY,
    ) -> "Paired":
        images, weight = len(variant.influence), groups.weight if groups else 1
        summed = groups.power_sum if groups else power_sum
        # A pseudo-image stands for a whole group.
        own, other = (PSEUDO_IMAGES * (weight * side.reach) ** 2 for side in (variant, reference))

        def spread(influence: np.ndarray, worst: float, cubed: float = 0.0) -> Spread:
            return Spread(summed(influence, 2) / images, cubed / images, worst)

        change = variant.influence - reference.influence
        return cls(
            variant.value,
            reference.value,
            images,
            spread(variant.influence, own),
            spread(reference.influence, other),
            spread(change, own + other, summed(change, 3)),
            max(variant.slack, reference.slack) * sqrt(weight),  # both biases point the same way
            z,
            groups.count if groups else None,
            bounds,
        )

    @property
    def unbounded(self) -> "Paired":
        """For decisions. A reference that scores 0 on a few images may still have much to lose."""
        return replace(self, bounds=ANY)

    def difference(self, z: float | None = None) -> Interval:
        """`value - reference`, at the confidence of `z` standard errors."""
        change, z = self.value - self.reference, z or self.z
        below, above = (self.change_spread.arm(end, self.images) for end in (-z, z))
        found = Interval(change, change + below - self.slack, change + above + self.slack)
        return found.within(*(bound - self.reference for bound in self.bounds))

    def relative(self, z: float | None = None) -> Interval:
        """`value / reference - 1`, for figures that cannot be negative."""
        if self.reference == 0 or isnan(self.value + self.reference):
            return UNDEFINED
        z = z or self.z
        below, above = (self._fieller(self.change_spread.errors(e, self.images)) for e in (-z, z))
        found = Interval((self.value - self.reference) / self.reference, below[0], above[1])
        return found.within(*(bound / self.reference - 1 for bound in self.bounds))

    def _fieller(self, z: float) -> tuple[float, float]:
        """The ends of the t for which `value - (1 + t) reference` is within `z` errors of zero.

        There is no upper end while the reference itself could be zero.
        """
        var_value, var_reference, var_change = (
            z**2 * spread.variance(self.images)
            for spread in (self.value_spread, self.reference_spread, self.change_spread)
        )
        change = self.value - self.reference
        # The ends solve a t^2 - 2 b t + c = 0.
        a = self.reference**2 - var_reference
        b = change * self.reference - (var_value - var_reference - var_change) / 2
        c = change**2 - var_change
        root = sqrt(max(b * b - a * c, 0))
        low = (b - root) / a if a and self.value**2 > var_value else -1.0
        return low, (b + root) / a if a > 0 else inf


def from_zero(
    estimate: Estimate,
    z: float = Z95,
    groups: Groups | None = None,
    bounds: tuple[float, float] = ANY,
) -> Paired:
    zero = Estimate(0.0, np.zeros_like(estimate.influence), estimate.reach)
    return Paired.of(estimate, zero, z, groups, bounds)


def level(
    estimate: Estimate,
    z: float = Z95,
    groups: Groups | None = None,
    bounds: tuple[float, float] = ANY,
) -> Interval:
    """The 95% interval of a figure itself."""
    return from_zero(estimate, z, groups, bounds).difference()
