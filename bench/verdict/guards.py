"""What the guards and the doubts on classes say of healthy studies, and of one that lost a class.

    python -m bench.verdict.guards   # writes bench/results/verdict_guards.json

A study has 1,000 classes, two members and their ensemble. 80% of the reference's answers are right.
In the variant 5% go from right to wrong or back, as many each way, and other ones in each subject.
"""

from collections import Counter
from itertools import product

import numpy as np

from bench.record import RESULTS, record
from ensdiv.analysis.class_validation import never_right
from ensdiv.conditions import ALL_CONDITIONS
from ensdiv.metrics.class_order import better_order
from ensdiv.metrics.groups import Groups
from ensdiv.metrics.recall import Classes
from ensdiv.verdict import Case, Limits, overall
from ensdiv.verdict.classes import ByClass
from ensdiv.verdict.guards import Guards

CLASSES, CHANGED, ACCURACY = 1000, 0.05, 0.8

CHANGES = {
    "independent": (0.0, False),
    "half the same in every condition": (0.5, False),
    "the same in every condition": (1.0, False),
    "independent, in uneven classes": (0.0, True),
    "half the same, in uneven classes": (0.5, True),
    "the same, in uneven classes": (1.0, True),
}
"""The share of the images that change alike in all conditions, and whether classes differ.

An uneven class changes at a rate from a gamma distribution of shape 2: one in 20 at over 12%.
"""

LOSSES = ((3, 3), (4, 4), (5, 5), (8, 8), (10, 10), (20, 6), (20, 9), (50, 10), (50, 15), (200, 30))
"""The images of a class that was always right, and how many of them it loses in one condition."""


def study(
    rng: np.random.Generator,
    sizes: np.ndarray,
    conditions: int = 96,
    shared: float = 0.0,
    uneven: bool = False,
    lost: int = 0,
) -> str:
    """The guards' verdict. With `lost`, the first class loses so many in the first condition."""
    labels = np.arange(len(sizes)).repeat(sizes)
    sample = Classes(labels, Groups(np.arange(len(labels))))
    case = Case("int8", "fp32", ("a", "b"), ALL_CONDITIONS[:conditions])
    rates = CHANGED * (rng.gamma(2, 0.5, len(sizes)) if uneven else np.ones(len(sizes)))
    half, recalls = (rates / 2).astype("f4")[labels], {}
    for subject in (*case.members, case.subject):
        draws = rng.random((conditions, len(labels)), "f4")
        draws = np.where(rng.random(len(labels)) < shared, draws[0], draws)
        was_right, right = draws < ACCURACY, (draws >= half) & (draws < ACCURACY + half)
        if lost:
            was_right[0, : sizes[0]], right[0, : sizes[0]] = True, np.arange(sizes[0]) >= lost
        pairs = (*zip(right, was_right, strict=True), (right.mean(0), was_right.mean(0)))
        for scope, pair in zip(case.scopes, pairs, strict=True):
            recalls["int8", subject, scope] = sample.recalls(*pair)
    guards = Guards({}, ByClass(recalls), [case], Limits.guard_points, looks=1)
    return overall(["pass", *(check.verdict for check in guards.raised(case))])


def doubted(rng: np.random.Generator, sizes: np.ndarray, accuracy: float) -> tuple[bool, bool]:
    """Whether a working reference is called never right on a class, and whether out of order.

    Classes differ in accuracy as by a beta distribution with a + b = 6, which is more than the
    rule supposes. Half of a class's errors name its twin.
    """
    labels = np.arange(len(sizes)).repeat(sizes)
    right = rng.random(len(labels)) < rng.beta(6 * accuracy, 6 - 6 * accuracy, len(sizes))[labels]
    others = (labels + rng.integers(1, len(sizes), len(labels))) % len(sizes)
    answers = np.where(right, labels, np.where(rng.random(len(labels)) < 0.5, labels ^ 1, others))
    groups = np.arange(len(labels))
    dead = never_right(Classes(labels, Groups(groups)).recalls(right))
    return bool(len(dead)), any(better_order(labels, answers, groups))


def main() -> None:
    rng = np.random.default_rng(0)
    healthy = {
        f"{images} images a class, {name}": Counter(
            study(rng, np.full(CLASSES, images), 96, *how) for _ in range(20)
        )
        for images, (name, how) in product((3, 50), CHANGES.items())
    }
    losses = {
        f"{lost} of {images} lost, among {classes:,} classes in {conditions} conditions": Counter(
            study(rng, np.r_[images, [50] * (classes - 1)], conditions, lost=lost)
            for _ in range(trials)
        )
        for classes, conditions, trials in ((43, 2, 100), (CLASSES, 96, 3))
        for images, lost in LOSSES
    }
    references = {}
    for (low, high), accuracy in product(((1, 1), (1, 3), (3, 3), (50, 50)), (0.6, 0.8, 0.9)):
        found = [doubted(rng, rng.integers(low, high + 1, CLASSES), accuracy) for _ in range(100)]
        dead, disordered = np.mean(found, 0).tolist()
        name = f"{low} to {high} images a class, {accuracy:.0%} right"
        references[name] = {"trials": len(found), "never_right": dead, "wrong_order": disordered}
    figures = {"healthy": healthy, "losses": losses, "references": references}
    record(RESULTS / "verdict_guards.json", figures)


if __name__ == "__main__":
    main()
