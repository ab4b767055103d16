import json
import shutil
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
import pytest
import timm
import torch
from safetensors.torch import load_file

from bench.synthetic import TINY, random_member
from ensdiv.build import build
from ensdiv.corruptions import corrupt
from ensdiv.errors import UserError
from ensdiv.export import export, graphs
from ensdiv.formats.manifest import Manifest, Source
from ensdiv.graph.interpreter import Interpreter
from ensdiv.graph.probe import distance, synthetic_images
from ensdiv.options.recipe import Recipe
from ensdiv.storage import write_text
from ensdiv.tasks.classification.members.classifier import load

IMAGES = synthetic_images(5, seed=7)
FED = {"input_size": 160, "mean": (0.5,), "std": (0.5,)}


def onnx_logits(path):
    session = ort.InferenceSession(path, providers=["CPUExecutionProvider"])
    return session.run(None, {"images": IMAGES})[0]


@torch.no_grad()
def timm_logits(net):
    config = net.pretrained_cfg
    x = torch.tensor((IMAGES / 255 - config["mean"]) / config["std"]).float().permute(0, 3, 1, 2)
    return net.eval()(x).numpy()


@pytest.mark.parametrize(
    ("name", "family"), [("resnet", "CNN"), ("convnext", "CNN"), ("vit", "ViT"), ("mixer", "Mixer")]
)
def test_each_family_in_each_precision_is_timms_model(families, tiny_members, name, family):
    source = tiny_members[name]
    expected = timm_logits(
        timm.create_model(source.model, checkpoint_path=source.checkpoint, **source.options)
    )
    member = Manifest.open(families).members[name]
    assert member.family == family
    for precision, least, most in (("fp32", 0, 1e-4), ("fp16", 1e-4, 0.02), ("int8", 0.005, 0.6)):
        path = families / member.graphs[precision].file
        onnx.checker.check_model(path, full_check=True)
        assert least <= distance(onnx_logits(path), expected, expected) < most, precision


@pytest.mark.parametrize("name", ["resnet", "convnext", "vit", "mixer"])
def test_the_pixels_feed_one_cast_and_pooling_has_no_index_arithmetic(families, name):
    for made in Manifest.open(families).members[name].graphs.values():
        graph = ir.load(families / made.file).graph
        assert [node.op_type for node in graph.inputs[0].consumers()] == ["Cast"]
        assert "Range" not in {node.op_type for node in graph} and not made.problems


def test_an_earlier_export_is_kept_and_its_edited_plan_outlives_renewal(
    export_tiny, families, tmp_path, monkeypatch, capsys
):
    with monkeypatch.context() as earlier:
        earlier.setattr(graphs, "REVISION", 0)
        earlier.setattr(graphs, "cast_first", lambda model: None)
        earlier.setattr(graphs, "drop_restriding", lambda model: None)
        export_tiny(tmp_path, ["resnet"], precision="int8")
        path = tmp_path / "resnet.int8.plan.json"
        plan = json.loads(path.read_text())
        plan["too_large"] = [ir.load(tmp_path / "resnet.fp32.onnx").graph.node("fc").inputs[0].name]
        path.write_text(json.dumps(plan))
        before = export_tiny(tmp_path, ["resnet"], precision="int8")
    capsys.readouterr()

    assert export_tiny(tmp_path, ["resnet"], precision="int8").members == before.members
    assert "stay valid: resnet.fp32.onnx, resnet.int8.onnx." in capsys.readouterr().out

    (tmp_path / "resnet.int8.onnx").unlink()
    renewed = export_tiny(tmp_path, ["resnet"], precision="int8").graph("resnet", "int8")
    assert "stay valid: resnet.fp32.onnx." in capsys.readouterr().out
    old = before.graph("resnet", "int8")
    assert old.problems and not renewed.problems and json.loads(path.read_text()) == plan
    assert renewed.mac_shares == old.mac_shares and "fp32" in renewed.mac_shares


def test_no_replaced_plan_is_overwritten(own_pair, export_tiny):
    path = own_pair / "resnet.int8.plan.json"
    for mark in ("first", "second"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"made_from": mark}))
        export_tiny(own_pair, ["resnet"])
    kept = sorted(own_pair.glob("resnet.int8.plan.old*.json"))
    assert [json.loads(file.read_text())["made_from"] for file in kept] == ["first", "second"]


def test_fp32_scales_change_the_types_and_nothing_else(own_pair, export_tiny, monkeypatch):
    def scales(name):
        graph = ir.load(own_pair / f"{name}.int8.onnx").graph
        nodes = (node for node in graph if node.op_type == "DequantizeLinear")
        return {node.name: node.inputs[1].const_value.numpy() for node in nodes}

    before, narrow = Manifest.open(own_pair), {name: scales(name) for name in ("resnet", "vit")}
    monkeypatch.setattr(graphs.MemberExport, "_calibrate", lambda *_: pytest.fail("calibrated"))

    after = export_tiny(own_pair, scales="FP32")

    assert (before.scales, Manifest.open(own_pair).scales) == ("fp16", "fp32")
    for name, expected in narrow.items():
        onnx.checker.check_model(own_pair / f"{name}.int8.onnx", full_check=True)
        assert scales(name).keys() == expected.keys()
        for node, scale in scales(name).items():
            assert (expected[node].dtype, scale.dtype) == ("f2", "f4")
            assert np.array_equal(scale, expected[node])
        assert after.graph(name, "fp16") == before.graph(name, "fp16")
        assert after.graph(name, "int8").mac_shares == before.graph(name, "int8").mac_shares
        assert not after.graph(name, "int8").problems
    if find_spec("tensorrt_rtx"):
        for member in build(own_pair, max_batch=2, variants="int8").members.values():
            graph = member.graphs["int8"]
            assert graph.engine.mac_shares == pytest.approx(graph.mac_shares)
    export_tiny(own_pair)
    assert Manifest.open(own_pair).members == before.members


@pytest.mark.parametrize("name", ["resnet", "convnext", "vit", "mixer"])
def test_macs_equal_pytorchs_count(families, tiny_members, name):
    from torch.utils.flop_counter import FlopCounterMode

    net = timm.create_model(tiny_members[name].model, **tiny_members[name].options)
    for module in net.modules():
        module.fused_attn = False
    with FlopCounterMode(display=False) as counter:
        net.eval()(torch.zeros(1, 3, 224, 224))
    assert (
        2 * sum(Manifest.open(families).graph(name, "fp32").macs.values())
        == counter.get_total_flops()
    )


def test_only_what_is_stale_is_redone(own_pair, export_tiny, tiny_members, tmp_path, capsys):
    def redone(**options):
        before = {path.name: path.stat().st_mtime_ns for path in own_pair.glob("*.onnx")}
        export_tiny(own_pair, **options)
        return {
            name for name, time in before.items() if (own_pair / name).stat().st_mtime_ns != time
        }

    assert redone() == set()
    with (own_pair / "vit.fp16.onnx").open("ab") as file:
        file.write(b"\0")
    with pytest.raises(UserError, match="is in the way"):  # It may be the user's by now.
        redone()
    (own_pair / "vit.fp16.onnx").unlink()
    write_text(own_pair / "vit.fp16.onnx", "ours, and not what the manifest lists")
    assert redone() == {"vit.fp16.onnx"}

    old = Manifest.open(own_pair).members["vit"]
    replaced = random_member(tmp_path, "vit", *TINY["vit"], seed=1)
    new = export([replaced], own_pair, precision="fp32", engines=False).members["vit"]
    assert new.weights != old.weights and new.graphs["fp32"].sha256 != old.graphs["fp32"].sha256
    assert list(new.graphs) == ["fp32"]


def test_a_caller_who_set_pytorchs_newer_precision_flags_can_export(tiny_members, tmp_path):
    with torch.backends.flags(fp32_precision="ieee"):
        manifest = export([tiny_members["resnet"]], tmp_path, precision="fp32", engines=False)
    assert manifest.graph("resnet", "fp32").error < 1e-4


def test_a_graph_that_ignores_the_batch_is_refused(tiny_members, tmp_path, monkeypatch):
    class FirstImageOnly(torch.nn.Module):
        def __init__(self, member):
            super().__init__()
            self.member = member

        def forward(self, images):
            return self.member(images[:1].expand_as(images))

    trace = graphs.trace
    monkeypatch.setattr(
        graphs, "trace", lambda member, *rest: trace(FirstImageOnly(member).eval(), *rest)
    )
    with pytest.raises(UserError, match="does not reproduce its source"):
        export([tiny_members["resnet"]], tmp_path, precision="fp32")
    with pytest.raises(UserError, match="cut short"):
        Manifest.open(tmp_path)


def test_mixes_name_a_precision_for_each_member(own_pair, export_tiny):
    manifest = export_tiny(
        own_pair, precision="fp32", mixes={"safe": {"resnet": "INT8", "vit": "fp16"}}
    )
    assert manifest.variants == {
        "fp32": {"resnet": "fp32", "vit": "fp32"},
        "safe": {"resnet": "int8", "vit": "fp16"},
    }


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a pickle was executed",)


def test_mistakes_are_refused_before_anything_is_written(tiny_members, tmp_path):
    resnet, out = tiny_members["resnet"], tmp_path / "out"
    torch.save(Trap(), tmp_path / "trap.pth")
    partial = load_file(resnet.checkpoint)
    del partial["fc.weight"]
    torch.save(partial, tmp_path / "partial.pth")
    seven = timm.create_model("test_resnet", num_classes=7)
    torch.save(seven.state_dict(), tmp_path / "seven.pth")
    shutil.copy(resnet.checkpoint, tmp_path / "a+b.safetensors")

    for members, options, message in [
        ([resnet], {"precision": "int8"}, "needs calibration photos"),
        ([resnet], {"precision": "fp61"}, "Did you mean 'fp16'"),
        ([resnet], {"calib": tmp_path / "nowhere"}, "not a folder"),
        ([resnet], {"mixes": {"../x": {"resnet": "fp16"}}}, "cannot be called"),
        ([resnet], {"scales": "fp23"}, "Unknown type of scales"),
        ([resnet, resnet], {}, "used twice"),
        ([replace(resnet, checkpoint=str(tmp_path / "a+b.safetensors"))], {}, r"has a '\+'"),
        (["resnet5o"], {}, "Unknown timm model"),
        (["resnet50.a1_in2k"], {}, "resnet50.a1_in1k"),
        (["resnet50=absent.pth"], {}, "does not exist"),
        ([resnet.checkpoint], {}, "which architecture"),
        ([f"resnet18={tmp_path}/trap.pth"], {}, "Cannot load"),
        ([replace(resnet, checkpoint=str(tmp_path / "partial.pth"))], {}, "fc.weight"),
        ([Source("test_resnet", f"{tmp_path}/seven.pth", 5)], {}, "has 7 classes, not 5"),
        (
            [resnet, Source("test_resnet", f"{tmp_path}/seven.pth", 7, **FED)],
            {},
            "share their classes",
        ),
    ]:
        with pytest.raises(UserError, match=message):
            export(members, out, **options)
        assert not out.exists()


def test_an_untrained_head_is_refused(tmp_path):
    net = timm.create_model("test_resnet")
    net.fc.weight.data.zero_()
    torch.save(net.state_dict(), tmp_path / "zeros.pth")
    with pytest.raises(UserError, match="the same for every image"):
        export([Source("test_resnet", f"{tmp_path}/zeros.pth", **FED)], tmp_path / "out")


def test_distance_sees_a_shuffled_batch_under_a_large_common_offset():
    logits = 1000 + np.random.default_rng(0).normal(size=(4, 100))
    assert distance(logits[::-1], logits, logits) > 1


def test_tensors_that_would_overflow_fp16_stay_fp32(
    tiny_members, calibration_folder, tmp_path, capsys
):
    weights = load_file(tiny_members["resnet"].checkpoint)
    for name in ("layer2.0.bn1.weight", "layer2.0.bn1.bias"):
        weights[name] *= 2e5
    weights["layer2.0.conv2.weight"] /= 2e5
    torch.save(weights, tmp_path / "loud.pth")
    source = replace(tiny_members["resnet"], checkpoint=str(tmp_path / "loud.pth"))

    graph = export(
        [source], tmp_path, precision="fp16", calib=calibration_folder, engines=False
    ).graph("loud", "fp16")

    assert "2 tensors would overflow FP16" in capsys.readouterr().out
    both = graph.macs["layer2.0.conv1"] + graph.macs["layer2.0.conv2"]
    assert graph.mac_shares["fp32"] == pytest.approx(both / sum(graph.macs.values()))
    in_real_fp16 = Interpreter(ir.load(tmp_path / graph.file))(torch.from_numpy(IMAGES)).numpy()
    expected = onnx_logits(tmp_path / "loud.fp32.onnx")
    assert distance(in_real_fp16, expected, expected) < 0.05


def write_loud_under_noise(path, pooling="GlobalAveragePool"):
    """Its first layer amplifies the finest detail, of which clean images have little."""
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
        g (float[N, 3, 224, 224] x) => (float[N, 3] y) {{
            detail = Conv<strides = [8, 8]>(x, w0)  a = Relu(detail)  b = Conv(a, w1)
            c = Conv(b, w2)  d = Conv(c, w3)  e = {pooling}(d)  y = Flatten(e) }}""")
    random, board = np.random.default_rng(0), np.outer([1, -3, 3, -1], [1, -3, 3, -1])
    weights = [2500 * random.normal(size=(16, 3, 1, 1)) * board]
    weights += [random.normal(0, s, (n, 16, 1, 1)) for s, n in ((1e-3, 16), (0.1, 16), (0.1, 3))]
    for i, weight in enumerate(weights):
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight.astype("f4"), f"w{i}"))
    onnx.save(model, path)
    return Source(str(path), mean=(0,), std=(1,))


@pytest.mark.parametrize("photos", [False, True])
def test_what_overflows_only_under_noise_stays_fp32(tmp_path, calibration_folder, photos):
    source = write_loud_under_noise(tmp_path / "m.onnx")
    noisy = torch.from_numpy(corrupt(IMAGES, "gaussian_noise", 5, range(len(IMAGES))))

    def exported(conditions):
        recipe, calib = Recipe("plain", conditions), calibration_folder if photos else None
        made = export([source], tmp_path / "out", calib=calib, recipe=recipe, engines=False)
        return made.members["m"].graphs, Interpreter(ir.load(tmp_path / "out/m.fp16.onnx"))(noisy)

    assert not exported(("clean",))[1].isfinite().all()
    made, logits = exported(Recipe().conditions)
    assert logits.isfinite().all()
    assert "detail" in made["int8" if photos else "fp16"].too_large


def test_overflow_is_looked_for_where_pytorch_cannot_run_the_graph(tmp_path):
    source = write_loud_under_noise(tmp_path / "m.onnx", "GlobalLpPool")
    graph = export([source], tmp_path / "out", engines=False).graph("m", "fp16")
    assert "detail" in graph.too_large


def test_the_architecture_is_part_of_a_members_hash(tiny_members):
    vit = tiny_members["vit"]
    other = replace(vit, options=vit.options | {"num_heads": 4})
    assert load(vit).digest() == load(vit).digest() != load(other).digest()


def test_a_jax_file_gets_the_head_that_timm_would_skip(tmp_path, monkeypatch):
    monkeypatch.setattr(timm.models, "load_checkpoint", lambda *arguments, **options: None)
    np.savez(tmp_path / "in21k.npz", **{"head/bias": np.zeros(21843)})
    np.savez(tmp_path / "headless.npz", **{"embedding/bias": np.zeros(64)})
    assert load(Source("test_vit", str(tmp_path / "in21k.npz"))).classes == 21843
    with pytest.raises(UserError, match="has no head"):
        load(Source("test_vit", str(tmp_path / "headless.npz")))
