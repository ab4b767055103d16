import numpy as np
import pytest

from ensdiv.corruptions import corrupt
from ensdiv.corruptions.jpeg import round_trip
from ensdiv.corruptions.program import ImageProgram
from ensdiv.native import cpu
from tests.corruptions.pictures import pictures, through_pillow


@pytest.mark.parametrize("quality", [85, 25, 18, 15, 10, 7])
def test_the_kernels_give_libjpeg_turbos_bytes_at_every_edge_of_a_block(quality):
    rng = np.random.default_rng(quality)
    for h, w in [
        (224, 224),
        *zip(range(32, 48), rng.permutation(range(33, 49)).tolist(), strict=True),
    ]:
        noise = rng.integers(0, 256, (1, h, w, 3), dtype=np.uint8)
        images = np.concatenate([pictures(1, h, w), noise, noise // 128 * 255])
        program = ImageProgram(h, w)
        round_trip(program, program.photo, quality)
        actual = cpu.run(program, images, np.zeros(3, int), salt=0, threads=1)
        assert np.array_equal(actual, through_pillow(images, quality)), (h, w)


def test_the_last_step_is_quality_85():
    images = pictures(2)
    before = corrupt(images, "shot_noise", 3, [1, 2], jpeg=False)
    assert np.array_equal(corrupt(images, "shot_noise", 3, [1, 2]), through_pillow(before, 85))
