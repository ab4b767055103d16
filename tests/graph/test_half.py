import numpy as np
import onnx
import onnx.parser
import onnx_ir as ir
import pytest
from onnx.reference import ReferenceEvaluator

from ensdiv.graph.half import to_half

X = np.random.default_rng(0).uniform(200, 400, (2, 64)).astype("f4")


def model_of(body, constants=""):
    text = f"""<ir_version: 10, opset_import: ["": 20]>
        g (float[2, 64] input) => (float[2, 64] y) <int64[1] last = {{1}} {constants}>
        {{ x = Relu(input)  {body} }}"""
    return ir.from_proto(onnx.shape_inference.infer_shapes(onnx.parser.parse_model(text)))


def evaluate(model):
    """With onnx.reference, which rounds to FP16. ONNX Runtime's CPU would hide an overflow."""
    proto = ir.to_proto(model)
    onnx.checker.check_model(proto, full_check=True)
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(proto).run(None, {"input": X})[0]


@pytest.mark.parametrize(
    "body",
    [
        "s = Mul(x, x)  m = ReduceMean(s, last)  r = Sqrt(m)  y = Div(x, r)",
        "s = Pow(x, two)  m = ReduceSum(s, last)  r = Sqrt(m)  i = Reciprocal(r)  y = Mul(x, i)",
        "n = ReduceL2(x, last)  y = Div(x, n)",
        "b = Mul(x, huge)  y = Div(b, huge)",
    ],
)
def test_norms_and_large_constants_do_not_overflow(body):
    model = model_of(body, ", float two = {2.0}, float huge = {1000000.0}")
    expected = evaluate(model)
    to_half(model)
    np.testing.assert_allclose(evaluate(model), expected, rtol=3e-3)
    assert model.graph.node(1).outputs[0].dtype == ir.DataType.FLOAT16  # the Relu, after its cast


def test_a_tensor_that_is_named_too_large_stays_fp32():
    def error(too_large):
        model = model_of("big = Mul(x, k)  y = Div(big, k)", ", float k = {1000.0}")
        to_half(model, too_large)
        return np.abs(evaluate(model) / X - 1).max()

    assert error(()) == np.inf
    assert error(["big"]) < 1e-3


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_layer_norm_stays_one_node_and_pooling_stays_fp32(families, precision):
    nodes = list(ir.load(families / f"convnext.{precision}.onnx").graph)
    norms = [node for node in nodes if node.op_type == "LayerNormalization"]
    assert len(norms) == 9
    assert {node.attributes.get_int("stash_type", 1) for node in norms} == {ir.DataType.FLOAT}
    assert [n.outputs[0].dtype for n in nodes if n.op_type == "ReduceMean"] == [ir.DataType.FLOAT]
    assert {n.outputs[0].dtype for n in nodes if n.op_type == "MatMul"} == {ir.DataType.FLOAT16}
