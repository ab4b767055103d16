"""Which member is behind a verdict that is not a pass."""

from dataclasses import dataclass, replace

from ensdiv.metrics.averages import MEAN_ALL
from ensdiv.metrics.estimate import Interval
from ensdiv.metrics.table import Key, Table
from ensdiv.verdict.judge import Judgement


@dataclass(frozen=True)
class Blame:
    member: str
    metric: str
    condition: str
    change: Interval
    others: tuple[str, ...] = ()
    """The members that surely lost too, and at least half as much."""


def blame(table: Table, judgement: Judgement) -> Blame | None:
    """The member that surely lost the most top-1 where the worst check looks.

    A failure with no such loss goes to the member whose answers changed most often.
    """
    if not judgement.checks or judgement.checks[0].verdict == "pass":
        return None
    case = judgement.case

    def suspects(metric: str, condition: str) -> list[Blame]:
        changes = (table[Key(case.variant, m, condition, metric)].change for m in case.members)
        return [
            Blame(member, metric, condition, change)
            for member, change in zip(case.members, changes, strict=True)
            if change is not None
        ]

    losses = [b for b in suspects("top1", judgement.checks[0].rule.condition) if b.change.high < 0]
    if losses:
        worst, *rest = sorted(losses, key=lambda b: b.change.estimate)
        others = (b.member for b in rest if b.change.estimate <= worst.change.estimate / 2)
        return replace(worst, others=tuple(others))
    flips = [b for b in suspects("flip_rate", MEAN_ALL) if b.change.estimate > 0]
    if flips and judgement.checks[0].verdict == "fail":
        return max(flips, key=lambda b: b.change.estimate)
    return None
