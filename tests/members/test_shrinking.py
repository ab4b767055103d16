"""A member that is smaller than the frame sees what Pillow would give it."""

import numpy as np
import onnx_ir as ir
import pytest
import timm
import torch
from PIL import Image

from bench.synthetic import randomise
from ensdiv.build import build
from ensdiv.export import export
from ensdiv.formats.manifest import Source
from ensdiv.graph.layers import is_decoding
from ensdiv.graph.probe import distance
from ensdiv.members.shrinking import Shrink
from ensdiv.options.frame import INTERPOLATIONS
from ensdiv.options.recipe import Recipe
from tests.export.test_frames import as_it_is, write_cnn
from tests.members.test_forms import run


def noise(count, size):
    return np.random.default_rng(0).integers(0, 256, (count, *size, 3), np.uint8)


def by_pillow(frames, size, resampling):
    kind = Image.Resampling[resampling.upper()]
    return np.stack([Image.fromarray(frame).resize(size[::-1], kind) for frame in frames])


@pytest.mark.parametrize("resampling", INTERPOLATIONS)
def test_any_sizes_give_pillows_pixels(resampling):
    for before, after in np.random.default_rng(0).integers(1, 70, (20, 2, 2)).tolist():
        frames = noise(2, before) // 2 + 64  # Pillow clips between its two passes.
        ours = Shrink(before, after, resampling)(torch.tensor(frames).float()).numpy()
        assert np.abs(ours - by_pillow(frames, after, resampling)).max() < 1.5


def test_smaller_members_compute_what_they_do_alone_and_compile(
    tmp_path, monkeypatch, calibration_folder
):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    net = randomise(timm.create_model("test_resnet", num_classes=3))
    torch.save(net.state_dict(), "net.pth")
    members = [
        Source("test_resnet", "net.pth", mean=(0.5,), std=(0.25,), input_size="40x32"),
        write_cnn("small.onnx", (40, 32, 3), "uint8"),
        write_cnn("large.onnx", (224, 224, 3), "uint8"),
    ]
    how = {"calib": calibration_folder, "recipe": Recipe("plain"), "precision": "int8"}

    export(members, "out", interpolation="bicubic", engines=False, **how)

    frames = np.stack([frame // (i + 1) for i, frame in enumerate(noise(4, (224, 224)))])
    alone = by_pillow(frames, (40, 32), "bicubic")
    expected = {
        "net": net((torch.tensor(alone).permute(0, 3, 1, 2) / 255 - 0.5) / 0.25).detach().numpy(),
        "small": np.concatenate([as_it_is("small.onnx")(image[None]) for image in alone]),
    }
    for name, logits in expected.items():
        assert distance(run(f"out/{name}.fp32.onnx", frames), logits, logits) < 0.02
        nodes = [node for node in ir.load(f"out/{name}.int8.onnx").graph if is_decoding(node)]
        assert [node.op_type for node in nodes].count("Gather") == 2
        types = {value.dtype for node in nodes for value in (*node.inputs, *node.outputs) if value}
        assert types == {ir.DataType.FLOAT, ir.DataType.INT64}
    pytest.importorskip("tensorrt_rtx")
    built = build("out", variants="int8", max_batch=2)
    assert built.graph("small", "int8").engine and built.graph("net", "int8").engine


def test_a_graph_that_shrinks_in_another_way_is_redone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    members = [write_cnn(f"{side}.onnx", (side, side, 3), "uint8") for side in (96, 224)]
    before, after = (
        export(members, "out", precision="fp32", interpolation=kind, engines=False)
        for kind in ("bilinear", "nearest")
    )
    assert before.frame.method == "squash"  # as the smaller one has it alone
    assert before.graph("96", "fp32").sha256 != after.graph("96", "fp32").sha256
    assert before.members["224"] == after.members["224"]
