"""Classifiers, detectors and a shipment that 0.2.0 wrote, as `make.py` says."""

import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from ensdiv.analysis.run_limits import RunLimits
from ensdiv.compare import compare
from ensdiv.export import export
from ensdiv.formats.frame import framed
from ensdiv.formats.manifest import Manifest, verified
from ensdiv.records import Run
from ensdiv.records.shipment import Shipment
from ensdiv.ship import ship
from ensdiv.storage import read_json
from ensdiv.study import read_study
from ensdiv.sweep import sweep
from ensdiv.tasks import task_for
from ensdiv.tasks.detection.members.forms import FORMS
from tests.format1.test_released import is_whole, metrics, native, redone, written
from tests.format2.make import borrow

RELEASED = Path(__file__).parent / "released"


@pytest.fixture(autouse=True)
def as_the_release_left_it(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "released"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    borrow(Path())
    ran = Run.open("run").info.variants["fp32"]["a"]
    monkeypatch.setattr("onnxruntime.__version__", ran.version)


def resume(study, folder, out):
    study = read_study(study)
    keys = ("conditions", "corruptions", "combiners", "labels", "device")
    return sweep(folder, study.data, out, backend="onnxruntime", **study.only(*keys))


@pytest.mark.parametrize("name", ["run", "detector-run"])
def test_a_run_opens_whole_and_gives_the_same_metrics(name):
    assert is_whole(compare(name, "again"))
    then, now = metrics(name), metrics("again")
    assert len(then) > 100
    for key, figures in then.items():
        assert now[key] == pytest.approx(figures, nan_ok=True, abs=1e-6), key


def test_only_the_own_corruption_is_redone_and_only_once():
    before = native("run")
    assert len(before) == 6  # records and logits in three conditions, with a combiner

    resume("classifiers.toml", "export", "run")

    assert redone(before) == sorted(file for file in before if "negative" in file)
    assert RunLimits.of(Path("run")).limits.worst_drop_points == 2
    before = written("run")
    resume("classifiers.toml", "export", "run")
    assert not redone(before) and is_whole(compare("run"))


def test_a_detectors_units_stay():
    before = native("detector-run")
    assert len(before) == 2
    resume("detectors.toml", "detector-export", "detector-run")
    assert not redone(before) and is_whole(compare("detector-run"))


def test_the_export_keeps_its_graphs_and_earlier_releases_refuse_what_is_written_again():
    before, study = written("export", "[ab].*"), read_study("classifiers.toml")
    assert len(before) == 10

    export(study.members, "export", engines=False, **study.only("precision", "calib"))
    resume("classifiers.toml", "export", "run")

    assert not redone(before)
    for file in ("export/manifest.json", "run/run.json", "run/limits.json"):
        assert json.loads(Path(file).read_text())["format"] > 2


def test_a_detectors_hash_changes_only_with_what_its_decode_computes(monkeypatch):
    built_in, own = read_study("detectors.toml").members
    stored = Manifest.open(Path("detector-export")).members["c"].weights
    # The release left a YOLOv8's photo at the top left. Nothing else in the hash has changed.
    assert framed(task_for(built_in).members.load(built_in).digest(), (64, 64)) != stored
    monkeypatch.setitem(FORMS, "yolov8", replace(FORMS["yolov8"], centres=False))
    assert export([built_in], "detector-export", engines=False).members["c"].weights == stored

    def hashed(code):
        Path("head.py").write_text(code)
        return task_for(own).members.load(own).digest()

    text = Path("head.py").read_text()
    edits = [text.replace("/ 2", f"/ torch.tensor([2.0, {last}])") for last in (3.0, 4.0)]
    assert hashed(text) == hashed(f"# A remark.\n{text}")
    assert len({*map(hashed, (text, *edits))}) == 3


def test_a_shipment_opens_and_is_replaced():
    shipment = read_json(Path("shipment/shipment.json"), Shipment)
    (stage,), (graph,) = shipment.stages.values(), shipment.graphs.values()
    assert (stage.temperatures, stage.weights) == ((2, 1), (0.25, 0.75))
    assert verified(Path("shipment"), graph).is_file()

    card = ship("export", "shipment", run="run", variant="fp32", data="photos", force=True)

    assert card.checked.conditions == ("clean", "contrast:4")
    assert card.checked.equal == card.checked.images == 30
