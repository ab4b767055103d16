"""What a comparison says of labels that are wrong, or are a model's own."""

import csv
import json
import re

import numpy as np
import pytest
from rich.console import Console

from ensdiv.compare import compare, print_summary
from ensdiv.errors import UserError
from ensdiv.records import Run
from ensdiv.tasks.classification.scores.validation import doubt
from tests.compare.synthetic import make_images, make_logits, timing, write_run, write_timings

IMAGES = make_images(600)
FP32 = make_logits(IMAGES)


def test_labels_in_another_order_are_named_and_never_pass(tmp_path):
    shifted = {condition: np.roll(logits, 1, 2) for condition, logits in FP32.items()}
    run = write_run(tmp_path, IMAGES, {"fp32": shifted, "fp16": shifted})
    loose = {"clean_loss_percent": 100, "kappa_shift": 1, "diversity_percent": 1000}
    comparison = compare(run, limits=loose)
    assert {check.verdict for j in comparison.judgements for check in j.checks} == {"pass"}
    verdict = json.loads((run / "verdict.json").read_text())
    assert verdict["verdict"] == "inconclusive"
    assert "near chance" in verdict["summary"] and "--class-map" in verdict["missing"][0]
    assert "Correct the labels" in verdict["next_steps"][0]


def test_working_members_and_a_few_unlucky_images_raise_no_alarm(tmp_path):
    assert doubt(Run.open(write_run(tmp_path / "a", IMAGES, {"fp32": FP32})), "fp32", FP32) is None
    few = make_images(5)
    wrong = {condition: -logits for condition, logits in make_logits(few).items()}
    assert doubt(Run.open(write_run(tmp_path / "b", few, {"fp32": wrong})), "fp32", FP32) is None


def test_every_output_of_a_model_labelled_run_says_so(tmp_path):
    skipped = tuple(f"<frame{i}>" for i in range(12))
    variants = {"fp32": FP32, "fp16": FP32}
    run = write_run(tmp_path / "run", IMAGES, variants, model_labelled=True, skipped=skipped)
    write_timings(run, [timing("fp32", "vit", 3)])
    console = Console(width=400, record=True, quiet=False)
    print_summary(compare(run, svg=True), console)

    page, verdict = ((run / name).read_text("utf-8") for name in ("report.html", "verdict.json"))
    figures = [path.read_text("utf-8") for path in run.glob("figures/**/*.svg")]
    assert len(figures) == 21
    for text in (
        console.export_text(),
        page,
        (run / "summary.md").read_text("utf-8"),
        verdict,
        *figures,
    ):
        assert "model-labelled agreement, not accuracy" in text
        assert not re.search("(?<!not )accuracy(?! and mCE)", text, re.I)
    with (run / "metrics.csv").open(newline="") as file:
        assert {r["basis"] for r in csv.DictReader(file)} == {
            "model-labelled agreement, not accuracy"
        }
    assert json.loads(verdict)["skipped"] == list(skipped)
    assert "<li>&lt;frame11&gt;</li>" in page

    with pytest.raises(UserError, match="is model-labelled"):
        compare([run, write_run(tmp_path / "labelled", IMAGES, {"fp32": FP32})])
