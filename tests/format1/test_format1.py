"""Files that a release in format 1 wrote. They are never made again: every release opens them."""

import csv
import shutil
from pathlib import Path

import pytest

from ensdiv.analysis.selection import Selection
from ensdiv.compare import compare
from ensdiv.conditions import CLEAN
from ensdiv.formats.manifest import Manifest
from ensdiv.formats.plan import Plan
from ensdiv.records import Run
from ensdiv.storage import read_json

HERE = Path(__file__).parent


def test_the_run_opens_whole_and_gives_the_figures_that_it_gave(tmp_path):
    run = Run.open(shutil.copytree(HERE / "run", tmp_path / "run"))
    assert run.logits("int8", CLEAN).values.shape == (2, 40, 4)
    assert run.info.combiners["resnet+vit"].weights == {"vit": 2}

    comparison = compare(run.folder)

    assert set(comparison.missing) == {doubt.text for doubt in comparison.doubts}  # no record
    assert len(comparison.speeds.found) == 6
    with (HERE / "run" / "metrics.csv").open() as file:
        stored = list(csv.DictReader(file))
    assert len(stored) > 200
    for row in stored:
        if row["metric"].startswith("headroom") and row["condition"].startswith("mean"):
            continue  # It was a mean of ratios, and is now a ratio of means.
        now = comparison.row(row["variant"], row["subject"], row["condition"], row["metric"])
        assert now.value == pytest.approx(float(row["value"]), nan_ok=True), row
    assert read_json(run.folder / "selection.json", Selection).budget_ms == 1000


def test_the_manifest_and_the_plan_open():
    manifest = Manifest.open(HERE / "export")
    plan = read_json(HERE / "export" / "resnet.int8.plan.json", Plan)

    assert manifest.variants["int8"] == {"resnet": "int8", "vit": "int8"}
    assert manifest.graph("resnet", "int8").engine.mac_shares["int8"] > 0.5
    assert plan.weights == manifest.members["resnet"].weights
    assert {layer.precision for layer in plan.layers.values()} == {"int8"}
