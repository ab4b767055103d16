"""`ship` exits 0 only for what passed, hands on nothing private, and loses nothing."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ensdiv.analysis.run_limits import RunLimits
from ensdiv.compare import compare
from ensdiv.errors import UserError
from ensdiv.graph.ensemble_probe import Probes
from ensdiv.graph.probe import read_probe
from ensdiv.records import Run, score
from ensdiv.records.shipment_files import NEW, recover, swapping
from ensdiv.ship import ship
from ensdiv.storage import write_text
from ensdiv.sweep import sweep
from ensdiv.verdict import Limits
from tests.compare.synthetic import timing, write_timings
from tests.ship.oracle import ODD, WIDE, outputs_of

PAIR = {"ensemble": "a+b", "variant": "int8", "run": "run", "check_images": 2}
FEW = {"conditions": "clean", "ensembles": [["a", "b"]], "variants": "fp32,int8", "device": "cpu"}


def refused(why, **changes):
    with pytest.raises(UserError, match=f"{why}.*--force"):
        ship("export", "refused", **PAIR | changes)
    assert not list(Path("refused").glob("[!.]*"))


def shipped(**changes):
    card = ship("export", "ship", **PAIR | changes)
    title = Path("ship/card.md").read_text("utf-8").partition("\n")[0]
    first = next(iter(json.loads(Path("ship/card.json").read_text()).items()))
    assert first == ("forced", "--force" in title) == ("forced", changes.get("force", False))
    return card


def test_an_inconclusive_run_no_run_and_no_replay_need_force(here):
    refused("No --run", run=None)
    refused("none of the run's images", check_images=0)
    assert "NOT CHECKED" in list(shipped(check_images=0, force=True).summary())[1]
    compare("run", conditions="clean")
    refused("leaves out gaussian_noise")
    compare("run", limits=Limits())
    refused("it has not passed")
    assert shipped(force=True).verdict == "inconclusive"
    assert shipped(variant="fp32").verdict == "reference"


def test_a_floor_holds_for_the_reference_too_and_is_on_the_card(here):
    compare("run", limits={"floors": {"top1": 99.9}})
    for variant in ("int8", "fp32"):
        refused("floors.top1 in clean", variant=variant)
    compare("run", limits={"floors": {"top1": 10}})
    assert shipped(variant="fp32").verdict == "reference"
    card = Path("ship/card.md").read_text("utf-8")
    assert "| floors: top1 | 10" in card and "loosened from 99.9 to 10" in card


def test_one_image_and_no_accuracy_are_not_shipped_even_as_the_reference(here, judged):
    sweep("export", "photos", "lone", limit=1, independent=True, **FEW)
    for right, wrong in (("0-red", "1"), ("1-green", "2"), ("2-blue", "0")):
        shutil.copytree(judged / "photos" / right, f"shifted/{wrong}")
    sweep("export", "shifted", "wrong", independent=True, **FEW)
    for run in ("lone", "wrong"):
        compare(run, limits=WIDE)
        for variant in ("fp32", "int8"):
            refused("it has not passed.*better than guessing", run=run, variant=variant)


def test_limits_outlive_a_sweep_and_a_verdict_that_went_elsewhere(here, judged):
    with pytest.raises(UserError, match="Unknown class"):
        sweep("export", judged / "photos", "few", limits=Limits(exclude_classes=["rde"]), **FEW)
    assert not Path("few").exists()
    sweep("export", judged / "photos", "few", limits=Limits(**WIDE, flip_percent=0.01), **FEW)
    sweep("export", judged / "photos", "few", **FEW)
    refused("flip_rate", run="few")
    compare("few", "elsewhere", limits={"flip_percent": 50, "exclude_classes": "2-blue"})
    refused("--independent", run="few")
    compare("few", "elsewhere", independent=True)

    card = shipped(run="few")
    assert card.verdict == "pass" and card.judged.independent
    page = Path("ship/card.md").read_text("utf-8")
    assert "flip_percent was loosened from 0.01 to 50" in page and "2-blue need not" in page
    compare("few", "elsewhere", limits={"flip_percent": 0.01})
    refused("flip_rate", run="few")
    run = sweep("export", judged / "photos", "few", until_decided=True, **FEW)
    assert Limits(**run.info.limits) == RunLimits.of(run.folder).limits != Limits()


def test_a_failure_on_the_board_counts_wherever_its_verdict_is(here):
    home = Run.open("run")
    ran = {m: replace(e, device="Orin") for m, e in home.info.variants["int8"].items()}
    orin = Run(Path("orin"), replace(home.info, variants={"int8": ran}), home.images)
    orin.save()
    for condition in home.info.conditions:
        logits, checksum = home.logits("int8", condition), home.records("int8", condition).checksum
        broken = np.roll(logits.values, 1, 2)
        scores = score(
            broken,
            home.images.labels,
            home.info.groups,
            home.info.group_combiners,
            list(home.info.members),
        )
        orin.write("int8", condition, 0, scores, checksum, broken)
    compare(["run", "orin"], "both", limits={"clean_loss_percent": 30})
    refused("it failed.*int8@orin failed against fp32 in the comparison of run and orin")
    shutil.rmtree("both")
    compare("run")
    refused("it failed.*int8@orin failed against")
    assert shipped(variant="fp32").verdict == "reference"
    compare(["run", "orin"])
    refused("it failed.*int8@orin did not pass")
    compare("run", "elsewhere", limits={"guard_points": 5})
    refused("wider limits than the run: guard_points")


def test_a_failure_is_forgotten_only_once_that_comparison_is_repeated(here):
    gate = {"reference": shutil.copytree(Path("run"), Path("last")), "out": "gate"}
    slow = write_timings(Path("run"), [timing("int8", "a+b", 13)])
    assert compare("run", limits={"max_latency": "12ms"}, bench=slow, **gate).verdict == "fail"
    compare("run", reset_limits=["max_latency"], conditions="clean", **gate)
    compare("run")
    refused("it failed.*int8@run failed against int8@last")
    compare("run", **gate)
    assert shipped().verdict == "pass"


def test_a_pass_against_another_reference_is_not_shipped(here):
    compare("run", reference=shutil.copytree(Path("run"), Path("last")))
    assert shipped().verdict == "pass"  # It was judged against its own FP32 too.
    compare("run", reference="mix")
    refused("against mix")


def test_a_sweep_cannot_drop_a_condition_to_get_a_shipment(here, judged):
    how = FEW | {"independent": True, "limits": Limits(**WIDE)}
    both = how | {"conditions": "clean,gaussian_noise:5"}
    sweep("export", judged / "photos", "few", **both)
    sweep("export", judged / "photos", "few", **how)
    refused("left out what an earlier one had: gaussian_noise:5", run="few")
    sweep("export", judged / "photos", "few", **both)
    assert shipped(run="few").verdict == "pass"
    with pytest.raises(UserError, match="given to the sweep"):
        compare("few", reset_limits=["independent"])


def test_a_class_without_images_is_not_shipped_until_it_is_excluded(here):
    shutil.rmtree("photos/2-blue")
    Path("map.txt").write_text("0-red\n1-green\n2-blue\n")
    how = {"independent": True, "limits": Limits(**WIDE), "class_map": "map.txt"}
    sweep("export", "photos", "two", **FEW | how)
    refused("No image is of class 2.*--exclude-class 2", run="two")
    assert not compare("two", limits={"exclude_classes": "2"}).missing


def test_the_reference_is_held_to_a_latency_limit(here):
    compare("run", limits={"max_latency": "12ms"})
    refused("not timed", variant="fp32")
    write_timings(Path("run"), [timing("fp32", "a+b", 13, "one engine")])
    refused("it failed.*13 ms", variant="fp32", bench="run/bench.json")
    write_timings(Path("run"), [timing("fp32", "a+b", 11, "one engine")])
    assert shipped(variant="fp32", bench="run/bench.json").judged.latency["p99_ms"] == 11


def test_a_run_with_a_tf32_reference_ships_its_variant_and_fp32(here, judged):
    how = {"reference": "tf32", "audit": 30, "independent": True, "limits": Limits(**WIDE)}
    sweep("export", judged / "photos", "cheap", **FEW | how)
    assert shipped(run="cheap").judged.reference == "tf32"
    card = shipped(run="cheap", variant="fp32", check_images=99)
    assert (card.verdict, card.judged.images, card.checked.equal) == ("reference", 30, 30)


def test_a_shipment_holds_no_photo_and_no_path(here, tmp_path):
    shipped(ensemble=f"b+{ODD}", variant="mix", run=tmp_path / "run")
    photos = read_probe(Path("export/b.fp32.onnx"))[0].astype(float)
    for graph in ("first", "rest"):
        probes = Probes.beside(Path(f"ship/{graph}.onnx"))
        for images, logits in zip(probes.images, probes.logits, strict=True):
            assert min(np.abs(photos - image).mean((1, 2, 3)).min() for image in images) > 20
            assert len(np.unique(logits.round(1), axis=0)) >= 4
    images = Probes.beside(Path("ship/first.onnx")).images[0]
    assert set(outputs_of("ship/first.onnx", images=images)["sure"]) == {True, False}

    run = Run.open("run")
    replace(run, info=replace(run.info, data=str(tmp_path.parent / "gone"))).save()
    card = ship(tmp_path / "export", "gone", **PAIR | {"run": tmp_path / "run"}, force=True)
    assert "cannot be taken from gone" in card.checked.left_out[0]
    for file in (*Path("ship").iterdir(), *Path("gone").iterdir()):
        assert os.fsencode(tmp_path.parent) not in file.read_bytes(), file


def test_a_file_of_the_users_stays(here):
    shipped()
    signed = json.loads(Path("ship/card.json").read_text()) | {"signed_by": "QA"}
    Path("ship/card.json").write_text(json.dumps(signed))
    with pytest.raises(UserError, match=r"card\.json is in the way"):
        shipped()
    Path("ship/card.json").unlink()
    for name in ("card.md", "ensemble.engine", "first.onnx"):
        Path("ship", name).write_text("mine")
        with pytest.raises(UserError, match=name):
            shipped()
        assert Path("ship", name).read_text() == "mine"
        Path("ship", name).unlink()


def test_a_kill_at_any_step_of_the_swap_leaves_a_whole_shipment(tmp_path, monkeypatch):
    old = {"card.md": "old", "shipment.json": "old", "ensemble.onnx": "old"}
    new = {"card.md": "new", "shipment.json": "new", "first.onnx": "new", "rest.onnx": "new"}
    out, kills = tmp_path / "ship", []

    def swap(files):
        with swapping(out) as folder:
            for name, text in files.items():
                write_text(folder / name, text)

    def held(folder):
        return {file.name: file.read_text() for file in folder.glob("[!.]*")}

    def snapshot_before(step):
        def call(*arguments, **more):
            kills.append(shutil.copytree(out, tmp_path / str(len(kills))))
            return step(*arguments, **more)

        return call

    swap(old)
    with monkeypatch.context() as patch:
        for owner, name in ((os, "link"), (Path, "unlink"), (Path, "rename"), (shutil, "rmtree")):
            patch.setattr(owner, name, snapshot_before(getattr(owner, name)))
        swap(new)
    assert held(out) == new and not (out / NEW).exists()
    assert any(held(killed) not in (old, new) for killed in kills)
    for killed in kills:
        assert "card.md" not in held(killed) or held(killed) in (old, new)
        recover(killed)
        assert held(killed) in (old, new)
