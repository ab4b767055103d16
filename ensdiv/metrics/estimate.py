"""A figure together with each image's influence on it, and intervals for its change.

To first order, a figure's sampling error is the mean of its images' influences. Two figures on
the same images are paired by subtracting influences, and conditions are averaged by averaging
them, which clusters by source image. Where images come in groups, a group's influences are added
before they are squared.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import inf, isnan, nan, sqrt
from statistics import NormalDist

import numpy as np

from ensdiv.metrics.groups import Groups

Z95 = NormalDist().inv_cdf(0.975)

PSEUDO_IMAGES = 2
"""Imagined worst-case images in each direction. Without them, a sample in which two variants
have not disagreed yet would give an interval of zero width."""


def z95(looks: int) -> float:
    """The standard errors at which an interval holds at all of several looks at once."""
    return NormalDist().inv_cdf(1 - 0.025 / looks)


@dataclass(frozen=True, slots=True)
class Estimate:
    value: float
    """NaN where the figure is undefined."""
    influence: np.ndarray
    """float32[image], with a mean of zero."""
    reach: float
    """The widest gap that there could be between two images' influences."""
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
    error = sqrt(_mean_square(best.influence - second.influence) / len(best.influence))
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


UNDEFINED = Interval(nan, nan, nan)


@dataclass(frozen=True, slots=True)
class Spread:
    """Enough to give an estimate's variance on any number of images."""

    observed: float
    """The mean squared influence."""
    worst: float
    """The sum of the pseudo-images' squared influences."""

    def variance(self, images: int) -> float:
        return self.observed / images + self.worst / images**2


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

    @classmethod
    def of(
        cls, variant: Estimate, reference: Estimate, z: float = Z95, groups: Groups | None = None
    ) -> "Paired":
        images, weight = len(variant.influence), groups.weight if groups else 1
        # A pseudo-image stands for a whole group.
        own, other = (PSEUDO_IMAGES * (weight * side.reach) ** 2 for side in (variant, reference))

        def spread(influence: np.ndarray, worst: float) -> Spread:
            observed = groups.square_sum(influence) / images if groups else _mean_square(influence)
            return Spread(float(observed), worst)

        return cls(
            variant.value,
            reference.value,
            images,
            spread(variant.influence, own),
            spread(reference.influence, other),
            spread(variant.influence - reference.influence, own + other),
            max(variant.slack, reference.slack) * sqrt(weight),  # both biases point the same way
            z,
            groups.count if groups else None,
        )

    def difference(self, z: float | None = None) -> Interval:
        """`value - reference`, give or take `z` standard errors."""
        change = self.value - self.reference
        margin = (z or self.z) * sqrt(self.change_spread.variance(self.images)) + self.slack
        return Interval(change, change - margin, change + margin)

    def relative(self, z: float | None = None) -> Interval:
        """`value / reference - 1`, for figures that cannot be negative.

        Fieller's interval: every t for which `value - (1 + t) reference` is within `z` standard
        errors of zero. It has no upper end while the reference itself could be zero.
        """
        if self.reference == 0 or isnan(self.value + self.reference):
            return UNDEFINED
        var_value, var_reference, var_change = (
            (z or self.z) ** 2 * spread.variance(self.images)
            for spread in (self.value_spread, self.reference_spread, self.change_spread)
        )
        change = self.value - self.reference
        # The ends solve a t^2 - 2 b t + c = 0.
        a = self.reference**2 - var_reference
        b = change * self.reference - (var_value - var_reference - var_change) / 2
        c = change**2 - var_change
        root = sqrt(max(b * b - a * c, 0))
        low = (b - root) / a if a and self.value**2 > var_value else -1.0
        return Interval(change / self.reference, low, (b + root) / a if a > 0 else inf)


def from_zero(estimate: Estimate, z: float = Z95, groups: Groups | None = None) -> Paired:
    zero = Estimate(0.0, np.zeros_like(estimate.influence), estimate.reach)
    return Paired.of(estimate, zero, z, groups)


def level(estimate: Estimate, z: float = Z95, groups: Groups | None = None) -> Interval:
    """The 95% interval of a figure itself."""
    return from_zero(estimate, z, groups).difference()


def _mean_square(values: np.ndarray) -> float:
    # Not `@`: BLAS would wake its threads for every one of these short sums.
    return float(np.einsum("i,i", values, values)) / len(values)
