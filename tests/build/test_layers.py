import json

from ensdiv.build.layers import from_inspector, mac_shares


def layer(name, kind, *types, metadata=""):
    inputs = [{"Format/Datatype": text} for text in types]
    return {"Name": name, "LayerType": kind, "Inputs": inputs, "Metadata": metadata}


def test_only_the_kernel_that_multiplies_decides_a_nodes_precision():
    layers = [
        layer("Reformatting CopyNode for a", "Reformat", "Row major Int8 format"),
        layer("a + relu", "CaskConvolution", "Row major linear FP32"),
        layer("b_myl0_1", "gemm", "Int8", metadata="[ONNX Layer: b][ONNX Layer: add]"),
        layer("__myl_MulAdd_myl0_2", "kgen", "Float", metadata="[ONNX Layer: b]"),
        layer("__myl_CastMul_myl0_3", "kgen", "Int8", metadata="[ONNX Layer: c]"),
        layer("_gemm_mha_v2_myl0_4", "kgen", "Half", "Half", metadata="[ONNX Layer: c]"),
        layer("wait", "wait"),
    ]
    found = from_inspector(json.dumps({"Layers": layers}))

    shares = mac_shares(found, {"a": 1, "b": 2, "c": 3, "lost": 4})

    assert shares == {"fp32": 0.1, "int8": 0.2, "fp16": 0.3, "unknown": 0.4}
    assert [sum(x.is_kernel for x in found), sum(x.is_reformat for x in found)] == [6, 1]
