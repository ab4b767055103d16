"""Each class's recall in a comparison, and the limits that the user named, which must be proven."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from math import inf

from ensdiv.metrics.recall import Recall
from ensdiv.metrics.rule import RECALL, Rule
from ensdiv.verdict.case import Case

Recalls = dict[tuple[str, str, str], Recall]
"""By variant, subject and condition."""


@dataclass(frozen=True)
class ByClass:
    recalls: Recalls = field(default_factory=dict)
    names: Mapping[int, str] = field(default_factory=dict)
    limits: Mapping[int, float] = field(default_factory=dict)
    """The named limits in points, by label."""
    unit: str = "image"
    excluded: frozenset[int] = frozenset()
    """The classes that the reference need not get right."""
    hit_rate: str = RECALL
    """The task's metric for the share of a slice that is right."""

    def name(self, label: int) -> str:
        return self.names.get(label, f"class {label}")

    def rule(self, label: int | str, condition: str, points: float) -> Rule:
        """The rule for a class by its label, or for a part by its name, such as `weather=rain`."""
        rule = Rule(RECALL, condition, False, -points / 100, inf, unit=self.unit)
        if isinstance(label, int):
            return replace(rule, label=label, class_name=self.name(label))
        if "=" in label:
            return replace(rule, metric=self.hit_rate, part=label)
        return replace(rule, metric=f"{RECALL}_{label}", part=label)

    def named_rules(self, case: Case) -> Iterator[Rule]:
        for label, points in self.limits.items():
            for scope in case.scopes:
                labels = self.recalls[case.variant, case.subject, scope].classes.labels
                if label in labels or scope not in case.slices:  # A slice need not have each class.
                    yield self.rule(label, scope, points)

    def changes(self, case: Case, subject: str) -> Iterator[tuple[str, Recall]]:
        for condition in case.scopes:
            recall = self.recalls.get((case.variant, subject, condition))
            if recall and recall.change is not None and len(recall.change):
                yield condition, recall
