import numpy as np
import pytest
import torch

from ensdiv.conditions import CORRUPTIONS, SEVERITIES
from ensdiv.corruptions import corrupt
from ensdiv.corruptions.draws import Draws, initial_states
from ensdiv.corruptions.recipes import RECIPES
from ensdiv.errors import UserError
from tests.corruptions.pictures import pictures, share_within_one_level

KEYS = [3, (1 << 63) - 1, 3 + (1 << 32)]
RANDOM = [
    *("gaussian_noise", "shot_noise", "impulse_noise", "speckle_noise", "glass_blur"),
    *("motion_blur", "snow", "frost", "fog", "elastic_transform", "spatter"),
]
each_corruption = pytest.mark.parametrize("name", CORRUPTIONS)


@each_corruption
def test_order_batch_and_strides_do_not_matter_and_the_input_is_kept(name):
    rng = np.random.default_rng(CORRUPTIONS.index(name))
    for severity in SEVERITIES:
        images = pictures(3, *rng.integers(32, 80, 2))
        before = images.clone()
        whole = corrupt(images, name, severity, KEYS)
        assert (whole.shape, whole.dtype) == (images.shape, torch.uint8)
        assert whole.is_contiguous() and torch.equal(images, before)
        strided = images[[2, 0]].permute(0, 3, 1, 2).contiguous().permute(0, 2, 3, 1)
        assert torch.equal(corrupt(strided, name, severity, [KEYS[2], KEYS[0]]), whole[[2, 0]])


@each_corruption
def test_a_whole_batch_at_once_as_on_a_gpu_agrees_with_single_images(name):
    images = pictures(3, 75, 100)
    for severity, recipe in zip(SEVERITIES, RECIPES[name], strict=True):
        batched = recipe(images, Draws(initial_states(torch.tensor(KEYS), 0, name, severity)))
        single = corrupt(images, name, severity, KEYS, jpeg=False)
        assert share_within_one_level(batched, single) == 1


@each_corruption
def test_no_value_is_read_back_from_a_device(name):
    """The meta device has no data: `.item()` or a shape that depends on values raises there."""
    images = torch.empty(2, 40, 56, 3, dtype=torch.uint8, device="meta")
    for severity in 1, 5:
        result = corrupt(images, name, severity, [1, 2], jpeg=name == "contrast")
        assert (result.shape, result.device) == (images.shape, images.device)


@each_corruption
def test_keys_and_seeds_change_the_random_corruptions_only(name):
    images = pictures(1, 96, 96).expand(3, -1, -1, -1)
    results = torch.cat([corrupt(images, name, 3, KEYS, seed=seed) for seed in (0, 1)])
    distinct = {pixels.numpy().tobytes() for pixels in results}
    assert len(distinct) == (6 if name in RANDOM else 1)


@each_corruption
def test_global_settings_do_not_matter(name):
    images = pictures(1, 64, 48)
    expected, state = corrupt(images, name, 2, [1]), torch.get_rng_state()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.autocast("cpu", torch.bfloat16), torch.inference_mode():
            assert torch.equal(corrupt(images, name, 2, [1]), expected)
    finally:
        torch.set_default_dtype(torch.float32)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("name", ["brightness", "saturate", "fog", "spatter", "contrast"])
def test_black_frames_divide_by_nothing(name):
    result = corrupt(torch.zeros(1, 32, 32, 3, dtype=torch.uint8), name, 1, [0], jpeg=False)
    if name == "spatter":
        assert result.median() == 0 and result.max() <= 0.6 * 238
    else:
        assert result.unique().tolist() == [25 if name == "brightness" else 0]


def test_keys_may_be_a_sequence_an_array_or_a_tensor():
    images = pictures(3, 32, 32)
    expected = corrupt(images, "gaussian_noise", 1, KEYS)
    tensor = torch.tensor(KEYS)
    for keys in tuple(KEYS), np.array(KEYS), np.array(KEYS, np.uint64), tensor:
        assert torch.equal(corrupt(images, "gaussian_noise", np.int64(1), keys), expected)
    assert tensor.tolist() == KEYS


def test_an_empty_batch():
    assert corrupt(pictures(1)[:0], "fog", 1, []).shape == (0, 224, 224, 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "gausian_blur"}, "Did you mean 'gaussian_blur'"),
        ({"severity": 0}, "from 1 to 5"),
        ({"severity": 2.0}, "from 1 to 5"),
        ({"seed": 0.5}, "Use an integer"),
        ({"keys": [1, 2]}, "one key for each image"),
        ({"keys": 1}, "one key for each image"),
        ({"keys": [1.5]}, "63 bits"),
        ({"keys": [1 << 63]}, "63 bits"),
        ({"keys": torch.ones(1)}, "Pass integers"),
        ({"images": np.zeros((1, 32, 32, 3), np.uint8)}, "torch.from_numpy"),
        ({"images": torch.zeros(1, 32, 32, 3)}, "Pass uint8"),
        ({"images": torch.zeros(1, 3, 32, 32, dtype=torch.uint8)}, "channels last"),
        ({"images": torch.zeros(1, 31, 40, 3, dtype=torch.uint8)}, "40x31 pixels"),
        ({"images": torch.zeros(1, 32, 4097, 3, dtype=torch.uint8)}, "from 32 to 4096"),
    ],
)
def test_bad_input_names_the_fix(change, message):
    good = {"images": pictures(1, 32, 32), "name": "fog", "severity": 1, "keys": [1]}
    with pytest.raises(UserError, match=message):
        corrupt(**good | change)
