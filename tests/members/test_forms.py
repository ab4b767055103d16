"""Networks and ONNX files in the forms that people deploy."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
import pytest
import timm
import torch
from scipy.special import expit, softmax
from timm.utils import reparameterize_model

from bench.synthetic import randomise
from ensdiv.compare import compare
from ensdiv.errors import UserError
from ensdiv.export import export
from ensdiv.formats.frame import IMAGENET, Frame
from ensdiv.formats.manifest import Exported, Source
from ensdiv.graph.layers import family
from ensdiv.graph.probe import synthetic_images
from ensdiv.members.trace import trace
from ensdiv.options.recipe import Recipe
from ensdiv.runners.pytorch import as_timm_module
from ensdiv.sweep import sweep
from ensdiv.tasks.classification.members.classifier import load

IMAGES = synthetic_images(4, size=(32, 32))
SCALED = {"mean": (0.5,), "std": (0.5,)}
MIDDLE = 'c = Conv<auto_pad = "SAME_UPPER", strides = [2, 2]>(b, w1)  d = Dropout(c)'


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(ending, classes, middle=MIDDLE, width=32, **saving):
    """`ending` makes y from z, which is [N, classes, 1, 1]. Gives the file's own outputs."""
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 13]>
        g (float[N, 3, 32, 32] x) => (float[] y) {{
            rows = Constant<value = int64[1] {{-1}}>()
            a = Conv<strides = [2, 2]>(x, w0)  b = Relu(a)  {middle}
            e = GlobalAveragePool(d)  z = Conv(e, w2)  {ending} }}""")
    shapes = (width, 3, 3, 3), (32, width, 3, 3), (classes, 32, 1, 1)
    for i, shape in enumerate(shapes):
        weight = np.random.default_rng(i).normal(0, 0.15, shape).astype("f4")
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, f"w{i}"))
    own = run(model.SerializeToString(), (IMAGES.transpose(0, 3, 1, 2) / 127.5 - 1).astype("f4"))
    onnx.save(model, "m.onnx", **saving)
    return own.reshape(len(IMAGES), -1)


def run(model, x):
    session = ort.InferenceSession(model, providers=["CPUExecutionProvider"])
    return session.run(None, {session.get_inputs()[0].name: x})[0]


def exported(file="m.onnx", precision="fp32", **options):
    return export([Source(file, **SCALED)], "out", precision=precision, engines=False, **options)


@pytest.mark.parametrize(
    "ending",
    [
        *("s = Flatten(z)  y = Sigmoid(s)", "s = Sigmoid(z)  y = Reshape(s, rows)"),
        *("y = Sigmoid(z)", "s = Sigmoid(z)  y = Gather<axis = 1>(s, rows)"),
    ],
)
def test_one_sigmoid_is_two_classes(ending):
    yes = write(ending, 1)
    assert exported().classes == 2
    np.testing.assert_allclose(
        softmax(run("out/m.fp32.onnx", IMAGES), 1), np.c_[1 - yes, yes], 1e-3
    )


@pytest.mark.parametrize(
    ("ending", "undo"),
    [
        ("y = Identity(z)", lambda logits: logits),
        ("y = Softmax<axis = 1>(z)", lambda logits: softmax(logits, 1)),
    ],
)
def test_many_classes_are_exported_as_logits(ending, undo):
    own = write(ending, 5)
    exported()
    np.testing.assert_allclose(undo(run("out/m.fp32.onnx", IMAGES)), own, atol=1e-4)


@pytest.mark.parametrize(
    ("ending", "said"),
    [
        ("s = Flatten(z)  y = Sigmoid(s)", "as a multi-label model does.* --output s"),
        ("s = Flatten(z)  p = Sigmoid(s)  y = Concat<axis = 1>(p, p)", "with --output: s"),
        ("s = Flatten(z)  p = Sigmoid(s)  y = Abs(p)", "from 0 to 1, as a multi-label model does"),
    ],
)
def test_a_multi_label_model_is_refused_unless_its_scores_are_chosen(ending, said, typed):
    own = write(ending, 5)
    with pytest.raises(UserError, match=said):
        exported()
    typed("export m.onnx --output s --mean 0.5 --std 0.5 --precision fp32 --out out")
    np.testing.assert_allclose(expit(run("out/m.fp32.onnx", IMAGES)), own[:, :5], atol=1e-4)


def test_a_second_output_is_refused_by_name_unless_one_is_chosen():
    own = write("y = Flatten(z)  lanes = Flatten(e)", 5)
    model = onnx.load("m.onnx")
    model.graph.output.insert(0, onnx.helper.make_tensor_value_info("lanes", 1, None))
    onnx.save(model, "m.onnx")

    def choosing(output):
        source = Source("m.onnx", options={"output": output}, **SCALED)
        return export([source], "out", precision="fp32", engines=False)

    with pytest.raises(UserError, match="2 outputs: lanes, y"):
        exported()
    with pytest.raises(UserError, match=r"no tensor signs\. Its outputs are: lanes, y"):
        choosing("signs")
    assert choosing("lanes").classes == 32
    assert choosing("y").members["m"].card.weights == "m.onnx, leaving out lanes"
    np.testing.assert_allclose(run("out/m.fp32.onnx", IMAGES), own, atol=1e-4)


@pytest.mark.parametrize("opset", [6, 7])
def test_ir_version_3_with_its_weights_among_its_inputs(opset):
    own = write("y = Flatten(z)", 5, "d = Conv(b, w1)")
    model = onnx.load("m.onnx")
    del model.graph.node[0]
    model.ir_version, model.opset_import[0].version = 3, opset
    model.graph.input.extend(
        onnx.helper.make_tensor_value_info(w.name, 1, w.dims) for w in model.graph.initializer
    )
    onnx.save(model, "m.onnx")
    exported(precision="fp16")
    np.testing.assert_allclose(run("out/m.fp32.onnx", IMAGES), own, atol=1e-4)


@pytest.mark.parametrize(
    ("ending", "classes"),
    [
        ("s = Softmax<axis = 1>(z)  y = Gather<axis = 1>(s, rows)", 2),
        ("s = Sigmoid(z)  one = Constant<value = float {1}>()  y = Sub(one, s)", 1),
    ],
)
def test_a_probability_that_cannot_be_undone_is_refused(ending, classes):
    write(ending, classes)
    with pytest.raises(UserError, match="gives probabilities: it ends in a S"):
        exported()


def test_one_class_from_an_earlier_release_is_not_swept_and_cannot_pass(calibration_folder):
    write("y = Flatten(z)", 2)
    manifest = exported(precision="fp16")
    run = sweep("out", calibration_folder, "run", conditions="clean", unlabelled=True)
    replace(run, info=replace(run.info, classes=1)).save()
    assert "with one class" in compare("run").missing[0]
    replace(manifest, classes=1).save(Path("out"))
    with pytest.raises(UserError, match="with one class"):
        sweep("out", calibration_folder, "again", unlabelled=True)


@pytest.mark.parametrize("name", ["fastvit_t8", "repvit_m0_9", "repghostnet_050"])
def test_other_merged_checkpoints_load(name):
    net = reparameterize_model(randomise(timm.create_model(name, num_classes=5)))
    torch.save(net.state_dict(), "m.pth")
    member = load(Source(name, "m.pth", input_size=32, **SCALED))
    own = net(torch.tensor(IMAGES).permute(0, 3, 1, 2) / 127.5 - 1)
    torch.testing.assert_close(member(torch.tensor(IMAGES)), own, rtol=0, atol=1e-4)


def test_an_export_in_training_form_still_runs_in_pytorch():
    torch.save(timm.create_model("repghostnet_050", num_classes=5).state_dict(), "m.pth")
    source = Source("repghostnet_050", "m.pth")
    assert "branches merged" in load(source).card.weights
    for merge in (False, True):
        exported = Exported(source, "CNN", weights := load(source, merge).digest(), {})
        assert as_timm_module(exported, IMAGENET, "fp32", "cpu").digest() == weights


def test_a_head_is_found_on_an_architecture_that_has_none_by_default():
    name, options = "vit_small_patch14_dinov2", {"depth": 1, "img_size": 28}
    torch.save(timm.create_model(name, num_classes=7, **options).state_dict(), "m.pth")
    assert load(Source(name, "m.pth", options=options)).classes == 7


def test_a_checkpoint_with_one_output_is_two_classes():
    net = randomise(timm.create_model("test_resnet", num_classes=1))
    torch.save(net.state_dict(), "m.pth")
    member = load(Source("test_resnet", "m.pth", num_classes=1, input_size=32, **SCALED))
    yes = net(torch.tensor(IMAGES).permute(0, 3, 1, 2) / 127.5 - 1).sigmoid()[:, 0]
    assert member.classes == 2
    torch.testing.assert_close(member(torch.tensor(IMAGES)).softmax(1)[:, 1], yes)


@pytest.mark.parametrize(
    "middle", [MIDDLE, "m = ReduceMean<axes = [1, 2, 3]>(w1)  w = Sub(w1, m)  d = Conv(b, w)"]
)
def test_computed_weights_and_the_model_zoos_operators_are_quantized(middle, calibration_folder):
    own = write("s = Flatten(z)  y = LogSoftmax(s)", 5, middle)
    graph = exported(precision="int8", calib=calibration_folder).graph("m", "int8")
    assert graph.mac_shares["int8"] > 0.7 and not graph.problems
    np.testing.assert_allclose(run("out/m.fp32.onnx", IMAGES), own, atol=1e-4)


def test_a_low_share_is_warned_of_with_its_reason(calibration_folder, capsys):
    write("y = Flatten(z)", 5, "d = Conv<strides = [4, 4]>(b, w1)")
    options = {"precision": "int8", "calib": calibration_folder, "recipe": Recipe("plain")}
    exported(**options)
    warning = capsys.readouterr().out
    # 4 x 4 x 32 x 288 MACs, and 15 x 15 x 32 x 27 before them.
    assert "only 43% of the MACs" in warning and "57% in the first layer and the head" in warning


@pytest.mark.parametrize("folder", [".", "elsewhere"])
def test_weights_in_a_side_file_are_copied(folder):
    own = write("y = Flatten(z)", 5, save_as_external_data=True, location="m.onnx.data")
    Path(folder).mkdir(exist_ok=True)
    file, data = (shutil.move(name, f"{folder}/{name}") for name in ("m.onnx", "m.onnx.data"))
    exported(file)
    Path(data).write_bytes(Path(data).read_bytes()[:100])
    with pytest.raises(UserError, match=r"weights in .*m\.onnx\.data"):
        exported(file)
    Path(data).unlink()
    with pytest.raises(UserError, match=r"weights in .*m\.onnx\.data"):
        exported(file)
    np.testing.assert_allclose(run("out/m.fp32.onnx", IMAGES), own, atol=1e-4)


@pytest.mark.parametrize("form", [lambda net: net, reparameterize_model])
def test_repvgg_loads_in_either_form_and_runs_merged(form):
    net = randomise(timm.create_model("repvgg_a0", num_classes=5))
    torch.save(form(net).state_dict(), "m.pth")
    member = load(Source("repvgg_a0", "m.pth", input_size=32, **SCALED))
    assert sum(isinstance(module, torch.nn.Conv2d) for module in member.modules()) == 22
    assert ("45 layers merged into 23" in member.card.weights) == (form is not reparameterize_model)
    own = net(torch.tensor(IMAGES).permute(0, 3, 1, 2) / 127.5 - 1)
    torch.testing.assert_close(member(torch.tensor(IMAGES)), own, rtol=0, atol=1e-4)


def test_a_network_that_ignores_its_input_is_refused_for_that():
    offsets = "big = Constant<value = float[3] {1000.3, -2000.7, 3000.9}>()"
    write(f"s = Flatten(z)  {offsets}  y = Add(s, big)", 3)
    with pytest.raises(UserError, match="hardly depend on the image"):
        exported(precision="fp16")


def test_attention_without_a_softmax_is_no_cnn():
    write("y = Flatten(z)", 5, "c = Conv(b, w1)  k = Relu(c)  d = MatMul(k, c)")
    assert family(ir.load("m.onnx").graph) == "ViT"


def test_a_tensor_that_is_clipped_in_several_ways_is_traced():
    class Clipped(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.bounds = torch.nn.ParameterList(torch.tensor(10.0 * x) for x in range(10, 16))

        def forward(self, images):
            x, ends = images.float().mean((1, 2)), self.bounds
            return sum(torch.clamp(x, ends[i], ends[i + 3]) for i in range(3))

    net = Clipped().eval()
    model = trace(net, "m", Frame((32, 32))).clone()
    found = run(ir.to_proto(model).SerializeToString(), IMAGES)
    np.testing.assert_allclose(found, net(torch.tensor(IMAGES)).detach(), rtol=1e-5)
