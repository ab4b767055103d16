"""A label file's further columns: boxes and slices. And one that covers only some photos."""

import io
import json
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from ensdiv.compare import compare
from ensdiv.errors import UserError
from ensdiv.formats.frame import Frame
from ensdiv.formats.manifest import Manifest
from ensdiv.options.data import DataOptions
from ensdiv.study import run
from ensdiv.sweep import sweep
from ensdiv.sweep.inputs import choose_inputs
from ensdiv.tasks.classification.labels.class_map import read_class_map
from ensdiv.tasks.classification.labels.photos import label_photos
from tests.data.forms import FLAT, choose, fed, jpeg, write, write_parquet

RELEASED = Path(__file__).parents[1] / "format1" / "released"
NAMES = ("green", "red", "yellow")
SCENES = {f"scene{i}.jpg": jpeg(i, (200, 120)) for i in range(3)}
CROPS = [
    ("scene0.jpg", "red", 10, 20, 40, 80, "Rain"),
    ("scene0.jpg", "green", 150, 0, 200, 120, "rain"),
    ("scene1.jpg", "red", 0, 0, 32, 64, "night"),
    ("scene2.jpg", "yellow", 101, 7, 120, 51, ""),
]
HEADER, BOX = "file,label,x1,y1,x2,y2,weather", "x1,y1,x2,y2"


@pytest.fixture
def read(tmp_path):
    scenes = write(tmp_path / "scenes", SCENES)
    manifest = Manifest({}, {}, 3, {}, NAMES, frame=Frame((64, 32), "squash"))

    def read(header=HEADER, rows=CROPS, mark=",", **options):
        lines = [header, *(mark.join(map(str, row)) for row in rows)]
        labels = write(tmp_path, {"labels.csv": "\n".join(lines)}) / "labels.csv"
        given = DataOptions(labels=labels, conditions="clean", **options)
        return choose_inputs(scenes, manifest, given)

    return read


def seen(inputs):
    return {pixels: label for _, label, _, _, pixels in fed(inputs)["clean"]}


def as_pillow_crops(size=(32, 64)):
    def crop(name, box):
        photo = Image.open(io.BytesIO(SCENES[name])).convert("RGB")
        return np.asarray(photo.crop(box).resize(size, Image.BILINEAR)).tobytes()

    return {crop(name, box): NAMES.index(label) for name, label, *box, _ in CROPS}


@pytest.mark.parametrize(
    ("box", "spelled"),
    [
        ("x1,y1,x2,y2", lambda a, b, c, d: (a, b, c, d)),
        ("xmin,ymin,xmax,ymax", lambda a, b, c, d: (a + 0.2, b + 0.0, c - 0.3, d + 0.0)),
        ("left,top,right,bottom", lambda *corners: [f"{n:.2E}" for n in corners]),
        ("x,y,width,height", lambda a, b, c, d: (a, b, c - a, d - b)),
        ("cx,cy,w,h", lambda a, b, c, d: ((a + c) / 2, (b + d) / 2, c - a, d - b)),
        ("x_mid,y_mid,w,h", lambda a, b, c, d: ((a + c) / 2, (b + d) / 2, c - a, d - b)),
    ],
)
def test_each_row_is_the_crop_that_pillow_cuts(read, box, spelled):
    rows = [(name, label, *spelled(*corners)) for name, label, *corners, _ in CROPS]
    assert seen(read(f"file,label,{box}", rows, box=box)) == as_pillow_crops()


def test_boxes_as_a_german_spreadsheet_saves_them(read):
    rows = [(name, label, *(f"{n},0" for n in box)) for name, label, *box, _ in CROPS]
    inputs = read("Ampeln;;;;;\n;;;;;\nFile;Label;X1;Y1;X2;Y2", rows, ";", box=BOX)
    assert seen(inputs) == as_pillow_crops()


def test_a_photos_crops_are_one_group_and_no_copies_of_each_other(read):
    inputs = read(box=BOX)
    groups = dict(zip(inputs.images.ids, inputs.images.groups, strict=True))
    assert groups["red/scene0@10_20_40_80"] == groups["green/scene0@150_0_200_120"]
    assert len(set(groups.values())) == 3
    assert len({checksum for *_, checksum, _ in fed(inputs)["clean"]}) == 4


@pytest.mark.parametrize(
    ("corners", "box", "message"),
    [
        ((0.1, 0.2, 0.5, 0.9), BOX, "Line 3 .* in shares of the photo"),
        ((50, 20, 30, 60), BOX, "Line 3 .* holds no pixel"),
        ((50, 20, "wide", 60), BOX, "Line 3 .* 'wide' as its x2"),
        ((50, 20, "", 60), BOX, "Line 3 .* no x2"),
        (("1.150", 20, "1.900", 60), BOX, "Line 3 .* may be thousands"),
        ((500, 20, 530, 60), BOX, "outside"),
        ((10, 20, 30, 60), "y1,x1,y2,x2", "another column's place"),
        ((10, 20, 30, 60), "x1,y1,x2,y3", "no column 'y3'"),
        ((10, 20, 30, 60), "x1,y1,x2", "four columns"),
        ((10, 20, 30, 60), None, "Line 3 .* give --box"),
    ],
)
def test_a_wrong_box_is_named(read, corners, box, message):
    rows = [CROPS[0], ("scene0.jpg", "green", *corners, ""), *CROPS[2:]]
    with pytest.raises(UserError, match=message):
        fed(read(rows=rows, box=box))


def test_crops_of_parquet_rows_have_no_groups_of_the_users(tmp_path):
    write_parquet(tmp_path, FLAT, [0, 1, 2] * 3 + [0, 1], names=NAMES)
    for path in tmp_path.iterdir():
        table = pq.read_table(path)
        for heading, value in zip(BOX.split(","), (1, 2, 30, 40), strict=True):
            table = table.append_column(heading, [[value] * len(table)])
        pq.write_table(table, path)
    images = choose(tmp_path, (3, NAMES), box=BOX).images
    assert len(set(images.groups)) == len(FLAT) and not images.grouped


def test_copied_photos_are_one_group_and_a_slice_without_images_is_missing(tmp_path):
    scenes = write(tmp_path / "scenes", {f"{i}.jpg": jpeg(i % 3, (200, 120)) for i in range(12)})
    rows = [f"{i}.jpg,{i % 3},{i},0,99,99,w{i}" for i in range(12)]
    labels = write(tmp_path, {"labels.csv": "\n".join([HEADER, *rows])}) / "labels.csv"
    options = {"labels": labels, "box": BOX, "slices": "weather", "conditions": "clean"}
    for limit, lacks_some in ((3, True), (12, False)):
        sweep(RELEASED / "export", scenes, tmp_path / "run", limit=limit, device="cpu", **options)
        compare(tmp_path / "run")
        verdict = json.loads((tmp_path / "run" / "verdict.json").read_text())
        assert (verdict["images"], verdict["groups"]) == (limit, 3)
        assert any("no clean image of weather=w" in x for x in verdict["missing"]) == lacks_some


def test_a_study_times_the_crops_that_it_judges(read, tmp_path, monkeypatch):
    def stop(manifest, images, *_):
        sys.exit(images)

    read(box=BOX)
    monkeypatch.setattr("ensdiv.bench.command.Stopwatch", stop)
    (tmp_path / "study.toml").write_text(f"""
        members = ['{RELEASED}/members/a.onnx']
        precision = 'fp32'
        data = 'scenes'
        labels = 'labels.csv'
        box = '{BOX}'
        fit = 'squash'
        device = 'cpu'
        [bench]""")
    with pytest.raises(SystemExit) as timed:
        run(tmp_path / "study.toml", tmp_path / "run", tmp_path / "engines")
    assert set(map(bytes, timed.value.code)) == set(as_pillow_crops((224, 224)))


def test_slices_ignore_case_and_an_empty_cell_is_one_too(read):
    images = read(box=BOX, slices="Weather").images
    of_photo = zip(images.ids, images.slices["weather"], strict=True)
    assert {(id.split("/")[1][:6], value) for id, value in of_photo} == {
        ("scene0", "rain"),
        ("scene1", "night"),
        ("scene2", "unknown"),
    }


def test_a_column_of_measurements_is_no_slice(read):
    rows = [(f"scene{i % 3}.jpg", "red", i, 0, i + 9, 9, i / 7) for i in range(101)]
    with pytest.raises(UserError, match="101 values"):
        read(rows=rows, box=BOX, slices="weather")


def test_unused_columns_are_named(read):
    assert "are not used: weather." in " ".join(read(box=BOX).notes)
    assert not read(box=BOX, slices="weather").notes


def test_a_file_covers_part_of_a_folder_only_when_the_user_says_so(read):
    with pytest.raises(UserError, match=r"no label for 1 of the 3 photos.* --partial-labels"):
        read(rows=CROPS[:3], box=BOX)
    inputs = read(rows=CROPS[:3], box=BOX, partial_labels=True)
    assert len(inputs.images) == 3 and "scene2. They are left out." in " ".join(inputs.notes)


def test_a_wrong_class_name_is_given_with_its_line(tmp_path):
    files = {"labels.csv": "file,label\nscene0,red\n\nscene1,gren\nscene2,yellow"}
    with pytest.raises(UserError, match=r"Line 4 of .* 'gren'.* Did you mean 'green'"):
        label_photos(write(tmp_path, SCENES | files), 3, NAMES, tmp_path / "labels.csv")


@pytest.mark.parametrize(
    "text",
    [
        "id,name,colour\n0,green,#0f0\n1,red,#f00\n2,yellow,#ff0",
        "Name;Count;Index\nyellow;35;2\ngreen;429;0\nred;723;1",
        "name\tmeaning\ngreen\tgo\nred\tstop\nyellow\twait",
        "1,red,723\n0,green,429\n2,yellow,35",
    ],
)
def test_a_class_map_may_have_more_columns(tmp_path, text):
    indices = read_class_map(write(tmp_path, {"map.csv": text}) / "map.csv", 3)
    assert [indices[name] for name in NAMES] == [0, 1, 2]


def test_two_columns_that_could_be_the_indices_are_refused(tmp_path):
    write(tmp_path, {"map.csv": "name,id,priority\ngreen,0,2\nred,1,0\nyellow,2,1"})
    with pytest.raises(UserError, match=r"Columns 2 and 3 .* Head the right one `index`"):
        read_class_map(tmp_path / "map.csv", 3)
