import hashlib
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from markdown_it import MarkdownIt
from scipy.special import softmax

from ensdiv.compare import compare
from ensdiv.conditions import CLEAN
from ensdiv.errors import UserError
from ensdiv.formats.manifest import Manifest
from ensdiv.graph import ensemble, files
from ensdiv.records import Combiner, Run
from ensdiv.records.shipment import WHOLE, stages_of
from ensdiv.ship import command, ship
from ensdiv.sweep import sweep
from ensdiv.tasks.classification.ship import Ship
from tests.compare.synthetic import timing, write_timings
from tests.ship.oracle import CASCADE, MIX, ODD, WEIGHTED, frames, mean_of, outputs_of

PAIR = {"ensemble": "a+b", "variant": "int8", "run": "run"}


def own_logits(precisions, images):
    manifest = Manifest.open(Path("export"))
    paths = {m: f"export/{manifest.graph(m, p).file}" for m, p in precisions.items()}
    return {member: outputs_of(path, images=images)["logits"] for member, path in paths.items()}


def read(path):
    return json.loads(Path(path).read_text())


def with_verdict(outcome):
    verdict = read("run/verdict.json")
    for entry in verdict["ensembles"]:
        entry["verdict"] = outcome
    Path("run/verdict.json").write_text(json.dumps(verdict))


def test_the_graph_gives_what_the_members_and_their_combiner_do(here):
    card = ship("export", "ship", ensemble=f"{ODD}+b+a", variant="mix", run="run")

    onnx.checker.check_model("ship/ensemble.onnx", full_check=True)
    found, logits = outputs_of("ship/ensemble.onnx", images=frames()), own_logits(MIX, frames())
    tops = np.stack([own.argmax(1) for own in logits.values()], 1)
    np.testing.assert_allclose(found["probabilities"], mean_of(logits, WEIGHTED), atol=1e-6)
    np.testing.assert_array_equal(found["member_logits"], np.stack(list(logits.values()), 1))
    assert found["member_classes"].tolist() == tops.tolist()
    assert found["agree"].tolist() == [len(set(row)) == 1 for row in tops]
    assert 0 < found["agree"].sum() < len(tops)
    assert (card.checked.images, card.checked.equal) == (90, 90)
    assert {member.name: member.precision for member in card.members} == MIX


def test_a_cascade_is_two_graphs_and_replaces_what_was_shipped_before(here):
    ship("export", "ship", **PAIR)
    Path("ship/mine.txt").touch()
    card = ship("export", "ship", ensemble=f"b+{ODD}", variant="mix", run="run")

    assert not list(Path("ship").glob("ensemble.*")) and Path("ship/mine.txt").exists()
    first = outputs_of("ship/first.onnx", images=frames())
    rest = outputs_of("ship/rest.onnx", images=frames(), first_logits=first["member_logits"])
    logits = own_logits({"b": "fp32", ODD: "int8"}, frames())
    alone = softmax(logits[ODD] / 2, 1)
    np.testing.assert_allclose(first["probabilities"], alone, atol=1e-6)
    np.testing.assert_allclose(rest["probabilities"], mean_of(logits, CASCADE), atol=1e-6)
    assert first["sure"].tolist() == (alone.max(1) >= 0.55).tolist() and "agree" not in first
    assert 0 < first["sure"].sum() < len(alone)
    assert sum(n.op_type == "Conv" for n in onnx.load("ship/rest.onnx").graph.node) == 3
    assert card.checked.equal == 90 and read("ship/card.json")["combiner"]["threshold"] == 0.55
    assert list(card.judged.figures["clean"]) == ["top1"]


def test_the_card_says_what_it_is_and_keeps_names_as_text(here, typed):
    comparison = compare("run", limits={"worst_drop_points": 5, "classes": {"0-red": 40}})
    said = typed(f"ship export --ensemble 'a+{ODD}' --variant int8 --run run --out ship --force")

    card, page = read("ship/card.json"), Path("ship/card.md").read_text("utf-8")
    sha256 = hashlib.sha256(Path("ship/ensemble.onnx").read_bytes()).hexdigest()
    assert card["files"] == {"ensemble.onnx": sha256} and sha256 in page
    assert (card["verdict"], card["forced"], card["simulated"]) == ("inconclusive", True, True)
    assert all(word in text for word in ("INCONCLUSIVE", "SIMULATED") for text in (page, said))
    assert card["class_names"] == ["0-red", "1-green", "2-blue"]
    assert card["input"]["preprocessing"] == "resize 256 bilinear, centre crop 224"
    judged = card["judged"]
    assert judged["limits"]["worst_drop_points"] == 5 and "0-red | 40" in page
    assert judged["conditions"] == ["clean", "gaussian_noise:5"]
    assert judged["executions"]["a"]["device"] == "CPU"
    run = Run.open("run")
    a, _, c = run.records("int8", CLEAN).scores.top[:3]
    figures = judged["figures"]["clean"]
    assert figures["disagreement"]["value"] == pytest.approx((a != c).mean())
    assert figures["same_wrong"]["value"] == pytest.approx(
        ((a == c) & (a != run.images.labels)).mean()
    )
    change = comparison.row("int8", f"a+{ODD}", "clean", "top1").change.estimate
    assert figures["top1"]["delta"] == pytest.approx(change)
    html = MarkdownIt().enable("table").render(page)
    assert "<i>" not in html and "<td>c_&lt;i&gt;[x]</td>" in html


def test_what_failed_is_shipped_only_by_force_and_says_so(here, typed):
    line = "ship export --ensemble a+b --variant int8 --run run --out ship --check-images 2"
    with_verdict("fail")
    assert "as it failed" in typed(line, status=2) and not Path("ship").exists()
    typed(f"{line} --force")
    assert read("ship/card.json")["forced"] and "FAILED" in Path("ship/card.md").read_text("utf-8")

    with_verdict("pass")
    assert "It passed." in typed(line) and not read("ship/card.json")["forced"]


def test_what_the_run_does_not_cover_is_shipped_only_by_force(here, judged):
    few = {"conditions": "clean", "limit": 6, "ensembles": [["a", "b"]], "variants": "fp32,int8"}
    sweep("export", judged / "photos", "few", **few)
    manifest = Manifest.open(Path("export"))
    manifest.with_graph("a", "int8", manifest.graph("b", "int8")).save(Path("export"))
    for changes, reason in (
        ({"run": None}, "No --run"),
        ({"run": "few", "variant": "mix"}, "no variant mix"),
        ({"run": "few", "ensemble": f"b+{ODD}"}, "no results for b"),
        ({"ensemble": "b"}, "does not judge b in int8"),
        ({}, "another graph of a"),
    ):
        with pytest.raises(UserError, match=f"no run covers it.*{reason}.*--force"):
            ship("export", "ship", **PAIR | changes)
    card = ship("export", "ship", **PAIR, force=True)
    assert (card.verdict, card.forced, card.judged) == ("not covered", True, None)
    assert "NOT JUDGED" in Path("ship/card.md").read_text("utf-8")


def test_another_runs_verdict_is_not_taken_for_this_ones(here, judged):
    sweep("export", judged / "photos", "few", conditions="clean", limit=6)
    compare("few", out="run")
    with pytest.raises(UserError, match="not of that run"):
        ship("export", "ship", **PAIR)


def test_a_latency_limit_is_held_against_the_one_engine(here):
    separate = timing("int8", "a+b", 9, "concurrent")
    write_timings(Path("run"), [separate, timing("int8", "a+b", 13, "one engine")])
    judgements = compare("run", limits={"max_latency": "12ms"}, bench="run/bench.json").judgements
    (own,) = (j for j in judgements if (j.case.variant, j.case.subject) == ("int8", "a+b"))
    assert own.latency.verdict == "pass"
    with pytest.raises(UserError, match=r"it failed.*13 ms, over 12 ms"):
        ship("export", "ship", **PAIR)


@pytest.mark.parametrize(
    ("fault", "message"),
    [("weights", "`probabilities` that does not follow"), ("order", "does not reproduce a")],
)
def test_a_wrong_graph_is_caught_and_the_earlier_one_stays(here, monkeypatch, fault, message):
    ship("export", "ship", **PAIR, check_images=2)
    before, join = {f: f.read_bytes() for f in Path("ship").iterdir()}, ensemble.join
    faults = {
        "weights": lambda paths, stage, task: join(paths, replace(stage, weights=(0.6, 0.4)), task),
        "order": lambda paths, stage, task: join({0: paths[1], 1: paths[0]}, stage, task),
    }
    monkeypatch.setattr(ensemble, "join", faults[fault])
    with pytest.raises(UserError, match=message):
        ship("export", "ship", **PAIR | {"variant": "fp32"})
    assert {file: file.read_bytes() for file in Path("ship").iterdir()} == before


def test_a_graph_that_is_not_the_recorded_ensemble_is_caught(here, monkeypatch):
    def lopsided(models, combiner, *rest):
        return stages_of(models, Combiner(weights={"a": 1000}), *rest)

    monkeypatch.setattr(command, "stages_of", lopsided)
    with pytest.raises(UserError, match="does not give what run recorded"):
        ship("export", "ship", **PAIR)
    assert not list(Path("ship").glob("[!.]*"))


def test_images_that_are_not_at_hand_are_named_and_can_be_given(here, typed):
    Path("dark.py").write_text("def dark(frames, severity, generators):\n    return frames // 2")
    typed("corrupt photos --conditions fog:2 --out foggy")
    own = "--corruption dark=dark.py:dark"
    swept = f"--imagenet-c foggy --conditions clean,fog:2,dark:1 {own} --limit 6 --ensemble a+b"
    typed(f"sweep export --data photos {swept} --crop-pct 0.7 --out few")
    line = "ship export --variant int8 --run few --out ship --force"
    assert "on 18 of the 18 images" in typed(f"{line} {own}")
    assert read("ship/card.json")["input"]["resize_to"] == [320, 320]
    assert "not run on dark:1, as your own function" in typed(line)

    Path("photos").rename("moved")
    assert (
        "cannot be taken from" in typed(line) and read("ship/card.json")["checked"]["images"] == 0
    )
    changed = Path("moved", f"{Run.open('few').images.ids[0]}.png")
    changed.write_bytes(changed.read_bytes() + b"\0")
    said = typed(f"{line} --data moved")
    assert "not run on clean" in said and "has changed" in said and "on 6 of the 6 images" in said


def test_weights_past_the_limit_of_one_file_go_beside_it(here, monkeypatch):
    monkeypatch.setattr(files, "_PROTOBUF_LIMIT", 4000)  # more than one member, less than two
    card = ship("export", "ship", **PAIR | {"variant": "fp32"})
    assert list(card.files) == ["ensemble.onnx", "ensemble.onnx.data"]
    moved = Path("ship").rename("moved")
    found = outputs_of(moved / "ensemble.onnx", images=frames(3))["probabilities"]
    logits = own_logits({"a": "fp32", "b": "fp32"}, frames(3))
    np.testing.assert_allclose(found, mean_of(logits, Combiner()), atol=1e-6)


@pytest.mark.parametrize("opsets", [(13, 20), (13, 13)])
def test_members_of_older_opsets_are_joined(here, opsets):
    paths = {}
    for row, (member, opset) in enumerate(zip("ab", opsets, strict=True)):
        model = onnx.load(f"export/{member}.fp32.onnx")
        model.opset_import[0].version = opset
        onnx.save(model, paths.setdefault(row, Path(f"{member}.onnx")))
    stage = stages_of([("a", "fp32"), ("b", "fp32")], Combiner(), Manifest.open(Path("export")))[
        WHOLE
    ]
    files.save(ensemble.join(paths, stage, Ship()), Path("both.onnx"))
    expected = mean_of(own_logits({"a": "fp32", "b": "fp32"}, frames(3)), Combiner())
    found = outputs_of("both.onnx", images=frames(3))["probabilities"]
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("nowhere --out ship", "does not exist"),
        ("export --ensemble a+b --out ship", "Give the --variant"),
        ("export --variant int8 --run run --out ship", "Give the --ensemble"),
        ("export --variant int8 --ensemble a+z --out ship", "Unknown member 'z'"),
        ("export --variant fp8 --ensemble a+b --out ship", "was not exported"),
        ("export --variant int8 --ensemble a+b --run run --out run", "a folder of its own"),
        ("export --variant int8 --ensemble a+b --run run --out run/run.json", "is a file"),
    ],
)
def test_mistakes(here, typed, line, message):
    assert message in typed(f"ship {line}", status=2) and not Path("ship").exists()


def test_a_withdrawn_verdict_is_not_replaced_by_one_with_other_limits(here):
    with_verdict("fail")
    with pytest.raises(UserError):
        compare("run", conditions="fgo")
    with pytest.raises(UserError, match="did not finish"):
        ship("export", "ship", **PAIR)


def test_a_quantized_reference_and_a_variant_without_results_are_not_covered(here):
    compare("run", reference="int8")
    with pytest.raises(UserError, match="no run covers it"):
        ship("export", "ship", **PAIR)
    shutil.rmtree("run/records/int8")
    compare("run")
    with pytest.raises(UserError, match=r"no run covers it\. int8 has no results"):
        ship("export", "ship", **PAIR)


def test_the_card_has_the_fit_that_was_judged_and_the_exports_own_class_names(here):
    manifest, names = Manifest.open(Path("export")), ("0-Red", "1-Green", "2-Blue")
    frame = replace(manifest.frame, crop_pct=0.95, interpolation="bicubic")
    replace(manifest, frame=frame, class_names=names).save(Path("export"))
    card = ship("export", "ship", **PAIR, check_images=2)
    assert (card.input.resize_to, card.input.interpolation) == ((256, 256), "bilinear")
    assert card.class_names == names
