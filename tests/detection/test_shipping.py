"""A shipment of detectors gives the boxes that a sweep judged, and `select` chooses among them."""

import json
import shutil

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
import torch
from torchvision.ops import batched_nms

from ensdiv.analysis.join import join
from ensdiv.bench import bench
from ensdiv.build import build_shipment
from ensdiv.compare import compare
from ensdiv.conditions import CLEAN
from ensdiv.errors import UserError
from ensdiv.graph.nodes import Nodes, declared
from ensdiv.options.timing import Settings
from ensdiv.records import Combiner, Run
from ensdiv.records.shipment import Tensor
from ensdiv.report.choice import summary
from ensdiv.select import select
from ensdiv.select.candidates import Part, split
from ensdiv.ship import command, ship
from ensdiv.tasks.detection.metrics.overlap import corners, from_corners
from ensdiv.tasks.detection.ship import graph
from tests.compare.synthetic import timing, write_timings
from tests.detection.test_results import by_pycocotools, imported, results, world

PAIR = {"ensemble": "own+yolov8", "force": True}


def run_nodes(add, *tables):
    """`add` gives a table from these."""
    inputs = [declared(f"x{i}", Tensor("float32", t.shape[1:])) for i, t in enumerate(tables)]
    own = ir.Graph(inputs, [], nodes=[], opset_imports={"": 18}, name="nodes")
    own.outputs.append(add(Nodes(own, {}), inputs))
    model = ir.to_proto(ir.Model(own, ir_version=10)).SerializeToString()
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return session.run(None, {f"x{i}": table for i, table in enumerate(tables)})[0]


def crowd(random, rows):
    """A table of two images, whose boxes lie around a few objects, the surest first."""
    starts = random.random((12, 2)) * 0.6 + 0.05
    boxes = np.hstack([starts, starts + 0.25])[random.integers(12, size=(2, rows))]
    boxes += random.normal(0, 0.02, boxes.shape)
    scores = -np.sort(-(random.random((2, rows)) ** 2))
    return np.dstack([boxes.clip(0, 1), scores, random.integers(3, size=(2, rows))]).astype("f4")


@pytest.mark.parametrize("seed", range(3))
def test_the_graphs_suppression_is_torchvisions(seed):
    tables = crowd(np.random.default_rng(seed), 1000)
    found = run_nodes(lambda op, x: graph.suppressed(op, x[0], 0.6, np.ones(4)), tables)
    for ours, table in zip(found, torch.from_numpy(tables), strict=True):
        table = table[table[:, 4] > 0.01]
        kept = batched_nms(table[:, :4], table[:, 4], table[:, 5], 0.6)[:100]
        np.testing.assert_array_equal(ours[ours[:, 4] > 0], table[kept])


@pytest.mark.parametrize("weights", [(1, 1), (3, 1), (1, 2, 1)])
def test_the_graphs_fusion_is_that_of_ensemble_boxes(weights):
    from ensemble_boxes import weighted_boxes_fusion

    tables = np.split(crowd(np.random.default_rng(0), 100 * len(weights)), len(weights), axis=1)
    shares = np.divide(weights, sum(weights)).tolist()
    found = run_nodes(lambda op, x: graph.fused(op, x, shares), *tables)
    for image, ours in enumerate(found):
        columns = ([table[image, :, own] for table in tables] for own in (slice(4), 4, 5))
        expected = np.column_stack(weighted_boxes_fusion(*columns, list(weights), iou_thr=0.55))
        ours = ours[np.argsort(-ours[:, 4])][: np.count_nonzero(ours[:, 4])]
        np.testing.assert_allclose(ours, expected, atol=1e-5)


@pytest.fixture(scope="module")
def weighted(tmp_path_factory, sweep_scenes):
    combiners = {"own+yolov8": Combiner(weights={"own": 2})}
    how = {"ensembles": [["own", "yolov8"]], "combiners": combiners, "conditions": "clean"}
    return compare(sweep_scenes(tmp_path_factory.mktemp("run"), device="cpu", **how).folder).out


@pytest.mark.parametrize(("members", "variant"), [("own+yolov8", "int8"), ("detr", "fp32")])
def test_a_shipment_has_the_ap_of_its_run(detectors, weighted, scenes, tmp_path, members, variant):
    """The pair's members want bars of two levels, and have their classes in two orders."""
    from bench.detection.shipment import recorded_ap, shipped_ap  # A GPU host lacks pycocotools.

    out = tmp_path / "ship"
    card = ship(detectors, out, ensemble=members, variant=variant, run=weighted, force=True)
    assert card.checked.equal == card.checked.images == 12
    document = json.loads((scenes / "labels.json").read_text())
    for id, thing in enumerate(document["annotations"], 1):
        thing |= {"id": id, "iscrowd": 0, "area": thing["bbox"][2] * thing["bbox"][3]}
    (tmp_path / "l.json").write_text(json.dumps(document))
    found = shipped_ap(out, scenes / "photos", tmp_path / "l.json")
    assert found == pytest.approx(recorded_ap(out, weighted)) and found > 0.5
    threshold = compare(weighted).row(variant, members, "clean", "score_threshold").value
    text = (out / "card.md").read_text("utf-8")
    assert f"score of {threshold:.4g} or more" in text and "exactly 114" in text


@pytest.mark.parametrize("raw", [False, True])
def test_a_sweep_of_it_has_the_boxes_of_its_members_run(
    detectors, weighted, sweep_scenes, scenes, tmp_path, raw
):
    """Labels with their classes in another order give the same matches."""
    ship(detectors, tmp_path, variant="int8", run=weighted, raw=raw, check_images=1, **PAIR)
    document = json.loads((scenes / "labels.json").read_text())
    for thing in (*document["annotations"], *document["categories"]) if raw else ():
        key = "category_id" if "category_id" in thing else "id"
        thing[key] = 10 - thing[key]
    (tmp_path / "l.json").write_text(json.dumps(document))
    how = {"conditions": "clean", "labels": tmp_path / "l.json", "device": "cpu"}
    shipped, members = sweep_scenes(tmp_path / "run", tmp_path, **how), Run.open(weighted)
    rows = [members.info.subjects.index(subject) for subject in shipped.info.subjects]
    ours = np.hstack(shipped.records("int8", CLEAN).scores.boxes.ravel())
    theirs = np.hstack(members.records("int8", CLEAN).scores.boxes[rows].ravel())
    np.testing.assert_allclose(ours["box"], theirs["box"], atol=1e-3)
    np.testing.assert_allclose(ours["score"], theirs["score"], atol=1e-5)
    assert np.array_equal(ours["matched"], theirs["matched"]) and ours["matched"].any()
    assert np.array_equal(ours["label"], 2 - theirs["label"] if raw else theirs["label"])


def test_tensorrt_builds_it_with_fixed_shapes(detectors, weighted, tmp_path):
    pytest.importorskip("tensorrt_rtx")
    ship(detectors, tmp_path, variant="fp32", run=weighted, check_images=1, **PAIR)
    (built,) = build_shipment(tmp_path, max_batch=2).graphs.values()
    model = onnx.shape_inference.infer_shapes(onnx.load(tmp_path / built.file), strict_mode=True)
    shapes = [[d.dim_value for d in o.type.tensor_type.shape.dim[1:]] for o in model.graph.output]
    assert built.engine and shapes == [[100, 4], [100], [100], [], [2, 1000, 6]]


def test_raw_candidates_need_no_top_k(detectors, weighted, tmp_path):
    card = ship(detectors, tmp_path, variant="int8", run=weighted, raw=True, **PAIR)
    assert list(card.graphs[0].outputs) == ["boxes_0", "scores_0", "boxes_1", "scores_1"]
    assert card.checked.equal == 12 and "[2, 1, 0]" in " ".join(card.instructions)
    assert "TopK" not in {node.op_type for node in onnx.load(tmp_path / "ensemble.onnx").graph.node}


@pytest.mark.parametrize(
    ("part", "fault", "said"),
    [
        ("fused", lambda real: lambda op, x, shares: real(op, x[:1], [1]), "`boxes` that does not"),
        ("decoded", lambda real: lambda *a: real(*a[:3], (90, 90)), "does not reproduce own"),
    ],
)
def test_a_wrong_graph_is_refused(detectors, weighted, tmp_path, monkeypatch, part, fault, said):
    monkeypatch.setattr(graph, part, fault(getattr(graph, part)))
    with pytest.raises(UserError, match=said):
        ship(detectors, tmp_path, variant="fp32", run=weighted, **PAIR)


def test_other_boxes_than_the_recorded_ones_are_refused(detectors, weighted, tmp_path, monkeypatch):
    real = command.stages_of

    def reversed_classes(models, combiner, manifest, fit, names, raw):
        return real(models, combiner, manifest, fit, names[::-1], raw)

    monkeypatch.setattr(command, "stages_of", reversed_classes)
    with pytest.raises(UserError, match="does not give what"):
        ship(detectors, tmp_path, variant="fp32", run=weighted, **PAIR)


def test_bench_times_a_member_and_an_ensemble_as_they_ship(detectors, tmp_path):
    quick, pair = Settings(duration="1ms", samples=2, batches=()), [["own", "yolov8"]]
    how = {"variants": "fp32", "device": "cpu", "settings": quick, "ensembles": pair}
    timings = bench(shutil.copytree(detectors, tmp_path / "export"), **how).timings
    joined = {timing.subject for timing in timings if timing.schedule == "one engine"}
    assert joined == {"detr", "own", "yolov8", "own+yolov8"}


def test_select_finds_the_fusion_that_pycocotools_ranks_first(tmp_path):
    """No sweep has fused a in INT8 with b in FP32."""
    from ensemble_boxes import weighted_boxes_fusion

    document, ms = world(80), {"fp32/a": 4, "int8/a": 1, "fp32/b": 3, "int8/b": 2}
    boxes = {name: results(document, seed) for seed, name in enumerate(ms)}
    for own in boxes.values():  # A tie could go either way.
        for box, score in zip(own, np.random.default_rng(len(own)).random(len(own)), strict=True):
            box["score"] -= score / 100
    boxes["int8/b"] = boxes["int8/b"][::3]
    run = imported(tmp_path, document, {f"{name}/clean": own for name, own in boxes.items()})
    write_timings(run, [timing(*name.split("/"), time) for name, time in ms.items()])

    selection = select(run, "4ms", combiner="mean")
    choice, said = selection.choice, " ".join(summary(selection))
    assert "Joint misses, %" in said and "`ensdiv ship` writes was not timed" in said
    assert choice.precisions == {"a": "int8", "b": "fp32"}
    assert len(select(run, "2.5ms").choice.precisions) == 1
    with pytest.raises(UserError, match="Detectors are joined by mean or weighted"):
        select(run, "9ms", combiner="cascade")

    joined = join([run])
    held_out = split(joined, [Part("a", "fp32", "fp32")])[1]
    ids = {100 + int(id) for id in np.array(joined.images.ids)[held_out]}
    fusion, sides = [], np.array([400, 300] * 2)
    for id in ids:
        own = [[b for b in boxes[name] if b["image_id"] == id] for name in ("int8/a", "fp32/b")]
        ends = [corners(np.reshape([b["bbox"] for b in one], (-1, 4))) / sides for one in own]
        ends = [one.clip(0, 1) for one in ends]
        rest = ([[b[key] for b in one] for one in own] for key in ("score", "category_id"))
        for box, score, label in zip(*weighted_boxes_fusion(ends, *rest), strict=True):
            bbox = from_corners(box * sides).tolist()
            fusion.append({"image_id": id, "category_id": label, "bbox": bbox, "score": score})
    document["annotations"] = [a for a in document["annotations"] if a["image_id"] in ids]
    (tmp_path / "half.json").write_text(json.dumps(document))
    expected = by_pycocotools(tmp_path / "half.json", fusion).stats[0]
    assert choice.mean.estimate == pytest.approx(expected, abs=1e-6)
    assert choice.mean.low < expected < choice.mean.high
