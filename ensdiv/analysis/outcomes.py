"""Each requirement's result, read from the checks that carry its ID."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np

from ensdiv.analysis.join import Joined
from ensdiv.analysis.speeds import Speeds
from ensdiv.metrics.rule import RECALL, Rule
from ensdiv.options.durations import milliseconds
from ensdiv.options.limits import Limits
from ensdiv.options.requirements import LATENCY, Requirement
from ensdiv.verdict import Case, Check, Judgement
from ensdiv.verdict.latency import LatencyCheck

Result = Literal["not met", "not covered", "undecided", "met", "does not apply"]
"""Worst first. A limit on a change does not apply to the reference that it is a change from."""

RESULTS: tuple[Result, ...] = get_args(Result)


@dataclass(frozen=True)
class Outcome:
    """One requirement, for one ensemble in one variant."""

    requirement: Requirement
    case: Case
    checks: tuple[Check, ...]
    """The worst first."""
    latency: LatencyCheck | None
    gaps: tuple[str, ...]
    """What the requirement is about, and the data lacks."""
    doubts: tuple[str, ...]
    """What else rules out a pass, such as test images that were trained on."""

    @property
    def of_one_engine(self) -> "Outcome":
        """With the latency of the graph that `ship` writes."""
        return replace(self, latency=self.latency and self.latency.of_one_engine)

    @property
    def is_of_reference(self) -> bool:
        return self.case.variant == self.case.reference

    @property
    def result(self) -> Result:
        verdicts = {check.verdict for check in (*self.checks, self.latency) if check}
        if "fail" in verdicts:
            return "not met"
        if self.gaps:
            return "not covered"
        if not verdicts:
            return "does not apply"
        return "met" if verdicts == {"pass"} and not self.doubts else "undecided"


def outcomes(
    limits: Limits,
    judgements: Sequence[Judgement],
    baselines: Sequence[Judgement],
    missing: Sequence[str],
    timed: Speeds,
) -> Iterator[Outcome]:
    """By requirement, then as `judgements` are, and then of the references."""
    subjects = {judgement.case.subject for judgement in judgements}
    references = [j for j in baselines if j.case.subject in subjects or not subjects]
    uncovered = {text for j in (*judgements, *baselines) for text in j.case.uncovered}
    for requirement in limits.requirements or ():
        for judgement in (*judgements, *references):
            case, is_judged = judgement.case, judgement.case.variant != judgement.case.reference
            gaps = tuple(gap.why for gap in case.gaps if gap.requirement == requirement.id)
            if is_judged and not case.conditions:
                gaps = case.missing or (f"{case.variant} has no results.",)
            doubts = case.missing if is_judged else missing
            yield Outcome(
                requirement,
                case,
                tuple(c for c in judgement.checks if c.rule.requirement == requirement.id),
                _latency(requirement, case, timed),
                gaps,
                tuple(text for text in doubts if text not in uncovered),
            )


def worst_result(found: Sequence[Outcome]) -> Result:
    """Of the judged variants, or else of all."""
    judged = [outcome for outcome in found if not outcome.is_of_reference] or found
    return min((outcome.result for outcome in judged), key=RESULTS.index, default="not covered")


def support(joined: Joined, variant: str, rule: Rule) -> tuple[int, int]:
    """The images and the groups that a rule's figure rests on."""
    paired = {str(c): images for c, images in joined.paired_images(variant).items()}
    images = paired[rule.swept_in] if rule.swept_in in paired else np.all([*paired.values()], 0)
    if rule.slice:
        images = images & joined.slices[rule.slice]
    rows = np.flatnonzero(images)
    if rule.label is not None and rule.metric == RECALL:
        labels, holder = joined.images.units(images)
        rows = rows[np.unique(holder[labels == rule.label])]
    return len(rows), joined.groups.among(rows).count


def _latency(requirement: Requirement, case: Case, timed: Speeds) -> LatencyCheck | None:
    if LATENCY not in requirement.limit:
        return None
    limit = milliseconds(requirement.limit[LATENCY], LATENCY)
    return LatencyCheck(limit, timed.found.get((case.variant, case.subject)))
