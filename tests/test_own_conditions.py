"""Conditions of the user's own, through every command."""

import json
import shutil
import sys
import tarfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from ensdiv.compare import compare
from ensdiv.conditions import ALL_CONDITIONS, CLEAN, Condition, at_each_severity, spell
from ensdiv.corruptions.folder import write_folder
from ensdiv.corruptions.sheet import write_sheet
from ensdiv.data.imagenet_c import choose_conditions
from ensdiv.doctor import examine
from ensdiv.errors import UserError
from ensdiv.export import export
from ensdiv.formats.manifest import Manifest
from ensdiv.importing import import_logits
from ensdiv.options.recipe import Recipe
from ensdiv.records import Run
from ensdiv.select import select
from ensdiv.study import read_study, run
from ensdiv.sweep import sweep
from tests.compare.synthetic import (
    imagenet_images,
    make_logits,
    timing,
    write_run,
    write_timings,
)
from tests.format1.make import write_photos
from tests.importing.test_import import IMAGES, save

RELEASED = Path(__file__).parent / "format1" / "released"
EXPORT, PHOTOS = RELEASED / "export", RELEASED / "photos"
CAMERA = """\
GAIN = 20
def flicker(frames, severity, generators):
    bands = [g.integers(0, GAIN * severity, (frames.shape[1], 1, 3), "u1") for g in generators]
    frames //= 2
    return frames + bands
def negative(frames, severity, generators):
    return 255 - frames
"""
FLICKER, BOTH = {"flicker": "camera:flicker"}, ["flicker=camera:flicker", "neg=camera.py:negative"]
NIGHT = Condition("night", 0)


@pytest.fixture(autouse=True)
def camera(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (file := tmp_path / "camera.py").write_text(CAMERA)
    return file


def swept(out, conditions, **options):
    usual = {"variants": "fp32", "device": "cpu", "limit": 6, "corruptions": BOTH}
    return sweep(EXPORT, PHOTOS, out, conditions=conditions, **usual | options)


def logits(run, *condition):
    return run.logits("fp32", Condition(*condition)).values


def test_a_function_gives_the_logits_of_a_loop_written_by_hand():
    run = swept("run", "neg:1,clean", corruptions={"neg": lambda x, s, g: 255 - x}, shard_size=4)
    frames = np.stack([Image.open(PHOTOS / f"{id}.png") for id in run.images.ids])[
        :, 16:240, 16:240
    ]
    member = onnxruntime.InferenceSession(RELEASED / "members" / "a.onnx")
    for condition, seen in (("neg", 1), 255 - frames), (("clean", 0), frames):
        expected = member.run(None, {"x": seen})[0]
        np.testing.assert_allclose(logits(run, *condition)[0], expected, atol=1e-4)


def test_an_edit_redoes_that_condition_alone_and_parts_the_runs(camera, counted):
    conditions = "flicker:2,clean,neg:1,fog:1"
    apart = FLICKER | {"neg": lambda x, s, g: 255 - x}  # An edit reaches all of its own file.
    swept("old", conditions, corruptions=apart)
    shutil.copytree("old", "new")
    camera.write_text(CAMERA.replace("= 20", "= 30"))
    counted.clear()
    swept("new", conditions, corruptions=apart)
    assert counted["a", "fp32"] == 6

    camera.write_text("raise SystemExit('Comparing imported it.')")
    with pytest.raises(UserError, match=r"images of flicker differ.*leave flicker out"):
        compare(["old", "new"])
    assert (
        spell(compare(["old", "new"], conditions="neg,clean").joined.conditions) == "clean, neg:1"
    )


def test_written_folders_and_tars_give_what_the_function_gives():
    write_folder(PHOTOS, "c", "flicker:2,flicker:4,fog:1", corruptions=FLICKER)
    Path("tars").mkdir()
    shutil.copytree("c/fog", "tars/fog")
    with tarfile.open("tars/mine.tar.gz", "w:gz", compresslevel=1) as tar:
        tar.add("c/flicker", "rig/Flicker")
    made = swept("made", "flicker:4", batch=1)
    for root in ("c", "tars"):
        read = swept(f"from-{root}", None, imagenet_c=root, corruptions={"neg": "camera:negative"})
        assert spell(read.info.conditions) == "clean, fog:1, flicker:2, flicker:4, neg"
        np.testing.assert_allclose(
            logits(read, "flicker", 4), logits(made, "flicker", 4), atol=1e-5
        )
    assert "flicker are read from your own files" in compare("from-c").corruptions
    with pytest.raises(UserError, match="images of flicker differ"):
        compare(["made", "from-c"])
    with pytest.raises(UserError, match="both a --corruption and the folder"):
        swept("both", None, imagenet_c="c")
    with pytest.raises(UserError, match="not made by the code that flicker has now"):
        write_folder(PHOTOS, "c", "flicker:1", corruptions={"flicker": "camera:negative"})
    write_sheet(next(PHOTOS.glob("*/*")), "sheet.png", "neg:1", corruptions=BOTH)
    sheet = np.asarray(Image.open("sheet.png"))[22:246]
    assert np.array_equal(sheet[:, 6:230], 255 - sheet[:, 236:460])


def test_which_folders_are_conditions(capsys):
    def found(conditions=None):
        return spell(choose_conditions("c", conditions)[0])

    for folder in ("LED flicker/3/1", "val/0", "val/1", "notes/old"):
        Path("c", folder).mkdir(parents=True)
    assert found() == found("clean,led_flicker") == "clean, led_flicker:3"
    assert "val is not taken as a condition" in capsys.readouterr().out
    for conditions, message in ("val", "0 is no severity"), ("led_fliker", "Unknown corruption"):
        with pytest.raises(UserError, match=message):
            found(conditions)

    for condition in ALL_CONDITIONS[1:]:
        Path("c", condition.corruption, str(condition.severity)).mkdir(parents=True)
    with tarfile.open("c/more.tar", "w") as tar:
        tar.add(next(PHOTOS.glob("*/*")), "glare/1/a/b.png")
    assert found() == found("all") and found().endswith("saturate, glare:1, led_flicker:3")
    Path("c/gausian_blur/1").mkdir(parents=True)
    assert found("glare") == "glare:1"
    with pytest.raises(UserError, match="Did you mean 'gaussian_blur'"):
        found()


def test_an_imported_condition_that_breaks_is_not_passed(tmp_path):
    fp32 = make_logits(IMAGES, conditions=[NIGHT, Condition("glare", 2), CLEAN])
    save(tmp_path / "logits", {"fp32": fp32, "int8": fp32 | {NIGHT: -fp32[NIGHT]}})
    comparison = compare(import_logits("logits", "run").run.folder, svg=True)
    assert comparison.joined.conditions == (CLEAN, Condition("glare", 2), NIGHT)
    failed = {c.rule.condition for c in comparison.judgements[0].checks if c.verdict == "fail"}
    assert comparison.verdict == "fail" and "night" in failed and "glare:2" not in failed
    right = (fp32[NIGHT][0].argmax(1) == IMAGES.labels).mean()
    assert comparison.row("fp32", "cnn1", "night", "top1").value == pytest.approx(right)
    assert 'data-condition="night"' in Path("run/figures/int8/heat-map.svg").read_text()
    assert {f.name for f in Path("run/figures/int8").glob("ret*")} == {
        "retention-glare.svg",
        "retention-glare.top10.svg",
    }
    assert "95 of ImageNet-C&#39;s 95" in Path("run/report.html").read_text("utf-8")

    shutil.copy("logits/fp32/vit/night.npz", "logits/fp32/vit/night-1.npz")
    with pytest.raises(UserError, match="has a severity, and"):
        import_logits("logits", "run")


def test_select_counts_over_255_conditions_and_mce_leaves_them_out(tmp_path):
    images, members = imagenet_images(39), {"a": "CNN"}
    right = np.eye(20, dtype="f4")[None, images.labels]
    own = dict.fromkeys(at_each_severity(f"own{i}" for i in range(37)), right)
    standard = dict.fromkeys(ALL_CONDITIONS[1:76], right) | {ALL_CONDITIONS[1]: -right}
    folder = write_run(tmp_path / "run", images, {"fp32": standard | own}, members)
    write_timings(folder, [timing("fp32", "a", 1)])
    assert select(folder, "9ms").choice.mean.estimate == pytest.approx(259 / 260)
    mce = compare(folder, conditions=[*standard, "own0"]).row("fp32", "a", "mean_main", "mce")
    assert mce.value == pytest.approx(1 / 75 / 0.886428)


def test_a_study_calibrates_and_sweeps_with_its_function_and_select_names_it(camera, tmp_path):
    (home := tmp_path / "study").mkdir()
    camera = camera.rename(home / "camera.py")
    write_photos(home / "photos", 30, seed=0)
    (home / "mine.toml").write_text(f"""
        members = ['{RELEASED}/members/a.onnx']
        data = 'photos'
        calib = '{RELEASED}/calibration'
        precision = 'int8'
        conditions = 'neg:1,brightness:1'
        device = 'cpu'
        corruptions = {{ flicker = 'camera:flicker', neg = 'camera.py:negative' }}
        recipe = {{ conditions = ['flicker:5'] }}
    """)
    run(home / "mine.toml", "run", "export", until_decided=True)
    write_timings(Path("run"), [timing("fp32", "a", 2), timing("int8", "a", 1)])
    Path("export/bench.json").unlink(missing_ok=True)
    select("run", "9ms", "choice.toml")
    expected = {"flicker": f"{camera}:flicker", "neg": f"{camera}:negative"}
    assert read_study("choice.toml").corruptions == expected

    def plan(text):
        camera.write_text(text)
        study = read_study(home / "mine.toml")
        options = study.only("recipe", "calib", "precision", "corruptions")
        export(study.members, "export", engines=False, **options)
        return json.loads(Path("export/a.int8.plan.json").read_text())

    first, edited = plan(CAMERA), plan(CAMERA.replace("= 20", "= 2"))
    assert first["made_from"] != edited["made_from"]
    assert first["layers"] != edited["layers"] and list(first["kl"]) == ["flicker:5"]
    assert [file.name for file in Path("export").glob("*.old*")] == ["a.int8.plan.old.json"]
    camera.unlink()
    assert list(Manifest.open(Path("export")).corruptions) == ["flicker"]
    with pytest.raises(UserError, match="Give --corruption flicker=MODULE:FUNCTION"):
        export([f"{RELEASED}/members/a.onnx"], "export", recipe=Recipe(conditions=("flicker",)))


def test_an_array_a_cluster_and_a_dry_run(ensdiv, assert_same_records):
    swept("alone", "flicker:2,neg:1", batch=2)
    swept("array", "flicker:2,neg:1", batch=2, dry_run=True)
    assert not Path("array").exists()
    for job in ("1/2", "2/2"):
        swept("array", "flicker:2,neg:1", batch=2, shard=job)
    flags = "--conditions flicker:2,neg:1 --variants fp32 --limit 6 --batch 2 --devices cpu"
    repeated = [word for given in BOTH for word in ("--corruption", given)]
    ensdiv("sweep", EXPORT, "--data", PHOTOS, "--out", "cluster", *flags.split(), *repeated)
    for other in ("array", "cluster"):
        assert_same_records("alone", other)


def test_a_broken_function_is_found_by_doctor_and_costs_a_run_nothing(camera):
    before = swept("run", "flicker:1", limit=1).info
    camera.write_text(CAMERA.replace("GAIN *", "GIAN *"))
    findings = examine(PHOTOS, corruptions=BOTH, conditions="flicker,neg", limit=1)
    broken, fine = (finding for finding in findings if finding.subject == "your own")
    assert not broken.usable and "line 3 of" in broken.detail and fine.usable
    with pytest.raises(UserError, match="NameError"):
        swept("run", "flicker:1", limit=1)
    assert Run.open("run").info == before
