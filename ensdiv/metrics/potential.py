"""What an ensemble could gain over its best member, which diversity alone does not tell."""

import numpy as np

from ensdiv.metrics.estimate import Estimate, minimum


def kappa_position(correct_a: np.ndarray, correct_b: np.ndarray) -> Estimate:
    """(κ - least κ) / (greatest κ - least κ), of those that the two accuracies allow.

    Given the accuracies, κ falls in a line with the share that only the weaker member gets right.
    That share can be from 0 to the smallest of the two accuracies and the two error rates.
    """
    only_one = correct_a & ~correct_b, correct_b & ~correct_a
    rescued = minimum(map(Estimate.mean, only_one))
    room = minimum(map(Estimate.mean, (correct_a, correct_b, ~correct_a, ~correct_b)))
    ratio = rescued / room
    return Estimate(1 - ratio.value, -ratio.influence, ratio.reach, ratio.slack)
