"""`ensdiv card` never gives a card a stronger basis than it has."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ensdiv.build import build_shipment
from ensdiv.compare import compare
from ensdiv.errors import UserError
from ensdiv.formats.targets import read_target
from ensdiv.importing import import_logits
from ensdiv.records import Execution, Run
from ensdiv.ship import ship, update_card
from ensdiv.ship.basis import kind_of_members
from ensdiv.storage import file_digest
from ensdiv.sweep import sweep
from tests.ship.oracle import ODD, WIDE

PAIR = {"ensemble": "a+b", "variant": "int8", "run": "run", "check_images": 2}
BOTH = {"conditions": "clean,gaussian_noise:5", "independent": True, "device": "cpu"}
FP32 = BOTH | {"variants": "fp32", "ensembles": [["a", "b"]]}


@pytest.fixture(scope="module")
def swept_shipment(judged, tmp_path_factory):
    folder = tmp_path_factory.mktemp("swept-shipment")
    run = shutil.copytree(judged / "run", folder / "run")
    compare(run, limits={"clean_loss_percent": 25})  # So 45 images can prove a failure too.
    ship(judged / "export", folder / "ship", **PAIR | {"run": run, "data": judged / "photos"})
    sweep(folder / "ship", judged / "photos", folder / "on-cpu", device="cpu")
    return folder


@pytest.fixture
def shipment(here, swept_shipment):
    """The working folder has `ship` too, and its run `on-cpu`."""
    shutil.copytree(swept_shipment, here, dirs_exist_ok=True)


def stored():
    return json.loads(Path("ship/card.json").read_text())


def refused(why, *runs):
    before = stored()
    with pytest.raises(UserError, match=why):
        update_card("ship", runs)
    assert stored() == before


def imported(sha256, spoil=False):
    """The logits that the run kept, a member at a time, as if another program had written them."""
    run = Run.open("run")
    for row, member in enumerate("ab"):
        Path("logits", member).mkdir(parents=True, exist_ok=True)
        for condition in run.info.conditions:
            logits = np.roll(run.logits("int8", condition).values[row], spoil, 1)
            path = Path("logits", member, f"{condition.slug}.npz")
            np.savez(path, logits=logits, labels=run.images.labels, ids=run.images.ids)
        how = {"variant": "int8", "member": member, "like": "run", "sha256": sha256(member)}
        import_logits(f"logits/{member}", "theirs", **how)
    return "run", "theirs"


def test_a_board_without_torch_gets_from_members_to_the_graph(shipment):
    assert (stored()["basis"]["kind"], stored()["basis"]["files"]) == ("simulated members", {})
    shutil.rmtree("export")
    before = Path("run/verdict.json").read_bytes()
    script = "import sys; sys.modules.update(torch=None, timm=None, onnx=None, onnx_ir=None, "
    script += "onnxruntime=None); from ensdiv.cli import main; main()"
    subprocess.run([sys.executable, "-c", script, "card", "ship", "on-cpu", "run"], check=True)
    card = stored()
    assert (card["verdict"], card["basis"]["kind"], card["simulated"]) == (
        "pass",
        "this graph",
        True,
    )
    assert card["basis"]["files"] == {"ensemble.onnx": file_digest(Path("ship/ensemble.onnx"))}
    assert card["judged"]["run"] == "on-cpu" and card["judged"]["figures"]["clean"]["top1"]["value"]
    assert "rests on this very graph" in Path("ship/card.md").read_text("utf-8")
    assert Path("run/verdict.json").read_bytes() == before
    assert len(update_card("ship", ["run", "on-cpu"]).earlier) == 1


def test_members_are_on_the_target_only_if_the_export_names_that_chip():
    orin = Execution("int8", "tensorrt", "Orin (SM87, 8 SMs, 8 GB, unknown board)", False, "")
    assert kind_of_members(orin, False, read_target("orin")) == "members on the target"
    assert kind_of_members(orin, False, read_target("thor")) == "members"
    assert kind_of_members(orin, False, None) == "members"
    assert kind_of_members(replace(orin, backend="torch"), False, read_target("orin")) == "members"


def test_a_verdict_on_an_engine_does_not_outlive_it(shipment, fake_tensorrt, fake_driver, typed):
    typed("sweep ship --data photos --out orin")
    assert "rests on this very engine" in typed("card ship run orin")
    card = stored()
    assert card["basis"]["files"] == {"ensemble.engine": file_digest(Path("ship/ensemble.engine"))}
    assert (card["verdict"], card["simulated"]) == ("pass", False)

    assert "rests on that very engine" in typed("build ship --max-batch 2", status=2)
    Path("ship/ensemble.engine").rename("kept.engine")
    assert "no longer the engine that was judged" in typed("card ship", status=3)
    assert (stored()["verdict"], stored()["basis"]) == ("not covered", None)
    build_shipment("ship", max_batch=2)
    refused("another engine than ship holds now", "run", "orin")


def test_an_engines_failure_stands_until_an_engine_passes(shipment, fake_tensorrt, fake_driver):
    shutil.copytree("run", "copy")
    build_shipment("ship")
    fake_tensorrt.faulty, fake_tensorrt.fault = "probabilities", lambda p: np.roll(p, 1, 1)
    sweep("ship", "photos", "bad")
    assert update_card("ship", ["run", "bad"]).verdict == "fail"
    with pytest.raises(UserError, match="it failed"):
        ship("export", "again", **PAIR)

    # The copy of the run knows nothing of the failure.
    with pytest.raises(UserError, match="a new card in ship would not say so"):
        ship("export", "ship", **PAIR | {"run": "copy"})
    card = update_card("ship", ["copy", "on-cpu"])
    assert (card.verdict, card.basis.verdict) == ("fail", "pass")
    engine = file_digest(Path("ship/ensemble.engine"))
    assert update_card("ship", ["copy", imported(lambda _: engine)[1]]).verdict == "fail"

    fake_tensorrt.faulty = None
    sweep("ship", "photos", "good")
    card = update_card("ship", ["run", "good"])
    assert card.verdict == "pass" and "Earlier, it FAILED on this very" in " ".join(card.summary())


def test_a_failure_in_a_comparison_reaches_the_card(shipment, fake_tensorrt, fake_driver):
    build_shipment("ship")
    fake_tensorrt.faulty, fake_tensorrt.fault = "probabilities", lambda p: np.roll(p, 1, 1)
    sweep("ship", "photos", "bad")
    assert compare(["run", "bad"]).verdict == "fail"
    sweep("ship", "photos", "few", limit=3)
    compare(["run", "few"], shared_images=True)
    card = update_card("ship", ["run", "on-cpu"])
    assert card.verdict == "fail" and "int8@bad failed" in card.reasons[0]


def test_a_verdict_that_covers_less_is_refused(shipment, capsys):
    for name, change, why in [
        ("fewer", {"limit": 30}, "rests on 45 images"),
        ("clean", {"conditions": "clean"}, "rests on gaussian_noise:5 too"),
        ("seed", {"seed": 1}, "made otherwise"),
        ("squashed", {"fit": "squash"}, "the card says resize 256"),
    ]:
        sweep("export", "photos", name, **FP32 | change)
        compare(name, limits=WIDE)
        sweep("ship", "photos", f"{name}-shipped", **BOTH | change)
        refused(why, name, f"{name}-shipped")
        assert ("will refuse this run" in "".join(capsys.readouterr())) == ("fit" in change)
    refused("rests on gaussian_noise:5 too", "run", "clean-shipped")
    refused("rests on 45 images, and the 30 of", "run", "fewer-shipped")
    update_card("ship", ["run", "on-cpu"])
    compare("run", limits={"worst_drop_points": 95})
    refused("wider limits than the card: worst_drop_points", "run", "on-cpu")
    ship("export", "ship", **PAIR)
    assert update_card("ship", ["run", "on-cpu"]).judged.limits["worst_drop_points"] == 95


def test_a_second_fp32_is_not_taken_for_the_shipment(shipment):
    expected = update_card("ship", ["run", "on-cpu"]).judged.figures
    shutil.copytree("run", "board")
    described = json.loads(Path("board/run.json").read_text())
    for ran in described["variants"]["fp32"].values():
        ran["device"] = "another CPU"
    Path("board/run.json").write_text(json.dumps(described))
    card = update_card("ship", ["run", "board", "on-cpu"])
    assert card.judged.figures == expected and card.verdict == "inconclusive"


def test_an_unfinished_run_is_no_pass(shipment):
    shutil.rmtree("on-cpu/records/int8/gaussian_noise-5")
    assert update_card("ship", ["run", "on-cpu"]).verdict == "inconclusive"


def test_other_graphs_and_edited_files_are_refused(shipment):
    refused("one run of the shipment itself", "run")
    sweep("export", "photos", "no-pair", **FP32 | {"ensembles": [["a", ODD]], "limit": 3})
    refused(r"no results for a\+b", "no-pair", "on-cpu")
    described = Path("run/run.json").read_text()
    graph = json.loads(described)["variants"]["fp32"]["a"]["graph"]
    Path("run/run.json").write_text(described.replace(f'"graph": "{graph}', '"graph": "other'))
    refused("has not swept the shipment's a in fp32", "run", "on-cpu")
    Path("run/run.json").write_text(described)

    for file, edit, why in [
        ("ensemble.onnx", lambda data: data + b"\0", "not the file that the card describes"),
        ("card.json", lambda data: data.replace(b"45", b"4"), "has changed since"),
    ]:
        data = Path("ship", file).read_bytes()
        Path("ship", file).write_bytes(edit(data))
        with pytest.raises(UserError, match=why):
            update_card("ship", ["run", "on-cpu"])
        Path("ship", file).write_bytes(data)

    ship("export", "ship", **PAIR | {"ensemble": "a"}, force=True)
    refused("another graph than ship holds now", "run", "on-cpu")


def test_another_programs_results_count_by_the_hash_that_they_state(shipment):
    refused("Nothing ties", *imported(lambda _: None))
    refused("is of no graph or engine in ship", *imported(lambda _: "0" * 64))
    graphs = {member: file_digest(Path(f"export/{member}.int8.onnx")) for member in "ab"}
    refused("a file that computes b", *imported(lambda _: graphs["a"]))
    assert update_card("ship", imported(graphs.get)).basis.kind == "stated members"

    Path("sums").write_text(f"{file_digest(Path('ship/ensemble.onnx')).upper()} *ensemble.onnx\n")
    card = update_card("ship", imported(lambda _: "sums"))
    assert (card.verdict, card.basis.kind, card.simulated) == ("pass", "stated graph", None)
    assert "ensdiv DID NOT RUN them" in Path("ship/card.md").read_text("utf-8")

    assert update_card("ship", imported(lambda _: "sums", spoil=True)).verdict == "fail"
    assert update_card("ship", ["run", "on-cpu"]).verdict == "fail"


def test_an_import_cannot_hide_that_the_images_were_calibration_photos(here):
    """A run of FP32 alone has no note of that, and an import has no photos."""
    for folder in Path("calibration").iterdir():
        shutil.copy(next(folder.iterdir()), f"photos/{folder.name}/calibrated.png")
    sweep("export", "photos", "run", **FP32 | {"variants": "fp32,int8"})
    assert ship("export", "ship", **PAIR, force=True).verdict == "inconclusive"
    imported(lambda _: None)
    sweep("export", "photos", "home", **FP32)
    compare("home", limits=WIDE)
    sha256 = file_digest(Path("ship/ensemble.onnx"))
    import_logits("logits", "theirs", variant="int8", like="home", sha256=sha256)
    card = update_card("ship", ["home", "theirs"])
    assert card.verdict == "inconclusive" and "calibration photos" in card.reasons[0]
    assert card.judged.independent
