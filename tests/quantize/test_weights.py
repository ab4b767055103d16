"""The weights' learned rounding, against each layer's own outputs."""

from dataclasses import replace

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import torch

from ensdiv.formats.plan import LayerPlan, Plan
from ensdiv.graph.operators import OPERATORS
from ensdiv.quantize import weights
from ensdiv.quantize.rounding import planned_weight
from ensdiv.quantize.sites import quantizable

LAYERS = {
    "dilated": ("Conv<dilations = [2, 1], strides = [2, 2]>(a, w)", (16, 16, 3, 2)),
    "grouped": ("Conv<group = 2, pads = [1, 1, 1, 1]>(a, w)", (16, 8, 3, 3)),
    "pointwise": ("Conv(a, w)", (16, 16, 1, 1)),
    "dense": ("MatMul(a, w)", (16, 24)),
}


def network(kind):
    """The stem makes 16 channels of 3, so they are far from independent."""
    call, shape = LAYERS[kind]
    proto = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["": 20]>
        g (float[N, 3, 16, 16] images) => (float[N, 1, H, W] logits) {{
            a = Conv(images, stem)  [layer] b = {call}  logits = Conv(b, head) }}""")
    random = np.random.default_rng(0)
    for name, size in {"stem": (16, 3, 1, 1), "w": shape, "head": (1, 16, 1, 1)}.items():
        array = random.normal(size=size).astype("f4")
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return ir.from_proto(proto)


def smooth_images(count, seed):
    coarse = torch.randn(count, 3, 3, 3, generator=torch.Generator().manual_seed(seed))
    return torch.nn.functional.interpolate(coarse, 16, mode="bilinear")


PLAN = Plan("", "int8", "", {}, {"layer": LayerPlan("int8", 1)}, input_means={"layer": [0] * 16})


@pytest.mark.parametrize("kind", LAYERS)
def test_it_halves_the_error_on_other_images(kind):
    model = network(kind)
    (layer,) = quantizable(model.graph)
    stem = torch.tensor(model.graph.initializers["stem"].const_value.numpy())
    x = torch.conv2d(smooth_images(16, 1), stem)
    options = {name: a.value for name, a in layer.node.attributes.items()}

    def error(plan):
        lost = torch.tensor(planned_weight(layer, plan)[0] - layer.weight)
        return OPERATORS[layer.node.op_type](x, lost, **options).square().mean()

    learned = weights.with_learned_rounding(model, PLAN, smooth_images(32, 0).split(4), "cpu")

    assert error(learned) < error(PLAN) / 2


def test_independent_inputs_leave_each_weight_at_its_nearest_level():
    exact = 40 * torch.randn(2, 5, 7, generator=torch.Generator().manual_seed(0))
    whole = weights.rounded_together(exact, torch.arange(7.0).diag().expand(2, 7, 7))
    assert torch.equal(whole, exact.round().clamp(-127, 127))


def test_a_layer_learns_nothing_from_fewer_patches_than_a_filter_has_weights():
    plan = weights.with_learned_rounding(
        network("dilated"), PLAN, [smooth_images(1, 0)[..., :6]], "cpu"
    )
    assert not plan.learned


def test_a_layer_without_a_bias_keeps_its_error_off_the_mean():
    model = network("dense")
    (layer,) = quantizable(model.graph)
    row = torch.linspace(-20, 20, 16)
    model.graph.initializers["stem"].const_value = ir.tensor(np.full((16, 3, 1, 1), 1 / 3, "f4"))
    plan = replace(PLAN, input_means={"layer": row.tolist()})

    learned = weights.with_learned_rounding(model, plan, [smooth_images(32, 0) + row], "cpu")

    before, after = (
        row.numpy() @ (planned_weight(layer, p)[0] - layer.weight) for p in (plan, learned)
    )
    assert np.square(after).mean() < np.square(before).mean() / 2


def test_a_filter_too_wide_for_its_covariance_is_left_out(monkeypatch):
    monkeypatch.setattr(weights, "WIDEST", 15)
    images = [smooth_images(4, 0)]
    assert not weights.with_learned_rounding(network("pointwise"), PLAN, images, "cpu").learned
