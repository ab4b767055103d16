"""One check: does the interval for a change lie inside its limits?"""

from dataclasses import dataclass, replace
from math import ceil, inf, isfinite, isnan

from ensdiv.metrics.estimate import Interval, Paired
from ensdiv.metrics.rule import Rule, Verdict

MOST_IMAGES = 10_000_000
"""No estimate of the images needed goes beyond this."""


@dataclass(frozen=True)
class Check:
    rule: Rule
    paired: Paired
    change: Interval
    """The change, with its 95% interval."""
    verdict: Verdict
    more_images: int | None
    """How many more would decide an inconclusive check, if the figures stayed as they are."""
    lacks_condition: bool = False
    more_of_its_own: int | None = None
    """As `more_images`, counting only the images or objects of its class or part."""

    @property
    def undefined(self) -> bool:
        return isnan(self.change.estimate)

    @property
    def strain(self) -> float:
        """The share of its allowance that the change uses: 1 is at the limit."""
        estimate = self.change.estimate
        return 0.0 if self.undefined else max(estimate / self.rule.low, estimate / self.rule.high)

    @property
    def evidence(self) -> float:
        """How far the change lies beyond its limit, in lengths of its interval's nearer arm.

        Above 1 the whole interval is outside the limit, and below -1 it is inside.
        """
        if self.undefined:
            return -inf
        change = self.change
        limits = [(self.rule.low, -1), (self.rule.high, 1)]

        def beyond(limit: float, outward: int) -> float:
            end = change.high if limit > change.estimate else change.low
            return outward * (change.estimate - limit) / max(abs(end - change.estimate), 1e-12)

        return max(beyond(limit, outward) for limit, outward in limits if isfinite(limit))


def check(rule: Rule, paired: Paired, z_fail: float, rarity: float = 1) -> Check:
    """Decide one rule. To fail, a change must be `z_fail` standard errors beyond its limit.

    `rarity` is how many images must be swept for each one that the rule is about.
    """
    verdict = rule.decide(paired, z_fail)
    made = Check(rule, paired, rule.change(paired), verdict, None)
    more = _more_images(rule, paired, z_fail) if verdict == "inconclusive" else None
    if more:
        return replace(made, more_images=_rough(more * rarity), more_of_its_own=_rough(more))
    return made


def _more_images(rule: Rule, paired: Paired, z_fail: float) -> int | None:
    def decides(more: int) -> bool:
        return rule.decide(replace(paired, images=paired.images + more), z_fail) != "inconclusive"

    too_few, enough = 0, MOST_IMAGES
    if not decides(enough):
        return None
    while enough - too_few > max(1, enough // 50):
        middle = ceil(((too_few + 1) * (enough - 1)) ** 0.5)
        too_few, enough = (too_few, middle) if decides(middle) else (middle, enough)
    return enough


def _rough(count: float) -> int:
    """Round up to two significant digits, which are all that such an estimate has."""
    step = 10 ** max(len(str(ceil(count))) - 2, 0)
    return ceil(count / step) * step
