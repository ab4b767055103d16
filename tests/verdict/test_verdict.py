import json
from dataclasses import replace
from math import inf

import numpy as np
import pytest

from bench.verdict import simulation
from ensdiv.compare import compare
from ensdiv.conditions import CLEAN
from ensdiv.errors import UserError
from ensdiv.metrics.estimate import Z95, Estimate, Paired, z95
from ensdiv.metrics.rule import Rule
from ensdiv.verdict import Limits
from ensdiv.verdict.checks import check, groups_needed
from tests.compare.synthetic import (
    CONDITIONS,
    faithful,
    make_images,
    make_logits,
    perturb,
    write_run,
)

IMAGES = make_images(1000)
FP32 = make_logits(IMAGES)
DROP = Rule("top1", "fog:1", False, -0.03, inf)


def judge(folder, int8, **options):
    return compare(write_run(folder, IMAGES, {"fp32": FP32, "int8": faithful(int8)}), **options)


def verdicts(comparison):
    return {judgement.case.subject: judgement.verdict for judgement in comparison.judgements}


def document(comparison):
    return json.loads((comparison.out / "verdict.json").read_text(), parse_constant=pytest.fail)


def flipped(images, lost):
    return Paired.of(Estimate.mean(np.arange(images) >= lost), Estimate.mean(np.ones(images, bool)))


def test_an_unchanged_model_passes_by_1000_images(tmp_path):
    comparison = judge(tmp_path, FP32)
    assert (comparison.verdict, comparison.exit_status) == ("pass", 0)
    written = document(comparison)
    assert written["verdict"] == "pass"
    assert [(e["verdict"], e["simulated"], len(e["checks"])) for e in written["ensembles"]] == [
        ("pass", True, 8)
    ] * 3


def test_an_unchanged_model_on_few_images_is_inconclusive_and_says_how_many_it_needs(tmp_path):
    images = make_images(40)
    logits = make_logits(images)
    comparison = compare(write_run(tmp_path, images, {"fp32": logits, "int8": faithful(logits)}))
    assert (comparison.verdict, comparison.exit_status) == ("inconclusive", 3)
    checks = {(c.rule.metric, c.rule.condition): c for c in comparison.judgements[0].checks}
    assert 40 + checks["top1", "mean_corrupted"].more_images == pytest.approx(3 / 0.01, 0.05)


def test_a_member_replaced_by_noise_raises_diversity_and_fails(tmp_path):
    noise = {condition: logits.copy() for condition, logits in FP32.items()}
    for seed, logits in enumerate(noise.values()):
        logits[1] = np.random.default_rng(seed).normal(size=logits[1].shape)
    comparison = judge(tmp_path, noise)
    assert comparison.row("int8", "cnn1+cnn2", "mean_all", "diversity01_top1").change.low > 0
    assert comparison.exit_status == 1
    assert verdicts(comparison) == {"cnn1+cnn2": "fail", "cnn2+vit": "fail", "cnn1+vit": "pass"}
    worst = document(comparison)["ensembles"][0]
    assert (worst["blame"], worst["only_diversity_failed"]) == ("cnn2", False)


def test_a_collapse_in_one_condition_fails_although_clean_is_untouched(tmp_path):
    blind = FP32 | {CONDITIONS[1]: perturb(FP32, [0, 0, 6])[CONDITIONS[1]]}
    comparison = judge(tmp_path, blind, limits=Limits(mean_drop_points=50, joint_error_points=50))
    checks = comparison.judgements[0].checks
    failed = [c.rule.condition for c in checks if c.verdict == "fail" and c.rule.metric == "top1"]
    assert failed == ["contrast:4"]
    assert comparison.damage[0].condition == CONDITIONS[1]
    assert document(comparison)["ensembles"][0]["blame"] == "vit"


def test_members_that_lose_alike_share_the_blame(tmp_path):
    written = document(judge(tmp_path, perturb(FP32, [3, 3, 0])))
    assert "cnn1" in written["next_steps"][0] and "cnn2" in written["next_steps"][0]


def test_lost_diversity_alone_fails_and_is_named(tmp_path):
    alike = {condition: 0.3 * x + 0.7 * x.mean(0) for condition, x in FP32.items()}
    written = document(judge(tmp_path, alike))
    assert written["verdict"] == "fail"
    assert all(ensemble["only_diversity_failed"] for ensemble in written["ensembles"])
    assert "Diversity alone failed" in written["summary"]


def test_an_undefined_kappa_is_listed_and_blocks_nothing_that_its_rates_settle(tmp_path):
    perfect = FP32 | {CLEAN: FP32[CLEAN] + 50 * np.eye(20, dtype="f4")[IMAGES.labels]}
    comparison = compare(write_run(tmp_path, IMAGES, {"fp32": perfect, "int8": faithful(perfect)}))
    ensemble = document(comparison)["ensembles"][0]
    (kappa,) = (c for c in ensemble["checks"] if c["metric"] == "kappa_top1")
    assert (kappa["change"], kappa["settled_by_rates"]) == (None, True)
    assert (comparison.verdict, ensemble["undefined_kappa"]) == ("pass", ["clean"])


def test_the_default_limits_are_the_documented_ones(tmp_path):
    checks = document(judge(tmp_path, FP32))["ensembles"][0]["checks"]
    limits = {
        (c["metric"], c["condition"]): (c["relative"], c["limit_low"], c["limit_high"])
        for c in checks
    }
    assert limits == {
        ("top1", "clean"): (True, -0.01, None),
        ("top1", "mean_corrupted"): (False, -0.01, None),
        ("top1", "contrast:4"): (False, -0.03, None),
        ("top1", "gaussian_blur:5"): (False, -0.03, None),
        ("joint_error_top1", "mean_all"): (False, None, 0.01),
        ("kappa_top1", "mean_all"): (False, -0.05, 0.05),
        ("diversity01_top1", "mean_all"): (True, -0.15, 0.15),
        ("diversity_ce", "mean_all"): (True, -0.15, 0.15),
    }


@pytest.mark.parametrize("value", [0, -1, 101, float("nan"), inf, "one", "1,000", True])
def test_a_senseless_limit_is_refused(value):
    with pytest.raises(UserError, match="mean_drop_points"):
        Limits(mean_drop_points=value)


def test_failing_takes_more_evidence_the_more_checks_there_are():
    assert [check(DROP, flipped(1000, 48), z).verdict for z in (Z95, 4)] == ["fail", "inconclusive"]


@pytest.mark.parametrize(("lost", "then"), [(25, "pass"), (40, "fail")])
def test_the_images_asked_for_would_decide(lost, then):
    paired = flipped(1000, lost)
    more = check(DROP, paired, 3).more_images
    assert DROP.decide(replace(paired, images=1000 + more), 3) == then
    assert DROP.decide(replace(paired, images=1000 + int(0.85 * more)), 3) == "inconclusive"


@pytest.mark.parametrize("looks", [1, 5])
def test_the_groups_needed_are_the_fewest_on_which_an_unchanged_variant_passes(looks):
    needed = groups_needed(DROP, looks)
    checks = (check(DROP, replace(flipped(n, 0), z=z95(looks)), 4) for n in (needed - 1, needed))
    assert [made.verdict for made in checks] == ["inconclusive", "pass"]


def test_a_reference_with_nothing_to_lose_on_a_few_images_proves_nothing():
    never = Estimate.mean(np.zeros(10, bool))
    made = check(DROP, Paired.of(never, never, bounds=(0, 1)), 4)
    assert (made.change.low, made.verdict) == (0, "inconclusive")


def test_a_change_right_at_its_limit_gets_no_estimate():
    assert check(DROP, flipped(1000, 30), 3).more_images is None


def test_the_error_rates_hold_in_a_short_simulation():
    population = simulation.Population.make(simulation.blind_spots, photos=5000)
    rates = simulation.error_rates(population, images=200, trials=150)
    assert rates["worst_check_coverage"] >= 0.93
    assert max(rates["worst_false_pass"], rates["false_fail"]) <= 0.05
