"""Every figure of one variant in one condition, from its per-image scores."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from ensdiv.metrics.diversity import cross_entropy, kappa, kappa_position, zero_one
from ensdiv.metrics.estimate import Estimate, average, maximum, slack_at_kink
from ensdiv.metrics.figures import Figures, Roster
from ensdiv.records import Scores

KS = (1, 5, 10)
CALIBRATION_BINS = 15


def measure(
    roster: Roster, scores: Scores, clean_rank: np.ndarray | None = None, ks: Sequence[int] = KS
) -> Figures:
    """`clean_rank` is `Scores.rank` for the same images uncorrupted, and gives retention."""
    figures: Figures = {}
    for k in ks:
        correct = scores.rank < k
        for row, subject in enumerate(roster.subjects):
            accuracy = figures[subject, f"top{k}"] = Estimate.mean(correct[row])
            if clean_rank is not None:
                clean = Estimate.mean(clean_rank[row] < k)
                figures[subject, f"retention_top{k}"] = accuracy / clean
        for ensemble, rows in roster.groups.items():
            for metric, estimate in _overlap_of_errors(correct[rows]):
                figures[ensemble, f"{metric}_top{k}"] = estimate

    correct = scores.rank == 0
    figures |= measure_calibration(roster, scores)
    for row, subject in enumerate(roster.subjects):
        if rows := roster.groups.get(subject, []):
            best = maximum(figures[roster.members[member], "top1"] for member in rows)
            gain = figures[subject, "gain_top1"] = figures[subject, "top1"] - best
            for metric, estimate in _potential(correct[rows], best, gain):
                figures[subject, metric] = estimate
            figures[subject, "diversity_ce"] = cross_entropy(scores.log_p[rows])
            for metric, estimate in _disagreement(_warns(roster, scores, subject), ~correct[row]):
                figures[subject, metric] = estimate
    return figures


def measure_judged(roster: Roster, scores: Scores) -> Figures:
    """Only those figures of `measure` that a verdict can rest on."""
    correct = scores.rank == 0
    figures = {(s, "top1"): Estimate.mean(correct[row]) for row, s in enumerate(roster.subjects)}
    for row, (ensemble, rows) in enumerate(roster.groups.items(), len(roster.members)):
        figures[ensemble, "diversity_ce"] = cross_entropy(scores.log_p[rows])
        figures[ensemble, "same_wrong"] = Estimate.mean(
            ~_warns(roster, scores, ensemble) & ~correct[row]
        )
        for metric, estimate in _overlap_of_errors(correct[rows]):
            figures[ensemble, f"{metric}_top1"] = estimate
    return figures


def measure_calibration(roster: Roster, scores: Scores) -> Figures:
    """ECE and mean confidence, since too sure and too unsure can have the same ECE."""
    figures: Figures = {}
    for subject, rank, p_top in zip(roster.subjects, scores.rank, scores.p_top, strict=True):
        figures[subject, "ece"] = calibration_error(rank == 0, p_top)
        figures[subject, "confidence"] = Estimate.mean(p_top)
    return figures


def _potential(
    correct: np.ndarray, best: Estimate, gain: Estimate
) -> Iterator[tuple[str, Estimate]]:
    some_right = Estimate.mean(np.logical_or.reduce(correct))
    yield "some_right_top1", some_right
    headroom = some_right - best
    yield "headroom_top1", headroom
    yield "headroom_realised_top1", gain / headroom
    yield "kappa_position_top1", average(kappa_position(*pair) for pair in combinations(correct, 2))


def _overlap_of_errors(correct: np.ndarray) -> Iterator[tuple[str, Estimate]]:
    yield "kappa", average(kappa(a, b) for a, b in combinations(correct, 2))
    yield "diversity01", zero_one(correct)
    yield "joint_error", Estimate.mean(np.logical_and.reduce(~correct))
    if len(correct) == 2:
        first, second = correct
        yield "only_first", Estimate.mean(first & ~second)
        yield "only_second", Estimate.mean(second & ~first)


def agree(top: np.ndarray) -> np.ndarray:
    """bool[image], from int[member, image]: what a shipped ensemble gives as `agree`."""
    return np.logical_and.reduce(top[1:] == top[0])


def _warns(roster: Roster, scores: Scores, ensemble: str) -> np.ndarray:
    """bool[image]: where the members that ran name different classes."""
    split, combiner = ~agree(scores.top[roster.groups[ensemble]]), roster.combiners.get(ensemble)
    if not combiner or combiner.first is None:
        return split
    first, whole = roster.members.index(combiner.first), roster.subjects.index(ensemble)
    # A member's own record is without its temperature. The ensemble's is with it, wherever the
    # first answered alone. So with one, a few frames on which all ran may count as unwarned.
    sureness = scores.p_top[first if combiner.temperatures.get(combiner.first, 1) == 1 else whole]
    alone = (sureness >= np.float32(combiner.threshold)) & (scores.top[whole] == scores.top[first])
    return split & ~alone


def _disagreement(split: np.ndarray, wrong: np.ndarray) -> Iterator[tuple[str, Estimate]]:
    """How often the members name different classes, and how well that warns of an error."""
    disagreement, caught = Estimate.mean(split), Estimate.mean(split & wrong)
    yield "disagreement", disagreement
    yield "same_wrong", Estimate.mean(~split & wrong)
    yield "warning_recall", caught / Estimate.mean(wrong)
    yield "warning_precision", caught / disagreement


def calibration_error(correct: np.ndarray, confidence: np.ndarray) -> Estimate:
    """Expected calibration error over equal-width bins of confidence, each closed on the right."""
    bins = np.ceil(confidence * CALIBRATION_BINS).astype(np.intp)
    gap = correct - confidence
    totals, errors = np.bincount(bins, gap), np.sqrt(np.bincount(bins, gap * gap))
    estimate = Estimate.mean(np.sign(totals).astype("f4").take(bins) * gap, reach=2)
    return replace(estimate, slack=slack_at_kink(totals, errors) / len(gap))
