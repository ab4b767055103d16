"""Test, on the confusion matrix, whether another order of the classes fits clearly better."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, eye, hstack
from scipy.sparse.csgraph import connected_components, min_weight_full_bipartite_matching
from scipy.special import betainc

FALSE_ALARM_RATE = 1e-3
"""The significance level of the sign test on each exchange."""

MOST_CONFUSED = 0.55
"""Classes that merely look alike give one wrong output about half their votes at most."""


@dataclass(frozen=True)
class Exchange:
    """Classes that trade outputs among themselves, or take one that no label has."""

    outputs: dict[int, int]
    """By label: the output that fits it."""
    gainers: frozenset[int]
    """The labels that would be right more often."""


def better_order(labels: np.ndarray, answers: np.ndarray, groups: np.ndarray) -> Iterator[Exchange]:
    """The exchanges that pass a sign test. A group has one vote on each class that it holds.

    The arrays are int[unit]. The best order also fits the noise in these images. So each class that
    moves spends one vote on the choice, and the rest must beat those for the present order. Weak
    classes that are taken for each other can pass that test too. They are excused if each is
    sometimes right, and together more often than the weakest class that stays in its place.
    """
    if not len(labels):
        return
    size = int(max(labels.max(), answers.max())) + 1
    keys = groups.astype("i8") * size + labels
    _, cell, cell_sizes = np.unique(keys, return_inverse=True, return_counts=True)
    votes = csr_array((1 / cell_sizes[cell], (labels, answers)), (size, size))
    outputs, present = _best_outputs(votes), votes.diagonal()
    moved = np.flatnonzero((outputs != np.arange(size)) & (outputs < size))
    if not len(moved):
        return
    fitted = np.zeros(size)
    fitted[moved] = votes[moved, outputs[moved]]
    moves = csr_array((np.ones(len(moved)), (moved, outputs[moved])), (size, size))
    chain = connected_components(moves, directed=False)[1]
    totals = votes.sum(1)
    stay = (outputs == np.arange(size)) & (totals > 0)
    weakest = (present[stay] / totals[stay]).min(initial=1)
    for which in np.unique(chain[moved]):
        movers = moved[chain[moved] == which]
        now, then = (own[movers].sum() / totals[movers].sum() for own in (present, fitted))
        if then <= MOST_CONFUSED and now > weakest and present[movers].all():
            continue
        gained, lost = fitted[movers].sum() - len(movers), present[chain == which].sum()
        if gained > lost and betainc(gained, lost + 1, 0.5) < FALSE_ALARM_RATE:
            yield Exchange(
                dict(zip(movers.tolist(), outputs[movers].tolist(), strict=True)),
                frozenset(movers[fitted[movers] > present[movers]].tolist()),
            )


def _best_outputs(votes: csr_array) -> np.ndarray:
    """int[label]: the assignment with the most votes. One beyond the last output means none."""
    own = eye(votes.shape[0], format="csr")
    weights = votes.copy()
    weights.data = np.rint(100 * weights.data)  # The solver can cycle on fractions.
    # Every label can have a spare output, and a tie goes to its own.
    return min_weight_full_bipartite_matching(hstack([weights + 2 * own, own]).tocsr(), True)[1]


def whole_order(outputs: dict[int, int], size: int) -> list[int]:
    """Each output's label. Labels that have lost their output take those that fell vacant."""
    order = {output: label for label, output in outputs.items()}
    displaced = iter(sorted(order.keys() - outputs.keys()))
    order |= {vacant: next(displaced) for vacant in sorted(outputs.keys() - order.keys())}
    return [order.get(output, output) for output in range(size)]
