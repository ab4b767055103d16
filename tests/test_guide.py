"""The commands of docs/own-model.md, on real traffic lights."""

import csv
import json
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest
import timm
import torch
from PIL import Image

from ensdiv.conditions import CLEAN
from ensdiv.records import Run
from examples.train_lights import SIZE, TRANSFORM

ROOT = Path(__file__).parents[1]
LIGHTS = ROOT.parent / "shared" / "traffic-lights"


@pytest.mark.skipif(not LIGHTS.is_dir(), reason=f"no traffic lights in {LIGHTS}")
def test_from_checkpoints_and_a_csv_to_a_verdict(typed, monkeypatch, capsys):
    Path("LIGHTS").symlink_to(LIGHTS)
    Path("examples").symlink_to(ROOT / "examples")
    guide = (ROOT / "docs" / "own-model.md").read_text("utf-8").replace("\\\n", " ")
    train, export, sweep, compare = (
        shlex.split(line)[1:] for line in re.findall(r"```sh\n(.*?)```", guide, re.DOTALL)
    )
    monkeypatch.setattr(sys, "argv", train)
    with torch.random.fork_rng([]):
        runpy.run_path(train[0], run_name="__main__")
    printed = capsys.readouterr().out
    typed(shlex.join(export))
    typed(shlex.join(sweep))
    typed(shlex.join(compare), status=3)

    run = Run.open("runs/lights")
    images = [TRANSFORM(Image.open(LIGHTS / "test" / f"{id}.jpg")) for id in run.images.ids]
    with Path("runs/lights/metrics.csv").open() as file:
        metrics = {tuple(row[:4]): row[4] for row in csv.reader(file)}
    for name, model in {
        "cnn": timm.create_model("test_resnet", num_classes=3),
        "vit": timm.create_model("test_vit", num_classes=3, img_size=SIZE),
    }.items():
        model.load_state_dict(torch.load(f"{name}.pth", weights_only=True)["model_state_dict"])
        ours = run.records("fp32", CLEAN).scores.top[run.info.subjects.index(name)]
        assert ours.tolist() == model.eval()(torch.stack(images)).argmax(1).tolist()
        top1 = float(metrics["fp32", name, "clean", "top1"])
        assert top1 > 0.9 and f"{name}: {top1:.1%} right" in printed
    assert float(metrics["fp32", "cnn", "low_light:5", "top1"]) < 0.9

    (ensemble,) = json.loads(Path("runs/lights/verdict.json").read_text())["ensembles"]
    of_red = {check["condition"] for check in ensemble["checks"] if check["class_name"] == "red"}
    assert {"clean", "low_light:5", "size=small"} <= of_red
