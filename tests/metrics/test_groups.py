from dataclasses import astuple

import numpy as np
import pytest

from bench.verdict import groups as simulation
from ensdiv.metrics.estimate import Z95, Estimate, Paired
from ensdiv.metrics.groups import Groups
from ensdiv.metrics.recall import Classes


@pytest.mark.parametrize("seed", range(20))
def test_the_spread_is_that_of_each_groups_sum(seed):
    rng = np.random.default_rng(seed)
    codes, influence = rng.integers(1, 2 + seed**2, 200), rng.standard_normal(200, "f4")
    sums = [influence[codes == code].sum(dtype="f8") for code in set(codes)]
    assert Groups(codes).power_sum(influence, 2) == pytest.approx(np.square(sums).sum(), rel=1e-4)
    assert Groups(codes).power_sum(influence, 3) == pytest.approx(np.power(sums, 3).sum(), rel=1e-3)


def test_copies_add_nothing_to_an_interval():
    ours, theirs = np.random.default_rng(0).random((2, 40)) < 0.7
    photo = np.arange(2000) % 40
    once = Paired.of(Estimate.mean(ours), Estimate.mean(theirs)).difference()
    copied = Paired.of(Estimate.mean(ours[photo]), Estimate.mean(theirs[photo]), Z95, Groups(photo))
    assert (copied.difference().low, copied.difference().high) == pytest.approx(
        (once.low, once.high)
    )


@pytest.mark.parametrize("seed", range(10))
def test_a_classs_interval_is_that_of_its_own_images(seed):
    rng = np.random.default_rng(seed)
    labels, groups = 2 * rng.integers(5, size=300), Groups(rng.integers(3 + 40 * seed, size=300))
    ours, theirs = rng.random((2, 300)) < 0.7
    recall = Classes(labels, groups).recalls(ours, theirs)
    for label in set(labels):
        own = labels == label
        sides = Estimate.mean(ours[own]), Estimate.mean(theirs[own])
        expected = Paired.of(*sides, Z95, groups.among(own), (0, 1))
        found = recall.paired(label, Z95)
        assert (found.images, found.groups) == (expected.images, expected.groups)
        assert astuple(found.difference()) == pytest.approx(
            astuple(expected.difference()), abs=1e-5
        )
        ends = [recall.change_at(z)[recall.classes.labels == label][0] for z in (0, -Z95, Z95)]
        assert ends == pytest.approx(astuple(expected.difference()), abs=1e-5)


def test_the_error_rates_hold_on_very_unequal_tracks():
    population = simulation.Population.make(simulation.blind_spots, corrupted=1, photos=3000)
    rates = simulation.error_rates(population, simulation.LENGTHS["1 to 100, evenly"], 100, 100)
    assert rates["worst_check_coverage"] >= 0.93
    assert max(rates["worst_false_pass"], rates["false_fail"]) <= 0.05


def test_the_guards_allow_for_the_number_of_classes_and_conditions():
    assert simulation.guard_rate(3, gained=0.1, classes=200) == 0
