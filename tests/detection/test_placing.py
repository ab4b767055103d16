import numpy as np
import pytest
import torch
from torch.nn import functional as F

from ensdiv.graph.layers import PRODUCTS
from ensdiv.members.own_onnx import plain_session
from ensdiv.members.trace import traced
from ensdiv.tasks.detection.members.placing import Centre, Stretch

FRAME = 40, 56
EXTENTS = [(40, 56), (23, 56), (40, 17), (1, 1), (39, 55)]


def letterboxed():
    frames, random = torch.full((len(EXTENTS), *FRAME, 3), 114.0), np.random.default_rng(0)
    for frame, (height, width) in zip(frames, EXTENTS, strict=True):
        frame[:height, :width] = torch.from_numpy(random.integers(0, 256, (height, width, 3)))
    return frames


@pytest.mark.parametrize("size", [(80, 75), (24, 32)])
def test_each_photo_is_resized_as_pytorch_would_resize_it_alone(size):
    frames = letterboxed()
    stretched = Stretch(114, size)(frames)[0]
    for frame, (height, width), photo in zip(frames, EXTENTS, stretched, strict=True):
        alone = frame[None, :height, :width].permute(0, 3, 1, 2).double()
        expected = F.interpolate(alone, size, mode="bilinear")[0].permute(1, 2, 0)
        assert (photo - expected).abs().max() < 0.005


def test_each_photo_is_centred_as_ultralytics_pads_it():
    frames = letterboxed()
    for frame, (height, width), *given in zip(frames, EXTENTS, *Centre(114)(frames), strict=True):
        top, left = round((40 - height) / 2 - 0.1), round((56 - width) / 2 - 0.1)
        bars = 0, 0, left, 56 - width - left, top, 40 - height - top
        assert torch.equal(given[0], F.pad(frame[:height, :width], bars, value=114))
        assert given[1][0].tolist() == pytest.approx([left / 56, top / 40] * 2)


@pytest.mark.parametrize("stretch", [Stretch(114, (80, 75)), Centre(114)])
def test_its_graph_has_no_product_and_takes_any_batch(stretch):
    frames = letterboxed()
    model = traced(stretch, frames[:2], "stretch")
    assert not {node.op_type for node in model.graph} & {*PRODUCTS}
    for batch in (frames, frames[1:2]):
        photos = plain_session(model).run(None, {"images": batch.numpy()})[0]
        np.testing.assert_allclose(photos, stretch(batch)[0], atol=0.005)
