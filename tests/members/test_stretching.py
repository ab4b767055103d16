import numpy as np
import pytest
import torch
from torch.nn import functional as F

from ensdiv.formats.head import Head
from ensdiv.graph.layers import PRODUCTS
from ensdiv.members.own_onnx import plain_session
from ensdiv.members.trace import traced
from ensdiv.tasks.detection.members.stretching import Stretch

HEAD, FRAME = Head("detr", 2, 3, None, 114, 1.0, True), (40, 56)
EXTENTS = [(40, 56), (23, 56), (40, 17), (1, 1), (39, 55)]


def letterboxed():
    frames, random = torch.full((len(EXTENTS), *FRAME, 3), 114.0), np.random.default_rng(0)
    for frame, (height, width) in zip(frames, EXTENTS, strict=True):
        frame[:height, :width] = torch.from_numpy(random.integers(0, 256, (height, width, 3)))
    return frames


@pytest.mark.parametrize("size", [(80, 75), (24, 32)])
def test_each_photo_is_resized_as_pytorch_would_resize_it_alone(size):
    frames = letterboxed()
    stretched = Stretch(HEAD, size)(frames)[0]
    for frame, (height, width), photo in zip(frames, EXTENTS, stretched, strict=True):
        alone = frame[None, :height, :width].permute(0, 3, 1, 2).double()
        expected = F.interpolate(alone, size, mode="bilinear")[0].permute(1, 2, 0)
        assert (photo - expected).abs().max() < 0.005


def test_its_graph_has_no_product_and_takes_any_batch():
    stretch, frames = Stretch(HEAD, (80, 75)), letterboxed()
    model = traced(stretch, frames[:2], "stretch")
    assert not {node.op_type for node in model.graph} & {*PRODUCTS}
    for batch in (frames, frames[1:2]):
        photos = plain_session(model).run(None, {"images": batch.numpy()})[0]
        np.testing.assert_allclose(photos, stretch(batch)[0], atol=0.005)
