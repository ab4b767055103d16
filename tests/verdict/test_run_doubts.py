"""Runs whose every check passes, and whose description rules out the pass."""

from dataclasses import replace

import numpy as np
import pytest

from ensdiv.analysis.comparison import evaluate
from ensdiv.analysis.join import join
from ensdiv.analysis.speeds import Speeds
from ensdiv.conditions import CLEAN
from ensdiv.data.independence import is_settled
from ensdiv.formats.card import NO_NORMALISATION
from ensdiv.records import Images, Run
from ensdiv.verdict import Limits
from tests.compare.synthetic import (
    CARD,
    faithful,
    imagenet_images,
    make_images,
    make_logits,
    write_run,
)

LOOSE = Limits(10, 10, 10, 10, 1, 1000)
STATED = {"independent": True}
RELEASED_NOTE = (
    "3 of the 400 images, such as class0/0, were also calibration photos, which flatters the "
    "quantized variants. Calibrate on others."
)


def written(folder, images, names=("a", "b")):
    fp32 = make_logits(images, 2, [CLEAN])
    variants = {"fp32": fp32, "fp16": faithful(fp32), "int8": faithful(fp32)}
    return Run.open(write_run(folder, images, variants, dict.fromkeys(names, "CNN")))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return written(tmp_path_factory.mktemp("run"), make_images(400))


def outcome(run, **fields):
    """The variants that pass, and what is said of the others."""
    joined = join([replace(run, info=replace(run.info, **fields))])
    comparison = evaluate(joined, LOOSE, "", Speeds({}, ()), run.folder, False)
    passed = {j.case.variant for j in comparison.judgements if j.verdict == "pass"}
    return passed, " ".join(comparison.missing)


def with_card(run, card):
    return {name: replace(member, card=card) for name, member in run.info.members.items()}


@pytest.mark.parametrize(
    ("fields", "passed", "fix"),
    [
        ({}, {"fp16", "int8"}, ""),
        ({"options": {}}, set(), "--independent"),
        ({"notes": (RELEASED_NOTE,)}, {"fp16"}, "--skip-calibration"),
        ({"options": STATED | {"limit": 400}}, set(), "Repeat `ensdiv sweep`"),
        ({"options": STATED | {"limit": 401}}, {"fp16", "int8"}, ""),
        ({"options": STATED | {"limit": 400}, "stratified": True}, {"fp16", "int8"}, ""),
    ],
)
def test_what_a_run_says_of_its_images(run, fields, passed, fix):
    found, said = outcome(run, **fields)
    assert found == passed and fix in said


@pytest.mark.parametrize(
    ("card", "cause"),
    [
        (None, "did not record"),
        (replace(CARD, size_assumed=True), "guessed its --input-size"),
        (replace(CARD, assumed=(NO_NORMALISATION,)), "guessed its --mean, --std"),
        (replace(CARD, size=(96, 96)), "without antialiasing"),
        (replace(CARD, weights="m.onnx, without its final Sigmoid"), "multi-label"),
    ],
)
def test_a_released_guess_at_a_member(run, card, cause):
    passed, said = outcome(run, members=with_card(run, card))
    assert not passed and cause in said and "Repeat `ensdiv export`" in said


def test_a_first_release_run_of_hub_models_on_imagenet_passes(tmp_path):
    run = written(tmp_path, imagenet_images(400), ("google/vit-base", "resnet50.a1_in1k"))
    assert outcome(run, members=with_card(run, None), options={"limit": 400})[0] == {"fp16", "int8"}


def test_a_released_simulation(tmp_path, monkeypatch):
    monkeypatch.setattr("tests.compare.synthetic.VERSION", "1.20.1")
    passed, said = outcome(written(tmp_path, make_images(400)))
    assert passed == {"fp16"} and "could not overflow" in said  # Only its int8 is simulated.


def test_a_class_that_the_runs_do_not_share(run, tmp_path):
    fewer = written(tmp_path, run.images.arranged(np.flatnonzero(run.images.labels != 3)))
    joined = join([run, fewer], shared_images=True)
    comparison = evaluate(joined, LOOSE, "", Speeds({}, ()), tmp_path, False)
    assert comparison.verdict == "inconclusive" and "class=class3" in comparison.missing[0]


@pytest.mark.parametrize(
    ("ids", "groups", "boxes", "settled"),
    [
        (["n01440764/ILSVRC2012_val_00000293", "ILSVRC2012_val_00002138.JPEG"], None, False, True),
        (["n01440764/n01440764_10026"], None, False, True),
        (["a/ILSVRC2012_val_00000293", "a/mine"], None, False, False),
        (["a/ILSVRC2012_val_00000293", "a/ILSVRC2012_val_00000293_flipped"], None, False, False),
        (["a/ILSVRC2012_val_00000293", "b/ILSVRC2012_val_00000293"], None, False, False),
        (["000000000139", "000000581781"], None, True, True),
        (["000000000139", "000000581781"], None, False, False),
        ([f"{frame:012}" for frame in range(0, 50_000, 10)], None, True, False),
        (["202401011200", "202412311200"], None, True, False),
        (["red/f1@0_0_9_9", "green/f1@9_9_20_20"], ["f1", "f1"], False, False),
        (["red/f1@0_0_9_9", "green/f2@9_9_20_20"], ["drive", "drive"], False, True),
    ],
)
def test_whose_independence_needs_no_word(ids, groups, boxes, settled):
    assert is_settled(Images(ids, np.zeros(len(ids)), groups, truth=boxes or None)) == settled
