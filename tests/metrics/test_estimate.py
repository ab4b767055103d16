from math import inf, isnan

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from ensdiv.conditions import ALL_CONDITIONS, CLEAN
from ensdiv.metrics.averages import MEAN_CORRUPTED, Averages
from ensdiv.metrics.estimate import Z95, Estimate, Paired, maximum
from ensdiv.metrics.figures import Roster
from ensdiv.records import Scores, score
from ensdiv.tasks.classification.metrics.measure import measure
from tests.compare.synthetic import make_images, make_logits

quick = settings(max_examples=100, derandomize=True, deadline=None)
outcomes = arrays(bool, st.tuples(st.just(2), st.integers(1, 60)), elements=st.booleans())


def pair(variant, reference):
    return Paired.of(Estimate.mean(variant), Estimate.mean(reference))


def test_every_influence_matches_the_jackknife():
    images = make_images(1500)
    roster = Roster(("a", "b", "c"), (("a", "b"), ("a", "b", "c")))
    clean, blurred = (
        score(logits, images.labels, list(roster.groups.values()))
        for logits in make_logits(images, conditions=[CLEAN, ALL_CONDITIONS[5]]).values()
    )
    whole = measure(roster, blurred, clean.rank, ks=(1,))
    for image in range(12):
        rest = Scores(*(np.delete(x, image, 1) for x in vars(blurred).values()))
        without = measure(roster, rest, np.delete(clean.rank, image, 1), ks=(1,))
        jackknife = {key: 1499 * (whole[key].value - without[key].value) for key in whole}
        influence = {key: estimate.influence[image] for key, estimate in whole.items()}
        assert influence == pytest.approx(jackknife, rel=0.02, abs=0.01)
    assert all(np.ptp(e.influence) <= e.reach * (1 + 1e-5) for e in whole.values())


def test_with_many_flips_the_interval_is_the_paired_t_interval():
    variant, reference = np.random.default_rng(0).random((2, 20_000)) < [[0.7], [0.72]]
    expected = stats.ttest_rel(variant * 1.0, reference * 1.0).confidence_interval()
    change = pair(variant, reference).difference()
    assert (change.low, change.high) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("images", [20, 100, 1000])
def test_one_sided_flips_are_passed_falsely_at_most_one_time_in_twenty(images):
    """Exactly, by the binomial distribution, at the drops just beyond each interval's end."""
    reference = np.ones(images, bool)
    for flips in range(images // 2):
        low = pair(np.arange(images) >= flips, reference).difference().low
        assert stats.binom.cdf(flips, images, min(-low, 1)) <= 0.05


@quick
@given(outcomes)
def test_no_interval_has_zero_width(correct):
    change = pair(*correct).difference()
    assert change.high - change.low >= 4 * Z95 / correct.shape[1] - 1e-12


@quick
@given(outcomes)
def test_the_relative_interval_holds_every_ratio_that_a_test_would_accept(correct):
    variant, reference = correct.astype(float)
    found = pair(*correct).relative()
    if not reference.any():
        assert isnan(found.estimate)
        return
    assert -1 <= found.low <= found.estimate < found.high
    count = len(variant)
    for ratio in np.geomspace(0.01, 100, 60):
        gap = variant - ratio * reference
        variance = (count * gap.var() + 2 + 2 * ratio**2) / count**2
        accepted = gap.mean() ** 2 <= Z95**2 * variance
        inside = found.low <= ratio - 1 <= found.high
        assert inside == accepted or (inside and found.high == inf and found.low == -1)


def test_conditions_that_repeat_the_same_photos_add_no_certainty():
    correct = np.random.default_rng(0).random((2, 500)) < 0.8
    means = []
    for side in correct:
        averages = Averages()
        for condition in ALL_CONDITIONS:
            averages.add(condition, {("m", "top1"): Estimate.mean(side)})
        means.append(averages.means()[MEAN_CORRUPTED]["m", "top1"])
    assert Paired.of(*means).difference().low == pytest.approx(
        pair(*correct).difference().low, 1e-4
    )


def test_the_best_of_two_tied_members_is_covered_despite_its_bias():
    rng = np.random.default_rng(0)
    covered = []
    for _ in range(300):
        a, b = rng.random((2, 5000)) < 0.7
        worse = a & (rng.random(5000) > 0.05)  # the best stays at 0.7, but is now surely b
        before, after = (maximum(map(Estimate.mean, members)) for members in ((a, b), (worse, b)))
        change = Paired.of(after, before).difference()
        covered.append(change.low <= 0 <= change.high)
    assert np.mean(covered) >= 0.93
