import numpy as np
import pytest
import torch

from ensdiv.corruptions import corrupt
from ensdiv.corruptions.jpeg import round_trip, tensor_round_trip
from tests.corruptions.pictures import pictures, through_pillow


@pytest.mark.parametrize("implementation", [round_trip, tensor_round_trip])
@pytest.mark.parametrize("quality", [85, 25, 18, 15, 10, 7])
def test_equals_pillow_at_every_edge_of_a_block(implementation, quality):
    rng = np.random.default_rng(quality)
    for h, w in [(224, 224), *zip(range(32, 48), rng.permutation(range(49, 65)), strict=True)]:
        noise = torch.from_numpy(rng.integers(0, 256, (1, h, w, 3), dtype=np.uint8))
        images = torch.cat([pictures(1, h, w), noise, noise // 128 * 255])
        assert torch.equal(implementation(images, quality), through_pillow(images, quality)), (h, w)


def test_the_last_step_is_quality_85():
    images = pictures(2)
    before = corrupt(images, "shot_noise", 3, [1, 2], jpeg=False)
    assert torch.equal(corrupt(images, "shot_noise", 3, [1, 2]), through_pillow(before, 85))
