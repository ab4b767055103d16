import numpy as np
import pytest

from ensdiv.quantize.budget import Choice, cheapest_to_leave


def left_of(expected, true):
    choices = [Choice((str(i),), risk, 1) for i, risk in enumerate(expected)]

    def spent(left):
        return sum(risk for i, risk in enumerate(true) if str(i) not in left)

    left = cheapest_to_leave(choices, spent)
    assert spent(left) <= 1
    return sorted(map(int, left))


@pytest.mark.parametrize("seed", range(5))
def test_true_risks_leave_just_the_fewest_layers(seed):
    risks = np.sort(np.random.default_rng(seed).exponential(0.15, 20))[::-1]
    fewest = next(count for count in range(20) if risks[count:].sum() <= 1)
    assert left_of(risks, risks) == list(range(fewest))


@pytest.mark.parametrize("culprit", [8, 13, 17])
def test_a_layer_that_was_ranked_too_low_does_not_take_those_above_it_along(culprit):
    expected = 0.3 * 0.6 ** np.arange(20)
    left = left_of(expected, expected + 2 * (np.arange(20) == culprit))
    assert culprit in left and len(left) <= 3
