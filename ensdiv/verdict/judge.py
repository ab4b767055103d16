"""Make every check of every ensemble and variant, and combine them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import get_args

from ensdiv.conditions import Condition
from ensdiv.metrics.table import Key, Table
from ensdiv.records import ensemble_name
from ensdiv.verdict.checks import DIVERSITY_METRICS, Check, Rule, Verdict, check, rules
from ensdiv.verdict.limits import Limits

FALSE_FAIL_RATE = 0.025
"""Shared equally among all the checks of a comparison (Bonferroni)."""

WORST_FIRST: tuple[Verdict, ...] = get_args(Verdict)


@dataclass(frozen=True)
class Case:
    """What is judged: an ensemble in one variant, or a member where there is no ensemble."""

    variant: str
    reference: str
    members: tuple[str, ...]
    conditions: tuple[Condition, ...]
    """Those in which the variant and the reference both have results."""
    simulated: bool = False
    missing: tuple[str, ...] = ()
    """What should have been measured and was not. Any of it rules out a pass."""
    has_every_condition: bool = True

    @property
    def subject(self) -> str:
        return ensemble_name(self.members)


@dataclass(frozen=True)
class Judgement:
    case: Case
    checks: tuple[Check, ...]
    """The worst first."""

    @property
    def verdict(self) -> Verdict:
        return overall((c.verdict for c in self.checks), complete=not self.case.missing)

    @property
    def only_diversity_failed(self) -> bool:
        failed = [c for c in self.checks if c.verdict == "fail"]
        return bool(failed) and all(c.rule.metric in DIVERSITY_METRICS for c in failed)


def judge(table: Table, cases: Sequence[Case], limits: Limits) -> tuple[Judgement, ...]:
    """The worst judgement comes first."""
    plans = [list(rules(limits, case.conditions, len(case.members) > 1)) for case in cases]
    z_fail = -NormalDist().inv_cdf(FALSE_FAIL_RATE / max(sum(map(len, plans)), 1))

    def make(case: Case, rule: Rule) -> Check:
        paired = table[Key(case.variant, case.subject, rule.condition, rule.metric)].paired
        assert paired is not None
        made = check(rule, paired, z_fail)
        if rule.is_mean and not case.has_every_condition:  # It is not the mean that is limited.
            return replace(made, verdict="inconclusive", more_images=None)
        return made

    judgements = (
        Judgement(case, tuple(sorted((make(case, rule) for rule in plan), key=urgency)))
        for case, plan in zip(cases, plans, strict=True)
    )
    return tuple(
        sorted(judgements, key=lambda j: (WORST_FIRST.index(j.verdict), *map(urgency, j.checks)))
    )


def overall(verdicts: Iterable[Verdict], complete: bool = True) -> Verdict:
    """The worst of `verdicts`. With none at all, or with some missing, it is not a pass."""
    worst: Verdict = min(verdicts, key=WORST_FIRST.index, default="inconclusive")
    return "inconclusive" if worst == "pass" and not complete else worst


def urgency(check: Check) -> tuple[int, bool, float]:
    """Sorts the worst check first. Within a verdict, lost accuracy comes before diversity."""
    is_diversity = check.rule.metric in DIVERSITY_METRICS
    return WORST_FIRST.index(check.verdict), is_diversity, -check.strain
