"""Turn the user's floors, ceilings and confusion limits into rules on a run's own figures."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from math import inf

from ensdiv.analysis.class_names import by_label, class_names, labels_of
from ensdiv.conditions import CLEAN, Condition, parse_conditions
from ensdiv.errors import UserError, unknown
from ensdiv.metrics.metric import SHARE, Metric
from ensdiv.metrics.rule import RECALL
from ensdiv.options.limits import Limits
from ensdiv.options.targets import Target
from ensdiv.records import Images
from ensdiv.tasks import Task
from ensdiv.verdict.bounds import Bound


def bounds_of(
    limits: Limits, task: Task, images: Images | None, conditions: Collection[Condition] = ()
) -> list[Bound]:
    """One for each target and each of its places. Without `images`, classes are not looked up."""
    bounds = []
    for target in limits.targets():
        bound = bound_on(target, task)
        if images is not None:
            bound = of_class(bound, target, task, images)
        bounds += [replace(bound, condition=place) for place in places_of(target.where, conditions)]
    return bounds


def bound_on(target: Target, task: Task) -> Bound:
    """Without its class and its place."""
    metric = _metric(target, task)
    _check_value(target, metric)
    value = target.value / metric.scale
    ends = (value, inf) if target.is_floor else (-inf, value)
    return Bound(metric.name, "", False, *ends, name=target.name)


def uncovered(bound: Bound, whose: str) -> str:
    return (
        f"The limit {bound.name} is not covered: {whose} has no such figure in {bound.condition}. "
        f"Sweep what it is about, or take it back with --reset-limit {bound.name!r}."
    )


def _metric(target: Target, task: Task) -> Metric:
    table = task.metrics.table
    if target.class_name and target.metric in (task.metrics.hit_rate, RECALL):
        return table[RECALL]
    # KL has no interval, and a relative loss has a limit of its own.
    figures = [name for name in table if name != "kl" and not name.startswith("relative_loss")]
    if target.metric not in figures:
        raise unknown("metric", target.metric, figures)
    if table[target.metric].is_by_class and not target.class_name:
        raise UserError(f"The limit {target.name} needs a class, as in {target.metric}:CLASS.")
    if target.class_name and not table[target.metric].is_by_class:
        by_class = [RECALL, *(name for name in table if table[name].is_by_class)]
        raise UserError(
            f"The limit {target.name} names a class, and {target.metric} is of all classes. Leave "
            f"the class out, or limit its {' or '.join(by_class)}."
        )
    return table[target.metric]


def _check_value(target: Target, metric: Metric) -> None:
    """Refuse what would pass by a slip of the pen."""
    name, value = target.name, target.value
    if metric.better == ("lower" if target.is_floor else "higher") and not target.taken_for:
        kind = "ceiling" if target.is_floor else "floor"
        raise UserError(
            f"The limit {name} points the wrong way: {metric.better} is better. Make it a {kind} "
            f"(--{kind})."
        )
    least, most = (end * metric.scale for end in metric.range)
    if not least < value < most:
        raise UserError(
            f"The limit {name} is {value:g}. Give a number above {least:g} and below {most:g}: "
            "no sample proves or refutes any other."
        )
    if target.is_floor and metric.unit == "share" and metric.range == SHARE and value <= 1:
        raise UserError(f"The limit {name} is {value:g}, but it is in percent, as in 90 for 0.9.")


def of_class(bound: Bound, target: Target, task: Task, images: Images) -> Bound:
    if not target.class_name:
        return bound
    names = class_names(images)
    (label,) = by_label({target.class_name: target.value}, images)
    bound = replace(bound, label=label, class_name=names.get(label, f"class {label}"))
    if bound.counts_a_class:
        bound = replace(bound, unit=task.labels.unit)
    if not target.taken_for:
        return bound
    (other,) = labels_of([target.taken_for], images)
    if other == label:
        raise UserError(f"The limit {target.name} names one class twice. Give two.")
    return replace(bound, taken_for=other, taken_for_name=names.get(other, f"class {other}"))


def places_of(where: str, conditions: Collection[Condition]) -> Iterator[str]:
    """A corruption stands for all its severities, and `all` for the conditions that were swept.

    A slice, a mean and a name that was not swept at all stay as they are.
    """
    for text in [where] if "=" in where else where.split(","):
        named: tuple[Condition, ...] = ()
        with suppress(UserError):
            named = parse_conditions([text], conditions)
        swept = [condition for condition in named if condition in conditions]
        if not swept:
            yield text.strip() or str(CLEAN)
        else:
            yield from map(str, swept if text.strip().lower() == "all" else named)
