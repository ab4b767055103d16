"""One check: does the interval for a change lie inside its limits?"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil, inf, isfinite, isnan

from ensdiv.metrics.estimate import Interval, Paired, unseen, z95
from ensdiv.metrics.rule import Rule, Verdict
from ensdiv.tasks import metric_named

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
    rates: tuple["Check", ...] = ()
    """The checks on its rule's rates, unless errors are seen to become shared."""

    @property
    def settled(self) -> bool:
        """It passes by its rates, as its own interval is too wide or undefined."""
        return self.verdict == "pass" and self.rule.decide(self.paired, self.paired.z) != "pass"

    @property
    def became_shared(self) -> bool:
        return bool(self.rule.rates) and not self.rates

    @property
    def undefined(self) -> bool:
        return isnan(self.change.estimate)

    @property
    def strain(self) -> float:
        """The share of its allowance that the change uses: 1 is at the limit."""
        estimate, rule = self.change.estimate, self.rule
        own = 0.0 if self.undefined else max(estimate / rule.low, estimate / rule.high)
        return min(own, max((rate.strain for rate in self.rates), default=inf))

    @property
    def evidence(self) -> float:
        """How far the change lies beyond its limit, in lengths of its interval's nearer arm.

        Above 1 the whole interval is outside the limit, and below -1 it is inside.
        """
        by_rates = max((rate.evidence for rate in self.rates), default=inf)
        if self.undefined:
            return by_rates if self.rates else -inf
        change = self.rule.change(self.paired.unbounded)
        limits = [(self.rule.low, -1), (self.rule.high, 1)]

        def beyond(limit: float, outward: int) -> float:
            end = change.high if limit > change.estimate else change.low
            return outward * (change.estimate - limit) / max(abs(end - change.estimate), 1e-12)

        own = max(beyond(limit, outward) for limit, outward in limits if isfinite(limit))
        return min(own, by_rates)


def check(
    rule: Rule, paired: Paired, z_fail: float, rarity: float = 1, rates: Sequence[Paired] = ()
) -> Check:
    """Decide one rule. To fail, a change must be `z_fail` standard errors beyond its limit.

    `rarity` is how many images must be swept for each one that the rule is about. `rates` are the
    figures of the rule's rates.
    """
    made = _decided(rule, paired, z_fail, rates)
    more = _more_images(rule, paired, z_fail, rates) if made.verdict == "inconclusive" else None
    if more:
        return replace(made, more_images=_rough(more * rarity), more_of_its_own=_rough(more))
    return made


def groups_needed(rule: Rule, looks: int = 1, reference: float = 1.0, reach: float = 1.0) -> int:
    """The fewest groups on which a variant that changes no answer passes a rule, or its rates.

    `reference` is the reference's value, which a relative limit is a share of. `reach` is the
    figure's, times the size of the largest group over the mean size.
    """
    rule = rule.rates[0] if rule.rates else rule
    limit = min(-rule.low, rule.high) * (reference if rule.relative else 1)
    return ceil(unseen(z95(looks)) * reach / limit)


def _decided(rule: Rule, paired: Paired, z_fail: float, rates: Sequence[Paired]) -> Check:
    made = Check(rule, paired, rule.change(paired), rule.decide(paired, z_fail), None)
    if not rates or _become_shared(made, joint_error=rates[0]):
        return made
    beneath = tuple(_decided(*rate, z_fail, ()) for rate in zip(rule.rates, rates, strict=True))
    are_small = all(rate.verdict == "pass" for rate in beneath)
    return replace(made, verdict="pass" if are_small else made.verdict, rates=beneath)


def _become_shared(made: Check, joint_error: Paired) -> bool:
    """Whether joint error rose, and diversity fell by more than its limit and not by luck."""
    rule, change, shift = made.rule, made.change.estimate, made.paired.difference()
    if joint_error.value <= joint_error.reference:
        return False
    if metric_named(rule.metric).unit == "kappa":
        return change > rule.high and shift.low > 0
    return change < rule.low and shift.high < 0


def _more_images(rule: Rule, paired: Paired, z_fail: float, rates: Sequence[Paired]) -> int | None:
    def decides(more: int) -> bool:
        own, *beneath = (replace(p, images=p.images + more) for p in (paired, *rates))
        return _decided(rule, own, z_fail, beneath).verdict != "inconclusive"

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
