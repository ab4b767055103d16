from math import isnan

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.metrics import cohen_kappa_score

from ensdiv.errors import UserError
from ensdiv.metrics import ce_diversity, error_consistency, zero_one_diversity

quick = settings(max_examples=60, derandomize=True, deadline=None)
pairs = arrays(bool, st.tuples(st.just(2), st.integers(1, 40)))


def test_kappa_matches_geirhos_cornet_against_resnet():
    counts = [175, 51, 58, 996]
    cornet = np.repeat([True, True, False, False], counts)
    resnet = np.repeat([True, False, True, False], counts)
    assert error_consistency(cornet, resnet) == pytest.approx(0.711, abs=5e-4)


@quick
@given(pairs)
def test_kappa_matches_scikit_learn_and_is_undefined_where_chance_explains_all(correct):
    kappa = error_consistency(*correct)
    if correct.all() or not correct.any():
        assert isnan(kappa)
    else:
        assert kappa == pytest.approx(cohen_kappa_score(*correct), abs=1e-12)


@quick
@given(pairs)
def test_zero_one_diversity_of_a_pair_is_a_quarter_of_its_disagreement(correct):
    assert zero_one_diversity(correct) == pytest.approx(np.mean(correct[0] != correct[1]) / 4)


@pytest.mark.parametrize("members", [1, 3, 4, 300])
def test_zero_one_diversity_is_the_mean_variance_of_errors(members):
    correct = np.random.default_rng(members).random((members, 50)) < 0.6
    assert zero_one_diversity(correct) == pytest.approx((~correct).var(0).mean())


def test_ce_diversity_follows_the_papers_formula():
    p = np.random.default_rng(0).random((3, 200))
    assert ce_diversity(np.log(p)) == pytest.approx((p / (2**0.5 * p.max(0))).var(0).mean())


def test_ce_diversity_survives_probabilities_that_underflow():
    assert ce_diversity([[-5000.0], [-5000.0 - np.log(2)]]) == pytest.approx(1 / 32)


@pytest.mark.parametrize(
    ("function", "arguments", "cause"),
    [
        (error_consistency, ([1, 0], [1]), "same images"),
        (error_consistency, ([3, 7], [3, 5]), "other than 0 and 1"),
        (error_consistency, ([], []), "non-empty"),
        (zero_one_diversity, ([True, False],), r"\[M, N\]"),
        (ce_diversity, ([[0.9], [0.4]],), r"not p\(y\)"),
    ],
)
def test_misuse_is_refused(function, arguments, cause):
    with pytest.raises(UserError, match=cause):
        function(*arguments)
