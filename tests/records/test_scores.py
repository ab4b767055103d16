import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import log_softmax, logsumexp, softmax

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


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_torch_scores_as_numpy_does(device):
    random = np.random.default_rng(0)
    logits = (random.normal(size=(3, 200, 1000)) * 3).astype("f4")
    logits[:, :, 500:] = logits[:, :, :500]  # every class is in a tie
    logits[1, 7, 3] = -np.inf
    labels = random.integers(1000, size=200)
    on_device = [torch.tensor(x, device=device) for x in (logits, labels)]

    table = score_table(*on_device, GROUPS, torch).cpu().numpy()

    assert np.isnan(table[1, 1, 7])
    np.testing.assert_allclose(table, score_table(logits, labels, GROUPS), rtol=1e-9)


def test_fp16_logits_of_more_classes_than_fp16_can_count():
    labels = np.array([5, 3000, 3999])
    assert not score(np.eye(4000, dtype="f2")[None, labels], labels, []).rank.any()
