"""Which members lost in a variant that did not pass, in which conditions, and in which classes."""

from collections.abc import Iterator
from dataclasses import dataclass

from ensdiv.analysis.comparison import Comparison
from ensdiv.conditions import Condition
from ensdiv.formats.manifest import is_quantized
from ensdiv.metrics.averages import MEAN_ALL
from ensdiv.metrics.estimate import Interval
from ensdiv.verdict import Check, Judgement
from ensdiv.verdict.blame import blame
from ensdiv.verdict.bounds import Bound

MOST_CONDITIONS, MOST_CLASSES = 4, 5


@dataclass(frozen=True)
class Loss:
    variant: str
    member: str
    conditions: tuple[Condition, ...]
    """The worst first, and one severity of each corruption."""
    classes: tuple[str, ...]


def losses(comparison: Comparison, variant: str) -> list[Loss]:
    """The quantized members that a failure or a probable loss goes back to, the worst first.

    There are none where the records are in doubt, or where the reference has other weights.
    """
    executions, found = comparison.joined.variants[variant].executions, dict[str, Loss]()
    for judgement in () if comparison.at_chance else comparison.judgements:
        case = judgement.case
        if case.variant == variant and case.conditions and not case.retrained:
            for member in _suspects(comparison, judgement):
                if member not in found and is_quantized(executions[member].precision):
                    conditions = _conditions(comparison, judgement, member)
                    classes = _classes(comparison, judgement, member)
                    found[member] = Loss(variant, member, conditions, classes)
    return list(found.values())


def _missed(comparison: Comparison, judgement: Judgement) -> list[Check]:
    """The checks that failed, or whose estimate is beyond their limit.

    A floor or a ceiling that the reference misses too is not the doing of quantization.
    """

    def is_missed(check: Check) -> bool:
        case, rule = judgement.case, check.rule
        if isinstance(rule, Bound):
            before = comparison.levels.get(rule.key(case.reference, case.subject))
            if before and not rule.low <= before.value <= rule.high:
                return False
        is_beyond = not (rule.low <= check.change.estimate <= rule.high or check.undefined)
        return check.verdict == "fail" or (check.verdict != "pass" and is_beyond)

    return list(filter(is_missed, judgement.checks))


def _change(comparison: Comparison, judgement: Judgement, member: str, where: object) -> Interval:
    row = comparison.row(judgement.case.variant, member, str(where), judgement.case.accuracy)
    return row.change if row and row.change else Interval(0, 0, 0)


def _suspects(comparison: Comparison, judgement: Judgement) -> Iterator[str]:
    """The blamed members, and any other whose loss would only cost the next try.

    That is a sure loss on average or, after a failure, one that looks beyond the guards' limit.
    """
    found = blame(comparison.table, judgement, comparison.by_class)
    missed, limit = _missed(comparison, judgement), -comparison.limits.guard_points / 100
    changes = {m: _change(comparison, judgement, m, MEAN_ALL) for m in judgement.case.members}
    if found:
        yield from (found.member, *found.others)
    elif judgement.verdict == "fail" and missed:
        yield from (member for member, change in changes.items() if change.estimate < 0)
    if found or missed:
        yield from (member for member, change in changes.items() if change.high < 0)
    if judgement.verdict == "fail" and missed:
        yield from (member for member, change in changes.items() if change.estimate < limit)


def _conditions(comparison: Comparison, judgement: Judgement, member: str) -> tuple[Condition, ...]:
    """Those where it lost most, of the ones that a check names or where its loss is sure."""
    changes = {c: _change(comparison, judgement, member, c) for c in judgement.case.conditions}
    named = {check.rule.swept_in for check in _missed(comparison, judgement)}
    worst_first = sorted(changes, key=lambda condition: changes[condition].estimate)
    lost = [c for c in worst_first if str(c) in named or changes[c].high < 0] or worst_first[:1]
    by_corruption: dict[str, Condition] = {}
    for condition in lost:
        by_corruption.setdefault(condition.corruption, condition)
    return tuple(by_corruption.values())[:MOST_CONDITIONS]


def _classes(comparison: Comparison, judgement: Judgement, member: str) -> tuple[str, ...]:
    sure = (check for check in judgement.worst_classes if check.change.high < 0)
    rules = (check.rule for check in (*_missed(comparison, judgement), *sure))
    names = (r.class_name for r in rules if r.class_name and r.member in (None, member))
    return tuple(dict.fromkeys(names))[:MOST_CLASSES]
