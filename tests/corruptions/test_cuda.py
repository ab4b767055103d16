import pytest
import torch

from ensdiv.conditions import CORRUPTIONS, SEVERITIES
from ensdiv.corruptions import corrupt
from ensdiv.corruptions.draws import Draws, initial_states
from ensdiv.corruptions.jpeg import round_trip
from tests.corruptions.pictures import pictures, share_within_one_level, through_pillow

pytestmark = pytest.mark.gpu

KEYS = [0, 1, (1 << 63) - 1, 0x1234_5678_9ABC_DEF0]
SIZES = [(224, 224), (97, 150)]


@pytest.mark.parametrize("method", ["levels", "uniform", "normal"])
def test_draws_are_bit_identical(method):
    cpu, cuda = (
        getattr(Draws(initial_states(torch.tensor(KEYS, device=device), 5, "fog", 2)), method)(
            99_999
        )
        for device in ("cpu", "cuda")
    )
    assert torch.equal(cuda.cpu(), cpu)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("quality", [85, 25, 18, 15, 10, 7])
def test_jpeg_equals_pillow(quality, size):
    images = corrupt(pictures(4, *size), "impulse_noise", 5, KEYS, jpeg=False)
    images = torch.cat([images, pictures(4, *size)])
    assert torch.equal(round_trip(images.cuda(), quality).cpu(), through_pillow(images, quality))


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", CORRUPTIONS)
def test_agrees_with_the_cpu(name, size):
    images = pictures(4, *size)
    for severity in SEVERITIES:
        on_cpu = corrupt(images, name, severity, KEYS, jpeg=False)
        on_gpu = corrupt(images.cuda(), name, severity, KEYS, jpeg=False).cpu()
        assert share_within_one_level(on_gpu, on_cpu) >= 0.999, severity
        with_jpeg = corrupt(images.cuda(), name, severity, KEYS).cpu()
        assert torch.equal(with_jpeg, through_pillow(on_gpu, 85)), severity


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_a_side_stream_never_waits_and_ignores_tf32_and_autocast(name, monkeypatch):
    images = pictures(4).cuda()
    expected = [corrupt(images, name, severity, KEYS) for severity in SEVERITIES]
    torch.cuda.synchronize()
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.cuda.stream(torch.cuda.Stream()), torch.autocast("cuda"):
            actual = [corrupt(images, name, severity, KEYS) for severity in SEVERITIES]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.cuda.synchronize()
    assert torch.equal(torch.stack(actual), torch.stack(expected))
