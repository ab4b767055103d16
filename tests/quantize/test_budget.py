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


@pytest.mark.parametrize("culprit", [8, 13, 17, 19])
def test_a_layer_that_was_ranked_too_low_does_not_take_those_above_it_along(culprit):
    expected = 0.3 * 0.6 ** np.arange(20)
    left = left_of(expected, expected + 2 * (np.arange(20) == culprit))
    assert culprit in left and len(left) <= 3


def test_two_layers_that_were_ranked_too_low_are_both_found():
    expected = 0.3 * 0.6 ** np.arange(20)
    left = left_of(expected, expected + 2 * np.isin(np.arange(20), (12, 19)))
    assert {12, 19} <= set(left) and len(left) <= 4


def test_there_is_no_plan_if_fp16_alone_is_over_the_budget():
    assert cheapest_to_leave([Choice((name,), 0.1, 1) for name in "abcd"], lambda _: 2) is None
