"""Repeated repairs against one test set must not add up to a false pass."""

from statistics import NormalDist

import numpy as np
import pytest

from ensdiv.analysis.comparison import judged
from ensdiv.analysis.join import join
from ensdiv.analysis.losses import losses
from ensdiv.analysis.speeds import Speeds
from ensdiv.analysis.tabulate import tabulate
from ensdiv.compare import compare
from ensdiv.formats.repair import Repair, merged, number_of
from ensdiv.metrics.estimate import tries, z95
from ensdiv.options.limits import Limits
from ensdiv.report.advice import next_steps
from tests.compare.synthetic import faithful, perturb, write_run
from tests.verdict.test_guards import CLEAN, LOOSE, PAIR, signs

NEW = "int8-repaired"
WIDE = dict.fromkeys(("clean_loss_percent", "mean_drop_points", "worst_drop_points"), 9)


def repairs(count):
    """Only the last one's graphs are the run's."""
    graphs = [*map(str, range(count - 1)), NEW][:count]
    return tuple(Repair(NEW, "int8", {}, dict.fromkeys(PAIR, g), {"a": None}) for g in graphs)


def judge(folder, images, variants, count, **limits):
    joined = join(
        [write_run(folder, images, variants, PAIR, repairs=repairs(count), shard_size=9999)]
    )
    judgements = judged(joined, tabulate(joined), Limits(**LOOSE | limits), (), Speeds({}, ()))[2]
    return {judgement.case.variant: judgement for judgement in judgements}


def losing(fp32, rows):
    logits = faithful(fp32)
    logits[CLEAN][:, rows, -1] += 99
    return logits


def test_any_number_of_repairs_passes_by_luck_as_rarely_as_one_variant():
    chances = [NormalDist().cdf(-z95(tries(number))) for number in range(1, 1000)]
    assert sum(chances) == pytest.approx(0.025, abs=1e-4) and sum(chances) < 0.025


def test_a_close_call_passes_as_a_variant_and_not_as_a_later_repair(tmp_path):
    images, fp32 = signs(30)
    close = losing(fp32, np.arange(100, 118))
    variants = {"fp32": fp32, "int8": close, NEW: close}
    found = {count: judge(tmp_path / str(count), images, variants, count) for count in (0, 9)}
    assert [found[count][NEW].verdict for count in found] == ["pass", "inconclusive"]
    assert (found[9]["int8"].verdict, found[9][NEW].case.repair) == ("pass", 9)


@pytest.mark.parametrize(
    ("lost", "count", "verdict"), [(6, 0, "pass"), (6, 1, "inconclusive"), (1, 1, "pass")]
)
def test_a_class_that_lost_before_cannot_hide_among_the_others(tmp_path, lost, count, verdict):
    images, fp32 = signs(30)
    noisy = perturb(fp32, 0.5)
    variants = {"fp32": fp32, "int8": losing(noisy, range(25)), NEW: losing(noisy, range(lost))}
    found = judge(tmp_path, images, variants, count, **WIDE, joint_error_points=9)
    assert (found["int8"].verdict, found[NEW].verdict) == ("fail", verdict)


@pytest.mark.parametrize(("lost", "found"), [(0, []), (9, [("a", (CLEAN,), ("stop",))])])
def test_a_probable_loss_is_traced_to_its_member_condition_and_class(tmp_path, lost, found):
    images, fp32 = signs(20, 380)
    int8 = faithful(fp32)
    int8[CLEAN][0, :lost, -1] += 99
    run = write_run(tmp_path, images, {"fp32": fp32, "int8": int8}, PAIR, export=str(tmp_path))
    comparison = compare(run, limits=Limits(**LOOSE | WIDE, joint_error_points=9, guard_points=30))
    traced = [(loss.member, loss.conditions, loss.classes) for loss in losses(comparison, "int8")]
    assert (traced, comparison.verdict) == (found, "inconclusive" if lost else "pass")
    assert any("ensdiv repair" in step for step in next_steps(comparison)) == bool(lost)


@pytest.mark.parametrize(("floor", "members"), [("top1", []), ("recall:stop", ["a", "b"])])
def test_only_a_floor_that_fp32_keeps_is_something_to_repair(tmp_path, floor, members):
    images, fp32 = signs(30, 380)
    variants = {"fp32": fp32, "int8": losing(fp32, range(9))}
    limits = LOOSE | WIDE | {"joint_error_points": 9, "guard_points": 99, "floors": {floor: 99}}
    comparison = compare(write_run(tmp_path, images, variants, PAIR), limits=limits)
    assert comparison.verdict == "fail"
    assert sorted(loss.member for loss in losses(comparison, "int8")) == members


@pytest.mark.parametrize(("lost", "members"), [(1, ["a"]), (3, ["a", "b"])])
def test_a_large_loss_beside_a_failure_is_repaired_though_it_is_not_sure(tmp_path, lost, members):
    images, fp32 = signs(20, 0)
    int8 = faithful(fp32)
    for logits in int8.values():
        logits[0, :, -1] += 99
        logits[1, :lost, -1] += 99
    comparison = compare(write_run(tmp_path, images, {"fp32": fp32, "int8": int8}, PAIR))
    assert comparison.row("int8", "b", "mean_all", "top1").change.high == 0
    assert [loss.member for loss in losses(comparison, "int8")] == members


def test_only_new_graphs_count_as_another_try():
    first, second = repairs(2)
    assert merged([first, second], [first]) == (first, second)
    assert number_of(NEW, second.graphs, [first, second]) == 2
    assert number_of(NEW, {"b": NEW}, [first, second]) == 0
    assert number_of("fp16", second.graphs, [first, second]) == 0
