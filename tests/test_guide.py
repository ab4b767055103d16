"""The commands of docs/own-model.md, on real traffic lights."""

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

ROOT = Path(__file__).parents[1]
LIGHTS = ROOT.parent / "shared" / "traffic-lights"
GUIDE = (ROOT / "docs" / "own-model.md").read_text("utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", GUIDE.replace("\\\n", " "), re.DOTALL)


def test_the_function_that_it_shows_is_the_examples():
    [function] = blocks("python")
    assert function in (ROOT / "examples" / "camera.py").read_text("utf-8")


@pytest.mark.skipif(not LIGHTS.is_dir(), reason=f"no traffic lights in {LIGHTS}")
def test_from_checkpoints_to_a_shipment_that_passes(typed, monkeypatch):
    Path("LIGHTS").symlink_to(LIGHTS)  # in place of the download
    Path("examples").symlink_to(ROOT / "examples")
    Path("lights.toml").write_text(*blocks("toml"))
    _, train, *commands = blocks("sh")
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "argv", shlex.split(train.removeprefix("python -m")))
    with torch.random.fork_rng([]):
        script = runpy.run_module(sys.argv[0], run_name="__main__")
    for line in "".join(commands).splitlines():
        assert "--force" not in line
        assert "this run cannot pass" not in typed(line.removeprefix("ensdiv"))

    run = Run.open("runs/lights")
    photos = (Image.open(LIGHTS / "test" / f"{id}.jpg") for id in run.images.ids)
    images = torch.stack(list(map(script["prepare"], photos)))
    for name, model in {
        "cnn": timm.create_model("test_resnet", num_classes=3),
        "vit": timm.create_model("test_vit", num_classes=3, img_size=script["SIZE"]),
    }.items():
        model.load_state_dict(torch.load(f"{name}.pth", weights_only=True)["model_state_dict"])
        ours = run.records("fp32", CLEAN).scores.top[run.info.subjects.index(name)]
        assert ours.tolist() == model.eval()(images).argmax(1).tolist()
        assert (ours == run.images.labels).mean() > 0.9

    for folder in ("runs/lights", "runs/shipped"):
        verdict = json.loads(Path(folder, "verdict.json").read_text())
        results = {
            requirement["id"]: requirement["result"] for requirement in verdict["requirements"]
        }
        assert results == {"TL-001": "met", "TL-002": "met"}
    card = json.loads(Path("ship/card.json").read_text())
    assert (card["verdict"], card["forced"], card["basis"]["kind"]) == ("pass", False, "this graph")
    assert card["checked"]["conditions"] == ["clean", "low_light:1", "low_light:2"]
