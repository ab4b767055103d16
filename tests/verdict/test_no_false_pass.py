"""Inputs on which a pass could not be defended, as a user would bring them: imported logits."""

import csv
import json
import re
import sys
import zlib

import numpy as np
import pytest
from sklearn.metrics import recall_score

from ensdiv.analysis import tabulate
from ensdiv.cli import main
from ensdiv.compare import command, compare
from ensdiv.errors import UserError
from ensdiv.importing import import_logits
from ensdiv.records import Run
from ensdiv.study import read_study
from ensdiv.verdict import Limits
from tests.compare.synthetic import make_images, make_logits, perturb, write_run

CLASSES, STOP = 43, 14
NAMES = [f"sign{label}" if label != STOP else "stop" for label in range(CLASSES)]
LABELS = np.r_[[STOP] * 60, np.delete(np.arange(CLASSES), STOP)[np.arange(11_940) % 42]]
IS_STOP = LABELS == STOP
LOOSE = {"kappa_shift": 1, "diversity_percent": 1000}


def working(labels=LABELS, conditions=("clean", "fog-3"), seed=0):
    """{condition: [member, image, class]}, of members that are about 90% right."""
    rng, shape = np.random.default_rng(seed), (len(labels), CLASSES)
    photo, found = rng.standard_normal(shape, "f4"), {}
    for condition in conditions:
        logits = 0.7 * photo + 0.7 * rng.standard_normal((2, *shape), "f4")
        logits[:, np.arange(len(labels)), labels] += 3.7 if condition == "clean" else 3.3
        found[condition] = 2 * logits
    return found


def rounded(logits):
    return {condition: (x * 64).round() / 64 for condition, x in logits.items()}


FP32 = working()
FEW = np.arange(1500) % CLASSES
SMALL = working(FEW)


@pytest.fixture
def imported(tmp_path):
    def imported(fp32, int8, labels=LABELS, name="run", variant="int8", stated=True, **arrays):
        ids = np.array([f"{NAMES[label]}/{i}" for i, label in enumerate(labels)])
        for precision, logits in (("fp32", fp32), (variant, int8)):
            for condition, both in logits.items():
                for member, own in zip("ab", both, strict=True):
                    path = tmp_path / f"{name}-logits" / precision / member / f"{condition}.npz"
                    path.parent.mkdir(parents=True, exist_ok=True)
                    np.savez(path, logits=own, labels=labels, ids=ids, **arrays)
        folder = tmp_path / f"{name}-logits"
        return import_logits(folder, tmp_path / name, independent=stated).run.folder

    return imported


@pytest.fixture
def typed(monkeypatch, capsys):
    def typed(*words):
        monkeypatch.setattr(sys, "argv", ["ensdiv", *map(str, words)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, " ".join("".join(capsys.readouterr()).split())

    return typed


def failed(comparison):
    checks = (check for j in comparison.judgements for check in j.checks)
    return {
        (c.rule.member, c.rule.class_name, c.rule.condition) for c in checks if c.verdict == "fail"
    }


def test_a_faithful_variant_passes_and_each_classs_recall_is_written(imported):
    comparison = compare(run := imported(FP32, int8 := rounded(FP32)))
    assert (comparison.verdict, comparison.notes) == ("pass", ())

    with (run / "classes.csv").open() as file:
        rows = [r for r in csv.DictReader(file) if r["subject"] == "a" and r["variant"] == "int8"]
    fog = [row for row in rows if row["condition"] == "fog:3"]
    ours, theirs = (
        recall_score(LABELS, x["fog-3"][0].argmax(1), average=None) for x in (int8, FP32)
    )
    assert [row["name"] for row in fog] == NAMES and len(rows) == 3 * CLASSES
    assert [float(row["recall"]) for row in fog] == pytest.approx(ours, abs=1e-6)
    assert [float(row["delta"]) for row in fog] == pytest.approx(ours - theirs, abs=1e-6)


@pytest.mark.parametrize("where", [("clean", "fog-3"), ("fog-3",)])
def test_a_class_that_is_gone_fails_and_is_named(imported, typed, where):
    int8 = rounded(FP32)
    for condition in where:
        int8[condition][..., STOP] = -50
    status, said = typed("compare", run := imported(FP32, int8))
    assert status == 1 and "Class stop has the surest loss in a+b (int8)" in said
    (ensemble,) = json.loads((run / "verdict.json").read_text())["ensembles"]
    failures = [check for check in ensemble["checks"] if check["verdict"] == "fail"]
    assert {(c["class"], c["guard"]) for c in failures} == {(STOP, True)}
    assert ("clean" in {c["condition"] for c in failures}) == ("clean" in where)


def test_a_blind_member_fails_although_its_ensemble_hides_it(imported):
    strong = {c: x + [[[0]], [[9]]] * np.eye(CLASSES, dtype="f4")[FEW] for c, x in SMALL.items()}
    int8 = rounded(strong)
    int8["fog-3"][0] = np.random.default_rng(0).normal(0, 0.01, int8["fog-3"][0].shape)
    comparison = compare(imported(strong, int8, FEW), limits=LOOSE)
    assert failed(comparison) == {("a", None, "fog:3"), ("a", None, "mean_all")}
    assert compare(comparison.out, limits=LOOSE | {"guard_points": 100}).verdict != "fail"


def test_a_named_limit_must_be_proven(imported, typed):
    run = imported(FP32, rounded(FP32))
    status, said = typed("compare", run, "--class-limit", "Stop=0.5", "--class-limit", "3=9%")
    assert status == 3 and "recall of stop" in said
    check = compare(run, limits={"classes": {"14": 0.5}}).judgements[0].checks[0]
    # With no disagreement, 608 of the class would do, and one image in 200 is of it.
    assert check.paired.images == 60 and check.more_images == pytest.approx(548 * 200, rel=0.1)
    assert typed("compare", run, "--class-limit", "stop=8")[0] == 0
    status, said = typed("compare", run, "--class-limit", "stpo=8")
    assert status == 2 and "Did you mean 'stop'" in said


def test_when_diversity_alone_fails_a_losing_class_is_named_and_no_limit_widened(imported):
    int8 = {condition: 0.3 * x + 0.7 * x.mean(0) for condition, x in FP32.items()}
    for logits in int8.values():
        logits[:, :10, STOP] = -50
    comparison = compare(imported(FP32, int8))
    steps = json.loads((comparison.out / "verdict.json").read_text())["next_steps"]
    assert comparison.judgements[0].only_diversity_failed
    assert "stop has the surest loss" in steps[0] and not any("widen" in step for step in steps)


def test_a_loss_in_one_slice_fails_although_the_whole_hides_it(imported):
    night = np.arange(len(LABELS)) % 29 == 0
    int8 = rounded(FP32)
    lost = np.flatnonzero(night)[::8]
    int8["clean"][:, lost, LABELS[lost]] = -9
    assert compare(imported(FP32, int8, name="whole"), limits=Limits(**LOOSE)).verdict == "pass"

    run = imported(FP32, int8, slice_weather=np.where(night, "Night", "day"))
    assert failed(compare(run, limits=Limits(**LOOSE))) == {(None, None, "weather=night")}
    with (run / "metrics.csv").open() as file:
        found = {tuple(row[:4]): row[4:6] for row in csv.reader(file)}
    value, images = found["int8", "a", "weather=night", "top1"]
    assert int(images) == night.sum()
    assert float(value) == pytest.approx((int8["clean"][0].argmax(1) == LABELS)[night].mean(), 1e-5)
    assert "weather=night" in (run / "report.html").read_text()


def test_slices_must_agree_and_need_not_have_every_class(imported):
    light = np.where((FEW < 20) & (FEW != STOP), "night", "day")
    run = imported(SMALL, rounded(SMALL), FEW, slice_light=light)
    (judged,) = compare(run, limits=Limits(classes={"stop": 50})).judgements
    scopes = {check.rule.condition for check in judged.checks if check.rule.label == STOP}
    assert "light=day" in scopes and "light=night" not in scopes and judged.verdict == "pass"
    assert compare(run, conditions="fog:3").verdict == "pass"
    other = imported(SMALL, rounded(SMALL), FEW, "other", slice_light=light[::-1])
    with pytest.raises(UserError, match="The slices differ"):
        compare([run, other])


def test_tracks_count_once(imported):
    track = np.arange(1500) // 30
    objects = working(LABELS[60:110])
    jitter = np.random.default_rng(1).normal(0, 0.1, (2, 1500, CLASSES)).astype("f4")
    frames, labels = {c: x[:, track] + jitter for c, x in objects.items()}, LABELS[60:110][track]

    ungrouped = compare(imported(frames, rounded(frames), labels, stated=False), limits=LOOSE)
    assert ungrouped.verdict == "inconclusive" and "--independent" in ungrouped.missing[-1]
    stated = compare(ungrouped.out, limits=LOOSE, independent=True)
    assert (
        stated.missing == ungrouped.missing[:-1]
        and stated.judgements[0].checks[0].verdict == "pass"
    )

    tracks = imported(frames, rounded(frames), labels, "b", stated=False, groups=track)
    assert "No image is of class 14" in compare(tracks, limits=LOOSE).missing[0]
    grouped = compare(tracks, limits={"exclude_classes": "14"})
    row = grouped.row("int8", "a+b", "clean", "top1")
    assert (grouped.verdict, grouped.missing) == ("inconclusive", ())
    assert (row.images, row.groups) == (1500, 50) and row.change.low < -3 / 50
    assert json.loads((grouped.out / "verdict.json").read_text())["groups"] == 50


def test_copies_of_a_photo_are_one_group(imported, typed, monkeypatch):
    photo, write = np.arange(2000) % 40, Run.write
    rounding = 1 + np.arange(2000, dtype="f4")[:, None] % 7 * 1e-4  # as a GPU's may differ
    copies = {c: x[:, photo] * rounding for c, x in working(LABELS[60:100]).items()}

    def with_checksums(run, variant, condition, shard, scores, _, logits):
        files = [zlib.crc32(bytes([photo[int(id.split("/")[1])]])) for id in run.images.ids]
        write(run, variant, condition, shard, scores, np.array(files), logits)

    monkeypatch.setattr(Run, "write", with_checksums)
    status, said = typed("compare", imported(copies, rounded(copies), LABELS[60:100][photo]))
    assert status == 3 and "2,000 images from 40 groups" in said and "must be new groups" in said


def one_member_copied():
    return {c: np.stack([SMALL[c][0], x[1]]) for c, x in rounded(SMALL).items()}


def shuffled(logits):
    return logits[:, np.random.default_rng(0).permutation(logits.shape[1])]


def half_misnamed(logits):
    return logits[..., np.r_[np.roll(np.arange(22), 1), 22:CLASSES]]


@pytest.mark.parametrize(
    ("fp32", "int8", "said"),
    [
        (SMALL, SMALL, "outputs of a and b in int8 are those of fp32"),
        (SMALL, one_member_copied(), "outputs of a in int8"),
        (SMALL, rounded(SMALL) | {"fog-3": SMALL["fog-3"]}, "In fog:3, the outputs"),
        (SMALL | {"fog-3": SMALL["clean"]}, None, "in fog:3 are those of clean"),
        ({"fog-3": np.roll(SMALL["fog-3"], 1, 2)}, None, "--class-map"),
        (SMALL | {"fog-3": shuffled(SMALL["fog-3"])}, None, "In every corrupted condition"),
        (
            {c: half_misnamed(x) for c, x in SMALL.items()},
            None,
            "That order is sign21, sign0, sign1, ",
        ),
        (
            SMALL | {"snow-1": shuffled(SMALL["clean"])},
            rounded(SMALL | {"snow-1": 0.9 * SMALL["clean"]}),
            "at chance in fp32 and far better",
        ),
    ],
)
def test_records_that_are_not_what_they_claim_cannot_pass(imported, fp32, int8, said):
    limits = LOOSE | {"clean_loss_percent": 100}
    comparison = compare(imported(fp32, int8 or rounded(fp32), FEW), limits=limits)
    assert comparison.verdict == "inconclusive"
    assert any(re.search(said, text) for text in comparison.missing), comparison.missing


def test_one_condition_at_chance_is_only_noted(imported):
    logits = SMALL | {"snow-5": shuffled(SMALL["clean"])}
    comparison = compare(imported(logits, rounded(logits), FEW), limits=LOOSE)
    assert comparison.verdict == "pass" and "In snow:5, a and b in fp32" in comparison.notes[0]


def test_a_mix_may_keep_a_member_and_a_release_may_be_unchanged(imported):
    assert compare(imported(SMALL, one_member_copied(), FEW, variant="mixed")).verdict == "pass"
    old, new = (imported(SMALL, rounded(SMALL), FEW, name) for name in ("v1", "v2"))
    comparison = compare(new, reference=old)
    assert comparison.verdict == "pass"
    assert comparison.joined.references == {"int8": "fp32", "fp32": "fp32@v1", "int8@v2": "int8@v1"}


def test_flips_at_equal_accuracy_are_noted_and_can_be_limited(imported):
    hard = {c: x - 3 * np.eye(CLASSES, dtype="f4")[FEW] for c, x in SMALL.items()}
    int8 = rounded(hard)
    for logits in int8.values():  # Each image's wrong classes trade places.
        for image, label in enumerate(FEW):
            wrong = np.delete(np.arange(CLASSES), label)
            logits[:, image, wrong] = logits[:, image, np.roll(wrong, 1)]
    comparison = compare(run := imported(hard, int8, FEW))
    assert comparison.verdict == "pass" and "--flip-percent" in comparison.notes[0]
    assert compare(run, limits={"flip_percent": "5%"}).verdict == "fail"


def test_changed_calibration_is_noted_and_can_be_limited(imported):
    comparison = compare(
        run := imported(FP32, {c: 0.65 * x for c, x in FP32.items()}), limits=LOOSE
    )
    assert comparison.verdict != "fail" and "--calibration-points" in comparison.notes[0]
    checks = compare(run, limits=LOOSE | {"calibration_points": 3}).judgements[0].checks
    assert {c.rule.metric for c in checks if c.verdict == "fail"} == {"ece", "confidence"}


@pytest.mark.parametrize(
    "mistake", ["--conditions fogg", "--mean-drop-points x", "--mean-drop 1", "nowhere", "killed"]
)
def test_a_comparison_that_does_not_finish_leaves_no_verdict(imported, typed, monkeypatch, mistake):
    run = imported(SMALL, rounded(SMALL), FEW)
    assert compare(run).verdict == "pass"
    before = (run / "verdict.json").read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(command, "write_page", lambda *_: sys.exit(137))
        status, _ = typed("compare", run, *([] if mistake == "killed" else mistake.split()))
    assert status == (137 if mistake == "killed" else 2)
    assert not (run / "verdict.json").exists() and not (run / "report.html").exists()
    assert (run / "previous-verdict/verdict.json").read_bytes() == before
    assert compare(run).verdict == "pass" and not (run / "previous-verdict").exists()


def test_the_reference_keeps_its_own_verdict(imported):
    old, new = (imported(SMALL, rounded(SMALL), FEW, name) for name in ("v1", "v2"))
    compare(old)
    with pytest.raises(UserError):
        compare([old, new], reference=old, conditions="fogg")
    assert (old / "verdict.json").exists()


def test_limits_may_be_typed_with_their_units(tmp_path):
    text = "members = ['a']\n[limits]\nclean_loss_percent = '1 %'\nmean_drop_points = '0,5 pt'\n"
    (tmp_path / "a.toml").write_text(text + "[limits.classes]\nstop = '2%'\n")
    expected = Limits(1, 0.5, classes={"stop": 2})
    assert read_study(tmp_path / "a.toml").limits == expected
    with pytest.raises(UserError, match="kappa_shift is '5%'"):
        Limits(kappa_shift="5%")


def test_ensembles_that_take_several_readings_get_the_same_figures(tmp_path, monkeypatch):
    images = make_images(300)
    fp32 = make_logits(images)
    run = write_run(tmp_path, images, {"fp32": fp32, "int8": perturb(fp32, 1)})
    texts = []
    for at_once in (tabulate.AT_ONCE, 1):
        monkeypatch.setattr(tabulate, "AT_ONCE", at_once)
        compare(run)
        texts += [[sorted((run / f"{n}.csv").read_text().split()) for n in ("metrics", "classes")]]
    assert texts[0] == texts[1]


@pytest.mark.parametrize(("key", "flag"), [("precison", "--limit"), ("precision", "--limt")])
def test_a_study_that_does_not_start_leaves_no_verdict(
    imported, typed, tmp_path, monkeypatch, key, flag
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    run = imported(SMALL, rounded(SMALL), FEW).rename("runs/mine")
    assert compare(run).verdict == "pass"
    (tmp_path / "s.toml").write_text(f'name = "mine"\nmembers = ["resnet18"]\n{key} = "int8"')
    assert typed("run", "s.toml", flag, 5)[0] == 2
    assert not (run / "verdict.json").exists() and not list(run.rglob("*.xml"))


def test_every_member_that_fails_a_guard_is_named_in_the_advice(imported):
    int8 = rounded(SMALL)
    int8["fog-3"][0, np.arange(1500), FEW] = -50
    int8["clean"][1, np.arange(450), FEW[:450]] = -50
    compare(run := imported(SMALL, int8, FEW))
    written = json.loads((run / "verdict.json").read_text())
    assert written["next_steps"][0].startswith("Keep a and b in a higher precision")
    planned = sum(not check["guard"] for check in written["ensembles"][0]["checks"])
    assert f"widening for all {planned} checks" in (run / "report.html").read_text("utf-8")
