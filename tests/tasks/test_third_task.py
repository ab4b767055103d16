"""A task that ensdiv has never heard of goes from export to page and shipment."""

import csv
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

from ensdiv.compare import compare
from ensdiv.errors import UserError
from ensdiv.export import export
from ensdiv.formats.manifest import Source
from ensdiv.options.limits import Limits
from ensdiv.records.kinds import KINDS
from ensdiv.ship import ship
from ensdiv.sweep import sweep
from ensdiv.tasks import TASKS
from tests.tasks import light_meter

LEVELS, EACH = (60, 120, 180), 12
WEIGHTS = {"luma_meter": (0.3, 0.59, 0.11), "mean_meter": (0.33, 0.34, 0.33)}
PAIR = "+".join(WEIGHTS)


def meter(folder, name):
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 20]>
        meter (uint8[n, 32, 32, 3] x) => (float[n, 1] y)
        <float[3, 1] w = {{{", ".join(map(str, WEIGHTS[name]))}}}, int64[2] sides = {{1, 2}}> {{
            pixels = Cast<to = 1>(x)
            colour = ReduceMean<keepdims = 0>(pixels, sides)
            y = MatMul(colour, w)
        }}""")
    onnx.save(model, folder / f"{name}.onnx")
    return Source(str(folder / f"{name}.onnx"), name=name)


def write_photos(folder):
    random, pixels = np.random.default_rng(0), []
    for level in LEVELS:
        (folder / str(level)).mkdir(parents=True)
        for i in range(EACH):
            pixels.append(random.integers(level - 40, level + 41, (32, 32, 3), "u1"))
            Image.fromarray(pixels[-1]).save(folder / str(level) / f"{level}-{i}.png")
    return np.stack(pixels)


def test_a_third_task_goes_from_export_to_shipment(tmp_path, monkeypatch):
    assert len(Path(light_meter.__file__).read_text().splitlines()) < 150
    monkeypatch.setitem(TASKS, "metering", light_meter.TASK)
    monkeypatch.setitem(KINDS, "metering", light_meter.Readings)
    pixels, engines = write_photos(tmp_path / "photos"), tmp_path / "engines"
    readings = pixels.mean((1, 2)) @ np.mean([*WEIGHTS.values()], 0)

    members = [meter(tmp_path, name) for name in WEIGHTS]
    assert export(members, engines, precision="fp32,fp16", engines=False).task == "metering"
    options = {"conditions": "clean,contrast:1", "device": "cpu", "independent": True}
    run = sweep(engines, tmp_path / "photos", tmp_path / "run", **options)
    wide = Limits(clean_loss_percent=50, mean_drop_points=50, worst_drop_points=50)
    comparison = compare(run.folder, limits=wide)

    off = comparison.row("fp32", PAIR, "clean", "levels_off").value
    assert off == pytest.approx(np.abs(readings - np.repeat(LEVELS, EACH)).mean(), abs=1e-3)
    assert comparison.verdict == "pass", comparison.missing
    assert {c.rule.metric for c in comparison.judgements[0].checks} == {"close", "levels_off"}
    with (run.folder / "metrics.csv").open() as file:
        assert {row["metric"] for row in csv.DictReader(file)} == {"close", "levels_off"}
    page = (run.folder / "report.html").read_text().partition("<script")[0]
    assert "several light meters" in page and "the misreading on average" in page
    assert [word for word in ("top-1", "ImageNet", "kappa", "COCO") if word in page] == []

    card = ship(engines, tmp_path / "ship", variant="fp16", run=run.folder)
    assert (card.verdict, card.forced, card.checked.images) == ("pass", False, 2 * len(pixels))
    assert "| Condition | Close |\n|---|---|\n" in (tmp_path / "ship" / "card.md").read_text()
    session = onnxruntime.InferenceSession(tmp_path / "ship" / "ensemble.onnx")
    (mean,) = session.run(["mean"], {"images": pixels})
    np.testing.assert_allclose(mean[:, 0], readings, atol=0.5)

    monkeypatch.delitem(TASKS, "metering")
    with pytest.raises(UserError, match="for metering, which is new"):
        sweep(engines, tmp_path / "photos", tmp_path / "other", **options)
