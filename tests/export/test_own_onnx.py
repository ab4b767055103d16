import numpy as np
import onnx
import onnxruntime as ort
import pytest
import torch
from onnxruntime import quantization as q
from torch import nn

from ensdiv.conditions import CLEAN
from ensdiv.errors import UserError
from ensdiv.export import export
from ensdiv.manifest import Manifest, Source
from ensdiv.probe import distance, synthetic_images
from ensdiv.quantize.plan import Recipe
from ensdiv.sweep import sweep

IMAGES = synthetic_images(5, seed=3)
NORMALISATION = {"mean": (0.4, 0.5, 0.6), "std": (0.2, 0.3, 0.25)}


def prepared(size):
    x = (IMAGES / 255 - NORMALISATION["mean"]) / NORMALISATION["std"]
    return nn.functional.interpolate(
        torch.tensor(x).float().permute(0, 3, 1, 2), size, mode="bilinear"
    )


def write_onnx(path, size=224, softmax=False, flatten=-1):
    """As other tools write them: an old opset, a batch of 1, and weights as Constant nodes."""
    torch.manual_seed(0)
    net = nn.Sequential(
        *(nn.Conv2d(3, 16, 5, 4), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 1000)),
    ).requires_grad_(False)
    model = onnx.parser.parse_model(f"""<ir_version: 7, opset_import: ["": 13]>
        g (float[1, 3, {size}, {size}] images) => (float[1, 1000] y) {{
            rows = Constant<value = int64[2] {{{flatten}, 32}}>()
            a = Conv<strides = [4, 4]>(images, p0, p1)  b = Relu(a)
            c = Conv<strides = [2, 2]>(b, p2, p3)  d = Relu(c)
            e = GlobalAveragePool(d)  f = Reshape(e, rows)  logits = Gemm<transB = 1>(f, p4, p5)
            y = {"Softmax" if softmax else "Identity"}(logits) }}""")
    weights = (
        onnx.numpy_helper.from_array(p.numpy(), f"p{i}") for i, p in enumerate(net.parameters())
    )
    model.graph.initializer.extend(weights)
    onnx.save(model, path)
    return net(prepared(size)).numpy()


def quantize(path, **options):
    class Reader(q.CalibrationDataReader):
        batches = iter({"images": x[None].numpy()} for x in prepared(224))

        def get_next(self):
            return next(self.batches, None)

    q.quantize_static(path, path.with_name("quantized.onnx"), Reader(), per_channel=True, **options)
    return str(path.with_name("quantized.onnx"))


FOR_TENSORRT = {"extra_options": {"ActivationSymmetric": True, "QuantizeBias": False}}


@pytest.mark.parametrize(("size", "softmax"), [(224, False), (160, True)])
def test_a_float_file_is_a_member_in_every_precision(tmp_path, calibration_folder, size, softmax):
    expected = write_onnx(tmp_path / "mine.onnx", size, softmax)
    source = Source(str(tmp_path / "mine.onnx"), **NORMALISATION)

    member = export(
        [source], tmp_path, calib=calibration_folder, recipe=Recipe("plain"), engines=False
    ).members["mine"]

    assert member.family == "CNN" and member.graphs["int8"].mac_shares["int8"] > 0.3
    for precision, limit in (("fp32", 1e-3), ("fp16", 0.02), ("int8", 0.2)):
        path = tmp_path / member.graphs[precision].file
        onnx.checker.check_model(path, full_check=True)
        session = ort.InferenceSession(path, providers=["CPUExecutionProvider"])
        assert distance(session.run(None, {"images": IMAGES})[0], expected, expected) < limit
        assert not member.graphs[precision].problems


def test_a_quantized_file_is_measured_against_its_float_model(tmp_path, photo_folder, ensdiv):
    write_onnx(tmp_path / "mine.onnx")
    quantize(tmp_path / "mine.onnx", **FOR_TENSORRT)
    flags = "--quantized mine=quantized.onnx --precision int8 --mean 0.4,0.5,0.6 --std 0.2,0.3,0.25"

    said = ensdiv("export", "mine.onnx", *flags.split(), "--out", "out", cwd=tmp_path)

    assert "TensorRT rejects" not in said
    assert Manifest.open(tmp_path / "out").graph("mine", "int8").mac_shares == {"int8": 1}
    run = sweep(tmp_path / "out", photo_folder, tmp_path / "run", conditions="clean", device="cpu")
    fp32, int8 = (run.logits(variant, CLEAN).values[0] for variant in ("fp32", "int8"))
    assert 1e-3 < distance(int8, fp32, fp32) < 0.5 and not run.info.notes


def test_a_quantized_file_alone_runs_in_every_variant_and_its_faults_are_named(
    tmp_path, photo_folder, capsys
):
    write_onnx(tmp_path / "mine.onnx")
    source = Source(quantize(tmp_path / "mine.onnx"), **NORMALISATION)

    manifest = export([source], tmp_path / "out", engines=False)

    assert manifest.variants == {"fp32": {"quantized": "int8"}, "fp16": {"quantized": "int8"}}
    said = capsys.readouterr().out
    assert "zero point other than 0" in said and "int32 biases" in said and "QuantizeLinear" in said
    run = sweep(tmp_path / "out", photo_folder, tmp_path / "run", conditions="clean", device="cpu")
    notes = " ".join(run.info.notes)
    assert "its own loss is not measured" in notes and "zero point other than 0" in notes
    assert np.array_equal(*(run.logits(v, CLEAN).values for v in ("fp32", "fp16")))


def test_mistakes(tmp_path):
    write_onnx(tmp_path / "mine.onnx")
    write_onnx(tmp_path / "fixed.onnx", flatten=1)
    (tmp_path / "text.onnx").write_text("version https://git-lfs")
    integer = quantize(tmp_path / "mine.onnx", quant_format=q.QuantFormat.QOperator)
    for source, message in [
        (Source(f"{tmp_path}/mine.onnx"), "normalisation given"),
        (Source(f"{tmp_path}/mine.onnx", mean=(124, 116, 104), std=(58, 57, 57)), "from 0 to 1"),
        (Source(f"{tmp_path}/fixed.onnx", **NORMALISATION), "dynamic batch"),
        (Source(f"{tmp_path}/text.onnx"), "not an ONNX model"),
        (Source(integer, **NORMALISATION), "is a QLinearConv"),
        (
            Source(f"{tmp_path}/mine.onnx", quantized=f"{tmp_path}/mine.onnx", **NORMALISATION),
            "No layer",
        ),
    ]:
        with pytest.raises(UserError, match=message):
            export([source], tmp_path / "out")
