from dataclasses import replace

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
import pytest
import torch
from onnxruntime import quantization as q
from torch import nn

from ensdiv.build import build
from ensdiv.conditions import CLEAN
from ensdiv.errors import UserError
from ensdiv.export import export, graphs
from ensdiv.formats.manifest import Manifest, Source
from ensdiv.graph.interpreter import Interpreter
from ensdiv.graph.probe import distance, synthetic_images
from ensdiv.members import own_onnx
from ensdiv.options.recipe import Recipe
from ensdiv.sweep import sweep

IMAGES = synthetic_images(5, seed=3)
NORMALISATION = {"mean": (0.4, 0.5, 0.6), "std": (0.2, 0.3, 0.25)}


def prepared(size):
    x = (IMAGES / 255 - NORMALISATION["mean"]) / NORMALISATION["std"]
    x = torch.tensor(x).float().permute(0, 3, 1, 2)
    return nn.functional.interpolate(x, size, mode="bilinear", antialias=True)


def write_onnx(path, size=224, softmax=False):
    """As other tools write them: an old opset, a batch of 1, and weights as Constant nodes."""
    torch.manual_seed(0)
    net = nn.Sequential(
        *(nn.Conv2d(3, 16, 5, 4), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 1000)),
    ).requires_grad_(False)
    model = onnx.parser.parse_model(f"""<ir_version: 7, opset_import: ["": 13]>
        g (float[1, 3, {size}, {size}] images) => (float[1, 1000] y) {{
            rows = Constant<value = int64[2] {{-1, 32}}>()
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


def test_a_quantized_file_is_measured_against_its_float_model(tmp_path, photo_folder, typed):
    write_onnx(tmp_path / "mine.onnx")
    quantize(tmp_path / "mine.onnx", **FOR_TENSORRT)
    flags = "--quantized mine=quantized.onnx --precision int8 --mean 0.4,0.5,0.6 --std 0.2,0.3,0.25"

    said = typed(f"export mine.onnx {flags} --out out")

    assert "TensorRT rejects" not in said
    assert Manifest.open(tmp_path / "out").graph("mine", "int8").mac_shares == {"int8": 1}
    run = sweep(tmp_path / "out", photo_folder, tmp_path / "run", conditions="clean", device="cpu")
    fp32, int8 = (run.logits(variant, CLEAN).values[0] for variant in ("fp32", "int8"))
    assert 1e-3 < distance(int8, fp32, fp32) < 0.5 and not run.info.notes


def test_the_faults_of_a_quantized_file_are_named(tmp_path, photo_folder, capsys):
    write_onnx(path := tmp_path / "mine.onnx")
    source = Source(str(path), quantized=quantize(path), **NORMALISATION)

    export([source], tmp_path / "out", precision="int8", engines=False)

    said = capsys.readouterr().out
    assert "zero point other than 0" in said and "int32 biases" in said and "QuantizeLinear" in said
    run = sweep(tmp_path / "out", photo_folder, tmp_path / "run", conditions="clean", device="cpu")
    assert "zero point other than 0" in " ".join(run.info.notes)


@pytest.mark.parametrize("kind", ["QDQ", "QOperator", "dynamic", "cast weights"])
def test_a_quantized_file_is_no_reference(tmp_path, kind):
    write_onnx(path := tmp_path / "mine.onnx")
    if kind == "dynamic":
        q.quantize_dynamic(path, path)
    elif kind == "cast weights":
        model = onnx.load(path)
        steps = onnx.numpy_helper.from_array(np.ones((16, 3, 5, 5), "i1"), "steps")
        model.graph.initializer[0].CopyFrom(steps)
        model.graph.node.insert(0, onnx.helper.make_node("Cast", ["steps"], ["p0"], to=1))
        onnx.save(model, path)
    else:
        path = quantize(path, quant_format=q.QuantFormat[kind])
    with pytest.raises(UserError, match=r"already quantized.* --quantized mine="):
        export([Source(str(path), **NORMALISATION)], tmp_path / "out")


def test_mistakes(tmp_path):
    write_onnx(tmp_path / "mine.onnx")
    (tmp_path / "text.onnx").write_text("version https://git-lfs")
    integer = quantize(tmp_path / "mine.onnx", quant_format=q.QuantFormat.QOperator)
    for source, message in [
        (Source(f"{tmp_path}/mine.onnx"), "normalisation given"),
        (Source(f"{tmp_path}/mine.onnx", mean=(124, 116, 104), std=(58, 57, 57)), "from 0 to 1"),
        (Source(f"{tmp_path}/text.onnx"), "not an ONNX model"),
        (Source(f"{tmp_path}/mine.onnx", quantized=integer, **NORMALISATION), "is a QLinearConv"),
        (
            Source(f"{tmp_path}/mine.onnx", quantized=f"{tmp_path}/mine.onnx", **NORMALISATION),
            "No layer",
        ),
    ]:
        with pytest.raises(UserError, match=message):
            export([source], tmp_path / "out")


def write_raw(path, shape, steps):
    """`steps` take the uint8 `x` to the channels-first float `a`."""
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
        g (uint8[n, {shape}] x) => (float[n, 4] y) {{
            {steps}  b = Conv<strides = [32, 32]>(a, w)  c = GlobalMaxPool(b)  y = Flatten(c) }}""")
    weight = np.random.default_rng(0).normal(0, 0.01, (4, 3, 3, 3)).astype("f4")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    onnx.save(model, path)
    return Source(str(path))


CHANNELS_FIRST = "3, 224, 224", "a = Cast<to = 1>(x)"
AS_BGR = """order = Constant<value = int64[3] {2, 1, 0}>()  bgr = Gather<axis = 3>(x, order)
    planes = Transpose<perm = [0, 3, 1, 2]>(bgr)  a = Cast<to = 1>(planes)"""


@pytest.mark.parametrize("graph", [CHANNELS_FIRST, ("224, 224, 3", AS_BGR)], ids=["NCHW", "BGR"])
def test_a_uint8_file_is_cast_before_it_is_rearranged_and_builds(tmp_path, graph):
    source = write_raw(tmp_path / "raw.onnx", *graph)

    manifest = export([source], tmp_path / "out", engines=False)

    for made in manifest.members["raw"].graphs.values():
        readers = ir.load(tmp_path / "out" / made.file).graph.inputs[0].consumers()
        assert [node.op_type for node in readers] == ["Cast"] and not made.problems
    assert manifest.graph("raw", "fp32").error < 1e-5
    pytest.importorskip("tensorrt_rtx")
    assert build(tmp_path / "out", max_batch=2).graph("raw", "fp16").engine


def test_arithmetic_in_uint8_keeps_its_overflow_and_is_named(tmp_path):
    steps = "[twice] sum = Add(x, x)  a = Cast<to = 1>(sum)"
    source = write_raw(tmp_path / "raw.onnx", "3, 224, 224", steps)
    graph = export([source], tmp_path / "out", precision="fp32", engines=False).graph("raw", "fp32")
    assert graph.error < 1e-5 and "takes uint8 only" in graph.problems[0]


def test_an_earlier_graph_that_could_never_be_built_is_redone(tmp_path, monkeypatch):
    source = write_raw(tmp_path / "raw.onnx", *CHANNELS_FIRST)
    with monkeypatch.context() as earlier:
        earlier.setattr(graphs, "REVISION", 0)
        for module in (graphs, own_onnx):
            earlier.setattr(module, "cast_first", lambda model: None)
        assert export([source], tmp_path / "out", engines=False).graph("raw", "fp16").problems
    renewed = export([source], tmp_path / "out", engines=False).members["raw"].graphs
    assert [graph.problems for graph in renewed.values()] == [(), ()]


@pytest.fixture
def partly_quantized(tmp_path):
    """Only its second convolution is INT8."""
    write_onnx(tmp_path / "mine.onnx")
    model = onnx.load(tmp_path / "mine.onnx")
    for node in model.graph.node:
        node.name = node.output[0]
    onnx.save(model, tmp_path / "mine.onnx")
    graph = quantize(tmp_path / "mine.onnx", nodes_to_quantize=["c"], **FOR_TENSORRT)
    return Source(str(tmp_path / "mine.onnx"), quantized=graph, **NORMALISATION)


def int8_of(source, folder):
    return export([source], folder, precision="int8", engines=False).graph("mine", "int8")


def test_the_rest_of_a_quantized_file_becomes_fp16_and_its_scales_stay(partly_quantized, tmp_path):
    def scales(path):
        nodes = (node for node in ir.load(path).graph if node.op_type == "DequantizeLinear")
        return sorted(node.inputs[1].const_value.tobytes() for node in nodes)

    graph = int8_of(partly_quantized, tmp_path / "out")

    assert set(graph.mac_shares) == {"fp16", "int8"} and not graph.problems
    onnx.checker.check_model(tmp_path / "out" / graph.file, full_check=True)
    assert scales(tmp_path / "out" / graph.file) == scales(partly_quantized.quantized) != []
    pytest.importorskip("tensorrt_rtx")
    engine = build(tmp_path / "out", max_batch=2, variants="int8").graph("mine", "int8").engine
    assert engine.mac_shares == graph.mac_shares


def rescaled(source, **factors):
    model = ir.load(source.quantized)
    for name, factor in factors.items():
        value = model.graph.initializers[name]
        value.const_value = ir.tensor(value.const_value.numpy() * np.float32(factor), name=name)
    ir.save(model, source.quantized)
    return source


def test_what_would_overflow_in_a_quantized_file_stays_fp32(partly_quantized, tmp_path):
    graph = int8_of(rescaled(partly_quantized, p0=1e5, p1=1e5), tmp_path / "out")
    assert "a" in graph.too_large and graph.mac_shares["fp32"] == pytest.approx(
        graph.macs["a"] / sum(graph.macs.values())
    )
    run = Interpreter(ir.load(tmp_path / "out" / graph.file))
    assert run(torch.from_numpy(IMAGES)).isfinite().all() and not graph.problems


def test_a_quantized_file_that_fp16_would_change_stays_fp32_and_says_so(partly_quantized, tmp_path):
    # The head's weights are then below FP16's smallest number.
    source = rescaled(partly_quantized, p4=1e-8, p5=0)
    rescaled(replace(source, quantized=source.model), p4=1e-8, p5=0)
    graph = int8_of(source, tmp_path / "out")
    assert set(graph.mac_shares) == {"fp32", "int8"}
    assert "stay FP32, as FP16 changes its logits" in graph.problems[0]


def test_a_quantized_file_that_cannot_be_checked_stays_fp32_and_says_so(partly_quantized, tmp_path):
    model = ir.load(partly_quantized.quantized)
    model.graph.node("e").op_type = "GlobalLpPool"
    ir.save(model, partly_quantized.quantized)
    graph = int8_of(partly_quantized, tmp_path / "out")
    assert set(graph.mac_shares) == {"fp32", "int8"}
    assert "cannot run the GlobalLpPool node e" in graph.problems[0]


def test_a_quantized_file_with_fp16_of_its_own_keeps_its_types(families, tmp_path, capsys):
    fp32, int8 = (str(families / f"resnet.{precision}.onnx") for precision in ("fp32", "int8"))
    source, how = Source(fp32, quantized=int8, name="mine"), {"precision": "int8", "scales": "fp32"}
    graph = export([source], tmp_path, engines=False, **how).graph("mine", "int8")
    assert "leaves your graph's FP16 scales" in capsys.readouterr().out
    assert graph.mac_shares == Manifest.open(families).graph("resnet", "int8").mac_shares
    nodes = (n for n in ir.load(tmp_path / graph.file).graph if n.op_type == "QuantizeLinear")
    assert {node.inputs[1].dtype for node in nodes} == {ir.DataType.FLOAT16}
