"""The limit on images where every member names the same wrong class."""

import numpy as np
import pytest
from scipy.special import softmax

from ensdiv.analysis.join import join
from ensdiv.analysis.tabulate import tabulate
from ensdiv.compare import compare
from ensdiv.conditions import parse_conditions
from ensdiv.records import Combiner
from tests.compare.synthetic import faithful, make_images, make_logits, write_run

CLEAN, FOG = CONDITIONS = parse_conditions("clean,fog:3")
IMAGES = make_images(1000)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """In fog, b in INT8 copies a's answer wherever both are wrong. No member's accuracy moves."""
    fp32 = make_logits(IMAGES, 2, CONDITIONS)
    int8 = faithful(fp32)
    a, b = int8[FOG].argmax(2)
    copied = np.flatnonzero((a != IMAGES.labels) & (b != IMAGES.labels) & (a != b))
    int8[FOG][1, copied] = int8[FOG][0, copied]
    variants, members = {"fp32": fp32, "int8": int8}, {"a": "CNN", "b": "ViT"}
    return write_run(tmp_path_factory.mktemp("run"), IMAGES, variants, members), len(copied) / 1000


def test_members_that_come_to_share_their_errors_fail_only_with_the_limit(run):
    folder, copied = run
    unlimited = compare(folder)
    assert unlimited.verdict != "fail"
    change = unlimited.row("int8", "a+b", "fog:3", "disagreement").change
    assert change.estimate == pytest.approx(-copied) and change.high < 0

    [judgement] = compare(folder, limits={"same_wrong_points": "1pt"}).judgements
    checks = {c.rule.condition: c for c in judgement.checks if c.rule.metric == "same_wrong"}
    assert {place: c.verdict for place, c in checks.items()} == {"fog:3": "fail", "clean": "pass"}
    assert checks["fog:3"].change.estimate == pytest.approx(copied)
    assert judgement.verdict == "fail" and not judgement.only_diversity_failed


def test_a_sweep_that_stops_early_goes_by_the_same_figure(run):
    judged, whole = (tabulate(join([run[0]]), only).table for only in (True, False))
    key = "int8", "a+b", "fog:3", "same_wrong"
    assert judged[key] == whole[key]


@pytest.mark.parametrize("temperature", [1, 2])
def test_a_cascade_gets_no_warning_from_a_member_that_did_not_run(tmp_path, temperature):
    logits = make_logits(IMAGES, 2, [CLEAN])
    combiners = {"a+b": Combiner({"a": temperature}, first="a", threshold=0.6)}
    run = write_run(
        tmp_path, IMAGES, {"fp32": logits}, {"a": "CNN", "b": "ViT"}, combiners=combiners
    )
    a, b = softmax(logits[CLEAN] / [[[temperature]], [[1]]], axis=2)
    both_ran, differ = a.max(1) < 0.6, a.argmax(1) != b.argmax(1)
    wrong = np.where(both_ran, (a + b).argmax(1), a.argmax(1)) != IMAGES.labels
    warned, comparison = both_ran & differ, compare(run)
    expected = {
        "disagreement": warned.mean(),
        "same_wrong": np.mean(wrong & ~warned),
        "warning_recall": warned[wrong].mean(),
    }
    assert warned.sum() < differ.sum()
    assert {m: comparison.row("fp32", "a+b", "clean", m).value for m in expected} == pytest.approx(
        expected
    )
