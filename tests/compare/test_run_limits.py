"""A limit belongs to the run that it was given for."""

import json

import pytest

from ensdiv.analysis.run_limits import RunLimits
from ensdiv.compare import compare
from ensdiv.errors import UserError
from ensdiv.verdict import Limits
from tests.compare.synthetic import faithful, make_images, make_logits, write_run

IMAGES = make_images(60)
LOGITS = make_logits(IMAGES, members=1)


def run_in(folder, **fields):
    variants = {"fp32": LOGITS, "int8": faithful(LOGITS)}
    return write_run(folder, IMAGES, variants, {"cnn": "CNN"}, **fields)


def test_each_judged_run_keeps_the_flags_and_the_tighter_limit_holds(tmp_path):
    a, b, old = (run_in(tmp_path / name, device=name) for name in ("a", "b", "old"))
    RunLimits().updated({"worst_drop_points": 2}).save(b)
    RunLimits().updated({"worst_drop_points": 7, "guard_points": 20}).save(a)
    both = compare([a, b], tmp_path / "both", limits={"flip_percent": "4%"}, reference=str(old))

    assert both.limits == Limits(worst_drop_points=2, guard_points=20, flip_percent=4)
    assert RunLimits.of(b).limits == Limits(worst_drop_points=2, flip_percent=4)
    assert compare(a).limits == Limits(worst_drop_points=7, guard_points=20, flip_percent=4)
    assert not (old / "limits.json").exists()


def test_classes_add_up_and_can_be_taken_back(tmp_path):
    study = {"exclude_classes": ["class1"], "classes": {"class2": 5}}
    run = run_in(tmp_path, limits=study, options={})
    more = {"exclude_classes": "class3", "classes": {"class4": 6}}
    limits = compare(run, limits=more, independent=True).limits
    assert limits.exclude_classes == ["class1", "class3"] and len(limits.classes) == 2
    for typo in ({"limits": {"exclude_classes": "clas"}}, {"reset_limits": ["classes.clas"]}):
        with pytest.raises(UserError, match="Unknown"):
            compare(run, **typo)
    assert RunLimits.of(run).limits == limits and RunLimits.of(run).independent

    compare(run, reset_limits=["classes", "exclude_classes.class1", "independent"])
    assert not RunLimits.of(run).independent
    assert list(RunLimits.of(run).loosened()) == [
        "The limit classes.class2 of 5 was taken back.",
        "The limit classes.class4 of 6 was taken back.",
        "The class class3 need not be recognised.",
    ]


def test_a_study_loosens_a_limit_only_by_a_new_value():
    study = Limits(worst_drop_points=2, guard_points=20, max_latency="9ms")
    held = RunLimits().with_study(study).updated({"worst_drop_points": 1, "flip_percent": 5})
    assert held.with_study(study) == held.with_study(None) == held
    assert held.updated({"max_latency": "1s"}).with_study(study).limits.max_latency == "9ms"

    edited = held.with_study(Limits(worst_drop_points=2.5))
    assert edited.limits == Limits(worst_drop_points=2.5, flip_percent=5, max_latency="9ms")
    assert list(edited.loosened()) == ["The limit worst_drop_points was loosened from 1 to 2.5."]


def test_a_released_run_has_the_limits_of_its_study_and_of_its_verdict(tmp_path):
    run = run_in(tmp_path, limits=vars(Limits(worst_drop_points=2)))
    compare(run, limits={"flip_percent": 5})
    (run / "limits.json").unlink()
    assert compare(run).limits == Limits(worst_drop_points=2, flip_percent=5)
    assert json.loads((run / "limits.json").read_text())["given"]["flip_percent"] == 5
