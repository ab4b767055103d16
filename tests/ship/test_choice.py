"""From `select` to `ship`: a choice is judged on other photos, and against the plain mean."""

import json
from pathlib import Path

import numpy as np
import pytest

from ensdiv.analysis.join import join
from ensdiv.conditions import CLEAN
from ensdiv.data.exclusion import read_ids, without
from ensdiv.data.photos import Photo
from ensdiv.errors import UserError
from ensdiv.records import Combiner, Run
from ensdiv.report import choice as wording
from ensdiv.select import select
from ensdiv.select.candidates import Part, split
from ensdiv.study import read_study
from ensdiv.sweep import sweep
from tests.compare.synthetic import timing, write_timings
from tests.ship.oracle import mean_of


def timed(*more):
    members = [timing(v, m, ms) for v, ms in (("fp32", 9), ("int8", 2)) for m in "ab"]
    write_timings(Path("run"), [*members, *more])
    return {"combiner": "weighted", "bench": "run/bench.json"}


def test_a_choice_is_run_on_the_other_photos_and_shipped(here, typed):
    selection = select("run", "4ms", "choice.toml", **timed())
    study = Path("choice.toml").read_text().replace("[bench]", '[bench]\nduration = "1ms"')
    study += "samples = 2\nbatches = []\n"
    Path("choice.toml").write_text(study)
    said = typed("ship choice.toml --out ship", status=2)
    assert "it has not passed" in said and "latency limit of 4 ms" in said
    typed("ship choice.toml --out ship --force")
    assert read_study("choice.toml").limits.guard_points == 90  # The run held it.

    before, run = join([Path("run")]), Run.open("runs/choice")
    held_out = split(before, [Part("a", "fp32", "fp32")])[1]
    assert set(run.images.ids) == set(np.array(before.images.ids)[held_out])
    assert len(run.images) == selection.held_out_images < len(before.images)
    for variant, combiner in ("fp32", Combiner()), ("choice", selection.choice.combiner):
        logits = dict(zip("ab", run.logits(variant, CLEAN).values, strict=True))
        recorded = run.records(variant, CLEAN).scores.p_top[-1]
        np.testing.assert_allclose(recorded, mean_of(logits, combiner).max(1), atol=1e-6)
    assert selection.choice.combiner.terms("ab")
    card = json.loads(Path("ship/card.json").read_text())
    assert card["combiner"] == vars(selection.choice.combiner) and "study is run first" in said
    assert card["checked"]["equal"] == 2 * len(run.images)
    notes = " ".join(card["judged"]["notes"])
    assert "fp32, is the plain mean" in notes and "Set aside" not in notes

    for old, new, message in (
        ('"4ms"', '"3ms"', "other limits"),
        ("temperatures]\na = ", "temperatures]\na = 1", "another combiner"),
        ('a = "int8"', 'a = "fp16"', "other members or precisions"),
        ('"clean",', '"clean", "fog:5",', "lacks some of the study's conditions"),
        ("plain_reference", "train = 'calibration'\nplain_reference", "study's training set"),
        ("plain_reference", "slices = ['road']\nplain_reference", "study's slices"),
        ("independent = true", "group = 'track'", "study's groups"),
        ("plain_reference", "crop_pct = 1.0\nplain_reference", "another fit"),
        ('"a", bgr = false', '"a", bgr = true', "The weights or the input of a have changed"),
    ):
        assert old in study
        Path("choice.toml").write_text(study.replace(old, new))
        assert message in typed("ship choice.toml --out ship", status=2)
    Path("choice.toml").write_text(study)
    Path(read_study("choice.toml").exclude).write_text(json.dumps(run.images.ids[:1]))
    assert "that the study leaves out" in typed("ship choice.toml --out ship", status=2)


def test_a_plain_reference_redoes_fp32_alone(here, judged, counted):
    how = {"combiners": {"a+b": Combiner({"a": 4.0})}, "conditions": "clean", "limit": 6}
    how |= {"variants": "fp32,int8", "keep_logits": 0}  # Stored logits would spare fp32 too.
    sweep("export", judged / "photos", "few", **how)
    counted.clear()
    sweep("export", judged / "photos", "few", plain_reference=True, **how)
    assert {precision for _, precision in counted} == {"fp32"}


@pytest.mark.parametrize(
    ("ms", "schedule", "says"),
    [(2.5, "one engine", "(one engine)"), (5, "concurrent", "5.00 ms, which is over the budget")],
)
def test_the_budget_takes_the_fastest_schedule_and_names_it(here, ms, schedule, says):
    ways = {"in turn": 4, "concurrent": 3, "one engine": ms}
    how = timed(*(timing("int8", "a+b", ways[way], way) for way in ways))
    selection = select("run", "3.5ms", **how)
    assert (selection.choice.schedule, selection.choice.latency_ms) == (schedule, min(ms, 3))
    assert says in " ".join(wording.summary(selection))


def test_a_listed_photo_takes_its_group_along(tmp_path):
    photos = [Photo(f"red/{i}", "", group=f"track{i // 2}") for i in range(6)]
    kept = without(photos, {"red/1", "red/4"}, tmp_path)
    assert [photo.id for photo in kept] == ["red/2", "red/3"]
    with pytest.raises(UserError, match="leaves out all 6"):
        without(photos, {"red/0", "red/2", "red/4"}, tmp_path)
    with pytest.raises(UserError, match="Give a JSON list"):
        read_ids(tmp_path / "absent.json")
