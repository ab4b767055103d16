"""Labels and result files, and the figures from them beside pycocotools and ensemble-boxes."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from bench.detection.intervals import rates
from bench.detection.made_up import made_up
from ensdiv.compare import compare
from ensdiv.conditions import CLEAN, MAIN_CORRUPTIONS
from ensdiv.data.columns import Columns
from ensdiv.errors import UserError
from ensdiv.importing import import_logits
from ensdiv.records.boxes import Boxes
from ensdiv.tasks.detection.labels.objects import label_objects
from ensdiv.tasks.detection.metrics.overlap import corners
from ensdiv.tasks.detection.report import outlined
from ensdiv.tasks.detection.scores.fusion import fused

CATEGORIES = {1: "person", 2: "bicycle", 4: "car", 7: "unseen"}


def world(images, seed=0):
    """With crowds, objects that overlap, and images that hold nothing."""
    random, annotations = np.random.default_rng(seed), []
    for image in range(images):
        for _ in range(random.integers(0, 7)):
            box = [*random.uniform(0, 150, 2), *random.uniform(10, 150, 2)]
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": 100 + image,
                    "category_id": int(random.choice([1, 2, 4])),
                    "bbox": box,
                    "area": box[2] * box[3],
                    "iscrowd": int(random.random() < 0.1),
                }
            )
    return {
        "info": {},
        "images": [
            {"id": 100 + i, "file_name": f"{i}.jpg", "height": 300, "width": 400}
            for i in range(images)
        ],
        "annotations": annotations,
        "categories": [{"id": id, "name": name} for id, name in CATEGORIES.items()],
    }


def results(document, seed):
    """Scores have two digits, so that many tie."""
    random, found = np.random.default_rng(seed), []
    for a in document["annotations"]:
        for noise in [3] * (random.random() < 0.7) + [12] * random.integers(3):
            box = np.abs(a["bbox"] + random.normal(0, noise, 4)).tolist()
            id = a["category_id"] if random.random() < 0.9 else int(random.choice([*CATEGORIES]))
            score = round(random.uniform(0.02, 1 if noise == 3 else 0.6), 2)
            found.append(
                {"image_id": a["image_id"], "category_id": id, "bbox": box, "score": score}
            )
    return found


def imported(folder, document, files, **options):
    for name, boxes in files.items():
        (path := folder / "results" / f"{name}.json").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(boxes))
    (folder / "labels.json").write_text(json.dumps(document))
    labels = folder / "labels.json"
    options = {"labels": labels, "independent": True} | options
    return import_logits(folder / "results", folder / "run", **options).run.folder


def test_a_table_of_boxes_is_added_as_its_result_file_would_be(tmp_path):
    document = world(8)
    boxes = results(document, 0)
    folder = imported(tmp_path, document, {"fp32/a/clean": boxes})
    pq.write_table(pa.Table.from_pylist(boxes), tmp_path / "clean.parquet")
    how = {"variant": "int8", "member": "a", "labels": tmp_path / "labels.json"}
    run = import_logits(tmp_path / "clean.parquet", folder, **how).run
    ours, theirs = (np.hstack(run.records(v, CLEAN).scores.boxes[0]) for v in ("int8", "fp32"))
    assert len(ours) == len(boxes) and np.array_equal(ours, theirs)


def by_pycocotools(labels, boxes):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    truth = COCO(labels)
    evaluation = COCOeval(truth, truth.loadRes([dict(box) for box in boxes]), "bbox")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    return evaluation


@pytest.mark.parametrize("seed", range(3))
def test_the_figures_follow_from_pycocotools_matches(tmp_path, seed):
    document = world(60, seed)
    names = ("fp32/a", "fp32/b", "int8/a", "int8/b")
    files = {f"{name}/clean": results(document, 10 * seed + i) for i, name in enumerate(names)}
    comparison = compare(imported(tmp_path, document, files), limits={"score_threshold": 0.295})

    def ours(variant, subject, metric):
        return comparison.row(variant, subject, "clean", metric).value

    objects, found = [a for a in document["annotations"] if not a["iscrowd"]], {}
    for name in names:
        theirs, key = (
            by_pycocotools(tmp_path / "labels.json", files[f"{name}/clean"]),
            name.split("/"),
        )
        assert [ours(*key, "ap"), ours(*key, "ap50")] == pytest.approx(theirs.stats[:2], abs=1e-9)
        sure = [
            match
            for image in filter(None, theirs.evalImgs)
            if image["aRng"] == theirs.params.areaRng[0]
            for match, score, crowd in zip(
                image["dtMatches"][0], image["dtScores"], image["dtIgnore"][0], strict=True
            )
            if score >= 0.295 and not crowd
        ]
        found[name] = np.isin([a["id"] for a in objects], sure)
        assert ours(*key, "recall") == pytest.approx(found[name].mean())
        assert ours(*key, "false_alarms") == pytest.approx(sure.count(0) / 60)

    a, b, later = found["fp32/a"], found["fp32/b"], found["int8/a"]
    assert ours("int8", "a", "objects_lost") == pytest.approx((a & ~later).mean())
    assert ours("int8", "a", "objects_gained") == pytest.approx((~a & later).mean())
    assert ours("fp32", "a+b", "joint_miss") == pytest.approx((~a & ~b).mean())
    assert ours("fp32", "a+b", "joint_miss_if_independent") == pytest.approx(
        (~a).mean() * (~b).mean()
    )
    from sklearn.metrics import cohen_kappa_score

    size, chance = np.digitize([o["area"] for o in objects], [32**2, 96**2]), 0
    for i, name in enumerate(("small", "medium", "large")):
        x, y = a[size == i], b[size == i]
        assert ours("fp32", "a+b", f"kappa_{name}") == pytest.approx(cohen_kappa_score(x, y))
        chance += len(x) * (x.mean() * (1 - y.mean()) + y.mean() * (1 - x.mean()))
    assert ours("fp32", "a+b", "kappa") == pytest.approx(1 - (a ^ b).sum() / chance)


@pytest.mark.parametrize("members", [2, 3])
def test_fusion_is_that_of_ensemble_boxes(members):
    weighted_boxes_fusion = pytest.importorskip("ensemble_boxes").weighted_boxes_fusion
    random = np.random.default_rng(members)
    own = [
        Boxes(
            random.integers(5, size=200),
            np.hstack([random.uniform(0, 40, (200, 2)), random.uniform(30, 70, (200, 2))]),
            random.random(200),
            random.integers(3, size=200),
        )
        for _ in range(members)
    ]
    found = fused(own, np.full((5, 2), 100))
    for image in range(5):
        each, ours = [b[b.image == image] for b in own], found[found.image == image]
        given = [corners(b.box).clip(0, 100) / 100 for b in each]
        boxes, scores, labels = weighted_boxes_fusion(
            given, [b.score for b in each], [b.label for b in each], iou_thr=0.55
        )
        ours = ours[np.argsort(-ours.score)]
        assert len(boxes) < sum(len(b.score) for b in each)
        assert corners(ours.box) / 100 == pytest.approx(boxes, abs=1e-6)
        assert ours.score == pytest.approx(scores, abs=1e-6)
        assert ours.label.tolist() == labels.tolist()


def test_shared_false_alarms_and_the_threshold_that_fp32_fixes(tmp_path):
    document = world(1) | {"annotations": []}
    boxes = [[50.0 * i, 0, 40, 40] for i in range(6)]
    document["annotations"] = [{"image_id": 100, "category_id": 1, "bbox": b} for b in boxes[:3]]

    def at(*places, scale=1.0):
        scores = zip(places, (0.9, 0.7, 0.5, 0.1), strict=True)
        return [
            {"image_id": 100, "category_id": 1, "bbox": boxes[i], "score": s * scale}
            for i, s in scores
        ]

    files = {"fp32/a/clean": at(0, 3, 4, 1), "fp32/b/clean": at(0, 1, 3, 2)}
    files |= {"int8/a/clean": at(0, 3, 4, 1), "int8/b/clean": at(0, 1, 3, 2, scale=0.4)}
    row = compare(imported(tmp_path, document, files)).row
    assert row("fp32", "a+b", "clean", "shared_false_alarms").value == pytest.approx(2 / 3)
    assert row("int8", "b", "clean", "score_threshold").value == pytest.approx(0.3)
    assert row("int8", "b", "clean", "ap").change.estimate == 0
    assert row("int8", "b", "clean", "recall").change.estimate == pytest.approx(-1 / 3)


def test_a_confusion_counts_the_boxes_that_recall_does(tmp_path):
    """INT8 finds the people as FP32 does, and a faint bicycle on each car in place of the car."""
    document = world(60)
    document["annotations"] = [
        {"image_id": image["id"], "category_id": id, "bbox": [80 * id, 10, 50, 50]}
        for image in document["images"]
        for id in (1, 4)
    ]
    right = [thing | {"score": 0.9} for thing in document["annotations"]]
    faint = {"category_id": 2, "score": 0.3}
    wrong = [box | faint if box["category_id"] == 4 else box for box in right]
    run = imported(tmp_path, document, {"fp32/a/clean": right, "int8/a/clean": wrong})
    for given, share in (({}, 0), ({"score_threshold": 0.2}, 1), ({"score_threshold": 0.4}, 0)):
        comparison = compare(run, limits={"confusions": {"car:bicycle": 10}} | given)
        checks = json.loads((run / "verdict.json").read_text())["ensembles"][0]["checks"]
        assert [check["value"] for check in checks if check["metric"] == "confusion"] == [share]
        assert comparison.confusions[0].taken_for == {2: {1 if share else -1: 60}}


def test_mpc_and_rpc_need_the_whole_grid(tmp_path):
    document = world(6)
    grid = [f"{name}-{severity}" for name in MAIN_CORRUPTIONS for severity in range(1, 6)]
    files = {
        f"fp32/a/{c}": results(document, i) for i, c in enumerate(["clean", "spatter-1", *grid])
    }
    row = compare(run := imported(tmp_path, document, files)).row
    mean = np.mean([row("fp32", "a", c.replace("-", ":"), "ap").value for c in grid])
    assert row("fp32", "a", "mean_main", "mpc").value == pytest.approx(mean)
    clean = row("fp32", "a", "clean", "ap").value
    assert row("fp32", "a", "mean_main", "rpc").value == pytest.approx(mean / clean)
    assert compare(run, conditions="clean,fog").row("fp32", "a", "mean_main", "mpc") is None


def nudged(boxes):
    return [box | {"score": box["score"] * 0.9999} for box in boxes]


@pytest.mark.parametrize(
    ("change", "verdict", "metrics"),
    [
        (lambda boxes: nudged(boxes), "pass", set()),
        (lambda boxes: boxes, "inconclusive", set()),
        (lambda boxes: [b for b in nudged(boxes) if b["category_id"] != 1], "fail", {"recall"}),
        (lambda boxes: [], "fail", {"member_ap", "member_recall", "joint_miss"}),
        (lambda bs: nudged(bs) + [b | {"category_id": 7} for b in bs], "fail", {"false_alarms"}),
    ],
)
def test_the_verdict(tmp_path, change, verdict, metrics):
    document = world(2500 if verdict == "pass" else 300)
    boxes = {member: results(document, seed) for seed, member in enumerate("ab")}
    files = {f"fp32/{member}/clean": own for member, own in boxes.items()}
    files |= {"int8/a/clean": nudged(boxes["a"]), "int8/b/clean": change(boxes["b"])}
    comparison = compare(imported(tmp_path, document, files))
    failed = {c.rule.metric for c in comparison.judgements[0].checks if c.verdict == "fail"}
    assert comparison.verdict == verdict and failed >= metrics
    assert ("bit for bit" in " ".join(comparison.missing)) == (verdict == "inconclusive")
    if "member_ap" in metrics:
        assert (
            json.loads((comparison.out / "verdict.json").read_text())["ensembles"][0]["blame"]
            == "b"
        )


def test_intervals_are_by_group_and_hold_the_truth():
    found = rates(made_up(8000, 3, 4, loss=0.5), groups=120, longest=6, trials=60)
    assert all(r["covered"] >= 0.93 and r["false_pass"] <= 0.05 for r in found.values()), found


def test_the_page_outlines_the_newly_missed_objects(tmp_path, scenes):
    import re

    document = json.loads((scenes / "labels.json").read_text())
    right = [a | {"score": 0.9} for a in document["annotations"]]
    files = {"fp32/a/clean": right, "int8/a/clean": right[1:]}
    comparison = compare(imported(tmp_path, document, files, data=scenes / "photos"))
    page = (comparison.out / "report.html").read_text()
    assert "newly misses 1 object and newly finds 0" in page and "Missed: <b>red</b>" in page
    (address,) = re.findall(r'src="(report-photos/[^"]+)"', page)
    pixels = np.array(Image.open(comparison.out / address)).astype(int)
    rows, columns = np.nonzero(pixels[..., :2].min(2) - pixels[..., 2] > 110)
    _, top, width, height = np.array(right[0]["bbox"]) * 280 / 180
    assert columns.max() == pytest.approx(width, abs=6) and columns.min() <= 2  # at the edge too
    assert rows.max() == pytest.approx((280 - 187) / 2 + top + height, abs=6)
    with (comparison.out / "classes.csv").open() as file:
        assert next(csv.DictReader(file))["objects"] == "11"


def test_an_outline_has_its_class_and_shows_around_a_whole_photo():
    def yellow(name):
        photo = outlined(Image.new("RGB", (1600, 900), "white"), ((name, (0, 0, 1600, 900)),))
        return np.array(photo)[..., 0].astype(int) - np.array(photo)[..., 2] > 128

    short, long = yellow("bus"), yellow("traffic light")
    assert short[1, 100] and short[-2, 100] and short[80, 1] and short[80, -2]
    assert 0 < short[4:-4, 4:-4].sum() < long[4:-4, 4:-4].sum()


@pytest.mark.parametrize(
    ("seed", "share", "said"),
    [
        (1, 1, "no change in that can be shown"),
        (0, 1, "their misses are more alike"),
        (1, 30, "b has collapsed: it finds"),
    ],
)
def test_the_page_says_whether_the_members_miss_the_same_objects(tmp_path, seed, share, said):
    document = world(60)
    files = {f"{variant}/a/clean": results(document, 0) for variant in ("fp32", "int8")}
    files |= {
        "fp32/b/clean": results(document, 1),
        "int8/b/clean": results(document, seed)[::share],
    }
    page = (compare(imported(tmp_path, document, files)).out / "report.html").read_text("utf-8")
    first_screen = page.partition("<nav>")[0]
    assert "In fp32, the members of a+b miss unrelated objects" in first_screen
    assert f"In int8, {said}" in first_screen
    assert (">collapsed<" in page) == ("collapsed" in said)


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda b, x, y, w, h: {"bbox": [x, y, x + w, y + h]}, r"corners, \[left, top, right"),
        (lambda b, x, y, w, h: {"bbox": [y, x, y + h, x + w]}, r"corners, \[top, left, bottom"),
        (lambda b, x, y, w, h: {"bbox": [x + w / 2, y + h / 2, w, h]}, "centre x"),
        (lambda b, x, y, w, h: {"bbox": [x / 400, y / 300, w / 400, h / 300]}, "as shares"),
        (lambda b, *_: {"category_id": b["category_id"] - 1}, "off by one, too low"),
        (lambda b, *_: {"category_id": [*CATEGORIES].index(b["category_id"])}, "places in a list"),
        (lambda b, *_: {"score": 100 * b["score"]}, "scores outside 0 to 1"),
        (lambda b, *_: {"image_id": b["image_id"] + 1000}, "which the labels lack"),
        (lambda b, *_: {"bbox": [1, 2, 3]}, "not a COCO result file"),
    ],
)
def test_results_that_would_be_misread_are_named(tmp_path, spoil, said):
    document = world(40)
    spoilt = [box | spoil(box, *box["bbox"]) for box in results(document, 0)]
    with pytest.raises(UserError, match=said):
        imported(tmp_path, document, {"fp32/a/clean": spoilt})
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda a, x, y, w, h: {"bbox": [x, y, x + w, y + h]}, "look like two corners"),
        (lambda a, x, y, w, h: {"bbox": [x + w / 2, y + h / 2, w, h]}, "a centre and a size"),
        (lambda a, x, y, w, h: {"bbox": [x / 240, y / 150, w / 240, h / 150]}, "like shares"),
        (lambda a, *_: {"category_id": a["category_id"] - 1}, "off by one"),
        (lambda a, *_: {"image_id": 77}, "objects in image 77"),
        (lambda a, *_: {"bbox": None}, "not a COCO label file"),
    ],
)
def test_labels_that_would_be_misread_are_named(tmp_path, scenes, spoil, said):
    document = json.loads((scenes / "labels.json").read_text())
    document["annotations"] = [a | spoil(a, *a["bbox"]) for a in document["annotations"]]
    (tmp_path / "l.json").write_text(json.dumps(document))
    with pytest.raises(UserError, match=said):
        label_objects(scenes / "photos", tmp_path / "l.json", None, Columns())


def test_photos_that_are_not_as_labelled_are_named(tmp_path, scenes):
    photos, labels = shutil.copytree(scenes / "photos", tmp_path / "p"), scenes / "labels.json"
    (photos / "001.png").rename(photos / "extra.png")
    with pytest.raises(UserError, match="such as 001, are not among the photos"):
        label_objects(photos, labels, None, Columns())
    found = label_objects(photos, labels, None, Columns(partial=True))
    assert len(found.photos) == 11 and len(found.notes) == 2
    (photos / "extra.png").replace(photos / "000.png")
    with pytest.raises(UserError, match=r"000 is 120 wide and 150 high, but .* says 180 and 120"):
        label_objects(photos, labels, None, Columns(partial=True))


def write_yolo(folder, truth, ids, line="{} {} {} {} {}\n", start=""):
    folder.mkdir()
    for id, objects, (height, width) in zip(ids, truth.objects, truth.sizes, strict=True):
        boxes = objects["box"] / [width, height, width, height]
        boxes[:, :2] += boxes[:, 2:] / 2
        lines = [line.format(c, *box) for c, box in zip(objects["label"], boxes, strict=True)]
        if lines:
            Path(folder, f"{id}.txt").write_bytes((start + "".join(lines)).encode())
    return folder


@pytest.mark.parametrize(
    ("line", "start", "file", "names"),
    [
        ("{} {} {} {} {}\n", "", "classes.txt", "red\ngreen\nblue\n\n"),
        ("{}.0\t{}\t{}\t{}\t{} \r\n\r\n", "\ufeff", "data.yaml", "names: [red, green, blue]"),
        ("{}, {}, {}, {}, {}\n", "\n", "data.yaml", "names:\n 1: green\n 0: red\n 2: blue"),
    ],
)
def test_yolo_labels_are_the_same_objects(tmp_path, scenes, line, start, file, names):
    coco = label_objects(scenes / "photos", scenes / "labels.json", None, Columns())
    folder = write_yolo(tmp_path / "labels", coco.truth, coco.labels, line, start)
    (folder / file).write_text(names)
    yolo = label_objects(scenes / "photos", folder, None, Columns())
    assert yolo.truth.names == coco.truth.names
    assert [*map(int, yolo.image_ids)] == [*map(int, coco.image_ids)]
    for ours, theirs in zip(yolo.truth.objects, coco.truth.objects, strict=True):
        assert ours["box"] == pytest.approx(theirs["box"])
        assert ours["label"].tolist() == theirs["label"].tolist()
    assert "such as 011, have no file" in yolo.notes[0]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("3 0.5 0.5 0.1 0.1", "off by one"),
        ("0 60 60 20 20", "looks like pixels"),
        ("0 0,5 0,5 0,1 0,1", "with decimal points"),
        ("0 0,1 0,1 0,1 0,1", "with decimal points"),
        ("0 0.5 0.5 0.1 0.1 45", "is not an object"),
        ("0 0.5 0.5 0.4 0.4 0.4 0.4 0.6 0.6 0 0", "with keypoints"),
        ("red 0.5 0.5 0.1 0.1", "class's number"),
    ],
)
def test_a_bad_yolo_line_is_named(tmp_path, scenes, line, said):
    (tmp_path / "000.txt").write_text(line)
    (tmp_path / "classes.txt").write_text("red\ngreen\nblue")
    with pytest.raises(UserError, match=said):
        label_objects(scenes / "photos", tmp_path, None, Columns())


def test_images_that_never_ran_do_not_dilute_a_loss(tmp_path):
    document = world(60)
    files = {"fp32/a/clean": [b for b in results(document, 0) if b["image_id"] < 120]}
    with pytest.raises(UserError, match="If the detectors ran on only some"):
        imported(tmp_path, document, files)
    comparison = compare(imported(tmp_path, document, files, partial_labels=True))
    assert len(comparison.joined.images) == len({b["image_id"] for b in files["fp32/a/clean"]})
    assert "All images without a box are left out" in " ".join(comparison.notes)


def test_ids_that_are_right_for_the_common_classes_only_are_named(tmp_path):
    document = world(150)
    for i, annotation in enumerate(document["annotations"]):
        annotation["category_id"] = 1 if i % 10 else 4
    places = [
        a | {"score": 1, "category_id": min(a["category_id"], 3)} for a in document["annotations"]
    ]
    with pytest.raises(UserError, match="places in a list, from 1"):
        imported(tmp_path, document, {"fp32/a/clean": places})


def test_the_threshold_is_that_of_clean_fp32_whatever_is_compared(tmp_path):
    document = world(30)
    boxes = results(document, 0)
    halved = [box | {"score": box["score"] / 2} for box in boxes]
    files = {"fp32/a/clean": boxes, "int8/a/clean": halved, "int8/a/fog-3": halved}
    run = imported(tmp_path, document, files)
    fixed = compare(run).row("fp32", "a", "clean", "score_threshold").value
    for options in ({"conditions": "fog:3"}, {"reference": "int8"}):
        assert compare(run, **options).row("int8", "a", "fog:3", "score_threshold").value == fixed


def test_what_could_not_fail_is_said(tmp_path):
    document = world(30)
    holders = {a["image_id"] for a in document["annotations"]}
    for image in document["images"]:
        image["road"] = "busy" if image["id"] in holders else "empty"
    document["categories"].insert(0, {"id": 0, "name": "car"})  # as Roboflow writes a group
    boxes = [b | {"category_id": 7} if b["category_id"] == 4 else b for b in results(document, 0)]
    files = {"fp32/a/clean": boxes, "int8/a/clean": nudged(boxes)}
    comparison = compare(
        imported(tmp_path, document, files, slices="road"), limits={"classes": {"car": 2}}
    )
    assert "what counts as unseen is car" in comparison.missing[0]
    assert not any(check.undefined for check in comparison.judgements[0].checks)


@pytest.mark.parametrize(("alarms", "verdict"), [(0, "pass"), (2, "fail")])
def test_false_alarms_on_empty_roads_are_judged(tmp_path, alarms, verdict):
    document = world(30)
    boxes = results(document, 0)
    first = document["images"][0]
    empty = range(10_000, 10_300)
    document["images"] = [image | {"road": "busy"} for image in document["images"]]
    document["images"] += [
        first | {"id": i, "file_name": f"{i}.jpg", "road": "empty"} for i in empty
    ]
    ghosts = [boxes[0] | {"image_id": i, "score": 1.0} for i in empty[::2] for _ in range(alarms)]
    files = {"fp32/a/clean": boxes, "int8/a/clean": nudged(boxes) + ghosts}
    run = imported(tmp_path, document, files, slices="road")

    (judged,) = compare(run, limits={"false_alarm_percent": 30}).judgements

    (check,) = (check for check in judged.checks if check.rule.condition == "road=empty")
    assert (check.verdict, check.change.estimate) == (verdict, alarms / 2)


def test_photos_and_labels_are_not_paired_by_guessing(tmp_path, scenes):

    photos, labels = tmp_path / "photos", tmp_path / "labels"
    for folder, name in (photos, "a/1.jpg"), (photos, "b/01.jpg"), (labels, "c/1.txt"):
        (folder / name).parent.mkdir(parents=True)
    for name in ("a/1.jpg", "b/01.jpg"):
        Image.new("RGB", (40, 30)).save(photos / name)
    (labels / "c/1.txt").write_text("0 0.5 0.5 0.2 0.2")
    with pytest.raises(UserError, match="labels none of the photos"):
        label_objects(photos, labels, None, Columns())
    (labels / "c").rename(labels / "a")
    assert list(label_objects(photos, labels, None, Columns(partial=True)).labels) == ["a/1"]
    (file := tmp_path / "results" / "fp32" / "a" / "clean.json").parent.mkdir(parents=True)
    file.write_text("[]")
    with pytest.raises(UserError, match="Two photos have one file name"):
        import_logits(tmp_path / "results", tmp_path / "run", labels=labels, data=photos)
    (turned := Image.Exif())[0x0112] = 6
    Image.new("RGB", (40, 30)).save(photos / "a/1.jpg", exif=turned)
    with pytest.raises(UserError, match="EXIF orientation"):
        label_objects(photos, labels, None, Columns())
