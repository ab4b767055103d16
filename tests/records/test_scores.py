import ctypes

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import log_softmax, logsumexp, softmax

from ensdiv.native import library
from ensdiv.native.build import FOLDER, PORTABLE
from ensdiv.records import score
from ensdiv.records.scores import score_table

GROUPS = [[0, 1], [0, 2], [0, 1, 2]]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(0, 999), st.integers(2, 40), st.sampled_from([0.1, 3, 60]), st.booleans())
def test_scores_equal_a_sort_of_the_full_ensemble(seed, classes, spread, ties):
    random = np.random.default_rng(seed)
    logits = (random.normal(size=(3, 9, classes)) * spread).astype("f4")
    if ties:
        logits[:, :, 1::2] = logits[:, :, :1]
    labels = random.integers(classes, size=9)
    p, log_p = softmax(logits.astype("f8"), 2), log_softmax(logits.astype("f8"), 2)

    scores = score(logits, labels, GROUPS)

    for row, group in enumerate([[0], [1], [2], *GROUPS]):
        for image, label in enumerate(labels):
            mean = p[group, image].mean(0)
            order = np.argsort(-mean, kind="stable").tolist()
            assert (scores.rank[row, image], scores.top[row, image]) == (
                order.index(label),
                order[0],
            )
            assert scores.p_top[row, image] == pytest.approx(mean.max())
            expected = logsumexp(log_p[group, image, label], b=1 / len(group))
            assert scores.log_p[row, image] == pytest.approx(expected, rel=1e-6, abs=1e-6)


def test_the_log_probability_survives_where_the_probability_underflows():
    logits = np.array([[[0, -2000]], [[0, -3000]]], "f4")
    log_p = score(logits, np.array([1]), [[0, 1]]).log_p[:, 0]
    assert log_p == pytest.approx([-2000, -3000, -2000 - np.log(2)])


def test_a_thousand_classes_are_scored_to_float64s_precision_whatever_the_cpu(monkeypatch):
    random = np.random.default_rng(0)
    logits = (random.normal(size=(3, 50, 1000)) * [[[3]], [[3]], [[150]]]).astype("f4")
    logits[:, :, 500:] = logits[:, :, :500]  # every class is in a tie
    labels, log_p = random.integers(1000, size=50), log_softmax(logits.astype("f8"), 2)

    table = score_table(logits, labels, GROUPS)

    for row, group in enumerate([[0], [1], [2], *GROUPS]):
        mean = logsumexp(log_p[group], 0, 1 / len(group))
        np.testing.assert_allclose(table[row, 1], mean[range(50), labels], rtol=1e-12, atol=1e-13)
        np.testing.assert_allclose(table[row, 3], np.exp(mean.max(1)), rtol=1e-12)
        assert (table[row, 2] == mean.argmax(1)).all()
    monkeypatch.setattr(library, "library", lambda: ctypes.CDLL(str(FOLDER / PORTABLE)))
    assert np.array_equal(score_table(logits, labels, GROUPS), table)


@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf, -np.inf])
def test_a_logit_that_is_not_finite_marks_its_image_alone(value):
    logits = np.zeros((3, 4, 70), "f4")
    logits[1, 2, 69] = value
    broken = score(logits, np.arange(4), GROUPS).broken()
    assert np.argwhere(broken).tolist() == [[1, 2], [3, 2], [5, 2]]


@pytest.mark.parametrize("labels", [[0, 3], [-1, 0], [0]])
def test_labels_that_do_not_fit_the_logits_are_refused(labels):
    with pytest.raises(ValueError, match="label"):
        score(np.zeros((2, 2, 3)), np.array(labels), [])


def test_fp16_logits_of_more_classes_than_fp16_can_count():
    labels = np.array([5, 3000, 3999])
    assert not score(np.eye(4000, dtype="f2")[None, labels], labels, []).rank.any()
