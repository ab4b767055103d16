import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from PIL import Image

from ensdiv.analysis.join import join
from ensdiv.analysis.speeds import speeds
from ensdiv.compare import compare
from ensdiv.errors import UserError
from ensdiv.export import export
from ensdiv.formats.manifest import Manifest
from ensdiv.options.recipe import Recipe
from ensdiv.ranking import Ranker
from ensdiv.records import Run
from ensdiv.repair import repair
from ensdiv.runners import Backend
from ensdiv.select.costs import costs_of
from ensdiv.ship import ship
from ensdiv.sweep import sweep
from tests.compare.synthetic import timing, write_timings
from tests.repair.conftest import WIDE, write_photos

PLAIN, NEW, GUILTY = "int8-plain", "int8-plain-repaired", "/net/2/Conv"
SWEEP = {"conditions": "clean", "independent": True, "limits": WIDE, "device": "cpu"}


def written(run):
    return json.loads((run / "verdict.json").read_text("utf-8"))


def test_a_failing_page_names_the_layer_and_the_command(failed, typed):
    said = typed("compare run", status=1)

    [harm] = written(failed / "run")["harmful_layers"]
    worst = harm["layers"][0]
    assert (harm["member"], worst["name"]) == ("frail", GUILTY)
    assert worst["harm_share"] > 0.9 and harm["left_without"] < 0.02
    assert worst["mac_share"] == pytest.approx(16 / (3 + 3 * 16), abs=1e-3)
    page = (failed / "run" / "report.html").read_text("utf-8")
    assert GUILTY in said and GUILTY in page and f"ensdiv repair run --variant {PLAIN}" in page
    shutil.rmtree(failed / "export")
    assert compare("run").harms[0].layers[0].name == GUILTY
    (failed / "run" / "harm.json").unlink()
    assert "not at hand" in compare("run", rank_layers=Ranker()).harms[0].why_not


def test_one_command_goes_from_a_fail_to_a_pass(
    failed, typed, counted, colours, assert_same_records
):
    said = typed("repair run")

    assert counted == {("frail", NEW): 120}
    assert GUILTY in said and f"PASS for {NEW}" in said
    manifest, verdict = Manifest.open(failed / "export"), written(failed / "run")
    assert manifest.variants[NEW] == {"frail": NEW, "sound": PLAIN}
    recipe = manifest.repairs[0].recipes["frail"]
    assert set(recipe.focus) == {"clean", "brightness:1"} and recipe.max_kl == Recipe().max_kl / 2
    assert (verdict["verdict"], verdict["repairs_tried"]) == ("fail", 1)
    assert {e["variant"]: e["repair"] for e in verdict["ensembles"]} == {
        PLAIN: 0,
        "fp16": 0,
        NEW: 1,
    }
    assert "1 repair was tried" in (failed / "run" / "report.html").read_text("utf-8")

    assert "Swept" not in typed(f"repair run --variant {PLAIN}")
    assert written(failed / "run")["repairs_tried"] == 1
    write_photos(failed / "more", 2, seed=2)
    typed("repair run --calib more")
    card = ship("export", "ship", variant=NEW, run="run")
    assert (card.verdict, card.judged.repair) == ("pass", 2)
    assert "Repairs that were tried: 2." in (failed / "ship" / "card.md").read_text("utf-8")

    # Neither another export nor another run forgets them.
    manifest = export(colours[1], "export", engines=False, **colours[2])
    assert NEW in manifest.variants and len(manifest.calibration) == len(manifest.patterns) == 15
    fresh = sweep("export", "photos", "fresh", **SWEEP | {"conditions": "clean,brightness:1"})
    assert len(fresh.info.repairs) == 2
    assert_same_records("run", "fresh")
    shutil.copytree(colours[0] / "export", "earlier")
    assert len(sweep("earlier", "photos", "run", **SWEEP).info.repairs) == 2


def test_a_repair_keeps_the_requirements_and_the_training_set(failed, typed):
    write_photos(failed / "train", 1, seed=3)
    shutil.copy("photos/0-red/0-0-0.png", "train")
    sweep("export", "photos", "run", ensembles=[], train="train", skip_training=True, **SWEEP)
    asked = {"id": "R", "floor": {"recall": 70}, "class": ["0-red", "1-green", "2-blue"]}
    compare("run", limits={"requirements": [asked]})
    typed("repair run")
    verdict = written(failed / "run")
    found = {(e["ensemble"], e["variant"]): e for e in verdict["requirements"][0]["results"]}
    assert [found["frail", variant]["result"] for variant in (PLAIN, NEW)] == ["not met", "met"]
    assert "No file or near-copy of the 59 test images" in verdict["test_set"][1]


def test_a_repaired_variant_goes_when_another_members_graph_changes(failed, colours, capsys):
    repair(failed / "run")
    how = colours[2] | {"scales": "fp32"}
    manifest = export(colours[1], failed / "export", engines=False, **how)
    assert NEW not in manifest.variants and len(manifest.repairs) == 1
    assert f"{NEW} is no longer a variant" in capsys.readouterr().out


@pytest.mark.parametrize("symmetric", [True, False])
def test_a_users_own_graph_is_ranked_by_its_names_and_repaired(colours, tmp_path, symmetric):
    class Frames(quantization.CalibrationDataReader):
        batches = iter([{"x": np.tile(np.eye(3, dtype="f4")[..., None, None], (32, 32))}])

        def get_next(self):
            return next(self.batches, None)

    folder, (frail, _), _ = colours
    more = {"ActivationSymmetric": symmetric}
    quantization.quantize_static(frail.model, tmp_path / "mine.onnx", Frames(), extra_options=more)
    if not symmetric:  # Its layers have no names, so they go by those of their outputs.
        model = onnx.load(tmp_path / "mine.onnx")
        for node in model.graph.node:
            node.name = ""
        onnx.save(model, tmp_path / "mine.onnx")
    mine, recipe = replace(frail, quantized=str(tmp_path / "mine.onnx")), colours[2]["recipe"]
    export([mine], tmp_path / "export", precision="int8", recipe=recipe, engines=False)
    run = sweep(tmp_path / "export", folder / "photos", tmp_path / "run", **SWEEP).folder

    [harm] = compare(run, rank_layers=Ranker()).harms
    # A symmetric graph rounds the outlier before its ReLU too, which is the writer's.
    guilty = {GUILTY, "/net/1/Conv"} if symmetric else {"r2"}
    assert sum(layer.harm_share for layer in harm.layers if layer.name in guilty) > 0.9
    with pytest.raises(UserError, match="Pass --calib"):
        repair(run)
    repaired = repair(run, calib=folder / "calib")
    assert (repaired.variant, repaired.verdict) == ("int8-repaired", "pass")
    assert len(Manifest.open(tmp_path / "export").calibration) == 9


@pytest.mark.parametrize(
    ("ratio", "simulated", "limit", "precision"),
    [
        (1.05, False, None, "fp16"),
        (1.05, False, "4.01ms", NEW),
        (1.05, True, None, NEW),
        (2, False, None, NEW),
    ],
)
def test_fp16_is_the_answer_where_int8_does_not_pay(failed, ratio, simulated, limit, precision):
    timings = [
        timing(PLAIN, "frail", 2, simulated=simulated, speed_over_fp16=ratio),
        timing(PLAIN, "frail+sound", 4, simulated=simulated),
    ]
    write_timings(failed / "run", timings, backend="onnxruntime", device="CPU")
    if limit:
        compare(failed / "run", limits={"max_latency": limit})
    repaired = repair(failed / "run", variant=PLAIN)
    assert Manifest.open(failed / "export").variants[NEW]["frail"] == precision
    assert repaired.verdict == ("inconclusive" if limit else "pass")


@pytest.mark.parametrize("is_elsewhere", [True, False])
def test_a_boards_run_is_repaired_at_home_beside_its_reference(
    failed, typed, monkeypatch, is_elsewhere
):
    for name in ("export", "photos"):
        shutil.copytree(name, f"on-board/{name}")
    sweep("on-board/export", "on-board/photos", "board", variants=[PLAIN], **SWEEP)
    sweep("export", "photos", "home", variants=["fp32"], **SWEEP)
    shutil.rmtree("on-board")
    assert "the run with its reference" in typed("repair board", status=2)

    said, command = typed("compare board home", status=1), f"repair board home --variant {PLAIN}"
    assert GUILTY in said and f"`ensdiv {command}`" in " ".join(said.split())
    if is_elsewhere:
        before = (failed / "board" / "run.json").read_bytes()
        monkeypatch.setattr(Backend, "device", "another")
        assert "`ensdiv compare board home`" in " ".join(typed(command, status=3).split())
        assert (failed / "board" / "run.json").read_bytes() == before
    else:
        assert f"PASS for {NEW}" in typed(command)
    assert NEW in Manifest.open(failed / "export").variants


@pytest.mark.parametrize("corruption", ["night", "fog"])
def test_a_corrupted_test_image_is_never_learned_from(failed, colours, corruption, monkeypatch):
    monkeypatch.chdir(failed)
    files = Path("rig", corruption, "1")
    for photo in Path("photos").rglob("*.png"):
        copy = files / photo.relative_to("photos")
        copy.parent.mkdir(parents=True, exist_ok=True)
        Image.open(photo).point(lambda level: level - level // 8).save(copy)
    how = SWEEP | {"conditions": f"clean,{corruption}:1", "imagenet_c": "rig"}
    sweep("export", "photos", "rigged", variants=["fp32", PLAIN], **how)
    shutil.copy(copy, "calib/renamed.png")
    with pytest.raises(UserError, match=f"1 of the test images, such as .*{copy.stem}"):
        repair("rigged", calib="calib")

    calib = "calib" if corruption == "night" else copy.parent
    export(colours[1][1:], "other", engines=False, **colours[2] | {"calib": calib})
    assert compare(sweep("other", "photos", "leaked", **how).folder).verdict == "inconclusive"
    rest = sweep("other", "photos", "leaked", skip_calibration=True, **how)
    assert len(rest.images) == (59 if corruption == "night" else 40)
    assert not any("calibration photos" in note for note in rest.info.notes)


def test_select_takes_the_repaired_graph_and_not_the_timing_of_the_one_that_failed(failed):
    run = repair(failed / "run").comparison.out
    timings = [timing(v, m, ms) for v, ms in ((PLAIN, 1), (NEW, 2)) for m in ("frail", "sound")]
    write_timings(run, [*timings, timing(PLAIN, "frail+sound", 2)])
    joined = join([run])
    costs = costs_of(joined, speeds(joined))
    assert [{part.variant for part in parts} for parts in costs.timed] == [{NEW}, {NEW}]
    assert sum("is a repaired graph" in note for note in costs.notes) == 1


def test_a_repair_that_changes_nothing_costs_no_try(failed, monkeypatch):
    [loss] = repair(failed / "run").losses
    monkeypatch.setattr("ensdiv.repair.command.losses", lambda *_: [replace(loss, variant=NEW)])
    with pytest.raises(UserError, match="no try is counted"):
        repair(failed / "run", variant=NEW)
    assert len(Manifest.open(failed / "export").repairs) == 1


def test_what_cannot_be_repaired_costs_no_try(failed, typed):
    assert "nothing to repair" in typed("repair run --variant fp16", status=2)
    assert PLAIN in typed("repair run --variant int8-plian", status=2)
    assert "never learns from those" in typed("repair run --calib photos", status=2)
    Path("larger").mkdir()
    for photo in Path("photos/0-red").iterdir():
        Image.open(photo).resize((64, 64), Image.NEAREST).save(Path("larger", photo.name))
    assert "resized or re-encoded" in " ".join(typed("repair run --calib larger", status=2).split())
    next((failed / "photos").rglob("*.png")).unlink()
    assert "have changed" in typed("repair run", status=2)
    shutil.rmtree(failed / "export")
    assert "no longer at" in typed("repair run", status=2)
    assert not Run.open("run").info.repairs


def test_a_function_that_only_the_run_names_is_asked_for(failed, typed):
    dark = {"conditions": "dark:1", "corruptions": {"dark": "ensdiv.demo:dark"}}
    sweep("export", "photos", "dark", **SWEEP | dark)
    assert "--corruption" in compare("dark", rank_layers=Ranker()).harms[0].why_not
    assert "--corruption dark=ensdiv.demo:dark" in typed("repair dark", status=2)
    assert f"harm to frail in {PLAIN} in dark:1 is from" in typed(
        "repair dark --corruption dark=ensdiv.demo:dark"
    )
