"""The regression gate: a new checkpoint against the last release."""

import numpy as np
import pytest

from ensdiv.compare import compare
from ensdiv.errors import UserError
from ensdiv.study import read_study, run
from tests.compare.synthetic import faithful, make_images, make_logits, perturb, write_run

IMAGES = make_images(600)
LAST = make_logits(IMAGES, 2)


def trained(gain):
    return {c: x + gain * np.eye(20, dtype="f4")[IMAGES.labels] for c, x in LAST.items()}


def release(folder, fp32, int8=None, weights=None):
    variants, members = {"fp32": fp32, "int8": int8 or faithful(fp32)}, {"a": "CNN", "b": "ViT"}
    weights = weights or folder.name
    return write_run(folder, IMAGES, variants, members, weights=weights, keep_logits=0)


@pytest.fixture(scope="module")
def last(tmp_path_factory):
    return release(tmp_path_factory.mktemp("runs") / "v1", LAST)


def verdicts(comparison):
    return {(j.case.variant, j.case.reference): j.verdict for j in comparison.judgements}


def test_a_better_checkpoint_passes_though_its_diversity_and_its_answers_change(last, tmp_path):
    new = release(tmp_path / "v2", trained(4))
    comparison = compare(new, reference=last, limits={"flip_percent": 2})
    assert verdicts(comparison) == dict.fromkeys(
        [("int8", "fp32"), ("fp32", "fp32@v1"), ("int8@v2", "int8@v1")], "pass"
    )
    assert comparison.exit_status == 0
    assert (
        comparison.row("fp32", "a+b", "mean_all", "diversity01_top1").paired.relative().high < -0.15
    )


def test_the_same_weights_are_held_to_the_limits_either_way(last, tmp_path):
    new = release(tmp_path / "v2", trained(4), weights="v1")
    assert compare(new, reference=last).verdict == "fail"


def test_a_worse_checkpoint_fails(last, tmp_path):
    comparison = compare(release(tmp_path / "v2", trained(-1)), reference=last)
    assert comparison.exit_status == 1 and verdicts(comparison)["int8", "fp32"] == "pass"


def test_members_that_newly_fail_together_fail(last, tmp_path):
    alike = {c: x[[0, 0]] * np.float32([[[1]], [[1.1]]]) for c, x in trained(0.8).items()}
    comparison = compare(release(tmp_path / "v2", alike), reference=last)
    (fp32,) = (j for j in comparison.judgements if j.case.variant == "fp32")
    assert "kappa_top1" in {check.rule.metric for check in fp32.checks if check.verdict == "fail"}


def test_an_int8_that_beats_the_last_release_still_answers_to_its_own_fp32(last, tmp_path):
    better = trained(6)
    found = verdicts(compare(release(tmp_path / "v2", better, perturb(better, 2)), reference=last))
    assert (found["int8@v2", "int8@v1"], found["int8", "fp32"]) == ("pass", "fail")


def test_a_class_that_only_the_last_release_lacked_blocks_nothing(tmp_path):
    blind = {c: x - 50 * np.eye(20, dtype="f4")[0] for c, x in LAST.items()}
    old, new = release(tmp_path / "v1", blind), release(tmp_path / "v2", trained(4))
    assert compare(new, reference=old).verdict == "pass"


def test_a_study_names_a_release_which_is_checked_before_any_work(last, tmp_path):
    (study := tmp_path / "s.toml").write_text(f"members = ['a']\ndata = '.'\nreference = '{last}'")
    assert (read_study(study).release, read_study(study).reference) == (last, "fp32")
    with pytest.raises(UserError, match="would replace it"):
        run(study, last)
    with pytest.raises(UserError, match="'tf23' is neither fp32, tf32 nor a run"):
        run(study, tmp_path / "new", reference="tf23")
