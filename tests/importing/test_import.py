import inspect
import json
from dataclasses import fields
from typing import get_args

import numpy as np
import pytest
import typer
from scipy.special import expit, softmax
from typer.testing import CliRunner

from ensdiv.cli import results as commands
from ensdiv.cli import runs
from ensdiv.compare import compare
from ensdiv.conditions import CLEAN
from ensdiv.errors import UserError
from ensdiv.importing import import_logits
from ensdiv.records import Run
from ensdiv.verdict import Limits
from tests.compare.synthetic import MEMBERS, faithful, make_images, make_logits, perturb, write_run

IMAGES = make_images(1000)
FP32 = make_logits(IMAGES)
GOOD = {"logits": FP32[CLEAN][0], "labels": IMAGES.labels, "ids": np.array(IMAGES.ids)}


def save(root, variants, members=MEMBERS):
    """Every file in an order of its own."""
    rng = np.random.default_rng(0)
    for variant, by_condition in variants.items():
        for condition, logits in by_condition.items():
            for member, values in zip(members, logits, strict=True):
                order = rng.permutation(len(IMAGES))
                (root / variant / member).mkdir(parents=True, exist_ok=True)
                arrays = {key: array[order] for key, array in (GOOD | {"logits": values}).items()}
                np.savez(root / variant / member / f"{condition.slug}.npz", **arrays)
    return root


def values(comparison):
    return {key: row.value for key, row in comparison.table.items()}


def ensdiv(*arguments):
    app = typer.Typer()
    app.command()(commands.compare)
    app.command("import")(runs.import_logits)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_imported_logits_give_the_numbers_of_a_sweep(tmp_path):
    variants = {"fp32": FP32, "int8": perturb(FP32, 0.5)}
    imported = import_logits(save(tmp_path / "logits", variants), tmp_path / "run").run
    swept = write_run(tmp_path / "swept", IMAGES, variants, keep_logits=1000)
    expected = pytest.approx(values(compare(swept)), abs=1e-6, nan_ok=True)
    assert values(compare(imported.folder)) == expected
    assert {name: member.family for name, member in imported.info.members.items()} == MEMBERS


def test_the_command_line_gates_on_the_verdict(tmp_path):
    members = ["google/vit-base", "mine", "resnet50.a1_in1k"]
    logits = save(tmp_path / "logits", {"fp32": FP32, "int8": perturb(FP32, 2)}, members)
    run = tmp_path / "run"
    options = "--ensemble", "+".join(members), "--family", "mine=Mixer"
    output = ensdiv("import", logits, "--out", run, *options).output
    assert "google/vit-base (ViT), mine (Mixer), resnet50.a1_in1k (CNN)" in output
    assert ensdiv("compare", run).exit_code == 1
    (ensemble,) = json.loads((run / "verdict.json").read_text())["ensembles"]
    assert ensemble["ensemble"] == "google/vit-base+mine+resnet50.a1_in1k"

    others = ("max_latency", "classes", "recall_points", "false_alarm_percent", "score_threshold")
    others += ("exclude_classes", "floors", "ceilings", "confusions", "requirements")
    names = [field.name for field in fields(Limits) if field.name not in others]
    loose = {name: 1 if "kappa" in name else 88 + i for i, name in enumerate(names)}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in loose.items()]
    assert ensdiv("compare", run, *flags).exit_code == 3
    assert ensdiv("compare", run, "--svg", "--independent", *flags).exit_code == 0
    assert json.loads((run / "verdict.json").read_text())["limits"] == loose | {
        field.name: field.default for field in fields(Limits) if field.name in others
    }
    assert (run / "figures" / "int8" / "heat-map.svg").exists()
    assert ensdiv("compare", run, "--conditions=contrast:4,fog:1", *flags).exit_code == 3
    assert ensdiv("compare", run, "--max-latency=5ms", *flags).exit_code == 3
    with pytest.raises(UserError, match="recall_points does not apply to classifiers"):
        ensdiv("compare", run, "--recall-points=2")


def test_the_help_shows_the_true_default_limits():
    parameters = inspect.signature(commands.compare).parameters
    for field in fields(Limits):
        shown = get_args(parameters[field.name].annotation)[1].show_default
        assert (None if shown in ("none", False) else float(shown)) == field.default


def test_logits_from_a_board_join_a_sweep_only_on_the_users_word(tmp_path):
    swept = write_run(tmp_path / "swept", IMAGES, {"fp32": FP32})
    logits, board = save(tmp_path / "logits", {"int8": faithful(FP32)}), tmp_path / "board"
    import_logits(logits, board)
    with pytest.raises(UserError, match="--like"):
        compare([swept, board])
    import_logits(logits, board, like=swept)
    comparison = compare([swept, board])
    assert comparison.verdict == "pass"
    assert "stated by --like, not checked" in comparison.notes[0]
    assert "Weights and preprocessing were not checked" in comparison.notes[1]


def test_imports_of_different_conditions_join(tmp_path):
    runs = []
    for condition, logits in FP32.items():
        own = {condition: logits}
        folder = save(tmp_path / condition.slug, {"fp32": own, "int8": faithful(own)})
        runs.append(import_logits(folder, folder / "run", independent=True).run.folder)
    comparison = compare(runs)
    assert (comparison.verdict, list(comparison.joined.variants)) == ("pass", ["fp32", "int8"])


def test_absent_files_are_listed_and_leave_no_earlier_import_behind(tmp_path):
    logits, run = (
        save(tmp_path / "logits", {"fp32": FP32, "int8": faithful(FP32)}),
        tmp_path / "run",
    )
    import_logits(logits, run)
    (logits / "int8/cnn1/contrast-4.npz").unlink()
    imported = import_logits(logits, run, independent=True)
    assert imported.left_out == ("contrast:4 in int8: no file for cnn1.",)
    assert compare(run).missing == ("int8 has no results for contrast:4.",)

    for path in (logits / "int8/cnn1").iterdir():
        path.unlink()
    import_logits(logits, run, independent=True)
    comparison = compare(run)
    assert (comparison.verdict, comparison.missing) == (
        "inconclusive",
        ("int8 lacks the member cnn1.",),
    )
    assert comparison.row("int8", "cnn2+vit", "clean", "kl").value == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    "form",
    [
        {"ids": GOOD["ids"].astype("S")},
        {"labels": GOOD["labels"].astype("f4")[:, None]},
        {"logits": np.asfortranarray(GOOD["logits"].astype(">f8"))},
        {"logits": GOOD["logits"] - 100},
    ],
)
def test_other_ways_to_save_give_the_same_accuracy(tmp_path, form):
    (tmp_path / "fp32/m").mkdir(parents=True)
    (tmp_path / "fp32/m/._clean.npz").write_bytes(b"left by macOS")
    np.savez_compressed(tmp_path / "fp32/m/Clean.npz", **GOOD | form)
    comparison = compare(import_logits(tmp_path, tmp_path / "run").run.folder)
    expected = np.mean(GOOD["logits"].argmax(1) == IMAGES.labels)
    assert comparison.row("fp32", "m", "clean", "top1").value == expected


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("b/clean", {"ids": None}, "no array named 'ids'"),
        ("b/clean", {"ids": GOOD["ids"].astype(object)}, "Python objects"),
        ("b/clean", {"ids": np.arange(1000)}, "images differ"),
        ("b/clean", {"ids": np.arange(1000) // 2}, "more than once"),
        ("b/clean", {"labels": GOOD["labels"][::-1]}, "labels differ"),
        ("b/clean", {"labels": GOOD["labels"] + 1}, "from 0 to 19"),
        ("b/clean", {"logits": GOOD["logits"].T}, "20 rows of logits"),
        ("b/clean", {"logits": GOOD["logits"].argmax(1)}, r"\[images, classes\]"),
        ("b/clean", {"logits": np.pad(GOOD["logits"], [(0, 0), (1, 0)])}, "classes differ"),
        ("b/clean", {"logits": GOOD["logits"].astype("i1")}, "Dequantize"),
        ("b/clean", {"logits": GOOD["logits"] * np.inf}, "NaN or infinite"),
        ("b/clean", {"logits": np.full((1000, 20), 0.05, "f2")}, "probabilities"),
        ("b/fog", {}, "no severity"),
        ("b/frog-1", {}, "Did you mean 'fog'"),
        ("a+b/clean", {}, "Rename"),
        ("clean", {}, "not in a member's folder"),
    ],
)
def test_bad_files_are_refused_before_anything_is_written(tmp_path, name, change, cause):
    save(tmp_path, {"fp32": {CLEAN: FP32[CLEAN][:1]}}, ["a"])
    path = tmp_path / "fp32" / f"{name}.npz"
    path.parent.mkdir(exist_ok=True)
    np.savez(path, **{key: array for key, array in (GOOD | change).items() if array is not None})
    with pytest.raises(UserError, match=cause):
        import_logits(tmp_path, tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("size", [0, 5000])
def test_a_truncated_file_is_refused(tmp_path, size):
    path = save(tmp_path, {"fp32": FP32}) / "fp32/vit/clean.npz"
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(UserError, match=r"vit.clean\.npz is not a whole"):
        import_logits(tmp_path, tmp_path / "run")


def test_a_sweep_is_never_overwritten(tmp_path):
    swept = write_run(tmp_path / "swept", IMAGES, {"fp32": FP32})
    with pytest.raises(UserError, match="holds a sweep"):
        import_logits(save(tmp_path / "logits", {"int8": FP32}), swept)


def import_one(folder, *files):
    (folder / "fp32" / "a").mkdir(parents=True)
    for name, arrays in zip(("clean", "fog-1"), files, strict=False):
        np.savez(folder / "fp32" / "a" / f"{name}.npz", **GOOD | arrays)
    return import_logits(folder, folder / ".run").run


SHARES = softmax(GOOD["logits"], axis=1)
TRACKS = np.arange(1000) // 10


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([{"logits": 100 * SHARES}], "holds percentages"),
        ([{"logits": (100 * SHARES).round().astype("f2")}], "holds percentages"),
        ([{"logits": (255 * SHARES).round()}], "times 255"),
        ([{"logits": expit(GOOD["logits"])}], "such as sigmoids"),
        ([{"groups": TRACKS}, {}], "clean.npz has an array 'groups', and .*fog-1.npz has none"),
        ([{"groups": TRACKS}, {"groups": TRACKS[::-1]}], "The array 'groups' differs"),
        ([{"groups": TRACKS[1:]}], "999 values in 'groups'"),
        ([{"groups": np.full(1000, np.nan)}], "no value in 'groups'"),
        ([{"group": TRACKS}], "Name it 'groups'"),
    ],
)
def test_arrays_that_are_not_what_they_claim_are_refused(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        import_one(tmp_path, *files)


@pytest.mark.parametrize(
    "logits", [np.log(SHARES), GOOD["logits"].clip(0), (GOOD["logits"] + 4.7).clip(0)]
)
def test_logits_of_one_sign_are_taken(tmp_path, logits):
    ranks = import_one(tmp_path, {"logits": logits}).records("fp32", CLEAN).scores.rank
    assert (ranks == 0).mean() == (logits.argmax(1) == IMAGES.labels).mean()


def test_groups_are_stored_and_a_damaged_run_is_imported_again(tmp_path):
    run = import_one(tmp_path, {"groups": TRACKS}, {"groups": TRACKS.astype(float)})
    (run.folder / "images.parquet").write_bytes(b"")
    images = Run.open(import_logits(tmp_path, run.folder).run.folder).images
    assert images.groups == [str(int(id.partition("/")[2]) // 10) for id in images.ids]
