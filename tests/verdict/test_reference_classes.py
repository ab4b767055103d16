"""A reference that does not work on a class, or whose classes are in another order."""

from itertools import permutations

import numpy as np
import pytest

from bench.verdict.guards import doubted
from ensdiv.analysis.class_validation import never_right
from ensdiv.compare import compare
from ensdiv.errors import UserError
from ensdiv.metrics.class_order import better_order, whole_order
from ensdiv.metrics.groups import Groups
from ensdiv.metrics.recall import Classes
from ensdiv.study import read_study
from ensdiv.verdict import Limits
from tests.compare.synthetic import faithful, write_run
from tests.detection.test_results import imported, nudged, results, world
from tests.verdict.test_guards import LOOSE, PAIR, signs, written


def run_of(folder, images, fp32):
    return write_run(folder, images, {"fp32": fp32, "int8": faithful(fp32)}, PAIR)


@pytest.fixture
def without_stop(tmp_path):
    images, fp32 = signs(3, 950)
    for logits in fp32.values():
        logits[..., 0] = -50
    return run_of(tmp_path, images, fp32)


def test_a_stop_sign_that_is_never_recognised_gives_no_pass(without_stop):
    comparison = compare(without_stop, limits=LOOSE)
    assert {check.verdict for check in comparison.judgements[0].checks} == {"pass"}
    (cause,) = comparison.missing
    assert comparison.verdict == "inconclusive" and "--exclude-class stop" in cause


def test_a_class_is_excluded_by_name_and_the_results_say_so(without_stop):
    assert compare(without_stop, limits=LOOSE | {"exclude_classes": ["Stop"]}).verdict == "pass"
    assert written(without_stop)["excluded_classes"] == ["Stop"]
    assert "does not vouch for: Stop." in (without_stop / "report.html").read_text("utf-8")
    with pytest.raises(UserError, match="Did you mean 'stop'"):
        compare(without_stop, limits={"exclude_classes": "stpo"})


def test_a_study_excludes_classes(tmp_path):
    (tmp_path / "a.toml").write_text("members = ['a']\n[limits]\nexclude_classes = ['stop', 3]")
    assert read_study(tmp_path / "a.toml").limits == Limits(exclude_classes=["3", "stop"])


@pytest.mark.parametrize(
    ("own", "others", "classes", "is_named"),
    [(1, 50, 43, True), (8, 50, 1000, True), (10, 10, 1000, True), (2, 2, 1000, False)],
)
def test_luck_explains_a_class_only_among_many_small_ones(own, others, classes, is_named):
    labels = np.arange(classes).repeat([own, *[others] * (classes - 1)])
    right = (np.random.default_rng(0).random(len(labels)) < 0.85) & (labels > 0)
    recall = Classes(labels, Groups(np.arange(len(labels)))).recalls(right)
    assert never_right(recall).tolist() == ([0] if is_named else [])


@pytest.mark.parametrize("accuracy", [0.6, 0.9])
def test_a_working_reference_on_1_to_3_images_a_class_raises_no_doubt(accuracy):
    rng = np.random.default_rng(0)
    assert {doubted(rng, rng.integers(1, 4, 1000), accuracy) for _ in range(10)} == {(False, False)}


def test_two_swapped_classes_give_their_order_and_cannot_be_excluded(tmp_path):
    images, fp32 = signs(8, 950)
    order = [7, *range(1, 7), 0, *range(8, 20)]
    for logits in fp32.values():
        logits[1] = logits[1][:, order]
    run = run_of(tmp_path, images, fp32)
    comparison = compare(run, limits=LOOSE | {"exclude_classes": ["stop", "sign7"]})
    names = [f"sign{label}" if label else "stop" for label in order]
    (cause,) = comparison.missing
    assert comparison.verdict == "inconclusive" and f"That order is {', '.join(names)}." in cause
    assert written(run)["class_orders"] == [{"member": "b", "variant": "fp32", "classes": names}]


def test_a_reference_near_chance_gets_its_order_too(tmp_path):
    images, fp32 = signs(50, 950)
    run = run_of(tmp_path, images, {c: np.roll(logits, -1, 2) for c, logits in fp32.items()})
    assert "That order is sign1, sign2, sign3" in compare(run).missing[1]


def test_a_detectors_swapped_classes_give_their_order(tmp_path):
    document, swap = world(30), {2: 4, 4: 2}
    boxes = [
        box | {"category_id": swap.get(box["category_id"], box["category_id"])}
        for box in results(document, 0)
    ]
    run = imported(tmp_path, document, {"fp32/a/clean": boxes, "int8/a/clean": nudged(boxes)})
    cause = compare(run).missing[-1]
    assert "That order is person, car, bicycle, unseen. Give it as --class-names" in cause


@pytest.mark.parametrize("seed", range(5))
def test_the_order_is_the_best_of_all_orders(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(5, size=400)  # The sixth class has no images.
    answers = np.where(rng.random(400) < 0.7, rng.permutation(6)[labels], rng.integers(6, size=400))
    exchanges = better_order(labels, answers, np.arange(400))
    found = whole_order({k: v for each in exchanges for k, v in each.outputs.items()}, 6)
    best = max(permutations(range(6)), key=lambda order: np.sum(np.take(order, answers) == labels))
    assert tuple(found) == best


@pytest.mark.parametrize(
    ("right", "twin", "is_swap"), [(8, 27, False), (0, 27, True), (8, 35, True)]
)
def test_weak_classes_that_look_alike_are_no_swap(right, twin, is_swap):
    """Of 50 images each. The other classes are right on 5 to 45, and answer at random otherwise."""
    labels, place = np.divmod(np.arange(43 * 50), 50)
    answers = np.where(place < labels + 3, labels, np.random.default_rng(0).integers(43, size=2150))
    weak = np.select([place < right, place < right + twin], [labels, labels ^ 1], 42)
    answers = np.where(labels < 2, weak, answers)
    assert any(better_order(labels, answers, np.arange(len(labels)))) == is_swap


def test_one_track_is_one_vote_on_the_order():
    labels = np.arange(2).repeat(30)
    assert any(better_order(labels, 1 - labels, np.arange(60)))
    assert not any(better_order(labels, 1 - labels, labels))
