"""Every form of the data gives the members what the clean form gives them."""

import io
import pickle
import subprocess
import sys
import zlib
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ensdiv.conditions import CLEAN, Condition
from ensdiv.data.files import read
from ensdiv.data.listing import list_images
from ensdiv.data.photos import calibration_overlap, first_pixels
from ensdiv.data.run_frames import locate
from ensdiv.records import Corruptions
from ensdiv.storage import file_digest
from ensdiv.sweep import sweep
from ensdiv.sweep.work import readings
from tests.data.forms import (
    CORRUPTED,
    FLAT,
    IDS,
    LABELS,
    PHOTOS,
    WNIDS,
    check,
    choose,
    fed,
    group_of,
    pending,
    run_of,
    write,
    write_parquet,
    write_tar,
    write_tars,
)

WORDS = ["tench, Tinca tinca", *(f"thing {i // 2}" for i in range(999))]
SUBSET = sorted(set(LABELS.values()), reverse=True)
STRAY = {".DS_Store": b"?", "._weather.tar": b"?", "__MACOSX/fog/1/n01440764/._a.JPEG": b"?"}


def test_the_clean_form_gives_each_files_own_label_and_pixels(expected):
    assert list(expected) == ["clean", "snow:5", "fog:1", "gaussian_blur:2"]
    assert sorted(row[0] for row in expected["clean"]) == sorted(IDS)
    for condition, rows in list(expected.items())[1:]:
        assert [row[:3] for row in rows] == [row[:3] for row in expected["clean"]]
        for id, label, _, checksum, pixels in rows:
            data = CORRUPTED[f"{condition.replace(':', '/')}/{id}.JPEG"]
            assert label == LABELS[id.partition("/")[2]]
            assert checksum == zlib.crc32(data)
            assert pixels == Image.open(io.BytesIO(data)).tobytes()


IMAGENET_C = {
    "groups": lambda to: write(to, {f"{group_of(n)}/{n}": d for n, d in CORRUPTED.items()} | STRAY),
    "tars": lambda to: write(write_tars(to), STRAY),
    "gzip tars": lambda to: write_tars(to, mode="w:gz", prefix="./"),
    "tars with long names": lambda to: write_tars(to, prefix="données " * 12 + "/"),
    "one tar": lambda to: write_tar(to / "all.tgz", CORRUPTED | STRAY, "w:gz"),
    "partly unpacked": lambda to: write(
        write_tars(to), {n: data for n, data in CORRUPTED.items() if n.startswith("fog")}
    ),
}


@pytest.mark.parametrize("form", IMAGENET_C)
def test_imagenet_c(form, val, expected, tmp_path):
    inputs = choose(val, imagenet_c=IMAGENET_C[form](tmp_path / "Image Net é"))
    assert inputs.corruptions == Corruptions("files")
    assert fed(inputs) == expected


def lines(row, header=""):
    return header + "".join(row(name, label) + "\n" for name, label in LABELS.items())


LABEL_FILES = {
    "name index": lines(lambda name, i: f"{name}.JPEG {i}"),
    "name,wnid": lines(lambda name, i: f"{name},{WNIDS[i]}"),
    "kaggle": lines(
        lambda name, i: f"{name}," + f"{WNIDS[i]} 1 20 300 41 " * (1 + i % 2),
        "ImageId,PredictionString\n",
    ),
    "windows": "\ufeff" + lines(lambda name, i: f"C:\\val\\{name}.jpeg\t{i}\r"),
    "spreadsheet": lines(lambda name, i: f'"{name}";{i},0;\n;;', "Labels;;\n\nfile;label;\n")
    + "Total;5000",
    "pandas": lines(lambda name, i: f"{int(name[-2:])},{i}.0,val/{name}.JPEG", ",label,path\n"),
}


@pytest.mark.parametrize("form", LABEL_FILES)
def test_a_flat_folder_with_a_label_file(form, flat, unpacked, expected, tmp_path):
    labels = write(tmp_path, {"labels.csv": LABEL_FILES[form]}) / "labels.csv"
    check(flat, labels=labels, imagenet_c=unpacked)
    inputs = choose(flat, labels=labels, imagenet_c=unpacked)
    assert fed(inputs) == expected and not inputs.notes


PARQUET = {
    "words": (FLAT, LABELS.values(), WORDS),
    "no names": (FLAT, LABELS.values(), None),
    "wnid in the path": (
        [f"{n}_{WNIDS[i]}.JPEG" for n, i in LABELS.items()],
        LABELS.values(),
        WORDS,
    ),
    "subset": (PHOTOS, [SUBSET.index(i) for i in LABELS.values()], [WNIDS[i] for i in SUBSET]),
    "text labels": (FLAT, [WNIDS[i] for i in LABELS.values()], None),
}


@pytest.mark.parametrize("form", PARQUET)
def test_parquet_files(form, unpacked, expected, tmp_path):
    write_parquet(tmp_path / "data", *PARQUET[form])
    write_parquet(tmp_path / "data", FLAT, [-1] * 11, split="test")
    check(tmp_path, imagenet_c=unpacked)
    assert fed(choose(tmp_path, imagenet_c=unpacked)) == expected


def test_a_class_subset_keeps_the_heads_indices(unpacked, expected, tmp_path):
    write(tmp_path, {name: data for name, data in PHOTOS.items() if WNIDS[482] in name})
    found = fed(choose(tmp_path, imagenet_c=unpacked))
    assert found == {c: [row for row in rows if row[1] == 482] for c, rows in expected.items()}


def test_unlabelled_frames_find_their_corrupted_copies(flat, unpacked, expected):
    inputs = choose(flat, imagenet_c=unpacked, unlabelled=True)
    assert inputs.model_labelled and not inputs.images.labels.any()
    found = {row[0]: row[3:] for row in fed(inputs)["fog:1"]}
    assert found == {row[0].partition("/")[2]: row[3:] for row in expected["fog:1"]}


def test_labels_from_a_run(val, flat, unpacked, expected, tmp_path):
    run = run_of(choose(val))
    replace(run, folder=tmp_path, info=replace(run.info, model_labelled=True)).save()
    inputs = choose(flat, labels=tmp_path, imagenet_c=unpacked)
    assert fed(inputs) == expected and inputs.model_labelled


def test_a_worker_gets_the_same_from_pickled_inputs(expected, tmp_path):
    data = write_parquet(tmp_path / "data", *PARQUET["words"])
    inputs = choose(data, imagenet_c=write_tars(tmp_path / "c", mode="w:gz"))
    assert fed(inputs) == expected  # which opens the archives
    assert fed(pickle.loads(pickle.dumps(inputs))) == expected


def test_one_task_at_a_time_lists_each_folder_once(val, unpacked, monkeypatch):
    inputs, listed = choose(val, imagenet_c=unpacked), []
    run = run_of(inputs)
    monkeypatch.setattr(
        "ensdiv.data.imagenet_c.list_images", lambda f: listed.append(f) or list_images(f)
    )
    tasks = pending(run, inputs)
    assert len([job for task in tasks for job in readings(run, inputs, [task])]) == 12
    assert listed == list(inputs.folders.values())


def test_generated_files_stay_marked_inside_a_tar(val, tmp_path):
    marker = b'{"seed": 7, "generator_version": 1, "keep_size": false, "format": 1}'
    files = {f"out/{name}": data for name, data in (CORRUPTED | {"generated.json": marker}).items()}
    inputs = choose(val, imagenet_c=write_tar(tmp_path / "c.tar", files))
    assert inputs.corruptions == Corruptions("files", 7, 1)


def test_first_pixels_and_calibration_photos_in_every_form(val, flat, expected, tmp_path):
    parquet = write_parquet(tmp_path, *PARQUET["words"])
    for data in (val, flat, parquet):
        assert set(map(bytes, first_pixels(data, 99))) == {row[4] for row in expected["clean"]}
        assert first_pixels(data, 3).shape == (3, 224, 224, 3)
    photo = val / f"{IDS[8]}.JPEG"
    for data in (val, parquet):
        calibration = {file_digest(photo): photo.stat().st_size}
        assert calibration_overlap(choose(data).photos, calibration) == [IDS[8]]


def test_a_runs_images_are_found_again_in_every_form(val, flat, unpacked, tmp_path):
    ids = IDS[3:6]
    for data in (val, flat, write_parquet(tmp_path / "d", *PARQUET["words"])):
        found = locate(data, CLEAN, ids)
        assert [read(found[id]) for id in ids] == [PHOTOS[f"{id}.JPEG"] for id in ids]
    for root in (unpacked, write_tars(tmp_path / "c", mode="w:gz")):
        found = locate(root, Condition("snow", 5), ids)
        assert [read(found[id]) for id in ids] == [CORRUPTED[f"snow/5/{id}.JPEG"] for id in ids]


def test_a_board_reads_every_form_without_torch(tmp_path):
    data, tars = write_parquet(tmp_path / "d", *PARQUET["words"]), write_tars(tmp_path / "c")
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'timm', 'onnx']));"
        "from tests.data.forms import choose, fed;"
        "assert len(fed(choose(sys.argv[1], imagenet_c=sys.argv[2]))) == 4"
    )
    subprocess.run(
        [sys.executable, "-c", script, data, tars], check=True, cwd=Path(__file__).parents[2]
    )


def test_a_sweep_of_parquet_files_and_tars_gives_the_same_records(
    pair, photo_folder, imagenet_c_folder, tmp_path
):
    files = sorted(photo_folder.glob("*/*"))
    parquet = write_parquet(
        tmp_path / "parquet",
        [file.name for file in files],
        [file.parent.name for file in files],
        contents=[file.read_bytes() for file in files],
    )
    corrupted = {
        str(f.relative_to(imagenet_c_folder)): f.read_bytes()
        for f in imagenet_c_folder.rglob("*.JPEG")
    }
    tar = write_tar(tmp_path / "weather.tar", corrupted, "w:gz")
    options = {"variants": "fp32", "limit": 6, "shard_size": 4, "device": "cpu"}
    plain = sweep(pair, photo_folder, tmp_path / "a", imagenet_c=imagenet_c_folder, **options)
    packed = sweep(pair, parquet, tmp_path / "b", imagenet_c=tar, **options)
    assert packed.info.image_list == plain.info.image_list
    assert packed.info.conditions == plain.info.conditions != (CLEAN,)
    for condition in plain.info.conditions:
        ours, theirs = (asdict(run.records("fp32", condition)) for run in (packed, plain))
        np.testing.assert_equal(ours, theirs)
