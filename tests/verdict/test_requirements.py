"""Limits under an ID and a sentence."""

import json
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binomtest

from ensdiv.analysis.run_limits import RunLimits, together
from ensdiv.compare import compare
from ensdiv.conditions import CLEAN, Condition
from ensdiv.errors import UserError
from ensdiv.options.limits import Limits
from ensdiv.records import Run
from ensdiv.report import provable
from ensdiv.study import read_study
from tests.compare.synthetic import (
    faithful,
    make_images,
    make_logits,
    timing,
    write_run,
    write_timings,
)

EXAMPLE = """
[[requirements]]
id = "PER-041"
text = "Stop signs are recognised at night."
floor = { recall = 95 }
class = "stop"
conditions = ["night"]
"""
COUNT, NIGHT, ROWS = 1200, Condition("night", 3), np.arange(1200)
LABELS, RAIN = np.where(ROWS % 3 == 0, 0, ROWS % 20), ROWS % 4 == 0
STOP = LABELS == 0
IMAGES = replace(
    make_images(COUNT),
    ids=[f"{f'class{label}' if label else 'stop'}/{i}" for i, label in enumerate(LABELS)],
    labels=LABELS,
    groups=[f"track{i // 2}" for i in ROWS],
    slices={"weather": np.where(RAIN, "rain", "dry").tolist()},
)
FP32 = make_logits(IMAGES, 2, (CLEAN, NIGHT))
for logits in FP32.values():
    logits[:, STOP, 0] += 9
INT8 = faithful(faithful(FP32))
INT8[NIGHT][:, np.flatnonzero(STOP & RAIN)[:70], 1] += 60  # It misses stop signs in wet nights.


def right(logits):
    return softmax(logits, axis=2).mean(0).argmax(1) == LABELS


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    variants, pair = {"fp32": FP32, "fp16": faithful(FP32), "int8": INT8}, {"a": "CNN", "b": "ViT"}
    return write_run(tmp_path_factory.mktemp("run"), IMAGES, variants, pair, keep_logits=0)


@pytest.fixture
def run(swept, tmp_path):
    return shutil.copytree(swept, tmp_path / "run")


def written(run):
    requirements = json.loads((run / "verdict.json").read_text())["requirements"]
    return {(r["id"], each["variant"]): each for r in requirements for each in r["results"]}


def test_a_requirement_is_traced_through_every_file_and_stays_with_the_run(run, typed, tmp_path):
    (study := tmp_path / "study.toml").write_text(f"members = ['a']\n{EXAMPLE}")
    assert read_study(study).limits.requirements[0].classes == ["stop"]
    typed(f"compare {run} --requirements {study}", status=1)
    said = " ".join(typed(f"compare {run}", status=1).split())

    found, hits = written(run), right(INT8[NIGHT])[STOP]
    results = {variant: entry["result"] for (_, variant), entry in found.items()}
    assert results == {"int8": "not met", "fp16": "met", "fp32": "met"}
    (check,) = found["PER-041", "int8"]["checks"]
    groups = len(set(ROWS[STOP] // 2))
    assert (check["images"], check["groups"]) == (STOP.sum(), groups)
    assert check["value"] == pytest.approx(hits.mean())
    exact = binomtest(hits.sum(), len(hits)).proportion_ci()
    assert (check["value_low"], check["value_high"]) == pytest.approx(exact, abs=0.01)
    cases = {c.get("name"): c for c in ElementTree.parse(run / "junit.xml").iter("testcase")}
    assert cases["PER-041: a+b in fp16"][0].tag == "system-out"
    failure = cases["PER-041: a+b in int8"].find("failure").text
    for text in (said, failure, *((run / f).read_text() for f in ("report.html", "summary.md"))):
        assert "Stop signs are recognised at night." in text
        assert f"{100 * hits.mean():.2f}%" in text and f"images of {groups} groups" in text


def test_a_requirement_under_a_misspelt_heading_is_not_passed_over(run, tmp_path):
    misspelt = EXAMPLE.replace("requirements", "requirement").replace("041", "042")
    (file := tmp_path / "asked.toml").write_text(EXAMPLE + misspelt)
    with pytest.raises(UserError, match=r"PER-042 is under \[\[requirement\]\]"):
        compare(run, limits={"requirements": file})


def test_each_kind_of_limit_holds_on_the_images_that_it_names(run):
    wet_night, stop = {"conditions": "night", "slices": "Weather = Rain"}, {"class": "stop"}
    asked = {
        "floor": ({"floor": {"Top-1": "50%"}, "slices": "weather"}, "met", "met"),
        "ceiling": ({"ceiling": {"same_wrong": 30}}, "met", "met"),
        "confusion": ({"confusion": {"class1": 15}} | stop | wet_night, "not met", "met"),
        "class": ({"class_limit": 10} | stop | wet_night, "not met", "met"),
        "class by day": ({"class_limit": 10, "condition": "clean"} | stop, "met", "met"),
        "class anywhere": ({"class_limit": 2} | stop, "not met", "undecided"),
        "drop": ({"limit": {"worst_drop_points": 4}} | wet_night, "not met", "met"),
        "flips": ({"limit": {"flip_percent": 1}, "conditions": "clean"}, "met", "met"),
        "kappa": ({"limit": {"kappa_shift": 0.3}, "conditions": "all"}, "met", "met"),
        "fast": ({"limit": {"max_latency": "10ms"}}, "met", "not met"),
        "in time": ({"limit": {"max_latency": "1s"}}, "met", "met"),
    }
    write_timings(run, [timing("int8", "a+b", 8), timing("fp16", "a+b", 12)])
    given = [{"id": id, **table} for id, (table, *_) in asked.items()]
    comparison, found = compare(run, limits={"requirements": given}), written(run)

    for id, (_, *results) in asked.items():
        assert [found[id, variant]["result"] for variant in ("int8", "fp16")] == results, id
    assert [j.verdict for j in comparison.judgements] == ["fail", "fail"]
    assert found["drop", "fp32"]["result"] == "does not apply"
    change = right(INT8[NIGHT]).astype(int) - right(FP32[NIGHT])
    for id, images in (("drop", RAIN), ("class", RAIN & STOP)):
        (check,) = found[id, "int8"]["checks"]
        assert (check["condition"], check["images"]) == ("night:3 with weather=rain", images.sum())
        assert check["change"] == pytest.approx(change[images].mean())
    places = {check["condition"] for check in found["class anywhere", "int8"]["checks"]}
    assert places == {"clean", "night:3", "weather=dry", "weather=rain", "mean_all"}


def test_what_the_data_does_not_cover_is_never_met_and_spoils_no_other_requirement(run):
    floor = {"floor": {"recall": 5}, "class": "stop"}
    asked = {
        "no results in fog": floor | {"conditions": ["night", "fog"]},
        "Did you mean the slice weather=rain": floor | {"conditions": "rain"},
        "no slice road": floor | {"slices": "road"},
        "Did you mean 'stop'": floor | {"class": ["class1", "stpo"]},
        "Unknown class 'tram'": {"confusion": {"tram": 50}, "class": "stop"},
        "recall of class1 in weather=rain": floor | {"class": "class1", "slices": "weather"},
        "recall of class2 in": {"class_limit": 99, "class": "class2", "slices": "weather=rain"},
        "no results in snow": {"limit": {"worst_drop_points": 50}, "conditions": "snow"},
    }
    given = [{"id": i, **table} for i, table in enumerate(asked.values())]
    comparison = compare(run, limits={"requirements": [*given, {"id": "other"} | floor]})
    found = written(run)
    for i, why in enumerate(asked):
        assert found[str(i), "fp16"]["result"] == "not covered", why
        assert why in found[str(i), "fp16"]["findings"][0]
    assert found["other", "fp16"]["result"] == "met"
    assert "pass" not in {judgement.verdict for judgement in comparison.judgements}
    warned = provable.unswept(provable.Sample.of_run(Run.open(run)), comparison.limits)
    assert len(warned) == len(asked)


def test_nothing_is_met_while_a_doubt_rules_out_a_pass(tmp_path):
    images, variants = replace(IMAGES, groups=None), {"fp32": FP32, "fp16": faithful(FP32)}
    write_run(tmp_path, images, variants, {"a": "CNN", "b": "ViT"}, keep_logits=0, options={})
    given = {"requirements": {"id": "R", "floor": {"top1": 50}}}
    assert {o.result for o in compare(tmp_path, limits=given).outcomes} == {"undecided"}
    assert {o.result for o in compare(tmp_path, independent=True).outcomes} == {"met"}


def test_a_limit_on_a_change_holds_against_the_last_release_too(tmp_path):
    def release(name, logits):
        variants, pair = {"fp32": logits, "int8": faithful(logits)}, {"a": "CNN", "b": "ViT"}
        return write_run(tmp_path / name, IMAGES, variants, pair, keep_logits=0, weights=name)

    asked = {"requirements": {"id": "R", "class_limit": 5, "class": "stop", "condition": "night"}}
    outcomes = compare(release("v2", INT8), reference=release("v1", FP32), limits=asked).outcomes
    results = {outcome.case.variant: outcome.result for outcome in outcomes}
    assert results == {"int8": "met", "fp32": "not met", "int8@v2": "not met"}


def limits(**changes):
    table = {"id": "SYS.2", "floor": {"recall": 95}, "class": "stop", "conditions": ["night"]}
    return Limits(requirements=[table | changes])


def test_a_requirement_is_never_loosened_unseen():
    held = RunLimits().with_study(limits())
    assert held.with_study(Limits()).limits == held.limits == limits()
    for harmless in ({"text": "Reworded."}, {"floor": {"recall": 96}}, {"class": ["stop", "go"]}):
        edited = held.with_study(limits(**harmless))
        assert edited.limits == limits(**harmless) and not list(edited.loosened())
        assert together([held, edited]).not_kept_by(limits(**harmless)) == []
    name = "The limit floors.recall:stop@night (SYS.2)"
    looser = {
        f"{name} was loosened from 95 to 90.": limits(floor={"recall": 90}),
        f"{name} of 95 was taken back.": limits(conditions=["fog"]),
    }
    for said, edit in looser.items():
        assert list(held.with_study(edit).loosened()) == [said]
        assert held.not_kept_by(edit) == ["requirements.SYS.2"]
    assert list(held.updated({"requirements.SYS.2": None}).loosened()) == [said]
    with pytest.raises(UserError, match="different requirements"):
        together([held, RunLimits().with_study(edit)])
    wide = {"id": "R", "limit": {"worst_drop_points": 50, "max_latency": "1s"}}
    both = Limits(max_latency="9ms", requirements=[wide])
    assert (both.worst_drop_points, both.max_latency_ms) == (3, 9)


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"id": " "}, "with an ID"),
        ({"floor": {}}, "asks for nothing"),
        ({"floor": 95}, "Write it as in floor = "),
        ({"floor": {"recall": "most"}}, "Give a number"),
        ({"floor": {"recall": 0.95}}, "in percent"),
        ({"floor": {"ap": 30}}, "Unknown metric"),
        ({"condtions": "fog"}, "Did you mean 'conditions'"),
        ({"classes": "go"}, "twice"),
        ({"class": [], "class_limit": 1}, "needs a class"),
        ({"limit": {"worst_drop_points": 1}}, "class_limit"),
        ({"class": [], "limit": {"guard_points": 1}}, "proves nothing"),
        ({"class": [], "limit": {"worst_drop": 1}}, "Did you mean 'worst_drop_points'"),
        ({"class": [], "limit": {"recall_points": 1}}, "does not apply to classifiers"),
    ],
)
def test_a_slip_is_refused_and_not_kept(run, changes, said):
    with pytest.raises(UserError, match=said):
        compare(run, limits=limits(**changes))
    assert RunLimits.of(run).limits == Limits()
