"""What the data can prove: before a sweep, by its size, and after it, by its intervals."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil, floor, inf, isfinite

import numpy as np

from ensdiv.analysis.bounds import bounds_of
from ensdiv.analysis.class_names import by_label, class_names
from ensdiv.analysis.comparison import Comparison
from ensdiv.analysis.requirements import Required, required
from ensdiv.conditions import CLEAN, Condition
from ensdiv.metrics.averages import MEAN_ALL, MEAN_CORRUPTED, MEAN_MAIN
from ensdiv.metrics.estimate import unseen, z95
from ensdiv.metrics.groups import Groups
from ensdiv.metrics.metric import SHARE
from ensdiv.metrics.rule import Rule, slice_rule
from ensdiv.options.limits import Limits
from ensdiv.records import Images, Run
from ensdiv.report import wording
from ensdiv.report.wording import count, listed
from ensdiv.tasks import Task, metric_named, task_of
from ensdiv.verdict import Check, Judgement
from ensdiv.verdict.bounds import Bound
from ensdiv.verdict.checks import groups_needed
from ensdiv.verdict.classes import ByClass

MOST_SAID = 4
"""The most sentences of one kind."""


@dataclass(frozen=True)
class Sample:
    """The images that a verdict has to rest on."""

    task: Task
    images: Images
    groups: Groups
    slices: Mapping[str, np.ndarray]
    conditions: Sequence[Condition]
    has_ensemble: bool
    looks: int

    @classmethod
    def of_run(cls, run: Run, looks: int = 1) -> "Sample":
        images, info = run.images, run.info
        groups = Groups(np.unique(images.groups or images.ids, return_inverse=True)[1])
        columns = {name: np.array(values) for name, values in images.slices.items()}
        slices = {f"{name}={v}": of == v for name, of in columns.items() for v in np.unique(of)}
        return cls(
            task_of(info), images, groups, slices, info.conditions, bool(info.ensembles), looks
        )

    @classmethod
    def of_comparison(cls, comparison: Comparison) -> "Sample":
        j = comparison.joined
        has_ensemble = any(variant.roster.groups for variant in j.variants.values())
        return cls(j.task, j.images, j.groups, j.slices, j.conditions, has_ensemble, j.looks)

    def required(self, limits: Limits) -> Required:
        return required(limits, self.task, self.images, self.conditions, self.slices)

    def among(self, part: str | None, label: int | None) -> Groups:
        """The groups of a slice, of a class, or of both."""
        within = self.slices[part] if part else np.ones(len(self.images), bool)
        if label is None:
            return self.groups.among(within)
        labels, holder = self.images.units(within)
        return self.groups.among(within).among(holder[labels == label])

    def finest(self, groups: Groups) -> float:
        """The tightest limit that these groups prove if no answer changes."""
        return unseen(z95(self.looks)) * groups.weight / len(groups.codes)


def out_of_reach(sample: Sample, limits: Limits) -> list[str]:
    """Why nothing can pass, with the groups or the limits that would do. The worst comes first."""
    rules = defaultdict[tuple[str | None, int | None], list[Rule]](list)
    for rule in _rules(sample, limits):
        rules[rule.slice if rule.slice in sample.slices else None, rule.label].append(rule)
    said: dict[str, float] = {}
    for (part, label), own in rules.items():
        groups, rule = sample.among(part, label), min(own, key=_room)
        if not len(groups.codes) or sample.finest(groups) <= _room(rule):
            continue
        finest, reach = sample.finest(groups), groups.weight * groups.count / len(groups.codes)
        needed = groups_needed(replace(rule, low=-_room(rule), high=inf), sample.looks, reach=reach)
        unit = "image" if label is None else sample.task.labels.unit
        at_best = "every answer is right" if isinstance(rule, Bound) else "no answer changes"
        text = (
            f"{_size(groups, unit)} cannot prove the limit on {wording.name(rule)} "
            f"({wording.limit(rule)}), even if {at_best}. That takes at least {needed:,}"
        )
        text += f", or {_widest(rule, finest)}." if finest < 1 else "."
        if others := len({replace(r, condition="") for r in own if _room(r) < finest}) - 1:
            text += f" They are too few for {count(others, 'other limit')} as well."
        said[text] = needed / groups.count
    return sorted(said, key=lambda text: -said[text])[:MOST_SAID]


def unswept(sample: Sample, limits: Limits) -> list[str]:
    """The floors, ceilings and requirements on what the sample lacks."""
    places = {*map(str, sample.conditions), MEAN_ALL, MEAN_MAIN}
    places |= set(sample.slices) if CLEAN in sample.conditions else set()
    places |= {MEAN_CORRUPTED} if {*sample.conditions} - {CLEAN} else set()
    asked = sample.required(limits)
    said = [
        f"The limit {bound.name} is on {bound.condition}, which is not swept."
        for bound in bounds_of(limits, sample.task, sample.images, sample.conditions)
        if bound.condition not in places
    ]
    for rule in asked.rules:
        if rule.swept_in not in places:
            said.append(f"{rule.requirement} is on {rule.swept_in}, which is not swept.")
        elif not len(sample.among(rule.slice, rule.label).codes):
            said.append(f"{rule.requirement} is on {rule.class_name}, which {rule.slice} lacks.")
    return [*dict.fromkeys(said), *map(str, asked.gaps)]


def within_reach(sample: Sample) -> str:
    return (
        f"{_size(sample.groups)} can be enough for a pass. If no answer changes, they prove a loss "
        f"of at most {_up(100 * sample.finest(sample.groups))} points. Changed answers widen that."
    )


def _size(groups: Groups, unit: str = "image") -> str:
    return count(groups.count, "group" if groups.count < len(groups.codes) else unit)


def _rules(sample: Sample, limits: Limits) -> Iterator[Rule]:
    """Those on shares, whose intervals have a least width that is known beforehand."""
    task, images = sample.task, sample.images
    metrics = task.metrics
    rules = list(metrics.rules(limits, sample.conditions, sample.has_ensemble))
    slices = list(sample.slices) if CLEAN in sample.conditions else []
    accuracy = metrics.table[metrics.accuracy]
    rules += [
        slice_rule(accuracy, limits, s) for s in slices if len(images.units(sample.slices[s])[0])
    ]
    by_class = ByClass(names=class_names(images), unit=task.labels.unit)
    for label, points in by_label(limits.classes, images).items():
        rules += [by_class.rule(label, str(s), points) for s in (sample.conditions[0], *slices)]
    rules += bounds_of(limits, task, images, sample.conditions)
    rules += sample.required(limits).rules
    for rule in rules:
        metric = metric_named(rule.metric)
        if metric.unit == "share" and metric.range == SHARE:
            yield rule


def _room(rule: Rule) -> float:
    """How far the best possible result lies inside the limit."""
    if isinstance(rule, Bound):
        return 1 - rule.low if rule.is_floor else rule.high
    return min(-rule.low, rule.high)


def _widest(rule: Rule, finest: float) -> str:
    if isinstance(rule, Bound) and rule.is_floor:
        return f"a floor of at most {100 - float(_up(100 * finest)):g}%"
    if isinstance(rule, Bound):
        return f"a ceiling of at least {_up(100 * finest)}%"
    return f"a limit of at least {_amount(finest, rule)}"


def proven(comparison: Comparison) -> Iterator[str]:
    """For each variant that is undecided, the tightest limits that its worst ensemble keeps."""
    worst = {j.case.variant: j for j in reversed(comparison.judgements)}
    for judgement in [j for j in comparison.judgements if j is worst[j.case.variant]][:MOST_SAID]:
        case = judgement.case
        clauses = list(filter(None, map(_clause, _limiting(judgement))))
        is_undecided = any(check.verdict == "inconclusive" for check in judgement.checks)
        if judgement.verdict == "inconclusive" and is_undecided and clauses and not case.missing:
            yield (
                f"Of {case.subject} in {case.variant}, these data prove, each with 95% confidence, "
                f"that {listed(clauses)}."
            )


def _limiting(judgement: Judgement) -> list[Check]:
    """The checks on accuracy and the undecided ones. Of one limit's conditions, the least sure."""
    kinds = defaultdict[object, list[Check]](list)
    for check in judgement.checks:
        rule = check.rule
        is_accuracy = rule.metric == judgement.case.accuracy and not isinstance(rule, Bound)
        is_overall = is_accuracy and rule.condition in wording.PLACES
        if (is_overall or check.verdict != "pass") and not (rule.is_guard or check.undefined):
            kinds[rule if is_overall else replace(rule, condition="")].append(check)
    least_sure = [max(checks, key=_worst_end) for checks in kinds.values()]
    return sorted(
        least_sure,
        key=lambda c: (
            c.rule.metric != judgement.case.accuracy,
            c.rule.condition != str(CLEAN),
            not c.rule.is_mean,
        ),
    )


def _worst_end(check: Check) -> float:
    """How far the interval reaches in the direction that is limited."""
    change, rule = check.rule.change(check.paired.unbounded), check.rule
    ends = (-change.low, rule.low), (change.high, rule.high)
    return max(end for end, limit in ends if isfinite(limit))


def _clause(check: Check) -> str | None:
    """None where the interval rules nothing out."""
    rule, end = check.rule, _worst_end(check)
    name, metric = wording.name(rule), metric_named(rule.metric)
    if isinstance(rule, Bound):
        value = -end if rule.is_floor else end
        if not metric.range[0] < value < metric.range[1]:
            return None
        rounded = (floor if rule.is_floor else ceil)(1000 * value) / 1000
        side = "least" if rule.is_floor else "most"
        return f"{name} is at {side} {wording.level(rounded, rule.metric)}"
    if not end < 1:
        return None
    verb = "falls" if rule.high == inf else "rises" if rule.low == -inf else "moves"
    if end <= 0:
        return f"{name} does not {verb[:-1]}"
    return f"{name} {verb} by at most {_amount(end, rule)}"


def _amount(change: float, rule: Rule) -> str:
    unit = wording.unit(rule.metric, rule.relative).replace(" pt", " points")
    return f"{_up(change * (100 if unit else 1))}{unit}"


def _up(value: float) -> str:
    """Rounded up to two significant digits, so that what is said of it stays true."""
    step = 10.0 ** (floor(np.log10(value)) - 1)
    return f"{ceil(value / step) * step:g}"
