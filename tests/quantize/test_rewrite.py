import re
import shutil
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir
import pytest
import torch

from ensdiv.build.compile import Profile, compile_graph
from ensdiv.build.layers import from_log
from ensdiv.device import cuda
from ensdiv.formats.plan import Plan
from ensdiv.graph.half import widen
from ensdiv.graph.interpreter import Interpreter
from ensdiv.graph.probe import synthetic_images
from ensdiv.quantize import rewrite
from ensdiv.quantize.offsets import lowerable
from ensdiv.quantize.sites import quantizable, side_input
from ensdiv.storage import read_json


@pytest.fixture
def mixers(families, monkeypatch):
    """As exported, and with its residual sums where PyTorch has them."""
    model = ir.load(families / "mixer.fp32.onnx")
    plan = read_json(families / "mixer.int8.plan.json", Plan)
    moved = rewrite.quantized(model, plan)
    monkeypatch.setattr(rewrite, "_sum_before_transposing", lambda *_: None)
    return moved, rewrite.quantized(model, plan)


def test_moving_a_mixers_sums_changes_no_logit(mixers):
    images, logits = torch.from_numpy(synthetic_images(3)), []
    for model in mixers:
        widen(model)
        logits.append(Interpreter(model, "cpu")(images))
    assert len(mixers[0].graph) > len(mixers[1].graph)
    assert torch.equal(*logits)


def kernels(model, folder):
    if cuda.find_gpu():
        pytest.skip("reads the log of a build without a GPU")
    ir.save(model, folder / "model.onnx")
    compiler = pytest.importorskip("tensorrt_rtx")
    log = compile_graph(compiler, folder / "model.onnx", Profile(8), None)[1]
    return sum(layer.is_kernel for layer in from_log(log))


def test_moving_a_mixers_sums_saves_kernels(mixers, tmp_path):
    moved, unmoved = (kernels(model, tmp_path) for model in mixers)
    assert moved < unmoved


def rounded_norms(model):
    norms = (node for node in model.graph if node.op_type == "LayerNormalization")
    return sum(node.inputs[0].producer().op_type == "DequantizeLinear" for node in norms)


def test_a_convnext_rounds_before_each_blocks_norm_at_no_further_kernel(families, tmp_path):
    model = ir.load(families / "convnext.fp32.onnx")
    plan = read_json(families / "convnext.int8.plan.json", Plan)
    depthwise = [name for name in plan.layers if name.endswith("conv_dw")]
    entries = {name: replace(entry, output_scale=None) for name, entry in plan.layers.items()}
    ours, bare = (rewrite.quantized(model, p) for p in (plan, replace(plan, layers=entries)))

    assert [name for name, entry in plan.layers.items() if entry.output_scale] == depthwise
    assert rounded_norms(ours) == len(depthwise) > rounded_norms(bare) == 0
    assert kernels(ours, tmp_path) <= kernels(bare, tmp_path)


@pytest.mark.gpu
def test_tensorrt_writes_int8_from_a_convolution_before_a_norm(families, tmp_path):
    compiler, gpu = pytest.importorskip("tensorrt"), cuda.find_gpu()
    graph = Path(shutil.copy(families / "convnext.int8.onnx", tmp_path))
    log = compile_graph(compiler, graph, Profile(8), gpu)[1]
    written = [line.partition("Outputs: ")[2] for line in log if re.match(r"[^,]*conv_dw", line)]
    assert written and all(re.search(r"Datatype: [^,}]*Int8", outputs) for outputs in written)


@pytest.mark.parametrize("name", ["vit", "convnext"])
def test_offsets_cost_no_kernel(families, tmp_path, name):
    model = ir.load(families / f"{name}.fp32.onnx")
    plan = read_json(families / f"{name}.int8.plan.json", Plan)
    layers = quantizable(model.graph)
    inputs = lowerable(layers)

    def with_offsets(offset):
        entries = dict(plan.layers)
        for layer in layers:
            own, skip = (offset * (value in inputs) for value in (layer.input, side_input(layer)))
            entries[layer.name] = replace(entries[layer.name], offset=own, skip_offset=skip)
        return rewrite.quantized(model, replace(plan, layers=entries))

    assert inputs
    assert kernels(with_offsets(128), tmp_path) <= kernels(with_offsets(0), tmp_path)
