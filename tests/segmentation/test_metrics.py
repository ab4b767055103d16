"""The intervals of figures on pixels count images."""

import numpy as np
import pytest

from ensdiv.metrics.estimate import Paired
from ensdiv.tasks.segmentation.metrics.pixels import ious


def made_up(random, images):
    """Counts of a reference, and of a variant that now and then loses a whole object."""
    held = random.random((images, 6)) < [1, 0.6, 0.3, 0.15, 0.1, 0.05]
    areas = np.rint(held * random.lognormal(7, 1, held.shape))
    right = np.rint(areas * random.beta(4, 1, held.shape))
    false = np.rint(random.lognormal(3, 1, held.shape))
    less = right * (random.random(held.shape) > 0.04)
    return areas, right, less, false


def change(areas, right, less, false):
    return Paired.of(*(ious(own, own + false, areas)[0] for own in (less, right))).difference()


@pytest.mark.parametrize("images", [40, 400])
def test_the_interval_of_a_change_in_miou_covers_it(images):
    random = np.random.default_rng(0)
    true = change(*made_up(random, 100_000)).estimate
    found = [change(*made_up(random, images)) for _ in range(200)]
    assert np.mean([one.low <= true <= one.high for one in found]) >= 0.93
    spread = np.std([one.estimate for one in found])
    assert np.median([one.high - one.low for one in found]) < 3 * (2 * 1.96 * spread)


def test_masks_without_a_judged_pixel_have_no_miou():
    mean, each = ious(*np.zeros((3, 2, 4), int))
    assert np.isnan(mean.value) and each == {}
