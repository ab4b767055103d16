"""A limit on the change in one figure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ensdiv.conditions import CLEAN, Condition
from ensdiv.metrics.averages import MEAN_ALL, MEAN_CORRUPTED
from ensdiv.metrics.estimate import Interval, Paired
from ensdiv.metrics.metric import Metric
from ensdiv.options.limits import Limits

Verdict = Literal["fail", "inconclusive", "pass"]

RECALL = "recall"
"""The metric of a rule on one class."""

OF_MEMBER = "member_"
"""Stands before the metric of a guard on one member."""

_WITH = " with "

RARE_DISAGREEMENT = {"kappa": 1 / 5, "variance": 1 / 15}
"""Kappa and relative diversity divide by a rate of disagreement. A limit on them asks no more of
the rates beneath than it would at this one, by unit. Either default limit so comes to one point."""


@dataclass(frozen=True)
class Rule:
    metric: str
    condition: str
    relative: bool
    """Whether the change is `value / reference - 1` rather than `value - reference`."""
    low: float
    high: float
    label: int | None = None
    class_name: str | None = None
    """With `label`, the class of a rule on one class's recall."""
    member: str | None = None
    """The member, in a rule on one member of the ensemble."""
    is_guard: bool = False
    unit: str = "image"
    """What its figure counts. The recall of a detector's class counts objects."""
    part: str | None = None
    """The slice or the size of object, in a guard on one of those."""
    rates: tuple["Rule", ...] = ()
    """Limits on the rates beneath a diversity figure, joint error first, which can settle it."""
    requirement: str | None = None
    """The ID of the requirement that asks for it."""

    @classmethod
    def of(cls, metric: Metric, condition: str, limit: float, relative: bool = False) -> "Rule":
        """The metric may get worse by `limit`, which is a fraction."""
        return cls(metric.name, condition, relative, *metric.allowed(limit))

    @property
    def is_mean(self) -> bool:
        return self.condition in (MEAN_ALL, MEAN_CORRUPTED)

    @property
    def on_one_corruption(self) -> bool:
        return self.condition != str(CLEAN) and not self.is_mean and "=" not in self.condition

    @property
    def swept_in(self) -> str:
        """Its condition without its slice. A slice alone is of the clean images."""
        condition, _, part = self.condition.partition(_WITH)
        if "=" not in self.condition:
            return self.condition
        return condition if part and "=" not in condition else str(CLEAN)

    @property
    def slice(self) -> str | None:
        if "=" not in self.condition:
            return None
        return self.condition.removeprefix(self.swept_in + _WITH)

    def moved_to(self, place: str) -> "Rule":
        rates = tuple(rate.moved_to(place) for rate in self.rates)
        return replace(self, condition=place, rates=rates)

    def change(self, paired: Paired, z: float | None = None) -> Interval:
        return paired.relative(z) if self.relative else paired.difference(z)

    def decide(self, paired: Paired, z_fail: float) -> Verdict:
        """An undefined change meets none of these comparisons, and so is inconclusive."""
        paired = paired.unbounded
        usual = self.change(paired)
        if self.low <= usual.low and usual.high <= self.high:
            return "pass"
        wide = self.change(paired, z_fail)
        return "fail" if wide.high < self.low or wide.low > self.high else "inconclusive"


def within(condition: str, part: str) -> str:
    """The place of a slice's images in a condition, such as `fog:3 with road=urban`."""
    return part if condition == str(CLEAN) else condition + _WITH + part


def slice_rule(metric: Metric, limits: Limits, part: str) -> Rule:
    return Rule.of(metric, part, limits.worst_drop_points / 100)


def accuracy_rules(
    metric: Metric, limits: Limits, conditions: Sequence[Condition]
) -> Iterator[Rule]:
    corrupted = [condition for condition in conditions if condition != CLEAN]
    if CLEAN in conditions:
        yield Rule.of(metric, str(CLEAN), limits.clean_loss_percent / 100, relative=True)
    if corrupted:
        yield Rule.of(metric, MEAN_CORRUPTED, limits.mean_drop_points / 100)
    for condition in corrupted:
        yield Rule.of(metric, str(condition), limits.worst_drop_points / 100)


def diversity_rule(metric: Metric, limit: float, joint_error: Metric, zero_one: Metric) -> Rule:
    """A limit on kappa, or a relative one on a variance, in the mean over all conditions."""
    relative, shift = metric.unit == "variance", limit * RARE_DISAGREEMENT[metric.unit]
    # A pair's variance is a quarter where only one of the two is right.
    variances = dict.fromkeys((zero_one, metric) if relative else (zero_one,))
    rates = [Rule.of(variance, MEAN_ALL, shift / 4) for variance in variances]
    rule = Rule.of(metric, MEAN_ALL, limit, relative)
    return replace(rule, rates=(Rule.of(joint_error, MEAN_ALL, shift), *rates))


def clean_and_corrupted(conditions: Sequence[Condition], mean: str = MEAN_CORRUPTED) -> list[str]:
    """`clean` if it is among the conditions, and then `mean` if any of them is corrupted."""
    places = [str(CLEAN)] if CLEAN in conditions else []
    return [*places, mean] if {*conditions} - {CLEAN} else places
