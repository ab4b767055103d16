"""A loss in one class, slice or size of object, which every total hides."""

import json

import numpy as np
import pytest
from scipy.stats import binom

from bench.verdict.guards import study
from ensdiv.compare import compare
from ensdiv.conditions import parse_conditions
from ensdiv.metrics.groups import Groups
from ensdiv.metrics.recall import Classes
from ensdiv.records import Images
from tests.compare.synthetic import faithful, make_logits, write_run
from tests.detection.test_results import imported, nudged

CLEAN, FOG = CONDITIONS = parse_conditions("clean,fog:3")
PAIR = {"a": "CNN", "b": "ViT"}
LOOSE = {"kappa_shift": 1, "diversity_percent": 1000}


def signs(stops, others=3800, **more):
    """Images and FP32 logits. The first are of class 0, stop, and always right."""
    labels = np.r_[[0] * stops, 1 + np.arange(others) % 19]
    ids = [f"{f'sign{label}' if label else 'stop'}/{i}" for i, label in enumerate(labels)]
    logits = make_logits(images := Images(ids, labels, **more), 2, CONDITIONS)
    for values in logits.values():
        values[:, :stops, 0] += 20
    return images, logits


def written(run):
    return json.loads((run / "verdict.json").read_text())


def raised(comparison):
    checks = comparison.judgements[0].checks
    return [c for c in checks if c.verdict != "pass"]


@pytest.mark.parametrize(("stops", "lost"), [(6, 6), (20, 9)])
def test_a_probable_loss_is_inconclusive_and_asks_for_that_class(tmp_path, stops, lost):
    images, fp32 = signs(stops)
    int8 = faithful(fp32)
    int8[FOG][:, :lost, 0] = -50
    run = write_run(tmp_path, images, {"fp32": fp32, "int8": int8}, PAIR)
    comparison = compare(run, limits=LOOSE)
    assert comparison.verdict == "inconclusive"
    assert {(c.rule.class_name, c.rule.is_guard) for c in raised(comparison)} == {("stop", True)}
    asked = min(check.more_of_its_own for check in raised(comparison))
    assert f"Add about {asked} more images of stop" in written(run)["next_steps"][0]
    assert "probably real" in written(run)["summary"]


@pytest.mark.parametrize(
    ("images", "lost", "verdicts"),
    [
        (8, 8, {"inconclusive"}),
        (10, 10, {"inconclusive", "fail"}),
        (20, 9, {"inconclusive"}),
        (200, 40, {"inconclusive"}),
        (50, 50, {"fail"}),
        (10, 1, {"pass"}),
    ],
)
def test_a_loss_stands_out_among_1000_classes_that_all_change(images, lost, verdicts):
    sizes = np.r_[images, [20] * 999]
    assert study(np.random.default_rng(0), sizes, conditions=3, lost=lost) in verdicts


@pytest.mark.parametrize(("images", "shared"), [(3, 0), (3, 1), (50, 0.5)])
def test_a_healthy_study_of_1000_classes_in_96_conditions_passes(images, shared):
    assert study(np.random.default_rng(0), np.full(1000, images), 96, shared, True) == "pass"


@pytest.mark.parametrize("frames", [1, 30])
def test_luck_is_a_binomial_tail_that_counts_tracks(frames):
    labels, track = np.r_[[0] * 20, [1] * 98], np.arange(118).repeat(frames)
    right = ~np.isin(np.arange(118), [*range(9), 20, 21, 22, 23])
    recall = Classes(labels[track], Groups(track)).recalls(right[track], np.ones(len(track), bool))
    luck = recall.luck(np.array([True, False]), 0)
    assert luck == pytest.approx([binom.sf(8, 20, 5 / 100), 1], rel=1e-3)


def test_a_slice_that_goes_blind_under_one_corruption_fails(tmp_path):
    night = np.arange(3840) % 27 == 0
    images, fp32 = signs(40, slices={"light": np.where(night, "night", "day").tolist()})
    int8 = faithful(fp32)
    int8[FOG][0, night, images.labels[night]] = -50
    run = write_run(tmp_path, images, {"fp32": fp32, "int8": int8}, PAIR)
    comparison = compare(run, limits=LOOSE | {"mean_drop_points": 5, "worst_drop_points": 5})
    in_fog = {c.rule.member: c for c in raised(comparison) if c.rule.condition == "fog:3"}
    assert comparison.verdict == in_fog["a"].verdict == "fail" and "b" not in in_fog
    before = np.mean(fp32[FOG][0, night].argmax(1) == images.labels[night])
    assert (in_fog["a"].paired.reference, in_fog["a"].paired.value) == pytest.approx((before, 0))
    assert "top-1 of light=night in member a" in written(run)["summary"]
    assert written(run)["ensembles"][0]["blame"] == "a"


def test_a_detector_that_loses_its_small_objects_does_not_pass(tmp_path):
    """176 small objects, 11 to a photo, go from 174 found to 107."""
    small = [(i // 11, [30 * (i % 11), 250, 20, 20]) for i in range(176)]
    large = [(i // 3, [130 * (i % 3), 0, 120, 120]) for i in range(1200)]
    objects = [
        {"id": i + 1, "image_id": image, "category_id": 1, "bbox": box, "area": box[2] * box[3]}
        for i, (image, box) in enumerate(small + large)
    ]
    document = {
        "images": [
            {"id": i, "file_name": f"{i}.jpg", "height": 300, "width": 400} for i in range(400)
        ],
        "annotations": objects,
        "categories": [{"id": 1, "name": "sign"}],
    }
    scores = np.random.default_rng(0).uniform(0.5, 0.9, len(objects))
    boxes = [own | {"score": score} for own, score in zip(objects, scores, strict=True)]
    files = {"fp32/a/clean": boxes[2:], "int8/a/clean": nudged(boxes[69:])}
    limits = {"clean_loss_percent": 100, "recall_points": 20, "score_threshold": 0.3}
    comparison = compare(run := imported(tmp_path, document, files), limits=limits)
    (guard,) = (check for check in raised(comparison) if check.rule.is_guard)
    assert (guard.rule.metric, guard.verdict) == ("recall_small", "inconclusive")
    assert (
        "recall of small objects on clean images went from 98.9% to 60.8%"
        in written(run)["summary"]
    )
    assert "more small objects" in written(run)["next_steps"][0]
