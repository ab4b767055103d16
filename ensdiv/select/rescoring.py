"""Judge and weigh candidates from a run's records, for a task whose members give no logits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ensdiv.analysis.join import Joined
from ensdiv.analysis.selection import Method
from ensdiv.analysis.variant import scores_of
from ensdiv.conditions import Condition
from ensdiv.metrics.estimate import Z95, Estimate, Interval, Paired, average, level, z95
from ensdiv.metrics.figures import Roster
from ensdiv.metrics.groups import Groups
from ensdiv.metrics.metric import SHARE
from ensdiv.records import Combiner, ensemble_name
from ensdiv.select.candidates import Candidate, Part, clipped

ALONE = Roster(("candidate",), ())


@dataclass(frozen=True)
class Measured:
    """One candidate's figures, by condition."""

    accuracy: list[Estimate]
    all_wrong: list[Estimate]
    groups: Groups
    escalation = None

    @property
    def merits(self) -> tuple[float, float, float]:
        return self.by_condition.mean(), self.by_condition.min(), -average(self.all_wrong).value

    @property
    def by_condition(self) -> np.ndarray:
        return np.array([estimate.value for estimate in self.accuracy])

    @property
    def mean(self) -> Interval:
        return clipped(level(average(self.accuracy), Z95, self.groups))

    @property
    def worst(self) -> Interval:
        """Any condition could be lowest by chance, so the upper end allows for their number."""
        lowest = self.accuracy[self.by_condition.argmin()]
        plain, wide = (level(lowest, z, self.groups) for z in (Z95, z95(len(self.accuracy))))
        return clipped(Interval(lowest.value, plain.low, wide.high))

    @property
    def joint_error(self) -> Interval:
        return clipped(level(average(self.all_wrong), Z95, self.groups))

    def gain_over(self, other: "Measured") -> Interval:
        ours, theirs = average(self.accuracy), average(other.accuracy)
        return Paired.of(ours, theirs, Z95, self.groups, SHARE).difference()


def can_judge(joined: Joined, candidate: Candidate) -> bool:
    scores = joined.task.scores
    is_free = scores.gives_logits or scores.recombines or len(candidate.parts) == 1
    return is_free or any(_swept_in(joined, candidate))


def measure(joined: Joined, candidates: Sequence[Candidate], images: np.ndarray) -> list[Measured]:
    metrics, targets = joined.task.metrics, joined.images.targets[images]
    parts = list(dict.fromkeys(part for c in candidates for part in c.parts))
    thresholds = {part: _threshold(joined, part, images) for part in parts}
    holder, count = joined.images.units(images)[1], int(images.sum())
    results = [Measured([], [], joined.groups.among(images)) for _ in candidates]

    def answers(scores: Any, threshold: float) -> Any:
        return metrics.answers(ALONE, scores, joined.images, images, lambda _: threshold)

    for condition in joined.conditions:
        stored = dict(_stored(joined, {part.variant for part in parts}, condition, images))
        rows = {part: stored[part.variant, part.member] for part in parts}
        hits = {part: metrics.hits(answers(rows[part], thresholds[part]))[0] for part in parts}
        for candidate, result in zip(candidates, results, strict=True):
            members, scores = candidate.members, rows[candidate.parts[0]]
            if len(members) > 1:
                swept = (stored[v, ensemble_name(members)] for v in _swept_in(joined, candidate))
                scores = joined.task.scores.rescore(
                    _stacked([rows[part] for part in candidate.parts]),
                    next(swept, None),
                    candidate.combiner.shares_of(members),
                    targets,
                )
            own = answers(scores, thresholds[candidate.parts[0]])  # Accuracy has no threshold.
            figures = metrics.measure(ALONE, own, None, True)
            result.accuracy.append(figures[ALONE.members[0], metrics.accuracy])
            missed = ~np.any([hits[part] for part in candidate.parts], axis=0)
            by_image = [
                Estimate.mean(np.bincount(i, minlength=count)) for i in (holder[missed], holder)
            ]
            result.all_wrong.append(by_image[0] / by_image[1])
    return results


def weighed(
    joined: Joined, ensemble: Candidate, first: str, images: np.ndarray
) -> dict[Method, Candidate]:
    """The plain ensemble, and that with the task's weights which do best on `images`."""
    tried = [
        Candidate(ensemble.parts, Combiner(weights=dict(zip(ensemble.members, w, strict=True))))
        for w in joined.task.scores.weighings(len(ensemble.parts))
    ]
    if not tried:
        return {"mean": ensemble}
    best = np.argmax([result.merits[0] for result in measure(joined, tried, images)])
    return {"mean": ensemble, "weighted": tried[best]}


def _swept_in(joined: Joined, candidate: Candidate) -> Iterator[str]:
    """The variants that have records of these very parts as one ensemble, without weights."""
    name = ensemble_name(candidate.members)
    for variant in dict.fromkeys(part.variant for part in candidate.parts):
        roster, ran = joined.variants[variant].roster, joined.variants[variant].executions
        is_plain = name in roster.groups and name not in roster.combiners
        if is_plain and all(
            ran[p.member] == joined.variants[p.variant].executions[p.member]
            for p in candidate.parts
        ):
            yield variant


def _stored(
    joined: Joined, variants: set[str], condition: Condition, images: np.ndarray
) -> Iterator[tuple[tuple[str, str], Any]]:
    """Each subject's scores, by variant and subject."""
    for name in variants:
        variant = joined.variants[name]
        scores = scores_of(list(variant.records(condition)), images)
        for row, subject in enumerate(variant.roster.subjects):
            columns = (column[row : row + 1] for column in vars(scores).values())
            yield (name, subject), type(scores)(*columns)


def _stacked(rows: Sequence[Any]) -> Any:
    columns = zip(*(vars(row).values() for row in rows), strict=True)
    return type(rows[0])(*map(np.concatenate, columns))


def _threshold(joined: Joined, part: Part, images: np.ndarray) -> float:
    """Each part has its own, from the first condition, so that all give as many answers."""
    records = joined.variants[part.variant].records(joined.conditions[0], (part.member,))
    found = joined.task.metrics.thresholds(scores_of(list(records), images), joined.images, images)
    return next(iter(found), 0.0)
