"""Every number in metrics.csv, against plain formulas over the full logits."""

import csv
from itertools import combinations

import numpy as np
import pytest
from scipy.special import log_softmax, logsumexp, softmax
from sklearn.metrics import cohen_kappa_score, precision_score, recall_score, top_k_accuracy_score

from ensdiv.compare import compare
from ensdiv.conditions import CLEAN, MAIN_CORRUPTIONS, parse_conditions
from ensdiv.records import Combiner
from ensdiv.tasks import metric_named
from ensdiv.tasks.classification.metrics.mce import ALEXNET_ERROR
from tests.compare.synthetic import (
    CLASSES,
    MEMBERS,
    imagenet_images,
    make_images,
    make_logits,
    perturb,
    write_run,
)

IMAGES = make_images(700)
ENSEMBLES = (("vit", "cnn1"), ("cnn1", "cnn2", "vit"))
SUBJECTS = {m: [i] for i, m in enumerate(MEMBERS)} | {
    "cnn1+vit": [0, 2],
    "cnn1+cnn2+vit": [0, 1, 2],
}


def log_p(logits, rows):
    return logsumexp(log_softmax(logits[rows].astype("f8"), 2), 0) - np.log(len(rows))


def accuracy(scores, k):
    return top_k_accuracy_score(IMAGES.labels, scores, k=k, labels=range(CLASSES))


def position(a, b):
    """Sorting puts the same answers in their most alike order, and in their least alike."""
    greatest = cohen_kappa_score(np.sort(a), np.sort(b))
    least = cohen_kappa_score(np.sort(a), np.sort(b)[::-1])
    return (cohen_kappa_score(a, b) - least) / (greatest - least)


def oracle(logits, clean, reference, rows):
    labels, own = IMAGES.labels, log_p(logits, rows)
    wrong, confidence = own.argmax(1) != labels, np.exp(own.max(1))
    bins = np.digitize(confidence, np.linspace(0, 1, 16), right=True)
    gaps = [abs((~wrong)[bins == b].sum() - confidence[bins == b].sum()) for b in set(bins)]
    found = {"ece": sum(gaps) / len(labels), "confidence": confidence.mean()}
    for k in (1, 5, 10):
        found[f"top{k}"] = accuracy(own, k)
        if logits is not clean:
            found[f"retention_top{k}"] = accuracy(own, k) / accuracy(log_p(clean, rows), k)
        if len(rows) > 1:
            right = (np.argsort(-logits[rows])[..., :k] == labels[:, None]).any(2)
            kappas = [cohen_kappa_score(a, b) for a, b in combinations(right, 2)]
            found[f"kappa_top{k}"] = np.mean(kappas)
            found[f"diversity01_top{k}"] = right.var(0).mean()
            found[f"joint_error_top{k}"] = np.mean(right.sum(0) == 0)
        if len(rows) == 2:
            found[f"only_first_top{k}"] = np.mean(right[0] > right[1])
            found[f"only_second_top{k}"] = np.mean(right[0] < right[1])
    if len(rows) > 1:
        p = np.exp([log_p(logits, [row])[np.arange(len(labels)), labels] for row in rows])
        split = np.array([len(set(answers)) > 1 for answers in logits[rows].argmax(2).T])
        found["diversity_ce"] = (p / (2**0.5 * p.max(0))).var(0).mean()
        found["gain_top1"] = found["top1"] - max(accuracy(logits[row], 1) for row in rows)
        hits = logits[rows].argmax(2) == labels
        found["some_right_top1"] = hits.any(0).mean()
        found["headroom_top1"] = hits.any(0).mean() - hits.mean(1).max()
        found["headroom_realised_top1"] = found["gain_top1"] / found["headroom_top1"]
        found["kappa_position_top1"] = np.mean([position(*pair) for pair in combinations(hits, 2)])
        found["disagreement"] = split.mean()
        found["same_wrong"] = np.mean(~split & (logits[rows[0]].argmax(1) != labels))
        found["warning_recall"] = recall_score(wrong, split)
        found["warning_precision"] = precision_score(wrong, split)
    if logits is not reference:
        theirs = log_p(reference, rows)
        found["flip_rate"] = np.mean(own.argmax(1) != theirs.argmax(1))
        found["kl"] = (np.exp(theirs) * (theirs - own)).sum(1)[:100].mean()
        found["relative_loss_top1"] = 1 - found["top1"] / accuracy(theirs, 1)
    return found


def read(folder):
    with (folder / "metrics.csv").open(encoding="utf-8", newline="") as file:
        return {tuple(row.values())[:4]: row for row in csv.DictReader(file)}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    fp32 = make_logits(IMAGES)
    variants = {"fp32": fp32, "int8": perturb(fp32, 0.7)}
    run = write_run(tmp_path_factory.mktemp("run"), IMAGES, variants, ensembles=ENSEMBLES)
    expected = {
        (variant, subject, str(condition), metric): value
        for variant, logits in variants.items()
        for condition in logits
        for subject, rows in SUBJECTS.items()
        for metric, value in oracle(logits[condition], logits[CLEAN], fp32[condition], rows).items()
    }
    return read(compare(run).out), expected


def test_every_value_matches_the_oracle(study):
    rows, expected = study
    found = {key: float(row["value"]) for key, row in rows.items() if "mean" not in key[2]}
    assert found == pytest.approx(expected, abs=2e-6)


def test_every_delta_is_against_fp32_and_inside_an_interval_of_some_width(study):
    rows, expected = study
    for key, value in expected.items():
        row = rows[key]
        assert row["images"] == ("100" if key[3] == "kl" else "700")
        if key[0] == "fp32":
            assert row["delta"] == row["delta_low"] == row["delta_high"] == ""
        else:
            delta = value - expected.get(("fp32", *key[1:]), 0)
            assert float(row["delta"]) == pytest.approx(delta, abs=2e-6)
            low, high = float(row["delta_low"]), float(row["delta_high"])
            if key[3] == "kl":
                assert np.isnan([low, high]).all()
                continue
            least, most = metric_named(key[3]).range
            assert low <= float(row["delta"]) <= high and low < high
            assert least - 1e-5 <= value - delta + low and value - delta + high <= most + 1e-5


@pytest.mark.parametrize("metric", ["top1", "kappa_top5", "diversity_ce", "flip_rate", "kl"])
def test_means_weigh_their_conditions_equally(study, metric):
    rows, expected = study
    values = [v for k, v in expected.items() if (*k[:2], k[3]) == ("int8", "cnn1+vit", metric)]
    for scope, mean in {"mean_all": np.mean(values), "mean_corrupted": np.mean(values[1:])}.items():
        assert float(rows["int8", "cnn1+vit", scope, metric]["value"]) == pytest.approx(mean, 1e-5)


def test_the_mean_headroom_realised_is_the_mean_gain_over_the_mean_headroom(study):
    rows, expected = study
    gain, headroom = (
        sum(v for k, v in expected.items() if (*k[:2], k[3]) == ("int8", "cnn1+vit", metric))
        for metric in ("gain_top1", "headroom_top1")
    )
    found = rows["int8", "cnn1+vit", "mean_all", "headroom_realised_top1"]["value"]
    assert float(found) == pytest.approx(gain / headroom, 1e-5)


def test_mce_needs_the_whole_main_grid_and_ignores_the_extras(tmp_path):
    images = imagenet_images(20)
    logits = make_logits(images, 1, parse_conditions([*MAIN_CORRUPTIONS, "spatter"]))
    run = write_run(tmp_path, images, {"fp32": logits}, {"m": "CNN"}, keep_logits=0)
    errors = {c: np.mean(x[0].argmax(1) != images.labels) for c, x in logits.items()}
    ratios = [
        np.mean([errors[c] for c in parse_conditions(name)]) / ALEXNET_ERROR[name]
        for name in MAIN_CORRUPTIONS
    ]
    assert compare(run).row("fp32", "m", "mean_main", "mce").value == pytest.approx(np.mean(ratios))
    assert not compare(run, conditions=list(logits)[1:]).row("fp32", "m", "mean_main", "mce")

    own = write_run(
        tmp_path / "own", make_images(20), {"fp32": logits}, {"m": "CNN"}, keep_logits=0
    )
    assert not compare(own).row("fp32", "m", "mean_main", "mce")
    assert "mCE: its scale is AlexNet" in (own / "report.html").read_text("utf-8")


def test_kl_is_exact_where_probabilities_underflow(tmp_path):
    fp32 = make_logits(IMAGES, conditions=[CLEAN])
    wild = {CLEAN: -100 * fp32[CLEAN]}
    run = write_run(tmp_path, IMAGES, {"fp32": fp32, "int8": wild}, keep_logits=600)
    theirs, own = (log_p(logits[CLEAN][:, :600], [0, 2]) for logits in (fp32, wild))
    expected = (np.exp(theirs) * (theirs - own)).sum(1).mean()
    assert compare(run).row("int8", "cnn1+vit", "clean", "kl").value == pytest.approx(
        expected, 1e-5
    )


def test_kl_and_top1_follow_the_combiner(tmp_path):
    fp32 = make_logits(IMAGES, conditions=[CLEAN])
    variants = {"fp32": fp32, "int8": perturb(fp32, 0.7)}
    how = Combiner({"vit": 2.0}, {"cnn1": 3.0}, "vit", 0.4)
    run = write_run(tmp_path, IMAGES, variants, ensembles=ENSEMBLES, combiners={"cnn1+vit": how})

    def mixed(logits):
        cnn, vit = softmax(logits[0].astype("f8"), 1), softmax(logits[2].astype("f8") / 2, 1)
        return np.where(vit.max(1, keepdims=True) >= 0.4, vit, 0.75 * cnn + 0.25 * vit)

    theirs, own = (mixed(logits[CLEAN]) for logits in variants.values())
    comparison = compare(run)
    kl, top1 = (comparison.row("int8", "cnn1+vit", "clean", m).value for m in ("kl", "top1"))
    assert kl == pytest.approx((theirs * np.log(theirs / own)).sum(1)[:100].mean(), 1e-4)
    assert top1 == pytest.approx(accuracy(own, 1))
    assert any("cnn1+vit is not the plain mean" in note for note in comparison.notes)


def test_a_name_that_looks_like_a_formula_stays_text(tmp_path):
    members = {"=SUM(A1)": "CNN", 'b,"c"': "ViT"}
    run = write_run(tmp_path, IMAGES, {"fp32": make_logits(IMAGES, 2)}, members)
    subjects = {key[1] for key in read(compare(run).out)}
    assert subjects == {"'=SUM(A1)", 'b,"c"', '\'=SUM(A1)+b,"c"'}
