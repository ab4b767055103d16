"""A sweep's FP32 logits are those of the user's own loop, whatever the model takes."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
import timm
import torch
from PIL import Image
from timm.data import create_transform
from torch import nn
from torchvision import transforms
from typer.testing import CliRunner

from bench.synthetic import randomise
from ensdiv.bench import Settings, bench
from ensdiv.build import build
from ensdiv.cli import app
from ensdiv.compare import compare
from ensdiv.conditions import CLEAN, Condition
from ensdiv.corruptions.folder import write_folder
from ensdiv.errors import UserError
from ensdiv.export import export
from ensdiv.formats.frame import Frame
from ensdiv.formats.manifest import Manifest, Source
from ensdiv.graph.probe import distance, read_probe, synthetic_images
from ensdiv.options.recipe import Recipe
from ensdiv.study import read_study
from ensdiv.sweep import sweep

MEAN, STD = (0.4, 0.5, 0.6), (0.2, 0.3, 0.25)
FP32 = {"precision": "fp32", "engines": False}
CLEAN_ON_CPU = {"conditions": "clean", "device": "cpu"}


@pytest.fixture(autouse=True)
def in_a_folder_with_photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sizes = [(96, 96), (128, 256), (62, 30), (101, 333), (97, 96), (40, 75)]
    for i, size in enumerate(sizes):
        Path(f"photos/{i % 3}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(synthetic_images(1, i, size)[0]).save(f"photos/{i % 3}/{i}.png")


def assert_as_own_loop(run, transform, model, member=0):
    photos = [Image.open(f"photos/{id}.png") for id in run.images.ids]
    with torch.no_grad():
        own = np.concatenate([model(transform(photo)[None]) for photo in photos])
    ours = run.logits("fp32", CLEAN).values[member]
    assert np.array_equal(ours.argmax(1), own.argmax(1))
    assert distance(ours, own, own) < 2e-4  # One level in a few pixels is ten times this.


def normalised(*steps, mean=MEAN, std=STD):
    return transforms.Compose([*steps, transforms.ToTensor(), transforms.Normalize(mean, std)])


def as_it_is(path):
    session = ort.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda x: session.run(None, {"x": np.ascontiguousarray(x)})[0]


def write_cnn(path, shape, kind="float", classes=3, rows=-1):
    """It reads every pixel. `shape` lacks the batch, and has its channels first or last."""
    first = shape[0] in (1, 3)
    order = "0, 1, 2, 3" if first else "0, 3, 1, 2"
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
        g ({kind}[1, {", ".join(map(str, shape))}] x) => (float[1, {classes}] y) {{
            turned = Transpose<perm = [{order}]>(x)  a = Cast<to = 1>(turned)
            b = Conv<strides = [4, 4]>(a, w1)  c = Relu(b)  d = Conv(c, w2)  e = Relu(d)
            f = GlobalAveragePool(e)  rows = Constant<value = int64[2] {{{rows}, 16}}>()
            h = Reshape(f, rows)  y = MatMul(h, w3) }}""")
    random = np.random.default_rng(0)
    shapes = {"w1": (16, shape[0 if first else 2], 4, 4), "w2": (16, 16, 1, 1), "w3": (16, classes)}
    for name, dims in shapes.items():
        weight = random.normal(0, 0.1, dims).astype("f4")
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    onnx.save(model, path)
    return path


def test_a_cnn_checkpoint_trained_at_96(capsys):
    torch.manual_seed(0)
    net = randomise(timm.create_model("test_resnet", num_classes=3))
    torch.save({"state_dict": {f"model.{k}": v for k, v in net.state_dict().items()}}, "best.ckpt")
    flags = "--input-size 96 --name 'my net' --family 'my net=Mine' --precision fp32"
    flags += " --mean 0.4,0.5,0.6 --std 0.2,0.3,0.25 --out 'an export'"

    done = CliRunner().invoke(app, f"export test_resnet=best.ckpt {flags}", catch_exceptions=False)

    assert "96x96 RGB, mean 0.4,0.5,0.6" in done.output and "prefix 'model.'" in done.output
    member = Manifest.open(Path("an export")).members["my net"]
    assert member.family == "Mine"
    assert member.graphs["fp32"].engine or "ensdiv build 'an export'" in done.output
    graph = onnx.load("an export/my--net.fp32.onnx").graph
    assert "Resize" not in {node.op_type for node in graph.node}
    for backend in ("onnxruntime", "torch"):
        run = sweep("an export", "photos", backend, backend=backend, **CLEAN_ON_CPU)
        assert_as_own_loop(run, normalised(transforms.Resize((96, 96))), net)
    run = sweep("an export", "photos", "cropped", crop_pct=0.875, **CLEAN_ON_CPU)
    assert_as_own_loop(run, normalised(transforms.Resize(109), transforms.CenterCrop(96)), net)


def test_a_grey_vit_with_img_size_96_and_timms_transform():
    torch.manual_seed(0)
    net = randomise(timm.create_model("test_vit", num_classes=3, img_size=96, depth=1, in_chans=1))
    torch.save(net.state_dict(), "vit.pth")
    Path("study.toml").write_text("""crop_pct = 0.9\ninterpolation = "bicubic"\n[[members]]
        model = "test_vit"\ncheckpoint = "vit.pth"\nmean = [0.4]\nstd = [0.3]
        options = {img_size = 96, depth = 1}""")
    study = read_study("study.toml")

    export(study.members, "export", crop_pct=0.9, interpolation="bicubic", **FP32)

    fit = create_transform(96, crop_pct=0.9, interpolation="bicubic").transforms[:2]
    own = normalised(*fit, transforms.Grayscale(), mean=0.4, std=0.3)
    assert_as_own_loop(sweep("export", "photos", "run", **CLEAN_ON_CPU), own, net)


def test_a_checkpoint_may_take_bgr():
    from ensdiv.tasks.classification.members.classifier import load

    net = randomise(timm.create_model("test_vit", num_classes=3, img_size=(64, 32)))
    torch.save(net.state_dict(), "vit.pth")
    given = {"mean": MEAN, "std": STD, "input_size": "64x32"}
    rgb, bgr = (load(Source("test_vit", "vit.pth", bgr=flag, **given)) for flag in (False, True))
    images = torch.from_numpy(synthetic_images(2, size=(64, 32)))
    assert torch.equal(bgr(images), rgb(images.flip(3))) and bgr.digest() != rgb.digest()


@pytest.mark.parametrize("crop_pct", [None, 1])
def test_a_wide_onnx_keeps_its_sides(crop_pct):
    path = write_cnn("wide.onnx", (3, 128, 256))
    export([Source(path, mean=MEAN, std=STD)], "export", **FP32)
    run = sweep("export", "photos", "run", crop_pct=crop_pct, **CLEAN_ON_CPU)
    assert_as_own_loop(run, normalised(transforms.Resize((128, 256))), as_it_is(path))


@pytest.mark.parametrize("kind", ["uint8", "float"])
@pytest.mark.parametrize(
    ("shape", "bgr"),
    [((40, 56, 3), True), ((3, 40, 56), False), ((1, 40, 56), False), (("h", "w", 1), False)],
)
def test_each_kind_of_onnx_input(kind, shape, bgr):
    path, grey = write_cnn("mine.onnx", shape, kind, rows=1), 1 in shape
    mean, std = (MEAN[:1], STD[:1]) if grey else (MEAN, STD)

    def own(photo):
        photo = photo.resize((56, 40), Image.Resampling.BILINEAR)
        x = np.asarray(photo.convert("L"))[..., None] if grey else np.asarray(photo)
        x = x[..., ::-1] if bgr else x
        x = x if kind == "uint8" else ((x / 255 - mean) / std).astype("f4")
        return x.transpose(2, 0, 1) if shape[0] in (1, 3) else x

    source = Source(path, mean=mean, std=std, bgr=bgr, input_size="40x56")
    graphs = export([source], "export", engines=False).members["mine"].graphs

    assert not graphs["fp32"].problems and not graphs["fp16"].problems
    assert_as_own_loop(sweep("export", "photos", "run", **CLEAN_ON_CPU), own, as_it_is(path))


class SequenceFirst(nn.Module):
    """PyTorch's own attention, as in torchvision's ViT, merges the batch with other axes."""

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Conv2d(3, 16, 16, 16), nn.Linear(16, 3)
        self.token = nn.Parameter(torch.randn(1, 1, 16))
        self.attention = nn.MultiheadAttention(16, 2, batch_first=True)

    def forward(self, x):
        x = self.embed(x).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(len(x), -1, -1), x], 1)
        return self.head((x + self.attention(x, x, x, need_weights=False)[0])[:, 0])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("maker", ["timm", "torch"])
def test_a_vit_that_was_traced_at_batch_1(maker):
    torch.manual_seed(0)
    vit = timm.create_model("test_vit", num_classes=3, img_size=(64, 32), depth=1)
    net = randomise(vit if maker == "timm" else SequenceFirst())
    torch.onnx.export(net, (torch.zeros(1, 3, 64, 32),), "vit.onnx", dynamo=False)

    export([Source("vit.onnx", mean=MEAN, std=STD)], "export", engines=False)

    run = sweep("export", "photos", "run", batch=4, **CLEAN_ON_CPU)
    assert_as_own_loop(run, normalised(transforms.Resize((64, 32))), net)


def test_members_share_the_largest_frame_and_the_report_says_what_each_takes():
    sizes = {"large": (48, 64, 3), "small": (3, 32, 32), "any": ("h", "w", 3)}
    members = [write_cnn(f"{name}.onnx", shape, "uint8") for name, shape in sizes.items()]

    with pytest.raises(UserError, match=r"what input any was trained on.* its --input-size"):
        export(members, "export")
    members[2] = Source(members[2], input_size="48x64")
    manifest = export(members, "export", engines=False)

    assert manifest.frame == Frame((48, 64)) and manifest.members["any"].card.size == (48, 64)
    run = sweep("export", "photos", "run", conditions="clean,fog:1", device="cpu")
    own = transforms.Compose([transforms.Resize((48, 64)), np.asarray])
    assert_as_own_loop(run, own, as_it_is("large.onnx"), member=1)
    compare("run")
    page = Path("run/report.html").read_text()
    assert "squash to 48x64 bilinear, then resized to 32x32 in its graph, with anti" in page
    assert "the fit (--fit" in page
    bench("export", "photos", device="cpu", settings=Settings("1ms", samples=2))


def test_an_engine_takes_the_frame():
    pytest.importorskip("tensorrt_rtx")
    export([write_cnn("grey.onnx", (1, 40, 56), "uint8", rows=1)], "export", engines=False)
    assert build("export", variants="fp16").graph("grey", "fp16").engine


def test_a_gpu_gives_the_cpus_records(fake_tensorrt, fake_driver, assert_same_records):
    export([write_cnn("mine.onnx", (40, 56, 3), "uint8", classes=1000)], "export", **FP32)
    Path("map.txt").write_text("\n".join(map(str, range(1000))))
    for backend, device in ("tensorrt", "cuda"), ("onnxruntime", "cpu"):
        how = {"backend": backend, "device": device, "class_map": "map.txt"}
        sweep("export", "photos", device, conditions="clean,contrast:3", **how)
    assert_same_records("cpu", "cuda", 1e-4)


def test_calibration_has_the_exports_fit_and_a_sweep_with_another_says_so(capsys):
    path = write_cnn("mine.onnx", (40, 56, 3), "uint8")
    shutil.copytree("photos/0", "calibration")
    how = {"calib": "calibration", "precision": "int8", "engines": False}
    how["recipe"] = Recipe(conditions=("clean", "fog:1"), max_kl=9, max_worst_kl=9)
    before = export([path], "export", **how).graph("mine", "int8")

    after = export([path], "export", fit="letterbox", **how).graph("mine", "int8")

    assert before.sha256 != after.sha256 and "calibrated again" in capsys.readouterr().out
    photos = read_probe(Path("export", after.file))[0][:2]
    assert [photo[:, 0].any() and photo[0].any() for photo in photos] == [False, False]
    for fit, told in (None, False), ("letterbox", False), ("squash", True):
        notes = sweep("export", "photos", "run", fit=fit, **CLEAN_ON_CPU).info.notes
        assert any("calibration photos had letterbox" in note for note in notes) == told


def test_corrupted_files_of_the_frame_are_the_generated_images():
    export([write_cnn("mine.onnx", (40, 56, 3), "uint8")], "export", fit="letterbox", **FP32)
    write_folder("photos", "files", "fog:2", input_size="40x56", fit="letterbox")
    write_folder("photos", "squashed", "fog:2", input_size="40x56")
    write_folder("photos", "usual", "fog:2")

    def swept(files):
        return sweep("export", "photos", f"{files}-run", conditions="fog:2", imagenet_c=files)

    read, generated = swept("files"), swept(None)
    assert np.array_equal(
        *(r.logits("fp32", Condition("fog", 2)).values for r in (read, generated))
    )
    assert not read.info.notes and "made with squash" in swept("squashed").info.notes[0]
    with pytest.raises(UserError, match="is 224x224, but the frame is 40x56"):
        swept("usual")
    with pytest.raises(UserError, match="generated with frame letterbox"):
        write_folder("photos", "files", "fog:3", input_size="40x56")


def test_large_frames_have_shards_of_bounded_bytes():
    export([write_cnn("mine.onnx", (600, 800, 3), "uint8")], "export", **FP32)
    assert sweep("export", "photos", "run", limit=1, **CLEAN_ON_CPU).info.shard_size == 128
    for size in [(32, 32), (224, 224), (384, 384), (1080, 1920), (4096, 4096)]:
        count = Frame(size).at_most(1024)
        assert count == 1024 or 154e6 < count * np.prod(size) * 3 < 309e6


def test_an_earlier_export_of_another_size_is_swept_as_it_was_and_corrected_aloud(capsys):
    source = Source(write_cnn("mine.onnx", (3, 96, 96)), mean=MEAN, std=STD)
    with pytest.MonkeyPatch.context() as earlier:
        earlier.setattr("ensdiv.export.command.choose_frame", lambda *_: Frame())
        export([source], "export", **FP32)
    stored = json.loads(Path("export/manifest.json").read_text())
    stored["format"] = 1
    del stored["frame"], stored["members"]["mine"]["card"]
    Path("export/manifest.json").write_text(json.dumps(stored))

    assert sweep("export", "photos", "run", **CLEAN_ON_CPU).info.preprocessing.endswith("224")
    assert "An earlier ensdiv exported mine" in capsys.readouterr().out
    export([source], "export", **FP32)
    assert "The frame was 224x224 and is now 96x96" in capsys.readouterr().out
    run = sweep("export", "photos", "run", **CLEAN_ON_CPU)
    assert_as_own_loop(run, normalised(transforms.Resize((96, 96))), as_it_is("mine.onnx"))


def test_mistakes():
    def written(name, signature, body):
        text = f'<ir_version: 8, opset_import: ["": 17]> g {signature} {{ {body} }}'
        onnx.save(onnx.parser.parse_model(text), name)
        return name

    takes, cast = "(uint8[1, 3, 40, 40] x) => ", "a = Cast<to = 1>(x) "
    segmenter = written("a.onnx", takes + "(float[1, 3, 40, 40] a)", cast)
    detector = written("b.onnx", takes + "(float[1] a, float[1] b)", cast + "b = Relu(a)")
    pooled = "b = ReduceMean<axes = [0, 2, 3]>(a)  y = Flatten(b)"
    mixing = written("c.onnx", takes + "(float[1, 3] y)", cast + pooled)
    small = write_cnn("small.onnx", (28, 28, 1), "uint8")
    for member, options, message in [
        (segmenter, {}, "is a segmenter"),
        (detector, {}, "has 2 outputs"),
        (mixing, {}, "dynamic batch"),
        (Source(small, input_size=96), {}, "takes 28x28, height first, and not 96x96"),
        (small, {"calib": "photos"}, "need 32 pixels a side. Calibrate with"),
    ]:
        with pytest.raises(UserError, match=message):
            export([member], "export", engines=False, **options)
        assert not Path("export").exists()
    export([small], "export", **FP32)
    with pytest.raises(UserError, match=r"The frame is 28x28, .* --conditions clean"):
        sweep("export", "photos", "run")
    assert len(sweep("export", "photos", "run", **CLEAN_ON_CPU).images) == 6
