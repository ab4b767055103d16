"""Detectors from their files to a verdict."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest
import torch
from PIL import Image
from torchvision.ops import batched_nms

from bench.detection.pairs import cnns
from ensdiv.bench import bench
from ensdiv.build import build
from ensdiv.compare import compare
from ensdiv.conditions import CLEAN, Condition
from ensdiv.data.decode import read_photo
from ensdiv.device import cuda
from ensdiv.errors import UserError
from ensdiv.export import export
from ensdiv.formats.head import Head
from ensdiv.formats.manifest import Manifest, Source
from ensdiv.graph.layers import is_decoding
from ensdiv.members.shrinking import SHRINKING
from ensdiv.native import cpu
from ensdiv.options.timing import Settings
from ensdiv.records import Run
from ensdiv.records.boxes import BOX, flat
from ensdiv.runners.backend import Backend
from ensdiv.tasks.detection.members import Members
from ensdiv.tasks.detection.members.distance import box_distance
from ensdiv.tasks.detection.members.transformers_detr import as_preprocessed, find_detr, load_detr
from ensdiv.tasks.detection.metrics.overlap import corners
from ensdiv.tasks.detection.scores import nms
from ensdiv.tasks.detection.scores.candidates import compaction


def all_boxes(run, variant="fp32", condition=CLEAN):
    return flat(run.records(variant, condition).scores.boxes.ravel(), BOX)[0]


@pytest.mark.parametrize("fit", ["letterbox", "squash"])
def test_each_form_gives_the_drawn_boxes_in_the_photos_own_pixels(sweep_scenes, tmp_path, fit):
    run = sweep_scenes(tmp_path, conditions="clean", fit=fit, device="cpu")
    for variant in ("fp32", "int8"):
        for subject in run.records(variant, CLEAN).scores.boxes:
            for boxes, objects in zip(subject, run.images.truth.objects, strict=True):
                sure = np.sort(boxes[boxes["score"] > 0.3], order="label")
                assert sure["label"].tolist() == objects["label"].tolist()
                assert corners(sure["box"]) == pytest.approx(corners(objects["box"]), abs=3)


def test_a_frame_is_corrupted_once_and_each_member_gets_its_own_bars(
    sweep_scenes, scenes, tmp_path, monkeypatch
):
    seen, load = {}, Backend._load

    def watched(self, folder, manifest, member, precision):
        runner = load(self, folder, manifest, member, precision)
        return lambda x, out: seen.setdefault(member, []).extend(x.copy()) or runner(x, out)

    monkeypatch.setattr(Backend, "_load", watched)
    run = sweep_scenes(tmp_path, variants="fp32", device="cpu", limit=1)

    photo = Image.open(scenes / "photos" / f"{run.images.ids[0]}.png")
    width, height = (round(96 * side / max(photo.size)) for side in photo.size)
    fitted, bars = np.array(photo.resize((width, height), Image.BILINEAR)), np.ones((96, 96), bool)
    bars[:height, :width] = False
    for member, level in {"yolov8": 114, "own": 0}.items():
        clean, faint = seen[member]
        assert (clean[:height, :width] == fitted).all()
        assert (clean[bars] == level).all() and (faint[bars] == level).all()
        assert (faint[~bars] == seen["detr"][1][~bars]).all()
        # Bars of either level would have pulled the mean that the contrast closes in on.
        assert faint[~bars].mean() == pytest.approx(fitted.mean(), abs=6)


def test_decoding_stays_fp32_and_tensorrt_compiles_it(detectors, tmp_path):
    pytest.importorskip("tensorrt_rtx")
    folder = shutil.copytree(detectors, tmp_path / "export")
    built = build(folder, variants="int8", max_batch=2)
    for name in built.members:
        graph = built.graph(name, "int8")
        assert graph.engine.mac_shares["int8"] == pytest.approx(16 / 22)
        nodes = [node for node in ir.load(folder / graph.file).graph if is_decoding(node)]
        halves = [n for n in nodes if n.outputs[0].dtype == ir.DataType.FLOAT16]
        # One cast hands the shrunk pixels to the network.
        assert nodes and [(n.op_type, n.name.startswith(SHRINKING)) for n in halves] in (
            [],
            [("Cast", True)],
        )


def test_a_gpu_gives_the_cpus_records_and_can_be_timed(
    swept, sweep_scenes, detectors, tmp_path, fake_tensorrt, fake_driver, monkeypatch
):
    copy, read_back = cuda.Stream.copy, []

    def noting(stream, target, source):
        if stream == cuda.stream("read-back"):
            read_back.append(source.nbytes / len(source))
        copy(stream, target, source)

    monkeypatch.setattr(cuda.Stream, "copy", noting)
    folder = shutil.copytree(detectors, tmp_path / "export")
    build(folder, variants="fp32", max_batch=2)
    run = sweep_scenes(tmp_path / "run", folder, variants="fp32")
    assert {ran.backend for ran in run.info.variants["fp32"].values()} == {"tensorrt"}
    assert set(read_back) == {24_000}  # bytes for an image and a member, whatever its head
    for condition in (CLEAN, Condition("contrast", 1)):
        ours, theirs = (all_boxes(r, "fp32", condition) for r in (run, swept))
        assert ours["box"] == pytest.approx(theirs["box"], abs=1e-2)
        assert ours["matched"].tolist() == theirs["matched"].tolist()
    quick = Settings(duration="0.01s", samples=3, batches=(2,))
    assert bench(folder, variants="fp32", settings=quick).backend == "tensorrt"


def test_torch_runs_the_same_graphs(swept, sweep_scenes, tmp_path):
    run = sweep_scenes(tmp_path, backend="torch", device="cpu", variants="fp32", conditions="clean")
    assert all_boxes(run)["box"] == pytest.approx(all_boxes(swept)["box"], abs=1e-2)


def test_a_sweep_resumes_and_redoes_what_a_changed_label_touches(
    swept, sweep_scenes, scenes, tmp_path, counted
):
    out = shutil.copytree(swept.folder, tmp_path / "run")
    sweep_scenes(out, device="cpu")
    assert sweep_scenes(out, device="cpu", shard_size=1024).info.shard_size == 5  # the default
    assert not counted

    document = json.loads((scenes / "labels.json").read_text())
    moved = next(a for a in document["annotations"] if a["image_id"] == int(swept.images.ids[0]))
    moved["bbox"][2] = 5
    (tmp_path / "labels.json").write_text(json.dumps(document))
    run = sweep_scenes(out, labels=tmp_path / "labels.json", device="cpu")
    assert set(counted.values()) == {5 * 2}
    assert (all_boxes(run)["object"] >= 0).sum() < (all_boxes(swept)["object"] >= 0).sum()
    with pytest.raises(UserError, match="has other objects or classes"):
        compare([swept.folder, out], tmp_path / "both")


def test_the_command_line_from_a_study_to_the_page(typed, toys, scenes, detectors, tmp_path):
    shutil.copytree(detectors, "engines")
    folder = Path(toys["own"].model).parent
    data = f"--data {scenes}/photos --labels {scenes}/labels.json --conditions clean,fog:1"
    typed(f"sweep engines {data} --group drive --slice weather --until-decided --out run")
    typed("bench engines --duration 0.01s --samples 3")
    said = " ".join(typed("compare run --class-limit Red=5 --svg", status=3).split())
    assert "12 images from 6 groups" in said and "joint" in said and "top-1" not in said
    checks = json.loads(Path("run/verdict.json").read_text())["ensembles"][0]["checks"]
    assert {(c["metric"], c["class_name"]) for c in checks} == {
        *((m, None) for m in ("ap", "recall", "false_alarms", "joint_miss", "kappa")),
        ("recall", "red"),
    }
    assert {c["objects"] for c in checks if c["condition"] == "clean" and c["class_name"]} == {11}
    assert {"weather=rain", "weather=sun"} < {check["condition"] for check in checks}
    page = re.sub(r"<script.*|base64,\S+", "", Path("run/report.html").read_text(), flags=re.DOTALL)
    assert "Latency against" in page and not re.search(
        "[Tt]op-1|KL|disagree|logits were kept", page
    )
    assert "Sweep more images" in typed("select run --budget 9s", status=2)
    assert "does not apply to detectors" in typed("compare run --flip-percent 1", status=2)
    assert "by its name, such as red" in typed("compare run --class-limit 1=5", status=2)

    # The flags and a study's keys mean what the sources did, so no graph is made again.
    said = typed(
        f"export {folder}/own.onnx {folder}/yolov8.onnx --detector YOLOv8 --detector "
        f"own={folder}/head.py:decode --bgr --mean 0 --std 1 --pad own=0 --class-names "
        f"own={folder}/names.txt --precision fp32 --out engines"
    )
    assert said.count("up to date") == 2
    (folder / "study.toml").write_text(
        f'data = "{scenes}/photos"\nlabels = "{scenes}/labels.json"\nconditions = "clean"\n'
        'precision = "fp32"\n[[members]]\nmodel = "own.onnx"\ndetector = "head.py:decode"\n'
        'bgr = true\nmean = [0]\nstd = [1]\npad = 0\nclass_names = "names.txt"\n'
        '[[members]]\nmodel = "yolov8.onnx"\ndetector = "yolov8"\n'
    )
    said = typed(f"run {folder}/study.toml --engines engines", status=3)
    assert said.count("fp32.onnx: up to date") == 2


def test_bench_times_suppression_and_fusion_too(detectors, tmp_path, monkeypatch):
    calls, fused = [], nms.fused
    monkeypatch.setattr(nms, "fused", lambda *a: calls.append(f := fused(*a)) or f)
    quick = Settings(duration="0.01s", samples=3, batches=(), one_engine=False)
    bench(detectors, out=tmp_path / "t.json", variants="fp32", device="cpu", settings=quick)
    assert len(calls) >= 3 * 4 and any(len(boxes.score) for boxes in calls)


@pytest.mark.parametrize(
    ("member", "changes", "said"),
    [
        ("yolov8", {"detector": "yolox"}, r"gives \[batch, 7, 3\], which --detector yolox cannot"),
        ("yolov8", {"detector": "yolo8"}, "Did you mean 'yolov8'"),
        ("yolov8", {"pad": 300}, "--pad from 0 to 255"),
        ("own", {"detector": None, "pad": None, "class_names": None}, "with its --detector"),
        ("own", {"detector": "yolov8"}, "which --detector yolov8 cannot read"),
        ("own", {"detector": None}, "are for detectors"),
        ("own", {"class_names": "two.txt"}, "classes, and .* has 3"),
        ("own", {"mean": None, "std": None}, "normalisation given"),
    ],
)
def test_a_detector_that_is_misdescribed_is_refused(
    toys, tmp_path, monkeypatch, member, changes, said
):
    monkeypatch.chdir(tmp_path)
    Path("two.txt").write_text("red\ngreen\n")
    with pytest.raises(UserError, match=said):
        export([replace(toys[member], **changes)], tmp_path, engines=False)


def test_an_output_that_a_form_leaves_unread_is_refused_unless_others_are_chosen(toys, tmp_path):
    model = ir.load(toys["own"].model)
    ir.external_data.load_to_model(model)
    names = ",".join(value.name for value in model.graph.outputs)
    model.graph.append(ir.node("Neg", model.graph.outputs[:1], outputs=[ir.val("lanes")]))
    model.graph.outputs.append(model.graph[-1].outputs[0])
    model.graph.outputs[-1].type = model.graph.outputs[0].type
    ir.save(model, tmp_path / "own.onnx")
    (tmp_path / "first_two.py").write_text("def decode(outputs, size):\n    return outputs[:2]\n")
    changes = {"model": f"{tmp_path}/own.onnx", "detector": f"{tmp_path}/first_two.py:decode"}
    with pytest.raises(UserError, match=f"also gives lanes, .* --output {names}"):
        Members().load(replace(toys["own"], **changes))
    chosen = Members().load(replace(toys["own"], options={"output": names}, **changes))
    assert "leaving out lanes" in chosen.card.weights


def test_dynamic_sides_take_the_size_in_the_metadata_and_no_guess(toys, tmp_path):
    model, source = (
        ir.load(toys["yolov8"].model),
        replace(toys["yolov8"], model=f"{tmp_path}/m.onnx"),
    )
    ir.external_data.load_to_model(model)
    model.graph.inputs[0].shape = ir.Shape([1, 3, "height", "width"])
    ir.save(model, source.model)
    with pytest.raises(UserError, match="Give its --input-size"):
        Members().load(source)
    model.metadata_props["imgsz"] = "[96, 96]"
    ir.save(model, source.model)
    assert Members().load(source).size == (96, 96)


@pytest.mark.parametrize("name", ["own", "detr"])
def test_a_smaller_detector_gets_antialiased_pixels(toys, name, monkeypatch):
    member, seen = Members().load(toys[name]), []
    height, width = member.size
    frame = np.random.default_rng(0).integers(0, 256, (3 * height, 3 * width, 3), np.uint8)
    prepared = member._prepared
    monkeypatch.setattr(member, "_prepared", lambda x: seen.append(prepared(x)) or seen[-1])

    member(torch.from_numpy(frame[None]))

    alone = np.array(Image.fromarray(frame).resize((width, height), Image.BILINEAR))
    assert np.abs(seen[0] - prepared(torch.from_numpy(alone[None]))).max() < 1.5 / 255


def test_a_folder_of_a_detr_states_its_input(tmp_path):
    with pytest.raises(UserError, match="Give --input-size"):
        as_preprocessed(Source(str(tmp_path)))
    config = {"size": {"shortest_edge": 480}, "image_mean": [0.5] * 3, "image_std": [0.2] * 3}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(config))
    source = as_preprocessed(Source(str(tmp_path)))
    assert (source.size, source.mean, source.std) == ((480, 480), (0.5,) * 3, (0.2,) * 3)


def test_what_cannot_be_judged_is_refused(toys, sweep_scenes, scenes, tmp_path):
    with pytest.raises(UserError, match=r"is a detector, and resnet18.a1_in1k is not"):
        export([toys["own"], "resnet18.a1_in1k"], tmp_path)
    with pytest.raises(UserError, match="A crop would cut"):
        sweep_scenes(tmp_path, fit="crop")
    with pytest.raises(UserError, match="Give --labels"):
        sweep_scenes(tmp_path, labels=None)
    (tmp_path / "l.json").write_text((scenes / "labels.json").read_text().replace("red", "pink"))
    with pytest.raises(UserError, match="such as 'pink', are not among those of own"):
        sweep_scenes(tmp_path, labels=tmp_path / "l.json")


def test_labels_that_are_off_by_one_are_named_and_cannot_pass(sweep_scenes, scenes, tmp_path):
    document = json.loads((scenes / "labels.json").read_text())
    document["annotations"] = [
        a | {"category_id": {3: 5, 5: 9}[a["category_id"]]}
        for a in document["annotations"]
        if a["category_id"] != 9
    ]
    (tmp_path / "l.json").write_text(json.dumps(document))
    run = sweep_scenes(tmp_path / "run", labels=tmp_path / "l.json", conditions="clean")
    assert "off by one" in compare(run.folder).at_chance[0]


def test_outputs_that_are_not_finite_stop_the_sweep(sweep_scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(Backend, "_load", lambda *a: lambda x, out: out.fill(np.nan))
    with pytest.raises(UserError, match="detr in fp32 gave outputs that are not finite"):
        sweep_scenes(tmp_path, device="cpu")


@pytest.mark.parametrize("seed", range(3))
def test_suppression_is_torchvisions(seed):
    random, head = np.random.default_rng(seed), Head("", 300, 3, None, 0, 0.5)
    starts = random.random((4, 300, 2), "f4") / 2
    boxes = np.concatenate([starts, starts + 0.1 + random.random((4, 300, 2), "f4") / 2], 2)
    scores = random.random((4, 300, 3), "f4") ** (3 + 20 * seed)
    rows = np.hstack([boxes.reshape(4, -1), scores.reshape(4, -1)])
    found = nms.suppressed(cpu.run(compaction(head, np.arange(3)), rows), head)
    for image in range(4):
        place, label = np.nonzero(scores[image] > 0.01)
        own = boxes[image, place], scores[image, place, label], label
        kept = batched_nms(*map(torch.from_numpy, own), 0.5)[:100]
        assert found.box[found.image == image].tolist() == own[0][kept].tolist()


def test_the_distance_counts_what_would_change_a_detection():
    row = torch.tensor([[0.2, 0.2, 0.4, 0.4, 0.5, 0.5, 0.9, 0.9, 0.8, 0.001]])

    def after(place, change):
        return float(box_distance(2, [row], [row + change * torch.eye(10)[place]]))

    assert after(0, 0) == after(4, 0.1) == 0  # No one sees the box of a faint candidate.
    assert after(9, 0.01) < after(8, -0.1) < after(8, -0.5) and after(0, 0.01) < after(0, 0.05)


def test_a_detr_computes_what_transformers_does(tmp_path):
    transformers = pytest.importorskip("transformers")
    try:
        files = find_detr("facebook/detr-resnet-50")
    except UserError as error:
        pytest.skip(str(error))
    theirs = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    pixels = torch.randn(2, 3, 96, 128, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        (logits, boxes), expected = load_detr(*files)(pixels), theirs.eval()(pixels)
    assert (logits - expected.logits).abs().max() < 1e-2
    assert (boxes - expected.pred_boxes).abs().max() < 1e-3
    assert Source("facebook/detr-resnet-50").form == "detr"


def test_real_yolox_equals_a_plain_loop_and_nanodet_finds_objects(coco_photos, tmp_path):
    from ensdiv.sweep import sweep

    file = coco_photos / "models" / "yolox_nano.onnx"
    export(cnns(coco_photos), tmp_path, precision="fp32", engines=False)
    how = {"labels": coco_photos / "instances.json", "conditions": "clean", "limit": 12}
    sweep(tmp_path, coco_photos / "eval", tmp_path / "run", device="cpu", **how)
    run, comparison = Run.open(tmp_path / "run"), compare(tmp_path / "run")
    assert all(comparison.row("fp32", s, "clean", "ap").value > 0.2 for s in run.info.subjects)

    path = coco_photos / "eval" / f"{run.images.ids[0]}.jpg"
    size, frame = Image.open(path).size, read_photo(path, Manifest.open(tmp_path).frame)
    width, height = (round(416 * side / max(size)) for side in size)
    frame[height:], frame[:, width:] = 114, 114
    x = frame[None, ..., ::-1].transpose(0, 3, 1, 2).astype("f4")
    ((rows,),) = onnxruntime.InferenceSession(file).run(None, {"images": x})
    cell, label = np.unravel_index((rows[:, 4:5] * rows[:, 5:]).argmax(), (len(rows), 80))
    stride, first = next((s, n) for s, n in [(32, 3380), (16, 2704), (8, 0)] if cell >= n)
    centre = (rows[cell, :2] + divmod(cell - first, 416 // stride)[::-1]) * stride
    half = np.exp(rows[cell, 2:4]) * stride / 2
    expected = (np.array([centre - half, centre + half]) * size / (width, height)).clip(0, size)
    best = run.records("fp32", CLEAN).scores.boxes[1, 0][0]
    assert best["label"] == label
    assert corners(best["box"]) == pytest.approx(expected.ravel(), abs=0.05)
