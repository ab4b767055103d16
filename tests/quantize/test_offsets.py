"""Offsets, against ONNX Runtime's own arithmetic with zero points."""

from dataclasses import replace

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
import pytest
import torch

from ensdiv.errors import UserError
from ensdiv.formats.plan import LayerPlan, Plan
from ensdiv.graph import lint
from ensdiv.graph.half import widen
from ensdiv.graph.interpreter import Interpreter
from ensdiv.graph.macs import count_macs
from ensdiv.quantize import rewrite, search
from ensdiv.quantize.constants import add_bias
from ensdiv.quantize.distance import kl
from ensdiv.quantize.harm import GatedGraph
from ensdiv.quantize.offsets import lowerable
from ensdiv.quantize.scales import choose_scales
from ensdiv.quantize.sites import quantizable

IMAGES = torch.randint(256, (16, 8, 8, 3), generator=torch.Generator().manual_seed(0)).byte()
POINTWISE = ("reduce", "expand", "next", "gated")


@pytest.fixture(scope="module")
def model():
    proto = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 20]>
        g (uint8[N, 8, 8, 3] images) => (float[N, 10] logits) <int64[2] axes = {1, 2}> {
            x = Cast<to = 1>(images)  t = Transpose<perm = [0, 3, 1, 2]>(x)
            [stem] a = Conv(t, stem)  b = Relu(a)
            c = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(b)
            [reduce] d = Conv(c, reduce)  e = Relu(d)
            [padded] f = Conv<pads = [1, 1, 1, 1]>(e, padded)  h = Relu(f)
            [expand] i = Conv(h, expand)  j = Add(c, i)  k = Relu(j)
            [next] l = Conv(k, next)  m = HardSwish(l)
            [gated] n = Conv(m, gated)  o = Transpose<perm = [0, 2, 3, 1]>(n)  p = Relu(o)
            [unbiased] q = MatMul(p, unbiased)
            r = ReduceMean<keepdims = 0>(q, axes)  [head] logits = MatMul(r, head) }""")
    shapes = dict.fromkeys(POINTWISE, (16, 16, 1, 1)) | {"unbiased": (16, 16), "head": (16, 10)}
    shapes |= {"stem": (16, 3, 1, 1), "padded": (16, 16, 3, 3)}
    random = np.random.default_rng(0)
    for name, shape in shapes.items():  # On INT8's grid, so that only activations are rounded.
        weight = random.integers(-60, 60, shape)
        weight[(slice(None), 0, 0, 0) if len(shape) == 4 else 0] = 127
        weight = weight / 2 ** {"stem": 13, "padded": 9}.get(name, 7)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(weight.astype("f4"), name))
    for index, node in enumerate(proto.graph.node):
        node.name = node.name or f"node{index}"
    return ir.from_proto(onnx.shape_inference.infer_shapes(proto))


@pytest.fixture(scope="module")
def plan(model):
    """With steps that FP16 holds, and no smoothing."""
    step = 2.0**-2
    layers = {name: LayerPlan("int8", step, offset=128) for name in POINTWISE}
    layers["expand"] = replace(layers["expand"], skip_scale=step, skip_offset=128)
    layers["gated"] = replace(layers["gated"], offset=120)
    return Plan("", "int8", "", {}, layers | {"padded": LayerPlan("int8", step)})


def with_zero_points(model, plan):
    proto = ir.to_proto(model)
    nodes = []
    for node in proto.graph.node:
        entry, is_sum = plan.layers.get(node.name), node.output[0] == "j"
        grid = (entry.scale, entry.offset) if entry and entry.precision == "int8" else None
        if is_sum and plan.layers["expand"].skip_scale:
            grid = plan.layers["expand"].skip_scale, plan.layers["expand"].skip_offset
        if grid:
            names = [f"{node.name}.{part}" for part in ("scale", "zero", "q", "dq")]
            for name, array in zip(names, (np.float32(grid[0]), np.int8(-grid[1])), strict=False):
                proto.graph.initializer.append(onnx.numpy_helper.from_array(np.array(array), name))
            make = onnx.helper.make_node
            nodes.append(make("QuantizeLinear", [node.input[0], *names[:2]], [names[2]]))
            nodes.append(make("DequantizeLinear", [names[2], *names[:2]], [names[3]]))
            node.input[0] = names[3]
        nodes.append(node)
    graph = proto.graph
    graph.CopyFrom(onnx.helper.make_graph(nodes, "g", graph.input, graph.output, graph.initializer))
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])
    return session.run(None, {"images": IMAGES.numpy()})[0]


def changed(plan, name, **changes):
    return replace(plan, layers=plan.layers | {name: replace(plan.layers[name], **changes)})


@pytest.mark.parametrize(
    ("name", "changes", "relus"),
    [
        ("expand", {}, 2),
        ("expand", {"skip_scale": None}, 3),
        ("expand", {"skip_scale": 0.5}, 3),
        ("next", {"offset": 100}, 3),
        ("next", {"precision": "fp16"}, 3),
    ],
)
def test_the_graph_computes_what_zero_points_would(model, plan, monkeypatch, name, changes, relus):
    plan = changed(plan, name, **changes)
    monkeypatch.setattr(rewrite, "to_half", lambda *_: None)

    graph = rewrite.quantized(model, plan)

    expected = with_zero_points(model, plan)
    rounding = np.abs(expected - Interpreter(model)(IMAGES).numpy()).mean()
    assert np.abs(Interpreter(graph)(IMAGES).numpy() - expected).mean() < rounding / 20
    assert sum(node.op_type == "Relu" for node in graph.graph) == relus
    assert not lint.problems(graph.graph)


def test_only_layers_that_can_add_it_back_get_an_offset_and_half_the_step(model, monkeypatch):
    layers = quantizable(model.graph)
    assert lowerable(layers) == {layer.input for layer in layers if layer.name in POINTWISE}

    def entries():
        scales = choose_scales(model, "int8", IMAGES.split(4), "cpu")
        blank = Plan("", "int8", "", {}, {})
        return search._with_scales(layers, blank, scales, count_macs(model)).layers

    monkeypatch.setattr("ensdiv.quantize.scales.channels_of", lambda _: None)
    lowered = entries()
    monkeypatch.setattr("ensdiv.quantize.scales.lowerable", lambda _: set())
    symmetric = entries()

    assert {name for name, entry in lowered.items() if entry.offset} == set(POINTWISE)
    assert lowered["expand"].skip_offset == lowered["reduce"].offset == 128
    assert lowered["next"].scale == pytest.approx(symmetric["next"].scale / 2, rel=0.2)
    assert not any(entry.offset or entry.skip_offset for entry in symmetric.values())


def test_an_offset_before_padding_or_in_fp8_is_refused(model, plan):
    with pytest.raises(UserError, match="padded cannot take an offset"):
        rewrite.quantized(model, changed(plan, "padded", offset=128))
    fp8 = replace(plan, precision="fp8", layers={"next": LayerPlan("fp8", 1, offset=128)})
    with pytest.raises(UserError, match="next cannot take an offset"):
        rewrite.quantized(model, fp8)


def test_a_dead_tensor_before_padding_gets_no_offset(model):
    dead = model.clone()
    layers = {layer.name: layer for layer in quantizable(dead.graph)}
    add_bias(layers["reduce"], np.full(16, -1e3))
    assert choose_scales(dead, "int8", [IMAGES], "cpu").offsets["e"] == 0


def test_an_output_of_the_graph_is_never_shifted(model):
    shown = model.clone()
    layers = {layer.name: layer for layer in quantizable(shown.graph)}
    shown.graph.outputs.append(layers["expand"].output)
    assert lowerable(layers.values()) == {layers["next"].input, layers["gated"].input}

    plan = Plan("", "int8", "", {}, {"next": LayerPlan("int8", 0.25, offset=128)})
    graph = rewrite.quantized(shown, plan)

    ours, exact = (Interpreter(m).outputs(IMAGES)[1].float() for m in (graph, shown))
    torch.testing.assert_close(ours, exact, atol=0.1, rtol=0)


def test_what_is_made_of_a_tensor_too_large_for_fp16_stays_fp32(model, plan):
    plan = replace(plan, too_large=("m",), smoothing={"gated": [2.0] * 16})
    values = ir.convenience.create_value_mapping(rewrite.quantized(model, plan).graph)
    rounded = values["gated.0.q"].producer().inputs[0]
    assert rounded.name == "gated.0.lowered" and rounded.dtype == ir.DataType.FLOAT


@pytest.mark.parametrize("scales", ["fp16", "fp32"])
def test_a_q_in_place_of_a_relu_is_not_blamed_for_its_clipping(model, plan, scales, tmp_path):
    ir.save(rewrite.quantized(model, changed(plan, "padded", scale=4), scales), tmp_path / "q.onnx")
    graph = ir.load(tmp_path / "q.onnx")
    widen(graph)
    assert GatedGraph(graph, model, [IMAGES], kl, "cpu").shares()["padded"] > 0.8
