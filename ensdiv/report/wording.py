"""Figures and checks in words, as the terminal, the page and the files share them, in ASCII."""

from collections.abc import Iterable, Iterator
from math import isinf, isnan
from statistics import NormalDist

from ensdiv.analysis.comparison import Comparison
from ensdiv.metrics.averages import MEAN_ALL, MEAN_CORRUPTED, MEAN_MAIN
from ensdiv.metrics.estimate import Interval
from ensdiv.metrics.rule import RECALL, Rule
from ensdiv.tasks import metric_named
from ensdiv.verdict import Case, Check, Judgement
from ensdiv.verdict.blame import blame
from ensdiv.verdict.bounds import Bound
from ensdiv.verdict.latency import LatencyCheck

CHANGE_UNITS = {
    "share": " pt",
    "variance": " pt",
    "per image": " in 100 images",
    "kappa": "",
    "number": "",
}
"""By a metric's unit. A change that has one is shown times 100."""

MEANS = {MEAN_ALL: "mean", MEAN_CORRUPTED: "corrupted mean"}
PLACES = {
    MEAN_ALL: "on average",
    MEAN_CORRUPTED: "on average under corruption",
    MEAN_MAIN: "on average over the main corruptions",
    "clean": "on clean images",
}

MOST_BLAMED = 3

MODEL_LABELLED = "Figures are model-labelled agreement, not accuracy."


def accuracy(comparison: Comparison) -> str:
    """What top-1 measures."""
    return "model-labelled agreement" if comparison.joined.model_labelled else "accuracy"


def measure(comparison: Comparison, capital: bool = False) -> str:
    """The name of the accuracy metric, such as `top-1` or `AP`."""
    name = metric_named(comparison.joined.task.metrics.accuracy).words
    return name[0].upper() + name[1:] if capital and name.islower() else name


def ms(value: float | None) -> str:
    return "n/a" if value is None else f"{value:,.{3 if value < 1 else 2 if value < 100 else 0}f}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(words: Iterable[str]) -> str:
    """Such as `a, b and c`."""
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


def signed(value: float, digits: int) -> str:
    """A number with its sign, unless it rounds to zero."""
    text = f"{value:+.{digits}f}"
    return text if float(text) else text[1:]


def variant_name(comparison: Comparison, variant: str) -> str:
    """A variant's name, marked if any member's precision was simulated."""
    stored = comparison.joined.variants[variant]
    return f"{variant} (simulated)" if stored.is_simulated(stored.roster.members) else variant


def against(comparison: Comparison, variant: str) -> str:
    """Such as `int8 (simulated) against fp32`. A reference stands alone."""
    sides = filter(None, (variant, comparison.joined.references.get(variant)))
    return " against ".join(variant_name(comparison, side) for side in sides)


def name(rule: Rule) -> str:
    """A rule's name, such as `top-1 in contrast:4`."""
    whose = f" {'in' if share(rule) else 'of'} member {rule.member}" if rule.member else ""
    why = f" ({rule.requirement})" if rule.requirement else ""
    return f"{_figure(rule)}{whose} {place(rule.condition)}{why}"


def share(rule: Rule) -> str | None:
    """The images or objects that a rule is about, unless it is about all of them."""
    if _is_of_one_kind(rule):
        return f"{rule.part} {rule.unit}s"
    which = rule.class_name or rule.part
    return f"{rule.unit}s of {which}" if which else None


def more_of(number: int, rule: Rule) -> str:
    """Such as `1 more image of stop`."""
    what = share(rule) or ""
    return f"{number:,} more {what if number > 1 else what.replace(f'{rule.unit}s', rule.unit, 1)}"


def _is_of_one_kind(rule: Rule) -> bool:
    """Such as `small`, which its metric names too. A slice is spelled `column=value`."""
    return rule.part is not None and "=" not in rule.part


def _figure(rule: Rule) -> str:
    if isinstance(rule, Bound) and rule.taken_for_name:
        return f"the share of {rule.class_name} taken for {rule.taken_for_name}"
    which = None if _is_of_one_kind(rule) else rule.class_name or rule.part
    return metric_named(rule.metric).words + (f" of {which}" if which else "")


def level(value: float, metric: str = RECALL) -> str:
    """A figure itself, with its unit."""
    if isnan(value):
        return "undefined"
    kind = metric_named(metric).unit
    if kind == "share":
        return f"{value:.1%}"
    if kind == "per image":
        return f"{value:.2f} an image"
    return signed(value, 4 if kind == "variance" else 3).removeprefix("+")


def level_interval(found: Interval, metric: str = RECALL, digits: int = 2) -> str:
    """Such as `91.20% [89.90, 92.50]`."""
    if isnan(found.estimate):
        return "undefined"
    kind, scale = metric_named(metric).unit, metric_named(metric).scale
    digits, sign = (digits, "%") if kind == "share" else (4 if kind == "variance" else 3, "")
    estimate, low, high = (
        signed(scale * x, digits).removeprefix("+") for x in (found.estimate, found.low, found.high)
    )
    return f"{estimate}{sign} [{low}, {high}]"


def measured(check: Check) -> str:
    """What a check holds against its limit: a change, or under a bound the figure itself."""
    rule = check.rule
    if isinstance(rule, Bound):
        return level_interval(check.change, rule.metric)
    return interval(check.change, rule.metric, rule.relative)


def number(value: float, metric: str = RECALL, relative: bool = False) -> str:
    """A change without its unit: points, percent or kappa."""
    if isnan(value):
        return "n/a"
    if not unit(metric, relative):
        return signed(value, 3)
    return signed(100 * value, 1 if relative and metric_named(metric).is_diversity else 2)


def unit(metric: str, relative: bool) -> str:
    """Of a change."""
    return "%" if relative else CHANGE_UNITS[metric_named(metric).unit]


def interval(change: Interval, metric: str = RECALL, relative: bool = False) -> str:
    """Such as `-1.20 pt [-1.90, -0.50]`."""
    if isnan(change.estimate):
        return "undefined"
    estimate, low, high = (
        number(x, metric, relative) for x in (change.estimate, change.low, change.high)
    )
    return f"{estimate}{unit(metric, relative)} [{low}, {high}]"


def limit(rule: Rule) -> str:
    if isinstance(rule, Bound):
        scale = metric_named(rule.metric).scale
        side, value = ("least", rule.low) if rule.is_floor else ("most", rule.high)
        return f"at {side} {scale * value:g}{'%' if scale == 100 else ''}"
    suffix = unit(rule.metric, rule.relative)
    bound = rule.low if isinf(rule.high) else rule.high
    sign = "+/-" if rule.low == -rule.high else "+" if bound > 0 else "-"
    return f"{sign}{abs(bound) * (100 if suffix else 1):g}{suffix}"


def is_outside(check: Check) -> bool:
    """Whether it is undecided although its own 95% interval lies beyond its limit."""
    beyond = check.change.high < check.rule.low or check.change.low > check.rule.high
    return beyond and check.verdict == "inconclusive" and not check.lacks_condition


def outlook(check: Check) -> str:
    """What would settle a check."""
    if check.settled:
        return f"pass, {_by_rates(check)}"
    if check.verdict != "inconclusive":
        return check.verdict
    if check.undefined and not check.more_images:
        return "undefined"
    if check.lacks_condition:
        return "lacks a condition"
    if check.rule.is_guard and check.more_of_its_own and share(check.rule):
        return f"needs about {more_of(check.more_of_its_own, check.rule)}"
    more = check.more_images
    return f"needs about {count(more, 'more image')}" if more else "too near its limit to decide"


def _by_rates(check: Check) -> str:
    if check.rule.rates[1:]:
        return "as joint error and 0/1 diversity barely moved"
    return "as joint error is held"


def finding(check: Check) -> str:
    """What a check found, as a clause."""
    rule, paired = check.rule, check.paired
    if isinstance(rule, Bound):
        return f"{name(rule)} is {measured(check)} where it must be {limit(rule)}"
    settled = f", which passes {_by_rates(check)}" if check.settled else ""
    if check.undefined:
        return f"the change in {name(rule)} is undefined{settled}"
    return (
        f"{name(rule)} went from {level(paired.reference, rule.metric)} to "
        f"{level(paired.value, rule.metric)}, a change of "
        f"{interval(check.change, rule.metric, rule.relative)} where the limit is {limit(rule)}"
        f"{settled}"
    )


def latency_finding(check: LatencyCheck) -> str:
    if check.obstacle:
        return f"p99 latency was not judged ({check.obstacle})"
    return f"p99 latency is {ms(check.p99_ms)} ms where the limit is {check.limit_ms:g} ms"


def worst_class(comparison: Comparison) -> str | None:
    """The class that most surely lost recall in any ensemble, unless luck explains its loss."""
    found = [
        (check, j.case)
        for j in comparison.judgements
        for check in j.worst_classes
        if not check.rule.member
        and (check.verdict != "pass" or _is_sure(comparison, check, j.case))
    ]
    return class_loss(*min(found, key=lambda pair: pair[0].change.high)) if found else None


def _is_sure(comparison: Comparison, check: Check, case: Case) -> bool:
    """After allowing for all the classes and conditions that it is the worst of."""
    recall = comparison.by_class.recalls[case.variant, case.subject, check.rule.condition]
    normal, places = NormalDist(), len(recall.value) * len(case.scopes)
    z = -normal.inv_cdf(normal.cdf(-check.paired.z) / places)
    return check.paired.unbounded.difference(z).high < 0


def class_loss(check: Check, case: Case) -> str:
    rule, paired = check.rule, check.paired
    groups = (
        f" in {count(paired.groups, 'group')}" if paired.groups not in (None, paired.images) else ""
    )
    return (
        f"{rule.class_name} has the surest loss in {rule.member or case.subject} ({case.variant}): "
        f"its recall went from {paired.reference:.1%} to {paired.value:.1%} "
        f"{place(rule.condition)}, {interval(check.change)} on "
        f"{count(paired.images, rule.unit)}{groups}."
    )


def place(condition: str) -> str:
    return PLACES.get(condition, f"in {condition}")


def culprit(comparison: Comparison, judgement: Judgement) -> str | None:
    found = blame(comparison.table, judgement, comparison.by_class)
    if not found:
        return None
    who = f"{found.member} in {judgement.case.variant}"
    if found.metric == "flip_rate":
        return f"{who} moved most: {found.change.estimate:.1%} of its answers changed."
    rule, paired = judgement.changes[0].rule, found.paired
    what = _figure(rule) if found.metric == rule.metric else metric_named(found.metric).words
    also = f" {listed(found.others)} clearly lost too." if found.others else ""
    return (
        f"{who} has the surest loss: its {what} {place(found.condition)} fell from "
        f"{paired.reference:.1%} to {paired.value:.1%}, a change of {interval(found.change)}.{also}"
    )


def culprits(comparison: Comparison) -> list[str]:
    """Each blamed member once in each variant, from the worst ensemble that it is blamed in."""
    first: dict[tuple[str, str], Judgement] = {}
    for judgement in comparison.judgements:
        if found := blame(comparison.table, judgement, comparison.by_class):
            first.setdefault((found.member, judgement.case.variant), judgement)
    texts = (culprit(comparison, judgement) for judgement in list(first.values())[:MOST_BLAMED])
    said = list(filter(None, texts))
    if rest := [f"{member} in {variant}" for member, variant in list(first)[MOST_BLAMED:]]:
        said.append(f"Also blamed: {listed(rest)}.")
    return said


def undefined_kappa(comparison: Comparison, case: Case) -> list[str]:
    """The conditions in which two members are both always right, or both always wrong."""
    kappa = comparison.joined.task.metrics.kappa
    if kappa is None:
        return []
    rows = {
        str(condition): comparison.row(case.variant, case.subject, str(condition), kappa)
        for condition in case.conditions
    }
    return [c for c, row in rows.items() if row and row.change and isnan(row.change.estimate)]


def caveats(comparison: Comparison) -> Iterator[str]:
    """The comparison's notes, and the checks that could not be made."""
    yield from comparison.notes
    undefined = {j.case: undefined_kappa(comparison, j.case) for j in comparison.judgements}
    if places := dict.fromkeys(c for conditions in undefined.values() for c in conditions):
        cases = [f"{case.subject} in {case.variant}" for case in undefined if undefined[case]]
        others = f" and {count(len(cases) - 1, 'other')}" if len(cases) > 1 else ""
        yield (
            f"Kappa is undefined for {cases[0]}{others}: two members are both "
            f"always right or both always wrong in {', '.join(places)}. Only the changes in joint "
            "error and 0/1 diversity can pass it."
        )
