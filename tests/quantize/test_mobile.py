"""Depthwise and grouped layers, gates, and the integer simulation, on one small graph."""

from dataclasses import replace

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import torch

from ensdiv.formats.plan import Plan
from ensdiv.graph.interpreter import Interpreter
from ensdiv.graph.macs import count_macs
from ensdiv.graph.probe import distance, synthetic_images
from ensdiv.graph.simulation import simulate
from ensdiv.quantize.budget import Choice, cheapest_to_leave
from ensdiv.quantize.observe import largest_values
from ensdiv.quantize.rewrite import quantized, smoothed
from ensdiv.quantize.rounding import rounded_weight
from ensdiv.quantize.search import plain_plan
from ensdiv.quantize.sites import quantizable
from ensdiv.runners import infer, onnxruntime
from ensdiv.runners.onnxruntime import cpu_runner

IMAGES = synthetic_images(4, size=(24, 24))
WEIGHTS = {
    "stem": (32, 3, 3, 3),
    "depthwise": (64, 1, 3, 3),
    "grouped": (32, 16, 3, 3),
    "odd": (24, 32, 1, 1),
    "wide": (24, 24, 7, 7),
    "head": (10, 24, 1, 1),
}


@pytest.fixture
def model():
    proto = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 20]>
        g (uint8[N, 24, 24, 3] images) => (float[N, 10] logits) {
            x = Cast<to = 1>(images)  t = Transpose<perm = [0, 3, 1, 2]>(x)
            [stem] a = Conv(t, stem)  b = Relu(a)
            [depthwise] c = Conv<group = 32, strides = [2, 2]>(b, depthwise)  d = HardSwish(c)
            [grouped] e = Conv<group = 4>(d, grouped)  s = Sigmoid(e)  f = Mul(e, s)
            [odd] h = Conv(f, odd)  i = Gelu(h)
            [wide] j = Conv<pads = [3, 2, 3, 3]>(i, wide, bias)  k = GlobalAveragePool(j)
            [head] l = Conv(k, head)  logits = Flatten(l) }""")
    random = np.random.default_rng(0)
    for name, shape in (WEIGHTS | {"bias": (24,)}).items():
        weight = random.normal(0, np.prod(shape[1:]) ** -0.5, shape) / (50 if name == "stem" else 1)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(weight.astype("f4"), name))
    return ir.from_proto(onnx.shape_inference.infer_shapes(proto))


def logits_of(model):
    return Interpreter(model)(torch.from_numpy(IMAGES)).numpy()


def test_int8_takes_every_inner_layer_and_fp8_those_that_have_kernels(model):
    assert [layer.name for layer in quantizable(model.graph)] == list(WEIGHTS)[1:-1]
    assert [layer.name for layer in quantizable(model.graph, "fp8")] == ["grouped"]


def test_smoothing_past_gates_and_into_groups_changes_no_logit(model):
    random, layers = np.random.default_rng(0), quantizable(model.graph)
    changed = smoothed(model, {la.name: 2 ** random.uniform(-2, 2, la.inputs) for la in layers})
    assert len(changed.graph) == len(model.graph) + 3
    assert distance(logits_of(changed), expected := logits_of(model), expected) < 1e-3


def test_a_balanced_kernels_errors_cancel(model):
    layer = quantizable(model.graph)[-1]
    for balanced in (False, True):
        weight, scales = rounded_weight(layer, "int8", balanced)
        steps, exact = (w / scales[:, None, None, None] for w in (weight, layer.weight))
        np.testing.assert_allclose(steps, steps.round(), atol=1e-4)
        assert np.abs(steps - exact).max() < 1
        assert (np.abs((steps - exact).sum((2, 3))).max() < 0.501) == balanced


def test_integer_convolutions_compute_what_the_graph_says(model, tmp_path, monkeypatch):
    options = onnxruntime._options()
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    monkeypatch.setattr(onnxruntime, "_options", lambda: options)
    largest = largest_values(model, [torch.from_numpy(IMAGES)], "cpu")
    plan = plain_plan(model, Plan("", "int8", "", {}, {}), largest, count_macs(model))
    ir.save(int8 := quantized(model, replace(plan, balanced=True)), tmp_path / "m.onnx")
    simulate(int8, "int8")
    simulated = infer(cpu_runner(tmp_path / "m.onnx", "int8"), IMAGES, 10)
    said, exact = logits_of(int8), logits_of(model)
    assert distance(simulated, said, exact) < distance(said, exact, exact) / 10
    graph = ir.load(tmp_path / "optimised.onnx").graph
    grouped = [node for node in graph if node.attributes.get_int("group", 1) > 1]
    weights = [node.inputs[1].const_value.numpy() for node in grouped]
    weights = [w for w in weights if w.shape[-1] == 3]  # It writes a Mul as a 1x1 convolution.
    assert len(weights) == 2 and all((w == w.round()).all() for w in weights)


@pytest.mark.parametrize("seed", range(20))
def test_the_search_leaves_the_fewest_whatever_the_scale_of_its_predictions(seed):
    random = np.random.default_rng(seed)
    risks = dict(enumerate(sorted(random.lognormal(-3, 1.5, 30), reverse=True)))
    error = random.lognormal(0, 1)
    choices = [Choice((name,), risk * error, 1) for name, risk in risks.items()]

    def spent(left):
        return sum(risk for name, risk in risks.items() if name not in left)

    fewest = next(n for n in range(31) if spent(range(n)) <= 1)
    assert cheapest_to_leave(choices, spent) == set(range(fewest))
