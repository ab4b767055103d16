"""Count each candidate's right answers, from its members' stored logits."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from ensdiv.analysis.join import Joined
from ensdiv.metrics.estimate import Z95, Estimate, Interval, Paired, level, z95
from ensdiv.metrics.groups import Groups
from ensdiv.metrics.metric import SHARE
from ensdiv.records import score
from ensdiv.select.candidates import Candidate, clipped, read

READ_BLOCK = 1024


@dataclass(frozen=True)
class Counts:
    """One candidate's counts. `by_image` sums over conditions, so that a photo is one sample."""

    by_condition: np.ndarray
    by_image: np.ndarray
    all_wrong: np.ndarray
    escalated: np.ndarray
    groups: Groups | None = None

    @property
    def merits(self) -> tuple[int, int, int]:
        """Counts that grow with mean and worst top-1, and fall with joint error."""
        return int(self.by_image.sum()), int(self.by_condition.min()), -int(self.all_wrong.sum())

    @property
    def mean(self) -> Interval:
        return self.rate(self.by_image)

    @property
    def joint_error(self) -> Interval:
        return self.rate(self.all_wrong)

    @property
    def escalation(self) -> Interval:
        return self.rate(self.escalated)

    def rate(self, by_image: np.ndarray) -> Interval:
        return clipped(level(self._mean(by_image), Z95, self.groups))

    def gain_over(self, other: "Counts") -> Interval:
        ours, theirs = self._mean(self.by_image), other._mean(other.by_image)
        return Paired.of(ours, theirs, Z95, self.groups, SHARE).difference()

    @property
    def worst(self) -> Interval:
        """Any condition could be lowest by chance, so the upper end allows for their number."""
        right = Estimate.mean(np.arange(len(self.by_image)) < self.by_condition.min())
        # Only the count is kept, so a group's images are taken to be right or wrong together.
        weight = self.groups.weight if self.groups else 1
        right = Estimate(right.value, right.influence * weight**0.5, weight)
        low, high = level(right, Z95).low, level(right, z95(len(self.by_condition))).high
        return clipped(Interval(right.value, low, high))

    def _mean(self, by_image: np.ndarray) -> Estimate:
        return Estimate.mean(by_image / len(self.by_condition))


def count_answers(
    joined: Joined, candidates: Sequence[Candidate], images: np.ndarray
) -> list[Counts]:
    parts = list(dict.fromkeys(part for c in candidates for part in c.parts))
    groups = [[parts.index(part) for part in c.parts] for c in candidates]
    membership = csr_array([np.isin(range(len(parts)), group) for group in groups], dtype="f8")
    fitted = {i: c for i, c in enumerate(candidates) if c.combiner.terms(c.members)}

    by_condition = np.zeros((len(candidates), len(joined.conditions)), int)
    counter = np.min_scalar_type(len(joined.conditions))
    by_image, all_wrong, escalated = np.zeros((3, len(candidates), images.sum()), counter)
    places = np.flatnonzero(images)
    spans = [slice(start, start + READ_BLOCK) for start in range(0, len(places), READ_BLOCK)]
    for condition, span in product(range(len(joined.conditions)), spans):
        logits = read(joined, parts, condition, places[span])
        labels = joined.images.labels[places[span]]
        right = means_right(logits, labels, membership)
        for i, candidate in fitted.items():
            own, combiner, members = logits[groups[i]], candidate.combiner, candidate.members
            right[i] = score(own, labels, [range(len(own))], [combiner], members).rank[-1] == 0
            if combiner.first is not None:
                escalated[i, span] += ~combiner.answers_alone(own[members.index(combiner.first)])
        by_condition[:, condition] += right.sum(1)
        by_image[:, span] += right
        all_wrong[:, span] += membership @ (logits.argmax(2) == labels) == 0
    counts = zip(by_condition, by_image, all_wrong, escalated, strict=True)
    together = joined.groups.among(images)
    return [Counts(a, b, c, d, together) for a, b, c, d in counts]


def means_right(logits: np.ndarray, labels: np.ndarray, weights: csr_array) -> np.ndarray:
    """bool[candidate, image], from [part, image, class] logits and [candidate, part] weights.

    A class that every part puts below the label cannot win any mean, which leaves few to add up.
    """
    right = np.ones((weights.shape[0], len(labels)), bool)
    for image, label in enumerate(labels):
        own = logits[:, image]
        rivals = np.flatnonzero((own >= own[:, label, None]).any(0))
        if len(rivals) > 1:  # The label itself is always among them.
            p = softmax(own.astype("f8"), axis=1)
            leads = weights @ (p[:, rivals] - p[:, label, None])
            right[:, image] = rivals[leads.argmax(1)] == label
    return right
