"""Checks on every class, slice, size of object and member, whose loss a total can hide.

There are too many, on too few images each, to ask each for proof. So a guard passes unless there
is evidence against it, and only then appears among the checks. It fails if its loss is proven to
be beyond the limit. It is inconclusive if the loss seen is beyond the limit, and is not luck.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import inf

import numpy as np
from scipy.special import ndtri

from ensdiv.metrics.averages import MEAN_ALL
from ensdiv.metrics.estimate import Paired, z95
from ensdiv.metrics.recall import Recall, harmless_churn
from ensdiv.metrics.rule import OF_MEMBER, Rule
from ensdiv.metrics.table import Key, Table
from ensdiv.verdict.case import Case
from ensdiv.verdict.checks import Check, check
from ensdiv.verdict.classes import ByClass

FALSE_FAIL_RATE, FALSE_DOUBT_RATE = 0.002, 0.1
"""The family-wise error rates of all the guards of one comparison together."""

FAMILIES = ("members", "parts", "class means", "classes")
"""Each family has an equal share of those rates, or the many classes would take nearly all."""

UNLIKELY = 0.01
"""The p-value below which a 95% interval that is wholly beyond the limit counts, in any study."""

MOST_LISTED = 20
"""The most guards on classes and parts that one subject lists. A broken member fails thousands."""

ROUNDING = 1e-6
"""The slack for float32 recalls. One image lost in ten is at a limit of 10 points, not past it."""


@dataclass(frozen=True)
class _Watched:
    """One subject's classes, or its parts of one kind, in one condition."""

    family: str
    condition: str
    recall: Recall
    own_churn: np.ndarray | float = 0.0
    """How often each class's answers change in all conditions. Some classes are more fickle."""


class Guards:
    """The guards of one comparison."""

    def __init__(
        self, table: Table, by_class: ByClass, cases: Sequence[Case], points: float, looks: int
    ) -> None:
        self._table, self._by_class, self._points = table, by_class, points
        self._z, self._cases = z95(looks), cases
        subjects = {(c.variant, s): c for c in cases for s in (c.subject, *c.members) if c.scopes}
        self._watched = {key: list(self._watch(case, key[1])) for key, case in subjects.items()}
        counts = Counter[str]()
        for (variant, subject), case in subjects.items():
            if subject != case.subject:
                counts["members"] += len(case.scopes) * len(case.guarded)
            for watched in self._watched[variant, subject]:
                counts[watched.family] += len(watched.recall.value)
        self._share = {f: 1 / (len(FAMILIES) * looks * max(counts[f], 1)) for f in FAMILIES}
        self._raised = {key: self._of_recalls(watched) for key, watched in self._watched.items()}

    def raised(self, case: Case) -> Iterator[Check]:
        """The guards of this case that do not pass."""
        found = list(self._on_their_own(case))
        yield from found
        yield from self._inherited(case, {check.rule for check in found})

    def _inherited(self, case: Case, raised: Collection[Rule]) -> Iterator[Check]:
        """The guards that were raised before a repair, and whose loss it has not mended.

        They are few and known beforehand, so far less evidence counts. Without this, each repair
        would be another chance for the same loss to hide among all the other guards.
        """
        parents = (c for c in self._cases if c.variant in case.repaired_from)
        checks = (self._on_their_own(c) for c in parents if c.members == case.members)
        rules = dict.fromkeys(check.rule for some in checks for check in some)
        for rule in (rule for rule in rules if rule not in raised and case.scopes):
            subject, label = rule.member or case.subject, rule.part or rule.label
            if label is None:
                yield from (
                    c for c in self._of_member(case, subject, 1 / len(rules)) if c.rule == rule
                )
                continue
            for watched in self._watched[case.variant, subject]:
                labels = watched.recall.classes.labels.tolist()
                is_it = watched.condition == rule.condition and label in labels
                if is_it and self._is_probable(watched, 1 / len(rules))[labels.index(label)]:
                    yield self._check(
                        watched.family, rule, watched.recall.paired(label, self._z), True
                    )

    def _on_their_own(self, case: Case) -> Iterator[Check]:
        yield from self._raised.get((case.variant, case.subject), ())
        for member in case.members if len(case.members) > 1 else ():
            whole = list(self._of_member(case, member))
            yield from whole
            explained = {check.rule.condition for check in whole if check.verdict == "fail"}
            for found in self._raised.get((case.variant, member), ()):
                if found.rule.condition not in explained:
                    yield _of(member, found)

    def worst_class(self, case: Case, subject: str) -> Check | None:
        """The check on the class whose loss is surest, if any class lost at all."""
        ranked = []
        for watched in self._watched[case.variant, subject] if case.scopes else ():
            recall = watched.recall
            upper = np.where(recall.change_at(0) < 0, recall.change_at(self._z), inf)
            if watched.family != "parts" and upper.min() < inf:
                ranked.append((upper.min(), watched, int(upper.argmin())))
        if not ranked:
            return None
        found = self._of_recall(*min(ranked, key=lambda entry: entry[0])[1:])
        return found if subject == case.subject else _of(subject, found)

    def _watch(self, case: Case, subject: str) -> Iterator[_Watched]:
        recalls = dict(self._by_class.changes(case, subject))
        single = [recall for scope, recall in recalls.items() if scope != MEAN_ALL]
        churn = harmless_churn(single) if single else np.zeros(0)
        for scope, recall in recalls.items():
            family = "class means" if scope == MEAN_ALL else "classes"
            yield _Watched(family, scope, recall, churn[recall.classes.labels])
            yield from (_Watched("parts", scope, part) for part in recall.parts)

    def _of_recalls(self, all_watched: Sequence[_Watched]) -> list[Check]:
        found = []
        for watched in all_watched:
            places = np.flatnonzero(self._is_probable(watched))
            if len(places):
                upper = watched.recall.change_at(self._z_fail(watched.family))
                found += [(upper[i], watched, int(i)) for i in places]
        found.sort(key=lambda entry: entry[0])
        return [self._of_recall(*entry[1:]) for entry in found[:MOST_LISTED]]

    def _is_probable(self, watched: _Watched, share: float | None = None) -> np.ndarray:
        """bool[class]: whether it probably lost more than the limit, or surely did."""
        recall, limit = watched.recall, -self._points / 100 - ROUNDING
        luck = recall.luck(recall.change_at(0) < limit, watched.own_churn)
        is_real = luck < FALSE_DOUBT_RATE * (share or self._share[watched.family])
        is_large = (luck < UNLIKELY) & (recall.change_at(self._z) < limit)
        return is_real | is_large | (recall.change_at(self._z_fail(watched.family)) < limit)

    def _of_recall(self, watched: _Watched, place: int) -> Check:
        classes = watched.recall.classes
        label = classes.labels[place].item()
        rule = self._by_class.rule(label, watched.condition, self._points)
        paired, is_probable = (
            watched.recall.paired(label, self._z),
            self._is_probable(watched)[place],
        )
        return self._check(
            watched.family, rule, paired, is_probable, classes.photos / paired.images
        )

    def _of_member(self, case: Case, member: str, share: float | None = None) -> Iterator[Check]:
        limit = -self._points / 100
        z_real = -ndtri(FALSE_DOUBT_RATE * (share or self._share["members"]))
        for condition, metric in product(case.scopes, case.guarded):
            row = self._table.get(Key(case.variant, member, condition, metric))
            paired = row.paired if row else None
            if paired:
                change = paired.difference()
                is_real = change.estimate < limit and paired.difference(z_real).high < 0
                if is_real or change.high < limit:
                    rule = Rule(OF_MEMBER + metric, condition, False, limit, inf, member=member)
                    yield self._check("members", rule, paired, True)

    def _check(
        self, family: str, rule: Rule, paired: Paired, is_probable: bool, rarity: float = 1
    ) -> Check:
        rule = replace(rule, is_guard=True)
        if is_probable:
            return check(rule, paired, self._z_fail(family), rarity)
        return Check(rule, paired, rule.change(paired), "pass", None)

    def _z_fail(self, family: str) -> float:
        return float(-ndtri(FALSE_FAIL_RATE * self._share[family]))


def _of(member: str, found: Check) -> Check:
    return replace(found, rule=replace(found.rule, member=member))
