from math import inf, isnan

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from ensdiv.conditions import ALL_CONDITIONS, CLEAN
from ensdiv.metrics.averages import MEAN_CORRUPTED, Averages
from ensdiv.metrics.estimate import (
    PSEUDO_IMAGES,
    Z95,
    Estimate,
    Paired,
    Spread,
    level,
    maximum,
    z95,
)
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
def test_one_sided_flips_get_about_the_exact_mid_p_interval(images):
    """So they are passed falsely at most one time in twenty, by the binomial distribution."""
    reference = np.ones(images, bool)
    for flips in range(images // 2):
        variant = np.arange(images) >= flips
        paired, own = pair(variant, reference), level(Estimate.mean(variant))
        for drop in -paired.difference().low, -paired.relative().low, 1 - own.low:
            chance = stats.binom.cdf(flips, images, min(drop, 1))
            assert chance <= 0.05 and (images < 1000 or chance >= 0.02)


def test_repeated_looks_pass_one_sided_flips_falsely_at_most_one_time_in_twenty():
    looks, rng = np.array([250, 500, 1000, 2000, 4000]), np.random.default_rng(0)
    for drop in np.geomspace(0.001, 0.1, 40):
        lost = rng.binomial(np.diff(looks, prepend=0), drop, (4000, 5)).cumsum(1) / looks
        variance = lost * (1 - lost)
        spread = Spread(variance, variance * (1 - 2 * lost), 2 * PSEUDO_IMAGES)
        assert (lost + spread.arm(z95(len(looks)), looks) <= drop).any(1).mean() <= 0.05


@quick
@given(outcomes)
def test_every_interval_lies_within_what_is_possible(correct):
    variant, reference = map(Estimate.mean, correct)
    paired = Paired.of(variant, reference, bounds=(0, 1))
    ends = [(paired.difference(), reference.value, 1), (level(variant, bounds=(0, 1)), 0, 1)]
    if reference.value:
        ends.append((paired.relative(), reference.value, reference.value))
    for found, start, scale in ends:
        assert found.low <= found.estimate <= found.high and found.low < found.high
        assert start + scale * found.low >= -1e-12 and start + scale * found.high <= 1 + 1e-12


@quick
@given(outcomes)
def test_no_interval_is_narrower_than_the_rule_of_three(correct):
    change = pair(*correct).difference()
    assert change.high - change.low >= 2 * 3 / correct.shape[1]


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
        variance = (count * gap.var() + PSEUDO_IMAGES * (1 + ratio**2)) / count**2
        accepted = gap.mean() ** 2 <= Z95**2 * variance
        inside = found.low <= ratio - 1 <= found.high
        assert inside or not accepted
        if variant.sum() == reference.sum() and found.high < inf:  # There is no skew to allow for.
            assert inside == accepted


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
