import numpy as np
import onnx_ir as ir
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ensdiv.graph.operators import OPERATORS
from ensdiv.quantize.observe import ChannelStatistics, bin_centres
from ensdiv.quantize.rounding import bias_correction, rounded_weight, storable
from ensdiv.quantize.sites import Layer


@settings(derandomize=True, deadline=None)
@given(st.floats(0, 500))
def test_a_scale_is_a_positive_fp16_that_never_clips(scale):
    stored = storable(scale)
    assert stored == stored.astype("f2") and stored > 0
    assert scale * (1 - 1e-7) <= stored <= max(scale * 1.001, scale + 2**-24)


@pytest.mark.parametrize(
    ("op", "shape", "options", "input_shape"),
    [
        ("MatMul", (32, 48), {}, (1, 32)),
        ("Gemm", (48, 32), {"transB": 1}, (1, 32)),
        ("Conv", (48, 32, 3, 3), {}, (1, 32, 3, 3)),
        ("Conv", (48, 16, 3, 3), {"group": 2}, (1, 32, 3, 3)),
    ],
)
def test_bias_correction_makes_the_mean_input_exact(op, shape, options, input_shape):
    random = np.random.default_rng(0)
    weight, means = random.normal(size=shape).astype("f4"), random.uniform(1, 2, 32).astype("f4")
    layer = Layer(ir.node(op, [ir.val("x"), ir.val("w", const_value=ir.tensor(weight))], options))
    x = torch.tensor(means).view(1, 32, *[1] * (len(input_shape) - 2)).expand(input_shape)

    rounded, scales = rounded_weight(layer, "int8")

    exact, rough = (
        OPERATORS[op](x, torch.tensor(w), **options).numpy().ravel() for w in (weight, rounded)
    )
    assert scales.shape == (48,) and np.abs(rough - exact).max() > 0.02
    np.testing.assert_allclose(rough + bias_correction(layer, rounded, means), exact, atol=1e-3)


def test_statistics_stream_to_what_one_pass_over_everything_gives():
    torch.manual_seed(0)
    x, gradient = (
        torch.randn(6, 5, 7, 7) * torch.logspace(-2, 2, 5)[:, None, None] + 0.01,
        torch.randn(6, 5, 7, 7),
    )
    seen = ChannelStatistics(5, "cpu")
    for part in zip(x.split(4), gradient.split(4), strict=True):
        seen.add(*part, axis=-3)

    rest = (0, 2, 3)
    torch.testing.assert_close(seen.largest, x.abs().amax(rest))
    torch.testing.assert_close(seen.mean, x.mean(rest))
    torch.testing.assert_close(seen.variance, x.var(rest, correction=0))
    weighted = (x.abs() * gradient**2).sum(rest)
    torch.testing.assert_close(seen.histogram @ bin_centres("cpu"), weighted, rtol=0.02, atol=0)
