"""Floors, ceilings and limits on a confusion."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binomtest

from ensdiv.analysis.run_limits import RunLimits
from ensdiv.compare import compare
from ensdiv.errors import UserError
from ensdiv.metrics.rule import Rule
from ensdiv.options.limits import Limits
from ensdiv.report import headline
from ensdiv.report.wording import more_of
from ensdiv.study import read_study
from tests.compare.synthetic import CONDITIONS, faithful, make_images, make_logits, write_run

PAIR = {"a": "CNN", "b": "ViT"}
IMAGES = make_images(1000)
NIGHT = np.arange(1000) % 3 == 0
FP32 = make_logits(IMAGES, 2)
FP32[CONDITIONS[1]][:, 0:800:20, 1] += 30  # There, 40 of the 50 images of class0 are class1.


def answers(condition):
    return softmax(FP32[CONDITIONS[condition]], axis=2).mean(0).argmax(1)


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    images = replace(IMAGES, slices={"time": np.where(NIGHT, "night", "day").tolist()})
    variants = {"fp32": FP32, "int8": faithful(FP32)}
    return write_run(tmp_path_factory.mktemp("run"), images, variants, PAIR, keep_logits=0)


@pytest.fixture
def run(swept, tmp_path):
    return shutil.copytree(swept, tmp_path / "run")


def written(run, entries="ensembles"):
    entry = next(
        e for e in json.loads((run / "verdict.json").read_text())[entries] if e["ensemble"] == "a+b"
    )
    return {(c["bound"], c["condition"]): c for c in entry["checks"] if "bound" in c}


def test_each_kind_is_judged_on_its_own_images_by_an_interval_like_the_exact_one(run, typed):
    typed(
        f"compare {run} --floor Top-1=80% --floor top1@time=night=80 --floor recall:class0@all=60 "
        "--floor top1@mean_corrupted=50 --confusion-limit class0:class1@contrast:4=20 "
        "--ceiling same_wrong=10",
        status=1,
    )
    right = [answers(i) == IMAGES.labels for i in range(3)]
    zero, a, b = IMAGES.labels == 0, *FP32[CONDITIONS[0]].argmax(2)
    expected = {
        ("floors.top1", "clean"): (right[0], "pass"),
        ("floors.top1@time=night", "time=night"): (right[0][NIGHT], "pass"),
        ("floors.recall:class0@all", "clean"): (right[0][zero], "pass"),
        ("floors.recall:class0@all", "contrast:4"): (right[1][zero], "fail"),
        ("confusions.class0:class1@contrast:4", "contrast:4"): (answers(1)[zero] == 1, "fail"),
        ("ceilings.same_wrong", "clean"): ((a == b) & (a != IMAGES.labels), "pass"),
    }
    checks = written(run)
    assert len(checks) == len(expected) + 2
    for key, (counted, verdict) in expected.items():
        check, exact = checks[key], binomtest(counted.sum(), len(counted)).proportion_ci()
        assert (check["verdict"], check["images"]) == (verdict, len(counted)), key
        assert check["value"] == pytest.approx(counted.mean()) and check["change"] is None
        ends = check["value_low"], check["value_high"]
        assert ends == pytest.approx(exact, abs=2.5 / len(counted)), key
    mean = checks["floors.top1@mean_corrupted", "mean_corrupted"]
    assert mean["value"] == pytest.approx(np.mean(right[1:]))
    for key, check in written(run, "baselines").items():  # The two variants answer alike.
        assert (check["value"], check["verdict"]) == (checks[key]["value"], checks[key]["verdict"])


def test_a_floor_is_proven_by_its_interval_and_kept_with_the_run(run):
    top1 = 100 * np.mean(answers(0) == IMAGES.labels)
    assert compare(run, limits={"floors": {"top1": top1 - 0.5}}).verdict == "inconclusive"
    failed = compare(run, limits={"floors": {"top1": top1 + 5}})
    assert failed.verdict == compare(run).verdict == "fail"
    assert "Member" not in headline.details(failed)
    assert "fp32 misses floors.top1 too" in headline.details(failed)["Next"][0]
    lowered = compare(run, limits={"floors": {"top1": 80}})
    assert lowered.verdict == "pass" and "floors.top1 was loosened" in lowered.limits_from
    assert compare(run, reset_limits=["floors.top1"]).limits == Limits()


@pytest.mark.parametrize(
    ("floor", "conditions"),
    [
        ("top1@night", None),
        ("top1@contrast", None),
        ("top1@time=dusk", None),
        ("top1", "contrast:4"),
    ],
)
def test_a_floor_that_the_data_does_not_cover_is_never_a_pass(run, floor, conditions):
    comparison = compare(run, limits={"floors": {floor: 10}}, conditions=conditions)
    assert comparison.verdict == "inconclusive"
    assert f"floors.{floor} is not covered" in comparison.missing[0]
    assert not any("Finish the sweep" in step for step in headline.details(comparison)["Next"])


def test_model_labelled_images_prove_no_floor(tmp_path):
    variants = {"fp32": FP32, "int8": faithful(FP32)}
    run = write_run(tmp_path, IMAGES, variants, PAIR, keep_logits=0, model_labelled=True)
    assert compare(run).verdict == "pass"
    assert compare(run, limits={"floors": {"top1": 50}}).verdict == "inconclusive"


def test_one_more_image_is_singular():
    rule = Rule("recall", "clean", False, -0.1, np.inf, 0, "stop", is_guard=True)
    assert [more_of(n, rule) for n in (1, 2)] == ["1 more image of stop", "2 more images of stop"]


@pytest.mark.parametrize(
    ("table", "typed", "said"),
    [
        ("floors", "top1=0.9", "in percent"),
        ("floors", "top1=0", "above 0 and below 100"),
        ("floors", "90", "cannot read '90'"),
        ("floors", "top2=90", "Unknown metric"),
        ("floors", "ap=30", "Unknown metric"),
        ("floors", "same_wrong=5", "--ceiling"),
        ("ceilings", "top1=90", "--floor"),
        ("floors", "recall:stop=90", "Unknown class"),
        ("confusions", "class0=1", "cannot read"),
        ("confusions", "class0:0=1", "one class twice"),
    ],
)
def test_a_slip_is_refused_and_not_kept(run, table, typed, said):
    with pytest.raises(UserError, match=said):
        compare(run, limits={table: typed})
    assert RunLimits.of(run).limits == Limits()


def test_a_study_raises_a_floor_and_does_not_lower_it_by_leaving_it_out(tmp_path):
    (path := tmp_path / "s.toml").write_text(
        "members = ['a']\n[limits.floors]\ntop1 = 90\n'recall:stop@night' = '95%'\n"
        "[limits.confusions]\n'stop:speed limit' = 0.5\n"
    )
    limits = read_study(path).limits
    assert limits.floors == {"top1": 90, "recall:stop@night": 95}
    assert list(limits.targets())[-1].taken_for == "speed limit"
    held = RunLimits().updated({"floors.top1": 80}).with_study(limits)
    assert held.limits == held.with_study(Limits()).limits == limits
    assert held.not_kept_by(replace(limits, floors={"top1": 89, "recall:stop@night": 96})) == [
        "floors.top1"
    ]
