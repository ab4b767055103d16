"""A sweep of a shipment gives the records of its members' run, and judges its own answers."""

import json
from pathlib import Path

import numpy as np
import pytest

from ensdiv.compare import compare
from ensdiv.conditions import CLEAN
from ensdiv.errors import UserError
from ensdiv.records import Run
from ensdiv.ship import ship
from ensdiv.storage import file_digest
from ensdiv.sweep import sweep
from tests.compare.synthetic import timing, write_timings
from tests.ship.oracle import ODD


def shipped(ensemble="a+b", variant="int8"):
    ship("export", "ship", ensemble=ensemble, variant=variant, run="run", check_images=2)


def assert_as_its_members(run):
    members, (variant,) = Run.open("run"), run.info.variants
    assert run.images.ids == members.images.ids and run.info.conditions == members.info.conditions
    rows = [members.info.subjects.index(subject) for subject in run.info.subjects]
    for condition in run.info.conditions:
        ours, theirs = (r.records(variant, condition) for r in (run, members))
        assert np.array_equal(ours.checksum, theirs.checksum)
        for name, column in vars(ours.scores).items():
            np.testing.assert_allclose(column, getattr(theirs.scores, name)[rows], atol=1e-5)
        kept = members.logits(variant, condition).values[rows[: len(run.info.members)]]
        np.testing.assert_allclose(run.logits(variant, condition).values, kept, atol=1e-5)


@pytest.mark.parametrize(
    ("ensemble", "variant"),
    [(f"a+b+{ODD}", "int8"), (f"b+{ODD}", "int8"), ("a", "fp32")],
    ids=["weighted", "cascade", "one in fp32"],
)
def test_it_is_judged_alone_against_the_fp32_that_it_came_from(here, ensemble, variant):
    shipped(ensemble, variant)
    run = sweep("ship", "photos", "shipped", device="cpu", shard_size=20)
    assert_as_its_members(run)
    for order in ("run", "shipped"), ("shipped", "run"):
        comparison = compare(order, "both")
        own = [j.case for j in comparison.judgements if j.case.variant == f"{variant}@shipped"]
        assert [(case.subject, case.reference) for case in own] == [(ensemble, "fp32")]
        assert not comparison.missing
    assert compare("shipped").verdict == "inconclusive"


def test_an_engine_is_built_swept_and_named_by_its_hash(here, fake_tensorrt, fake_driver, capsys):
    shipped(f"b+{ODD}")
    run = sweep("ship", "photos", "shipped", batch=16, shard_size=20)
    assert_as_its_members(run)
    hashes = tuple(file_digest(Path("ship", f"{name}.engine")) for name in ("first", "rest"))
    ran = run.info.variants["int8"]["b"]
    assert (ran.backend, ran.simulated, ran.made_by) == ("tensorrt", False, hashes)
    sweep("ship", "photos", "shipped", batch=16)
    assert "6 of 6 units" in capsys.readouterr().out


def test_the_answer_is_the_engines_own_and_its_flags_must_be_true(here, fake_tensorrt):
    shipped()
    sweep("ship", "photos", "built", conditions="clean", limit=3)
    fake_tensorrt.faulty, fake_tensorrt.fault = "probabilities", lambda p: np.roll(p, 1, 1)
    top = sweep("ship", "photos", "rolled", conditions="clean").records("int8", CLEAN).scores.top
    members = Run.open("run")
    right = members.records("int8", CLEAN).scores.top
    assert (top[:2] == right[:2]).all()
    assert (top[2] == (right[members.info.subjects.index("a+b")] + 1) % 3).all()

    for output, fault, why in [
        ("agree", np.logical_not, "`agree` that does not follow"),
        ("probabilities", lambda p: p * np.nan, "`probabilities` that is not finite"),
    ]:
        fake_tensorrt.faulty, fake_tensorrt.fault = output, fault
        with pytest.raises(UserError, match=why):
            sweep("ship", "photos", "wrong", conditions="clean")


def test_the_timings_of_its_export_hold_it_to_a_latency_limit(here):
    shipped("a+b", "fp32")
    sweep("ship", "photos", "shipped", device="cpu")
    timings = [timing("fp32", "a+b", 2), timing("fp32", "a+b", 9, schedule="one engine")]
    write_timings(Path("run"), timings, backend="onnxruntime", device="CPU")
    judgements = compare(["run", "shipped"], limits={"max_latency": "5ms"}).judgements
    (own,) = (j for j in judgements if j.case.variant == "fp32@shipped")
    assert own.latency.verdict == "fail"


def test_what_would_sweep_something_else_is_refused(here):
    shipped()
    for options, why in [
        ({"variants": "fp32"}, "was not exported"),
        ({"variants": "tf32"}, "in int8 alone"),
        ({"ensembles": [["b", ODD]]}, r"of a\+b alone"),
        ({"until_decided": True}, "without its reference"),
        ({"backend": "torch"}, "or with ONNX Runtime on a CPU"),
        ({"out": "run"}, "holds a run of members"),
    ]:
        with pytest.raises(UserError, match=why):
            sweep("ship", "photos", **{"out": "shipped", "device": "cpu"} | options)
    Path("ship/ensemble.onnx").write_bytes(Path("export/a.int8.onnx").read_bytes())
    with pytest.raises(UserError, match="not the graph that was shipped"):
        sweep("ship", "photos", "shipped", device="cpu")
    described = json.loads(Path("ship/shipment.json").read_text())
    Path("ship/shipment.json").write_text(json.dumps(described | {"origin": None}))
    with pytest.raises(UserError, match="An earlier ensdiv"):
        sweep("ship", "photos", "shipped", device="cpu")
    assert not Path("shipped/run.json").exists()
