import numpy as np
import pytest
import torch

from ensdiv.conditions import CORRUPTIONS, SEVERITIES
from ensdiv.corruptions import corrupt
from ensdiv.corruptions.draws import salt
from ensdiv.corruptions.severities import program_for
from ensdiv.native import gpu
from tests.corruptions.pictures import pictures

pytestmark = pytest.mark.gpu

KEYS = [0, 1, (1 << 63) - 1, 0x1234_5678_9ABC_DEF0]


@pytest.mark.parametrize("size", [(224, 224), (32, 32), (97, 150), (35, 4096)])
@pytest.mark.parametrize("name", CORRUPTIONS)
def test_gives_the_cpus_pixels(name, size):
    images = pictures(4, *size)
    for severity in SEVERITIES:
        for jpeg in False, True:
            on_gpu = corrupt(torch.from_numpy(images).cuda(), name, severity, KEYS, jpeg)
            assert np.array_equal(on_gpu.cpu(), corrupt(images, name, severity, KEYS, jpeg))


def test_without_pytorch_and_in_parts(monkeypatch):
    monkeypatch.setattr(gpu, "MOST_ROWS", 3)
    images, program = pictures(4, 64, 64), program_for("fog", 2, 64, 64)
    on_gpu = gpu.run(program, images, np.array(KEYS), salt(0, "fog", 2), device=0)
    assert np.array_equal(on_gpu, corrupt(images, "fog", 2, KEYS))


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_a_side_stream_never_waits(name):
    images, keys = torch.from_numpy(pictures(4)).cuda(), torch.tensor(KEYS).cuda()
    expected = [corrupt(images, name, severity, keys) for severity in SEVERITIES]
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        corrupt(images, name, 1, KEYS)  # PyTorch allocates for each stream.
        torch.cuda._sleep(400_000_000)
        actual = [corrupt(images, name, severity, KEYS) for severity in SEVERITIES]
        assert not stream.query()
    stream.synchronize()
    assert torch.equal(torch.stack(actual), torch.stack(expected))
