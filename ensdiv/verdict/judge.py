"""Make every check of every ensemble and variant, and combine them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import inf
from statistics import NormalDist
from typing import get_args

from ensdiv.metrics.estimate import Paired, tries, z95
from ensdiv.metrics.rule import Rule, slice_rule
from ensdiv.metrics.table import Key, Table
from ensdiv.options.limits import Limits
from ensdiv.records.timings import Speed
from ensdiv.tasks import metric_named
from ensdiv.verdict.bounds import Bound, Levels
from ensdiv.verdict.case import Case
from ensdiv.verdict.checks import Check, Verdict, check
from ensdiv.verdict.classes import ByClass
from ensdiv.verdict.guards import Guards
from ensdiv.verdict.latency import LatencyCheck

FALSE_FAIL_RATE = 0.025
"""Shared equally among all the checks of a comparison, and all its looks (Bonferroni)."""

WORST_FIRST: tuple[Verdict, ...] = get_args(Verdict)


@dataclass(frozen=True)
class Judgement:
    case: Case
    checks: tuple[Check, ...]
    """The checks, worst first."""
    latency: LatencyCheck | None = None
    """The latency check, where there is a limit on latency."""
    worst_classes: tuple[Check, ...] = ()
    """The class that most surely lost recall, in the subject itself and in each member."""

    @property
    def verdict(self) -> Verdict:
        verdicts = [overall(c.verdict for c in self.checks)]
        verdicts += [self.latency.verdict] if self.latency else []
        return overall(verdicts, complete=not self.case.missing)

    @property
    def changes(self) -> list[Check]:
        """The checks against the reference, which are all but those of floors and ceilings."""
        return [check for check in self.checks if not isinstance(check.rule, Bound)]

    @property
    def too_slow(self) -> bool:
        return self.latency is not None and self.latency.verdict == "fail"

    @property
    def only_diversity_failed(self) -> bool:
        failed = [c.rule for c in self.checks if c.verdict == "fail"]
        moved = (metric_named(r.metric).is_diversity and not isinstance(r, Bound) for r in failed)
        return bool(failed) and all(moved) and not self.too_slow


def judge(
    table: Table,
    cases: Sequence[Case],
    limits: Limits,
    looks: int = 1,
    speeds: Mapping[tuple[str, str], Speed] | None = None,
    by_class: ByClass = ByClass(),  # noqa: B008
    levels: Levels | None = None,
) -> tuple[Judgement, ...]:
    """Judge every case, and return the judgements, worst first.

    `looks` is how many sizes the sweep could have stopped at. The table must allow for them too.
    Without `speeds`, latency is not judged.
    """

    def reference(case: Case, condition: str, metric: str) -> float:
        paired = table[Key(case.variant, case.subject, condition, metric)].paired
        assert paired is not None
        return paired.reference

    def rules(case: Case) -> Iterator[Rule]:
        metrics = case.metrics
        yield from metrics.rules(limits, case.conditions, len(case.members) > 1)
        for part in case.slices:
            yield slice_rule(metrics.table[case.accuracy], limits, part)
        for part in case.empty_slices:
            yield from metrics.empty_slice_rules(limits, part, partial(reference, case))
        yield from by_class.named_rules(case)
        yield from case.required

    is_quantization_judged = not all(case.retrained for case in cases)
    plans = [
        [
            *(_one_sided(rules(case), is_quantization_judged) if case.retrained else rules(case)),
            *case.bounds,
        ]
        for case in cases
    ]
    guards = Guards(table, by_class, cases, limits.guard_points, looks)
    z_fail = -NormalDist().inv_cdf(FALSE_FAIL_RATE / looks / max(sum(map(len, plans)), 1))

    def make(case: Case, rule: Rule) -> Check:
        if rule.is_mean and not case.has_every_condition:  # It is not the mean that is limited.
            made = decide(case, rule)
            return replace(made, verdict="inconclusive", more_images=None, lacks_condition=True)
        return decide(case, rule)

    def checked(
        case: Case, rule: Rule, paired: Paired, rarity: float, rates: Sequence[Paired] = ()
    ) -> Check:
        usual = check(rule, paired, z_fail, rarity, rates)
        if not case.repair:
            return usual
        paired, *rates = (replace(p, z=z95(looks * tries(case.repair))) for p in (paired, *rates))
        strict = check(rule, paired, z_fail, rarity, rates)
        return usual if strict.verdict == "pass" and usual.verdict != "pass" else strict

    def decide(case: Case, rule: Rule) -> Check:
        if isinstance(rule, Bound):
            assert levels is not None
            level = levels[rule.key(case.variant, case.subject)]
            row = table.get(Key(case.variant, case.subject, rule.swept_in, case.accuracy))
            return checked(case, rule, level, row.images / level.images if row else 1)
        if rule.label is not None:
            recall = by_class.recalls[case.variant, case.subject, rule.condition]
            own = recall.paired(rule.label, z95(looks))
            return checked(case, rule, own, recall.classes.photos / own.images)
        paired = table[Key(case.variant, case.subject, rule.condition, rule.metric)].paired
        assert paired is not None
        unsliced = Key(case.variant, case.subject, rule.swept_in, case.accuracy)
        whole = table[unsliced].images if rule.slice else 0
        rows = (table[Key(case.variant, case.subject, r.condition, r.metric)] for r in rule.rates)
        rates = [row.paired for row in rows if row.paired]
        return checked(case, rule, paired, whole / paired.images or 1, rates)

    def timed(case: Case) -> LatencyCheck | None:
        if limits.max_latency_ms is None or speeds is None:
            return None
        return LatencyCheck(limits.max_latency_ms, speeds.get((case.variant, case.subject)))

    def judged(case: Case, plan: list[Rule]) -> Judgement:
        checks = sorted((*(make(case, rule) for rule in plan), *guards.raised(case)), key=urgency)
        worst = (guards.worst_class(case, s) for s in dict.fromkeys((case.subject, *case.members)))
        return Judgement(case, tuple(checks), timed(case), tuple(filter(None, worst)))

    judgements = map(judged, cases, plans)
    return tuple(
        sorted(judgements, key=lambda j: (WORST_FIRST.index(j.verdict), *map(urgency, j.checks)))
    )


def _one_sided(rules: Iterable[Rule], is_quantization_judged: bool) -> Iterator[Rule]:
    """The rules for new weights, which need only be no worse.

    A limit on mere change, such as on flips, is left to the variants' own FP32 if there is one.
    """
    for rule in rules:
        metric = metric_named(rule.metric)
        if metric.is_diversity:
            # Better members disagree less. That is no loss while joint error does not rise.
            rule = replace(rule, rates=rule.rates[:1])
            yield replace(rule, low=-inf) if metric.unit == "kappa" else replace(rule, high=inf)
        elif (metric.better and not metric.is_drift) or not is_quantization_judged:
            yield rule


def overall(verdicts: Iterable[Verdict], complete: bool = True) -> Verdict:
    """The worst of `verdicts`. With none at all, or with some missing, it is not a pass."""
    worst: Verdict = min(verdicts, key=WORST_FIRST.index, default="inconclusive")
    return "inconclusive" if worst == "pass" and not complete else worst


def urgency(check: Check) -> tuple[int, bool, float]:
    """Sorts the worst check first. Within a verdict, lost accuracy comes before diversity."""
    is_diversity = metric_named(check.rule.metric).is_diversity
    return WORST_FIRST.index(check.verdict), is_diversity, -check.evidence
