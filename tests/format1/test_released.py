"""An export, two runs and a corrupted folder that the first release wrote, as `make.py` says."""

import csv
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from ensdiv.compare import compare
from ensdiv.conditions import Condition
from ensdiv.corruptions.folder import write_folder
from ensdiv.errors import UserError
from ensdiv.export import export
from ensdiv.records import Run
from ensdiv.sweep import sweep
from tests.format1.make import set_mtimes, write_photos

RELEASED = Path(__file__).parent / "released"
CONDITIONS = "clean,contrast:4,gaussian_noise:3"
ON_CPU = {"backend": "onnxruntime", "device": "cpu"}


@pytest.fixture(autouse=True)
def as_the_release_left_it(tmp_path, monkeypatch):
    """Work in a copy, with the files' times and the version of ONNX Runtime that the runs record.

    Another time or version rightly makes a unit stale, which a test below shows.
    """
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "released"))
    set_mtimes(Path().rglob("*"))
    ran = json.loads(Path("run/run.json").read_text())["variants"]["fp32"]["a"]
    monkeypatch.setattr("onnxruntime.__version__", ran["version"])


def written(folder, pattern="*.parquet"):
    """Each file's time and bytes: one that is redone has a new time, if the same bytes."""
    files = [file for file in Path(folder).rglob(pattern) if file.name != "images.parquet"]
    return {str(file): (file.stat().st_mtime_ns, file.read_bytes()) for file in files}


def native(folder):
    """The units that stay. The release simulated INT8's FP16 parts without rounding."""
    return {file: state for file, state in written(folder).items() if "fp32" in Path(file).parts}


def redone(before):
    now = written(".", "*.*")
    return sorted(file for file in before if now.get(file) != before[file])


def metrics(folder):
    """Without what is now made in another way: the intervals, and the means of headroom."""
    with Path(folder, "metrics.csv").open(newline="") as file:
        return {
            (row["variant"], row["subject"], row["condition"], row["metric"]): [
                float(row[column] or "nan") for column in ("value", "images", "delta")
            ]
            for row in csv.DictReader(file)
            if not (row["metric"].startswith("headroom") and row["condition"].startswith("mean"))
        }


def assert_same_logits(run, other, conditions):
    for condition in conditions:
        # One level in one pixel that a member reads moves a logit by about 1e-5.
        # INT8 has more room, as another CPU may round some activations the other way.
        for variant, tolerance in (("fp32", 1e-4), ("int8", 1e-2)):
            ours, theirs = run.logits(variant, condition), other.logits(variant, condition)
            assert ours.values.shape == (2, len(run.images), 3)
            np.testing.assert_allclose(
                ours.values, theirs.values, atol=tolerance, rtol=0, err_msg=str(condition)
            )


@pytest.mark.parametrize(("name", "images", "conditions"), [("run", 9, 3), ("blurred-run", 3, 4)])
def test_a_run_opens_whole_and_gives_the_same_metrics_and_verdict(name, images, conditions):
    run = Run.open(name)
    assert len(run.info.conditions) == conditions
    for variant in ("fp32", "int8"):
        for condition in run.info.conditions:
            assert run.records(variant, condition).scores.rank.shape == (3, images)
            assert run.logits(variant, condition).values.shape == (2, images, 3)

    comparison = compare(name, "again")

    then, now = metrics(name), metrics("again")
    assert len(then) > 300 and is_whole(comparison)
    for key, figures in then.items():
        assert now[key] == pytest.approx(figures, nan_ok=True), key
    assert verdicts("again") == verdicts(name)
    a, b, _ = run.records("int8", Condition("contrast", 4)).scores.top
    assert now["int8", "a+b", "contrast:4", "disagreement"][0] == pytest.approx(np.mean(a != b))


def test_repeating_the_export_and_the_sweep_settles_every_doubt():
    said = " ".join(compare("run", "again").missing)
    for cause in ("what input it assumed", "could not overflow", "--limit sample", "--independent"):
        assert cause in said
    before, members = native("run"), ["members/a.onnx", "members/b.onnx"]

    export(members, "export", precision="fp32,int8", calib="calibration", engines=False)
    sweep("export", "photos", "run", conditions=CONDITIONS, limit=9, independent=True, **ON_CPU)

    assert not redone(before) and not compare("run").missing


def is_whole(comparison):
    """No record is lacking, whatever is in doubt."""
    return set(comparison.missing) == {doubt.text for doubt in comparison.doubts}


def verdicts(folder):
    document = json.loads(Path(folder, "verdict.json").read_text())
    return document["verdict"], {
        (ensemble["variant"], check["metric"], check["condition"]): check["verdict"]
        for ensemble in document["ensembles"]
        for check in ensemble["checks"]
    }


def test_the_export_still_gives_the_stored_logits():
    """Or else an extended run would mix two kinds of image under one name."""
    stored = Run.open("run")
    fresh = sweep("export", "photos", "fresh", conditions=CONDITIONS, limit=9, **ON_CPU)

    assert fresh.images.ids == stored.images.ids
    assert_same_logits(fresh, stored, stored.info.conditions)


def test_a_run_gains_images_and_a_condition_and_only_the_old_simulation_is_redone():
    before, kept, conditions = written("run"), native("run"), f"{CONDITIONS},fog:2"
    assert len(before) == 12  # records and logits, of two variants in three conditions

    sweep("export", "photos", "run", conditions=conditions, limit=15, **ON_CPU)

    assert redone(before) == sorted(before.keys() - kept.keys()) and len(kept) == 6
    extended = Run.open("run")
    fresh = sweep("export", "photos", "fresh", conditions=conditions, **ON_CPU)
    assert len(extended.images) == 15 and len(extended.info.conditions) == 4
    assert_same_logits(extended, fresh, extended.info.conditions)
    comparison = compare("run")
    assert is_whole(comparison)
    for condition in conditions.split(","):
        assert comparison.row("int8", "a+b", condition, "top1").images == 15


def test_a_run_gains_photos_that_were_added_to_the_data():
    before = native("run")
    for photo in write_photos(Path("more"), 3, seed=9).rglob("*.png"):
        photo.rename(Path("photos", photo.parent.name, f"new-{photo.name}"))

    run = sweep("export", "photos", "run", conditions=CONDITIONS, **ON_CPU)

    assert not redone(before)
    assert len(run.records("int8", Condition("contrast", 4)).image) == 18


@pytest.mark.parametrize("changed", ["a photo", "ONNX Runtime"])
def test_stale_units_are_redone(changed, monkeypatch):
    before = written("run")
    if changed == "a photo":
        os.utime(f"photos/{Run.open('run').images.ids[0]}.png")
    else:
        monkeypatch.setattr("onnxruntime.__version__", "99.0.0")

    sweep("export", "photos", "run", conditions=CONDITIONS, limit=9, **ON_CPU)

    assert redone(before) == sorted(before)


def test_the_export_gains_a_precision_and_no_graph_plan_or_unit_is_redone():
    before = written("export", "[ab].*") | native("run")
    assert len(before) == 10 + 6
    members = ["members/a.onnx", "members/b.onnx"]

    export(members, "export", precision="fp32,fp16,int8", calib="calibration", engines=False)
    run = sweep("export", "photos", "run", conditions=CONDITIONS, limit=9, **ON_CPU)

    assert not redone(before)
    assert len(run.records("fp16", Condition("contrast", 4)).image) == 9


def test_the_corrupted_folder_is_read_as_the_images_that_the_run_saw():
    run = sweep("export", "few-photos", "from-files", imagenet_c="corrupted", **ON_CPU)

    stored = Run.open("blurred-run")
    assert set(run.info.conditions) == set(stored.info.conditions)
    assert_same_logits(run, stored, stored.info.conditions)
    assert is_whole(compare("from-files"))


def test_only_the_corruptions_whose_pixels_changed_are_redone(capsys):
    before, stored = native("blurred-run"), Run.open("blurred-run")

    run = sweep("export", "few-photos", "blurred-run", conditions=stored.info.conditions, **ON_CPU)

    changed = [file for file in before if "defocus" in file or "elastic" in file]
    assert redone(before) == sorted(changed) and 0 < len(changed) < len(before)
    assert "other pixels for defocus_blur and elastic_transform" in capsys.readouterr().out
    assert run.info.corruptions.generator == 2 and is_whole(compare("blurred-run"))


def test_runs_of_two_generators_pair_where_their_pixels_are_the_same():
    sweep("export", "few-photos", "new", conditions="clean,contrast:4,defocus_blur:1", **ON_CPU)

    with pytest.raises(UserError, match="leave defocus_blur and elastic_transform out of"):
        compare("new", reference="blurred-run")
    comparison = compare("new", reference="blurred-run", conditions="clean,contrast:4")
    assert comparison.joined.corruptions.generator == 1


def test_a_corrupted_folder_gains_only_what_its_version_would_have_made():
    before = written("corrupted", "*.JPEG")
    write_folder("few-photos", "corrupted", "fog:1")
    with pytest.raises(UserError, match=r"version 1 .* defocus_blur has other pixels"):
        write_folder("few-photos", "corrupted", "defocus_blur:2")
    assert not redone(before) and not Path("corrupted/defocus_blur/2").exists()

    for name in ("defocus_blur", "elastic_transform"):
        shutil.rmtree(f"corrupted/{name}")
    sweep("export", "few-photos", "from-files", imagenet_c="corrupted", **ON_CPU)
    units = written("from-files")
    write_folder("few-photos", "corrupted", "defocus_blur:2")
    run = sweep("export", "few-photos", "from-files", imagenet_c="corrupted", **ON_CPU)
    assert run.info.corruptions.generator == 2 and not redone(units)


def test_a_fit_that_was_among_the_options_is_the_runs_frame():
    stored = json.loads(Path("run/run.json").read_text())
    stored["options"] |= {"crop_pct": 1.0, "interpolation": "bicubic"}
    Path("run/run.json").write_text(json.dumps(stored))
    assert str(Run.open("run").info.frame) == "resize 224 bicubic, centre crop 224"
