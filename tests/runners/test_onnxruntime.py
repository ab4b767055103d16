import numpy as np
import onnx.parser
import onnx_ir as ir
import onnxruntime as ort
import pytest

from ensdiv.device import cuda
from ensdiv.errors import UserError
from ensdiv.runners.onnxruntime import cpu_session, cuda_runner


def test_the_cuda_session_gains_no_int32_to_dequantize(pair, fake_gpu, tmp_path, monkeypatch):
    """The basic rewrites come before nodes are given to a provider, so the CPU's shows them."""
    session = ort.InferenceSession

    def on_the_cpu(path, options, **_):
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
        return session(path, options, ["CPUExecutionProvider"])

    monkeypatch.setattr(ort, "InferenceSession", on_the_cpu)
    monkeypatch.setattr(ort, "preload_dlls", lambda: None)
    with pytest.raises(UserError, match="could not start CUDA"):
        cuda_runner(pair / "resnet.int8.onnx", (224, 224, 3), 2, 1000, cuda.stream())

    graph = ir.load(tmp_path / "optimised.onnx").graph
    read = {node.inputs[0].dtype for node in graph if node.op_type == "DequantizeLinear"}
    assert read == {ir.DataType.INT8}


def test_a_layer_in_float_between_two_pairs_keeps_its_weights(tmp_path):
    model = onnx.parser.parse_model(
        """<ir_version: 9, opset_import: ["": 20]>
        g (float[1, 1, 1, 1] x) => (float[1, 2, 1, 1] y)
        <float s = {1}, int8 z = {0}, float[2, 1, 1, 1] w = {1, 1000}> {
            q = QuantizeLinear(x, s, z)
            d = DequantizeLinear(q, s, z)
            c = Conv(d, w)
            r = QuantizeLinear(c, s, z)
            y = DequantizeLinear(r, s, z)
        }"""
    )
    onnx.save(model, tmp_path / "g.onnx")
    session = cpu_session(tmp_path / "g.onnx", "int8")
    [y] = session.run(None, {"x": np.full((1, 1, 1, 1), 50, "f4")})
    assert y.ravel().tolist() == [50, 127]
