"""Each format and layout gives the objects that the same labels give as plain COCO."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ensdiv.compare import compare
from ensdiv.conditions import CLEAN
from ensdiv.data.columns import Columns
from ensdiv.data.run_frames import locate
from ensdiv.errors import UserError
from ensdiv.formats.head import Head
from ensdiv.formats.manifest import Manifest
from ensdiv.tasks.detection.labels.class_order import class_order
from ensdiv.tasks.detection.labels.objects import label_objects

WIDTH, HEIGHT, NAMES = 200, 100, ("car", "pedestrian")
OBJECTS = {
    "a": [("car", 10, 20, 50, 30), ("pedestrian", 100, 10, 20, 60)],
    "b": [("pedestrian", 150, 30, 25, 50)],
}
YAML = "names: [car, pedestrian]\n"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(content if isinstance(content, str) else json.dumps(content))


def photos(folder, stems=OBJECTS):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for stem in stems:
        Image.new("RGB", (WIDTH, HEIGHT)).save(Path(folder, f"{stem}.png"))


def centred(x, y, w, h):
    return x + w / 2, y + h / 2, w, h


def yolo(folder, numbers=centred, repeats=1):
    for stem, objects in OBJECTS.items():
        shares = [np.divide(box, (WIDTH, HEIGHT) * 2) for _, *box in objects]
        rows = [(NAMES.index(o[0]), *numbers(*s)) for o, s in zip(objects, shares, strict=True)]
        write(f"{folder}/{stem}.txt", "\n".join(" ".join(map(str, r)) for r in rows * repeats))


def coco(folder=""):
    size = {"width": WIDTH, "height": HEIGHT}
    return {
        "images": [{"id": s, "file_name": f"{folder}{s}.png", **size} for s in OBJECTS],
        "categories": [{"id": i, "name": name} for i, name in enumerate(NAMES)],
        "annotations": [
            {"image_id": stem, "category_id": NAMES.index(name), "bbox": box, "iscrowd": None}
            for stem, objects in OBJECTS.items()
            for name, *box in objects
        ],
    }


def read(data, labels=None, class_map=None, heads=None):
    return label_objects(data, labels, class_map, Columns(), heads)


def objects_of(found, crowd=False):
    return {
        photo.stem: [
            (found.truth.names[row["label"]].lower(), *row["box"].round(6))
            for row in cell
            if row["crowd"] == crowd
        ]
        for photo, cell in zip(found.photos, found.truth.objects, strict=True)
    }


def head(*names):
    return Head("", 1, len(names), names, 0, 1)


@pytest.mark.parametrize(
    ("images", "labels", "files", "given"),
    [
        ("images/val", "labels/val", {"data.yaml": f"path: .\nval: images/val\n{YAML}"}, ""),
        (
            "images/val",
            "labels/val",
            {"own.yaml": f"path: /gone/set\nval: images/val\n{YAML}"},
            "own.yaml",
        ),
        ("images/val", "labels/val", {"own.YML": YAML}, "images/val"),
        ("images/val", "labels/val", {"labels/val/Classes.TXT": "car\npedestrian"}, ""),
        ("images/val", "labels/val", {"classes.txt": "car\npedestrian"}, ""),
        (
            "valid/images",
            "valid/labels",
            {"data.yaml": f"val: ../valid/images\n{YAML}"},
            "data.yaml",
        ),
        ("valid/images", "valid/labels", {"data.yaml": f"val: ../valid/images\n{YAML}"}, "valid"),
        (
            "images/Validation",
            "labels/Validation",
            {
                "data.yaml": f"Train: Train.txt\nValidation: Validation.txt\npath: .\n{YAML}",
                "Validation.txt": "data/images/Validation/a.png\ndata/images/Validation/b.png",
            },
            "data.yaml",
        ),
        ("obj_valid_data", "obj_valid_data", {"obj.names": "car\npedestrian"}, ""),
        (
            "images/x",
            "labels/x",
            {
                "data.yaml": f"train: x.txt\n{YAML}",
                "x.txt": "data/images/x/a.png\n./images/x/b.png",
            },
            "data.yaml",
        ),
    ],
)
def test_a_yolo_data_set_is_read_from_its_folder_or_its_yaml(images, labels, files, given):
    photos(f"set/{images}")
    photos("set/images/train", "cd")
    yolo(f"set/{labels}")
    for name, text in files.items():
        write(f"set/{name}", text)
    found = read(f"set/{given}", heads={"m": head("pedestrian", "car")})
    assert objects_of(found) == OBJECTS
    assert len(locate(f"set/{given}", CLEAN, list(found.labels))) == 2  # for the page, and `ship`


def test_only_a_training_set_beside_it_makes_a_folder_a_split():
    for folder in ("set/day", "set/night_test"):
        photos(folder)
        yolo(folder)
    assert len(read("set").photos) == 4


def test_a_missing_split_is_named_and_the_training_set_does_not_stand_in():
    photos("set/train/images")
    yolo("set/train/labels")
    write("set/data.yaml", f"train: train/images\nval: valid/images\n{YAML}")
    with pytest.raises(UserError, match="names valid/images, which is not there"):
        read("set")


@pytest.mark.parametrize(
    ("numbers", "yaml"),
    [
        (lambda x, y, w, h: (x, y + h / 2, x + w / 3, y, x + w, y + h / 3, x + w / 2, y + h), ""),
        (lambda *box: (*centred(*box), 0.91), ""),
        (lambda *box: (*centred(*box), 0.9, 0.9, 2, 0, 0, 0), "kpt_shape: [2, 3]"),
    ],
)
def test_polygons_scores_and_keypoints_leave_the_box_and_a_repeated_row_counts_once(numbers, yaml):
    photos("photos")
    yolo("own", numbers, repeats=2)
    write("own/data.yaml", YAML + yaml)
    found = read("photos", "own")
    assert objects_of(found) == OBJECTS and "3 go" in found.notes[-1]


@pytest.mark.parametrize(("corners", "spread"), [(4, 0.1), (6, 0.4)])
def test_small_turned_boxes_and_polygons_are_not_taken_for_keypoints(corners, spread):
    """Their second point, read as a size, makes a box that holds all the others."""
    photos("photos", "a")
    random = np.random.default_rng(0)
    angles = random.random((50, 1)) + np.arange(corners) * 2 * np.pi / corners
    points = np.stack([np.cos(angles), np.sin(angles)], 2) / 50
    points += 0.5 + random.uniform(-spread, spread, (50, 1, 2))
    write("own/a.txt", "\n".join(" ".join(map(str, (0, *own.flat))) for own in points))
    expected = np.hstack([points.min(1), np.ptp(points, axis=1)]) * ((WIDTH, HEIGHT) * 2)
    np.testing.assert_allclose(read("photos", "own").truth.counted[0]["box"], expected, rtol=1e-6)


@pytest.mark.parametrize(
    "folder", ["..\\..\\studio\\4\\", "/home/x/images/", "D:\\set\\", "s3://b/"]
)
def test_another_machines_paths_find_the_photos(folder):
    photos("set/images")
    write("set/result.JSON", coco(folder))
    assert objects_of(read("set")) == OBJECTS


def test_another_machines_paths_keep_two_cameras_apart():
    photos("set/left")
    photos("set/right")
    write("l.json", coco("/home/x/left/"))
    found = label_objects("set", "l.json", None, Columns(partial=True))
    assert list(found.labels) == ["left/a", "left/b"]


def test_a_class_that_is_named_twice_is_one():
    photos("photos")
    document = coco()
    document["categories"].append({"id": 9, "name": "Pedestrian"})
    document["annotations"][1]["category_id"] = 9
    write("l.json", document)
    found = read("photos", "l.json")
    assert objects_of(found) == OBJECTS
    labels = class_order(head("car", "person"), found.truth.names)
    assert set(labels) == set(found.truth.counted[0]["label"])


def test_kitti_ignores_what_its_devkit_does():
    photos("kitti/training/image_2")
    photos("kitti/testing/image_2")
    others = {"a": [("DontCare", 1, 2, 3, 4)], "b": [("Van", 5, 6, 7, 8), ("Tram", 9, 9, 9, 9)]}
    for stem, objects in OBJECTS.items():
        lines = [
            f"{name[0].upper()}{name[1:]} 0.0 0 -1.5 {x} {y} {x + w} {y + h} 1 1 3 -1 1 46 -1.6\n"
            for name, x, y, w, h in objects + others[stem]
        ]
        write(f"kitti/training/label_2/{stem}.txt", "".join(lines))
    found = read("kitti", heads={"m": head("person", "car", "cyclist")})
    assert objects_of(found) == OBJECTS and "not judged: Van, Tram" in found.notes[-1]
    everywhere = [(name, 1, 2, 3, 4) for name in (*NAMES, "cyclist")]
    assert objects_of(found, crowd=True) == {"a": everywhere, "b": [("car", 5, 6, 7, 8)]}
    assert ("tram", 9, 9, 9, 9) in objects_of(read("kitti", heads={"m": head("tram")}))["b"]
    write("judged.txt", "car")
    assert objects_of(read("kitti", None, "judged.txt")) == {"a": OBJECTS["a"][:1], "b": []}
    write("kitti/ImageSets/val.txt", "b\n")
    assert list(objects_of(read("kitti"))) == ["b"]


def test_voc_counts_from_one_and_ignores_difficult_objects_and_parts():
    photos("voc/JPEGImages", "abc")
    photos("voc/SegmentationClass")
    write("voc/ImageSets/Main/val.txt", "a\nb\n")

    def element(tag, name, x, y, w, h, more=""):
        ends = f"<xmin>{x + 1}</xmin><ymin>{y + 1}</ymin><xmax>{x + w}</xmax><ymax>{y + h}</ymax>"
        return f"<{tag}>{more}<name>{name}</name><bndbox>{ends}</bndbox></{tag}>"

    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
    hard = element("object", "car", 1, 2, 3, 4, "<difficult>1</difficult>")
    for stem in "abc":
        part = element("part", "hand", 5, 5, 5, 5)
        own = "".join(element("object", *thing, part) for thing in OBJECTS.get(stem, ()))
        write(f"voc/Annotations/{stem}.xml", f"<annotation>{size}{own}{hard}</annotation>")
    found = read("voc")
    assert objects_of(found) == OBJECTS and objects_of(found, True)["b"] == [("car", 1, 2, 3, 4)]
    write("voc/Annotations/b.xml", "<annotation><object>")
    with pytest.raises(UserError, match=r"b\.xml is not a Pascal VOC file"):
        read("voc")


@pytest.mark.parametrize("file_for_each", [False, True])
def test_bdd100k_has_its_ignored_regions_and_slices(file_for_each):
    photos("bdd/images/100k/val")

    def label(name, x, y, w, h):
        box = {"x1": x, "y1": y, "x2": x + w - 1, "y2": y + h - 1}
        return {"category": name.replace("pedestrian", "person"), "box2d": box}

    frames = []
    for stem, weather in zip(OBJECTS, ("rainy", "clear"), strict=True):
        labels = [label(*thing) for thing in (*OBJECTS[stem], ("Trailer", 1, 2, 3, 4))]
        labels.append({"category": "lane", "poly2d": []})
        frame = {"name": f"{stem}.jpg", "attributes": {"weather": weather, "timeofday": "night"}}
        own = frame | {"name": stem, "frames": [{"objects": labels}]}
        write(f"bdd/labels/100k/val/{stem}.json", own)
        frames.append(frame | {"labels": labels})
    write("det.json", frames)
    found = read("bdd", None if file_for_each else "det.json")
    assert objects_of(found) == OBJECTS and objects_of(found, True)["a"] == [("truck", 1, 2, 3, 4)]
    assert found.photos[0].slices == (("weather", "rainy"), ("timeofday", "night"))


def test_a_synonym_never_takes_the_place_of_a_class_of_that_name():
    assert class_order(head("person", "couch"), ["sofa", "Pedestrian"]).tolist() == [1, 0]
    assert class_order(head("person", "pedestrian"), ["pedestrian"]).tolist() == [-1, 0]
    assert class_order(head("person"), ["pedestrian", "person"]).tolist() == [1]
    assert class_order(head("Fußgänger"), ["Fußga\u0308nger"]).tolist() == [0]


def test_corrupted_photos_are_fitted_as_the_clean_ones(sweep_scenes, scenes):
    copies = shutil.copytree(scenes / "photos", "c/fog/1")
    how = {"imagenet_c": "c", "conditions": "clean,fog:1", "variants": "fp32", "device": "cpu"}
    run = sweep_scenes("run", **how)
    clean, foggy = (run.records("fp32", c).scores.boxes for c in run.info.conditions)
    assert [cell.tobytes() for cell in clean.flat] == [cell.tobytes() for cell in foggy.flat]
    Image.new("RGB", (96, 96)).save(Path(copies, "003.png"))
    with pytest.raises(UserError, match=r"003\.png is 96 wide .* --keep-size"):
        sweep_scenes("other", **how)


def test_without_labels_the_fp32_ensembles_boxes_stand_in(sweep_scenes, detectors):
    how = {"conditions": "clean", "device": "cpu", "variants": "fp32"}
    with pytest.raises(UserError, match="must name the classes"):
        sweep_scenes("run", labels=None, unlabelled=True, **how)
    export = shutil.copytree(detectors, Path("export"))
    manifest, named = Manifest.open(export), ("own", "yolov8")
    members = {name: manifest.members[name] for name in named}
    replace(manifest, members=members, variants={"fp32": dict.fromkeys(named, "fp32")}).save(export)

    run = sweep_scenes("run", export, labels=None, unlabelled=True, **how)
    assert run.info.model_labelled and len(run.images.units()[0]) == 33
    assert compare("run").row("fp32", "own+yolov8", "clean", "ap").value == pytest.approx(1)
    assert "model-labelled" in Path("run/report.html").read_text("utf-8")
    again = sweep_scenes("again", export, labels="run", **how)
    assert again.info.model_labelled and again.images.digest() == run.images.digest()
