"""Diversity where members are seldom wrong, so that kappa divides by almost nothing."""

import json

import numpy as np
import pytest

from bench.verdict.simulation import Population, error_rates, shared_errors
from ensdiv.compare import compare
from ensdiv.conditions import CLEAN
from ensdiv.records import Images
from ensdiv.verdict import Limits
from tests.compare.synthetic import CLASSES, CONDITIONS, faithful, write_run

PAIR = {"a": "CNN", "b": "ViT"}


def answers(tracks, wrong):
    """Logits for tracks of three frames. Each member is wrong on the tracks of its slice."""
    labels = np.arange(tracks) % CLASSES
    logits = np.stack([9 * np.eye(CLASSES, dtype="f4")[labels]] * 2)
    for member, own in enumerate(wrong):
        logits[member, own] = np.roll(logits[member, own], 1 + member, 1) / 2
    noise = np.random.default_rng(0).normal(0, 0.1, (len(CONDITIONS), 2, 3 * tracks, CLASSES))
    return dict(zip(CONDITIONS, (logits.repeat(3, 1) + noise).astype("f4"), strict=True))


def judged(folder, fp32, int8, **limits):
    track = np.arange(fp32[CLEAN].shape[1]) // 3
    ids = [f"class{t % CLASSES}/{i}" for i, t in enumerate(track)]
    images = Images(ids, track % CLASSES, groups=[str(t) for t in track])
    run = write_run(folder, images, {"fp32": fp32, "int8": faithful(int8)}, PAIR)
    comparison = compare(run, limits=Limits(**limits))
    return comparison, {check.rule.metric: check for check in comparison.judgements[0].checks}


def test_600_tracks_of_accurate_members_pass_when_no_answer_changes(tmp_path):
    fp32 = answers(600, (slice(18), slice(15, 33)))
    comparison, checks = judged(tmp_path, fp32, fp32)
    assert comparison.verdict == "pass" and checks["kappa_top1"].change.high > 0.05
    stored = json.loads((tmp_path / "verdict.json").read_text())["ensembles"][0]["checks"]
    assert [c["settled_by_rates"] for c in stored if "kappa" in c["metric"]] == [True]


def test_a_tighter_limit_on_kappa_tightens_its_rates(tmp_path):
    fp32 = answers(600, (slice(18), slice(15, 33)))
    kappa = judged(tmp_path, fp32, fp32, kappa_shift=0.01)[1]["kappa_top1"]
    assert kappa.verdict == "inconclusive"
    assert 3 * 600 + kappa.more_images == pytest.approx(3 * 3 / 0.002, rel=0.05)


@pytest.mark.parametrize(("tracks", "errors"), [(1000, 30), (4000, 12)])
def test_errors_that_become_shared_fail_however_rare_they_are(tmp_path, tracks, errors):
    """In the larger study, each rate is proven to move by less than a point."""
    fp32 = answers(tracks, (slice(errors), slice(errors, 2 * errors)))
    comparison, checks = judged(tmp_path, fp32, answers(tracks, [slice(errors)] * 2))
    assert comparison.verdict == checks["kappa_top1"].verdict == "fail"
    steps = " ".join(json.loads((tmp_path / "verdict.json").read_text())["next_steps"])
    assert "widen" not in steps
    assert ("fail together" in steps) == comparison.judgements[0].only_diversity_failed


def test_errors_that_probably_became_shared_do_not_pass(tmp_path):
    fp32 = answers(2000, (slice(3), slice(3, 6)))
    comparison, checks = judged(tmp_path, fp32, answers(2000, [slice(3)] * 2))
    assert checks["joint_error_top1"].verdict == "pass" and comparison.verdict == "inconclusive"


def test_the_error_rates_hold_in_a_short_simulation():
    rates = error_rates(Population.make(shared_errors, 1, 10_000, accuracy=0.99), 600, 100)
    assert rates["worst_check_coverage"] >= 0.93
    assert max(rates["worst_false_pass"], rates["false_fail"]) <= 0.05
