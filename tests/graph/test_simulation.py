import numpy as np
import onnx
import onnx.parser
import onnx_ir as ir
import pytest
from onnx.reference import ReferenceEvaluator

from ensdiv.graph.half import to_half
from ensdiv.runners import infer, onnxruntime, pytorch

RUNNERS = {
    "onnxruntime": onnxruntime.cpu_runner,
    "torch": lambda path, precision: pytorch.cpu_runner(pytorch.as_graph(path, "cpu", precision)),
}
PIXELS = np.arange(256, dtype="u1").reshape(4, 64)


def saved(folder, body, constants, half=False):
    text = f"""<ir_version: 10, opset_import: ["": 20]>
        g (uint8[4, 64] images) => (float[4, 64] logits)
        {{ pixels = Cast<to = 1>(images)  x = Relu(pixels)  {body} }}"""
    proto = onnx.parser.parse_model(text)
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in constants.items())
    model = ir.from_proto(onnx.shape_inference.infer_shapes(proto))
    if half:
        to_half(model)
    ir.save(model, path := folder / "graph.onnx")
    return path


@pytest.mark.parametrize("backend", RUNNERS)
@pytest.mark.parametrize(
    "body",
    [
        "a = MatMul(x, w)  logits = Div(a, k)",
        "a = MatMul(x, w)  r = Relu(a)  logits = Div(r, k)",
        "a = Mul(x, k)  r = Relu(a)  b = Sub(a, x)  c = Sub(b, r)  logits = Div(c, k)",
        "a = Mul(x, k)  t = Transpose(a)  u = Transpose(t)  logits = Div(u, k)",
        "s = Div(x, k)  t = Div(s, k)  u = Div(t, k)  logits = Mul(u, k)",  # It underflows.
        "q = QuantizeLinear(x, two, zero)  d = DequantizeLinear(q, two, zero)  "
        "a = Mul(d, k)  logits = Div(a, k)",
    ],
)
def test_fp16_rounds_and_overflows_as_the_onnx_reference_does(tmp_path, backend, body):
    weights = np.diag(np.linspace(-400, 400, 64, dtype="f4"))  # No sum, so no order of adding.
    constants = {"w": weights, "k": np.array(333.3, "f4")}
    constants |= {"two": np.array(2, "f4"), "zero": np.array(0, "i1")}

    def reference(path):
        with np.errstate(all="ignore"):
            return ReferenceEvaluator(str(path)).run(None, {"images": PIXELS})[0]

    exact = reference(saved(tmp_path, body, constants))
    expected = reference(path := saved(tmp_path, body, constants, half=True))
    assert not np.allclose(expected, exact, rtol=1e-3, atol=0)
    found = infer(RUNNERS[backend](path, "int8" if "Quantize" in body else "fp16"), PIXELS, 64)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("backend", RUNNERS)
def test_tf32_keeps_ten_bits_of_each_factor_and_the_range_of_fp32(tmp_path, backend):
    def ten_bits(x):
        return ((x.view("u4") + 0x1000) & 0xFFFFE000).view("f4")

    random = np.random.default_rng(0)
    k, weights, bias = (random.lognormal(0, 8, 64).astype("f4") for _ in range(3))
    constants = {"k": k, "w": np.diag(weights), "b": bias}
    path = saved(tmp_path, "a = Mul(x, k)  logits = Gemm(a, w, b)", constants)
    found = infer(RUNNERS[backend](path, "tf32"), PIXELS, 64)
    assert found.max() > 1e9
    np.testing.assert_allclose(found, ten_bits(PIXELS * k) * ten_bits(weights) + bias, rtol=2e-7)
