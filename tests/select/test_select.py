import shutil
import subprocess
import sys
from dataclasses import replace
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pytest
import typer
from scipy.special import softmax
from typer.testing import CliRunner

from bench.selection import ensembles
from ensdiv.analysis.join import join
from ensdiv.cli import results as command
from ensdiv.compare import compare
from ensdiv.errors import UserError
from ensdiv.formats.manifest import Exported, Manifest, Source
from ensdiv.formats.targets import read_target
from ensdiv.records import Run
from ensdiv.select import fitting, select
from ensdiv.select.candidates import Part, split
from ensdiv.study import read_study
from tests.compare.synthetic import (
    make_images,
    make_logits,
    perturb,
    timing,
    write_run,
    write_timings,
)

ODD = 'b"<!--choice-->[bold]'
MEMBERS = {"a": "CNN", ODD: "CNN", "c.in1k": "ViT"}
IMAGES = make_images(400)
FP32 = perturb(make_logits(IMAGES), [2, 1, 0], seed=5)
LOGITS = {"fp32": FP32, "int8": perturb(FP32, 1)}
MS = dict(zip(product(MEMBERS, LOGITS), (2, 1, 5, 3, 9, 6), strict=True))


def timed_run(folder, logits=LOGITS, images=IMAGES, more=(), **fields):
    run = write_run(folder, images, logits, MEMBERS, **{"keep_logits": 400} | fields)
    write_timings(run, [*(timing(v, m, ms) for (m, v), ms in MS.items()), *more])
    return run


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return compare(timed_run(tmp_path_factory.mktemp("run"))).out


@pytest.fixture
def run(stored, tmp_path):
    return shutil.copytree(stored, tmp_path / "run")


@pytest.fixture(scope="module")
def sides(stored):
    return split(join([stored]), [Part("a", "fp32", "fp32")])


def brute(precisions, images, how=None):
    """Mean top-1, worst top-1, joint error and the share that a cascade passes on."""
    logits = {
        m: [x[list(MEMBERS).index(m)] for x in LOGITS[v].values()] for m, v in precisions.items()
    }
    temperatures, weights = (how.temperatures, how.weights) if how else ({}, {})
    p = {m: softmax(np.array(x, "f8") / temperatures.get(m, 1), 2) for m, x in logits.items()}
    mixed, alone = sum(weights.get(m, 1) * p[m] for m in p), np.zeros((3, len(IMAGES)), bool)
    if how and how.first:
        alone = p[how.first].max(2) >= how.threshold
        mixed[alone] = p[how.first][alone]
    right = (mixed.argmax(2) == IMAGES.labels)[:, images]
    all_wrong = np.all([own.argmax(2) != IMAGES.labels for own in p.values()], 0)[:, images]
    return right.mean(), right.mean(1).min(), all_wrong.mean(), 1 - alone[:, images].mean()


def every_candidate():
    for members in (m for size in (1, 2, 3) for m in combinations(MEMBERS, size)):
        for variants in product(LOGITS, repeat=len(members)):
            yield dict(zip(members, variants, strict=True))


def ms(precisions):
    return sum(MS[part] for part in precisions.items())


def test_the_front_is_that_of_the_fitting_images_and_its_figures_are_of_the_others(run, sides):
    selection = select(run, "12ms")
    everything = list(every_candidate())
    merits = np.array([(ms(c), *brute(c, sides[0])[:3]) for c in everything]) * [-1, 1, 1, -1]
    unbeaten = [
        candidate
        for candidate, own in zip(everything, merits, strict=True)
        if not ((merits >= own).all(1) & (merits > own).any(1)).any()
    ]
    assert sorted(map(str, unbeaten)) == sorted(str(o.precisions) for o in selection.front)
    assert [option.method for option in selection.combined] == [
        *("mean", "temperature", "weighted", "cascade")
    ]
    for option in (*selection.front, *selection.combined):
        found = option.mean.estimate, option.worst.estimate, option.joint_error.estimate
        assert found == pytest.approx(brute(option.precisions, sides[1], option.combiner)[:3])
        assert option.latency_ms == ms(option.precisions)
        assert option.estimated == (len(option.precisions) > 1)
        assert option.simulated == ("int8" in option.precisions.values())

    plain, cascade = selection.combined[0], selection.combined[-1]
    first = min(cascade.precisions.items(), key=MS.get)
    escalated = brute(cascade.precisions, sides[1], cascade.combiner)[3]
    assert (cascade.combiner.first, cascade.escalated.estimate) == (
        first[0],
        pytest.approx(escalated),
    )
    assert 2 * cascade.mean_latency_ms == pytest.approx(
        MS[first] + escalated * (ms(cascade.precisions) - MS[first])
    )
    assert cascade.gain.estimate == pytest.approx(cascade.mean.estimate - plain.mean.estimate)
    fitted = (brute(o.precisions, sides[0], o.combiner)[0] for o in (cascade, plain))
    assert next(fitted) >= next(fitted)


@pytest.mark.parametrize(("budget", "by"), [(1, "mean"), (7, "worst"), (9, "joint"), (12, "mean")])
def test_nothing_within_the_budget_fits_better_than_the_choice(run, sides, budget, by):
    def merit(precisions, how=None):
        mean, worst, joint, _ = brute(precisions, sides[0], how)
        return {"mean": mean, "worst": worst, "joint": -joint}[by]

    choice = select(run, f"{budget}ms", by=by).choice
    assert ms(choice.precisions) <= budget
    best = max(merit(c) for c in every_candidate() if ms(c) <= budget)
    assert merit(choice.precisions, choice.combiner) >= best


@pytest.mark.parametrize("rows", [12_000, 300])
def test_held_out_images_have_no_say(run, sides, tmp_path, monkeypatch, rows):
    monkeypatch.setattr(fitting, "MOST_ROWS", rows)
    assert not (sides[0] & sides[1]).any() and (sides[0] | sides[1]).all()
    held_out = sides[1][:, None]
    other = {
        v: {c: np.where(held_out, x[::-1], x) for c, x in by.items()} for v, by in LOGITS.items()
    }
    before, after = (select(r, "12ms") for r in (run, timed_run(tmp_path / "other", other)))

    def decisions(selection):
        options = selection.choice, *selection.front, *selection.combined
        return [(option.precisions, option.combiner) for option in options]

    assert decisions(before) == decisions(after)
    assert before.front[0].mean != after.front[0].mean


def test_an_ensemble_that_was_timed_costs_what_was_measured_unless_it_is_a_cascade(tmp_path):
    run = timed_run(tmp_path, more=[timing("fp32", f"{ODD}+c.in1k", 3.5, "concurrent")])
    choice = select(run, "4ms", combiner="mean").choice
    assert choice.precisions == {ODD: "fp32", "c.in1k": "fp32"}
    assert (choice.latency_ms, choice.estimated) == (3.5, False)
    choice = select(run, "4ms", combiner="cascade").choice
    assert (choice.latency_ms, choice.estimated) == (4, True)


def test_the_study_file_repeats_the_run_with_the_choice(tmp_path):
    options = {"seed": 7, "crop_pct": 0.95, "calib": "/calib", "recipe": {"name": "plain"}}
    fields = {
        "data": "/val",
        "options": options,
        "limits": {"kappa_shift": 0.1, "max_latency": None, "floors": {"top1@fog:3": 70}},
    }
    asked = [{"id": "R", "class_limit": 2, "class": "class1", "slices": "road"}]
    fields["limits"]["requirements"] = asked
    run = timed_run(tmp_path / "run", export=str(tmp_path / "export"), **fields)
    sources = {m: Source("resnet18", f"/{i}.pth", mean=(0, 0, 0)) for i, m in enumerate(MEMBERS)}
    members = Run.open(run).info.members
    exported = {m: Exported(sources[m], "CNN", members[m].weights, {}) for m in MEMBERS}
    orin = read_target("orin")
    Manifest(exported, {}, 20, {}, None, target=orin).save(tmp_path / "export")

    choice = select(run, "0.012s", tmp_path / "choice.toml", combiner="weighted").choice
    study = read_study(tmp_path / "choice.toml")
    found = [replace(m, checkpoint=str(Path(m.checkpoint).resolve())) for m in study.members]
    assert found == [replace(sources[m], name=m) for m in choice.precisions]
    assert (study.precision, study.mixes) == ((), {"choice": choice.precisions})
    assert study.combiners == {"+".join(study.ensembles[0]): choice.combiner}
    assert (study.seed, study.crop_pct, study.recipe.name) == (7, 0.95, "plain")
    assert (study.data.resolve(), study.calib.resolve()) == (Path("/val"), Path("/calib"))
    assert len(study.conditions) == 3
    assert (study.limits.max_latency_ms, study.limits.kappa_shift) == (12, 0.1)
    assert study.limits.floors == {"top1@fog:3": 70}
    assert study.limits.requirements == replace(study.limits, requirements=asked).requirements
    assert study.bench is not None and study.target == "orin"

    # An export of other weights says nothing of where these came from.
    replaced = {m: replace(member, weights="new") for m, member in exported.items()}
    edited = replace(orin, max_batch=2)
    Manifest(replaced, {}, 20, {}, None, target=edited).save(tmp_path / "export")
    *_, gap, no_target, no_report = select(run, "12ms", tmp_path / "choice.toml").notes
    assert "give target" in no_target and "orin" not in (tmp_path / "choice.toml").read_text()
    assert "give the model of" in gap and "no report yet" in no_report
    assert not (run / "verdict.json").exists()
    with pytest.raises(UserError, match="model"):
        read_study(tmp_path / "choice.toml")


def test_the_report_gains_the_choice_keeps_its_verdict_and_drops_a_stale_choice(run):
    def page():
        return (run / "report.html").read_text("utf-8")

    compare(run, conditions="clean")
    before = page()
    for budget in ("9ms", "12ms"):
        select(run, budget)
    start, section, end = page().split("<!--choice-->")
    assert "<!--choice-->".join((start, "", end)) == before
    assert "within 12 ms" in section and "an estimate" in section

    assert compare(run).selection.budget_ms == 12 and "within 12 ms" in page()
    write_timings(run, [timing("fp32", "a", 99)])
    assert "other timings" in compare(run).notes[-1] and "within 12 ms" not in page()


def test_the_command_prints_the_front_in_80_columns(run):
    app = typer.Typer()
    app.command()(command.select)
    arguments = [str(run), "--budget", "12ms", "--out", str(run / "my choice.toml")]
    text = CliRunner().invoke(app, arguments, env={"COLUMNS": "80"}).output
    assert "Pareto front" in text and "~: an estimate" in text and f"B  {ODD}" in text
    assert text.isascii() and f"ensdiv run '{run}/my choice.toml'" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"budget": "12"}, "with its unit"),
        ({"budget": "0.5ms"}, "the fastest, a in int8, takes about 1 ms"),
        ({"budget": "3ms", "combiner": "mean"}, "No ensemble fits"),
        ({"by": "best"}, "Unknown --by"),
        ({"combiner": "weigted"}, "Did you mean 'weighted'"),
        ({"max_members": 0}, "1 or more"),
        ({"conditions": "clean,fog:1"}, "no results for fog:1"),
        ({"out": "run.json"}, "not a study that select wrote"),
    ],
)
def test_bad_arguments_are_refused(stored, monkeypatch, arguments, message):
    monkeypatch.chdir(stored)
    with pytest.raises(UserError, match=message):
        select(stored, **{"budget": "12ms"} | arguments)


def test_a_run_that_lacks_logits_or_timings_says_so(run, tmp_path):
    for kept, message in {0: "kept no logits", 12: "Only 12 images"}.items():
        with pytest.raises(UserError, match=f"{message}.*--keep-logits"):
            select(timed_run(tmp_path / str(kept), keep_logits=kept), "12ms")
    write_timings(run, [timing("fp32", "a", 1, simulated=True)])
    notes = " ".join(select(run, "12ms").notes)
    assert "no timing: c.in1k in int8" in notes and "fp32 are simulated" in notes
    shutil.rmtree(run / "logits" / "fp32" / "contrast-4")
    with pytest.raises(UserError, match="Logits of fp32 in contrast:4 are missing"):
        select(run, "12ms")
    (run / "bench.json").unlink()
    with pytest.raises(UserError, match="Run `ensdiv bench`"):
        select(run, "12ms")


def test_select_imports_no_torch_onnx_or_cuda():
    heavy = "{'torch', 'timm', 'onnx', 'onnx_ir', 'onnxruntime', 'cuda'}"
    code = f"import sys, ensdiv.select; print(*{heavy} & sys.modules.keys(), end='')"
    assert subprocess.check_output([sys.executable, "-c", code]) == b""


def test_the_benchmark_makes_ensembles_of_members_that_were_swept_apart(tmp_path, sides):
    folders = [
        write_run(
            tmp_path / f"{row}" / variant,
            IMAGES,
            {variant: {condition: x[[row]] for condition, x in logits.items()}},
            {member: MEMBERS[member]},
            keep_logits=400,
        )
        for row, member in reversed(list(enumerate(MEMBERS)))
        for variant, logits in LOGITS.items()
    ]
    found = ensembles.study(folders, {"a": 1, ODD: 2, "c.in1k": 9})["variants"]["int8"]
    pair, everything = {"a": "int8", "c.in1k": "int8"}, sides[0] | sides[1]
    assert found["diversity"]["levels"]["a+c.in1k"]["top1"][0] == pytest.approx(
        brute(pair, everything)[0]
    )
    combined = found["combiners"]["a+c.in1k"]
    assert combined["mean"]["top1"][0] == pytest.approx(brute(pair, sides[1])[0])
    escalated, saved = (combined["cascade"][name][0] for name in ("escalated", "macs saved"))
    assert saved == pytest.approx(1 - (1 + 9 * escalated) / 10)


@pytest.mark.parametrize(
    ("fp16_ms", "budget", "simulated", "precision"),
    [
        (2.1, "9ms", False, "fp16"),
        (2.1, "2.05ms", False, "int8"),
        (3, "9ms", False, "int8"),
        (2.1, "9ms", True, "int8"),
    ],
)
def test_int8_must_pay(tmp_path, fp16_ms, budget, simulated, precision):
    """INT8 is the more accurate here, as it may be by luck."""
    logits = {"fp16": perturb(FP32, 2), "int8": FP32}
    run = write_run(tmp_path, IMAGES, logits, MEMBERS, keep_logits=400)
    int8 = timing("int8", "a", 2, simulated=simulated, speed_over_fp16=fp16_ms / 2)
    write_timings(run, [timing("fp16", "a", fp16_ms), int8])
    selection = select(run, budget)
    assert selection.choice.precisions == {"a": precision}
    assert any("saves only 5%" in n for n in selection.notes) == (fp16_ms < 3 and not simulated)
