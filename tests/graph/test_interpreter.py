import numpy as np
import onnx_ir as ir
import onnxruntime as ort
import pytest
import timm
import torch

from bench.synthetic import randomise
from ensdiv.device.torch_flags import exact_fp32
from ensdiv.formats.manifest import Manifest
from ensdiv.graph.half import widen
from ensdiv.graph.interpreter import Interpreter
from ensdiv.graph.operators import Unsupported
from ensdiv.graph.probe import distance, synthetic_images
from ensdiv.members.trace import trace
from ensdiv.tasks.classification.members.classifier import Classifier

IMAGES = synthetic_images(3)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def distance_from_onnx_runtime(model, device):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(
        ir.to_proto(model).SerializeToString(), options, ["CPUExecutionProvider"]
    )
    expected = session.run(None, {"images": IMAGES})[0]
    with exact_fp32():
        return distance(
            Interpreter(model, device)(torch.from_numpy(IMAGES)).cpu().numpy(), expected, expected
        )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["resnet", "vit", "convnext", "mixer"])
def test_the_families(families, name, device):
    assert distance_from_onnx_runtime(ir.load(families / f"{name}.fp32.onnx"), device) < 1e-4


@pytest.mark.parametrize("device", DEVICES)
def test_rounding(families, device):
    model = ir.load(families / "resnet.int8.onnx")
    widen(model)
    # A sum in another order tips a few roundings, and later layers spread that.
    unrounded = Manifest.open(families).graph("resnet", "int8").error
    assert distance_from_onnx_runtime(model, device) < 0.6 * unrounded


@pytest.mark.parametrize("name", ["test_efficientnet_gn", "test_nfnet"])
def test_other_architectures(name):
    torch.manual_seed(0)
    model = trace(Classifier(randomise(timm.create_model(name))), name)
    assert distance_from_onnx_runtime(model, "cpu") < 1e-3


@pytest.mark.parametrize("name", ["yolox_nano", "nanodet_m_416"])
def test_detectors_of_opset_11(real_photos, name):
    path = real_photos.parent / "detection" / "models" / f"{name}.onnx"
    image = synthetic_images(1, size=(416, 416)).transpose(0, 3, 1, 2).astype("f4")
    image /= 1 if name == "yolox_nano" else 255
    session = ort.InferenceSession(path, providers=["CPUExecutionProvider"])
    expected = session.run(None, {session.get_inputs()[0].name: image})
    outputs = Interpreter(ir.load(path)).outputs(torch.from_numpy(image))
    for got, wanted in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-3)


def test_an_unknown_operator_is_named(families):
    model = ir.load(families / "resnet.fp32.onnx")
    node = next(node for node in model.graph if node.op_type == "Relu")
    node.op_type = "Hardmax"
    with pytest.raises(Unsupported, match=f"Hardmax node {node.name}"):
        Interpreter(model)
