"""Which member is behind a verdict that is not a pass."""

from dataclasses import dataclass, replace
from statistics import NormalDist

from ensdiv.metrics.averages import MEAN_ALL
from ensdiv.metrics.estimate import Interval, Paired
from ensdiv.metrics.rule import RECALL
from ensdiv.metrics.table import Key, Table
from ensdiv.verdict.classes import ByClass
from ensdiv.verdict.judge import Judgement


@dataclass(frozen=True)
class Blame:
    member: str
    metric: str
    condition: str
    paired: Paired
    others: tuple[str, ...] = ()
    """The members that failed a guard too, or that surely lost at least half as much."""

    @property
    def change(self) -> Interval:
        return self.paired.difference()


def blame(table: Table, judgement: Judgement, by_class: ByClass) -> Blame | None:
    """The member whose loss is surest in any condition, in the worst check's class or part.

    Away from the worst check's condition and the means, a loss must be sure after allowing for the
    places looked in. A failure with no such loss goes to the member whose answers changed most.
    """
    if not judgement.changes or judgement.changes[0].verdict == "pass":
        return None
    case, check = judgement.case, judgement.changes[0]
    rule, z = check.rule, check.paired.z

    def suspect(member: str, metric: str, condition: str) -> Blame | None:
        if rule.part and metric == rule.metric:
            parts = by_class.recalls[case.variant, member, condition].parts
            own = (part for part in parts if rule.part in part.classes.labels)
            paired = next((part.paired(rule.part, z) for part in own), None)
        elif metric != RECALL or rule.label is None:
            row = table.get(Key(case.variant, member, condition, metric))
            paired = row.paired if row else None
        else:
            recall = by_class.recalls[case.variant, member, condition]
            paired = recall.paired(rule.label, z) if rule.label in recall.classes.labels else None
        return Blame(member, metric, condition, paired) if paired else None

    metric = rule.metric if rule.metric == RECALL or rule.part else case.accuracy
    means = [c.rule.condition for c in judgement.changes if c.rule.is_mean]
    means = [] if metric == RECALL or rule.part else means
    expected = dict.fromkeys([rule.condition, *means])
    places = dict.fromkeys([*case.scopes, *expected])
    normal = NormalDist()
    z_anywhere = -normal.inv_cdf(normal.cdf(-z) / len(places) / len(case.members))
    suspects = (suspect(member, metric, place) for member in case.members for place in places)
    changes = list(filter(None, suspects))
    losers = {
        b.member
        for b in changes
        if b.paired.difference(z if b.condition in expected else z_anywhere).high < 0
    }
    if losses := [b for b in changes if b.member in losers and b.change.high < 0]:
        worst = min(losses, key=lambda b: b.change.high)
        heavy = (b.member for b in losses if b.change.estimate <= worst.change.estimate / 2)
        guarded = (c.rule.member for c in judgement.checks if c.verdict == "fail" and c.rule.member)
        others = dict.fromkeys((*heavy, *guarded))
        return replace(worst, others=tuple(m for m in others if m != worst.member))
    flips = filter(None, (suspect(member, "flip_rate", MEAN_ALL) for member in case.members))
    moved = max(flips, key=lambda found: found.change.estimate, default=None)
    return moved if moved and moved.change.estimate > 0 and check.verdict == "fail" else None
