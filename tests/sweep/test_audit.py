"""A TF32 reference, and true FP32 on the first images beside it."""

import csv
import shutil
from dataclasses import replace

import numpy as np
import onnx.parser
import pytest
from PIL import Image

from ensdiv.build import build
from ensdiv.compare import compare
from ensdiv.device import cuda
from ensdiv.errors import UserError
from ensdiv.export import export
from ensdiv.formats.manifest import Manifest, Source
from ensdiv.options.recipe import Recipe
from ensdiv.records import Execution, Run, score
from ensdiv.records.info import Audited
from ensdiv.ship import ship
from ensdiv.sweep import sweep
from tests.compare.synthetic import faithful, make_images, make_logits, perturb, write_run

PAIR = {"cnn": "CNN", "vit": "ViT"}
IMAGES = make_images(3000)
LOGITS = make_logits(IMAGES, members=2)
SMALL = {"conditions": "clean,contrast:4", "shard_size": 8, "reference": "tf32", "audit": 5}


def audited_run(folder, exact, count):
    """Its FP16 is as good as its TF32. `exact` has the logits of FP32."""
    ran = {member: Execution("fp32", "ort", "cpu", False, member) for member in PAIR}
    variants = {"tf32": LOGITS, "fp16": faithful(LOGITS)}
    how = {"audited": Audited(count, ran), "options": {"independent": True}}
    audit = Run.open(write_run(folder, IMAGES, variants, PAIR, **how)).audit
    for condition, logits in exact.items():
        for shard, span in enumerate(audit.shards):
            scores = score(logits[:, span], IMAGES.labels[span], audit.info.groups)
            unknown = np.zeros(span.stop - span.start)
            audit.write("fp32", condition, shard, scores, unknown, logits[:, span])
    return folder


def test_a_small_audit_is_reported_and_leaves_the_pass(tmp_path):
    exact = perturb(LOGITS, 0.05)
    result = compare(audited_run(tmp_path, exact, 10), limits={"classes": {"class15": 50}})
    assert result.verdict == "pass" and result.joined.references == {"fp16": "tf32"}
    assert any("on 10 images" in note and "and 0 fail" in note for note in result.notes)
    with (tmp_path / "metrics.csv").open() as file:
        rows = {tuple(row[:4]): row[4:7] for row in csv.reader(file)}
    condition = next(iter(LOGITS))
    before, after = ((x[condition][0, :10].argmax(1) == range(10)).mean() for x in (LOGITS, exact))
    found = map(float, rows["fp32", "cnn", "clean", "top1"])
    assert list(found) == pytest.approx([after, 10, after - before])


@pytest.mark.parametrize("gain", [1.5, -1.5])
def test_a_proven_difference_rules_out_a_pass_in_either_direction(tmp_path, gain):
    exact = {
        c: x + np.float32(gain) * np.eye(20, dtype="f4")[IMAGES.labels] for c, x in LOGITS.items()
    }
    wide = {"kappa_shift": 1, "diversity_percent": 1000}  # These two have limits on both sides.
    result = compare(audited_run(tmp_path, exact, 600), limits=wide)
    assert result.verdict == "inconclusive" and "cannot stand in" in result.missing[0]


@pytest.mark.parametrize("lost", ["audit", "audit/records/fp32/contrast-4/00001.parquet", "stale"])
def test_no_pass_without_the_whole_audit(tmp_path, lost):
    run = Run.open(audited_run(tmp_path, perturb(LOGITS, 1e-4), 600))
    if lost == "stale":
        ran = {m: replace(e, artefact="new") for m, e in run.info.audited.executions.items()}
        replace(run, info=replace(run.info, audited=Audited(600, ran))).save()
    else:
        (tmp_path / lost).rename(tmp_path / "elsewhere")
    result = compare(tmp_path)
    assert result.verdict == "inconclusive" and "--reference tf32" in result.missing[0]


def test_tf32_without_any_fp32_is_no_reference_to_pass_against(tmp_path):
    variants = {"tf32": LOGITS, "fp16": faithful(LOGITS)}
    result = compare(
        write_run(tmp_path, IMAGES, variants, PAIR), reference="tf32", independent=True
    )
    assert result.verdict == "inconclusive" and "no fp32 results" in result.missing[0]


def test_fp32_runs_on_the_first_images_only_and_each_once(pair, photo_folder, tmp_path, counted):
    how, out = SMALL | {"variants": "fp32,fp16", "limit": 12}, tmp_path / "run"
    manifest = (pair / "manifest.json").read_bytes()
    sweep(pair, photo_folder, out, dry_run=True, **how | {"limit": 1, "conditions": "clean"})
    assert counted["vit", "fp32"] and not out.exists()
    counted.clear()
    sweep(pair, photo_folder, out, shard="0/2", **how)
    assert any("audit" in gap for gap in compare(out).missing)
    sweep(pair, photo_folder, out, shard="1/2", **how)
    run = sweep(pair, photo_folder, out, **how)
    assert [counted["vit", p] for p in ("fp32", "tf32", "fp16")] == [10, 24, 24]
    assert (pair / "manifest.json").read_bytes() == manifest
    assert run.info.variants["tf32"]["vit"].simulated

    result = compare(out)
    assert not any("audit" in gap for gap in result.missing)
    assert "against tf32 (simulated)" in (out / "verdict.json").read_text()
    for condition in run.info.conditions:
        exact, cheap = run.audit.logits("fp32", condition), run.logits("tf32", condition)
        assert 0 < np.abs(exact.values - cheap.values[:, :5]).max() < 0.01 * np.ptp(exact.values)
    with pytest.raises(UserError, match="cannot be shipped"):
        ship(pair, tmp_path / "ship", variant="tf32", run=out)

    shutil.rmtree(out / "audit")
    sweep(pair, photo_folder, out, **how)
    assert counted["vit", "fp32"] == 20 and not (out / "verdict.json").exists()


def test_an_exported_tf32_is_audited_as_far_as_the_sweep_goes(
    own_pair, export_tiny, photo_folder, tmp_path, monkeypatch, counted
):
    exported = export_tiny(own_pair, precision="tf32,fp16")
    assert list(exported.variants) == ["fp32", "tf32", "fp16"]
    assert not list(own_pair.glob("*.tf32.onnx"))
    monkeypatch.setattr("ensdiv.sweep.rounds.FIRST_ROUND", 8)

    def one_round(conditions, looks, play, announce):
        play(stops := dict.fromkeys(conditions, looks[0]))
        return stops

    monkeypatch.setattr("ensdiv.sweep.rounds.play_rounds", one_round)
    sweep(own_pair, photo_folder, tmp_path / "run", until_decided=True, **SMALL | {"audit": 12})
    assert counted["vit", "fp32"] == counted["vit", "tf32"] == 16
    assert not any("audit" in gap for gap in compare(tmp_path / "run").missing)
    with (tmp_path / "run" / "metrics.csv").open() as file:
        found = {(row["variant"], row["reference"]) for row in csv.DictReader(file) if row["delta"]}
    assert found == {("fp16", "tf32"), ("fp32", "tf32")}


def test_only_the_tf32_engine_is_built_with_the_flag(own_pair, fake_tensorrt, monkeypatch):
    built = build(own_pair, variants="fp32,tf32", max_batch=2)
    flag = fake_tensorrt.BuilderFlag.TF32
    asked = [
        (flag,) in [c.args for c in config.set_flag.mock_calls] for config in fake_tensorrt.configs
    ]
    assert asked == [False, False, True, True]
    engines = [built.graph("vit", precision).engine.file for precision in ("fp32", "tf32")]
    assert engines == ["vit.fp32.engine", "vit.tf32.engine"]
    assert "tf32" not in Manifest.open(own_pair).variants

    renewed = built.with_graph("vit", "fp32", replace(built.graph("vit", "fp32"), sha256="new"))
    assert renewed.graph("vit", "tf32").engine is None

    turing = replace(cuda.find_gpu(), capability="SM75")
    monkeypatch.setattr(cuda, "find_gpu", lambda: turing)
    with pytest.raises(UserError, match="has no TF32"):
        build(own_pair, variants="tf32")


@pytest.mark.parametrize("backend", ["onnxruntime", "torch"])
def test_a_layer_that_overflows_only_under_noise_stops_the_sweep(tmp_path, backend):
    """It amplifies the differences between neighbours, which smooth images keep small."""
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 20]>
        g (float[N, 3, 224, 224] x) => (float[N, 3] y) {
            edges = Conv(x, w)  a = Abs(edges)  m = GlobalAveragePool(a)  f = Flatten(m)
            y = Div(f, k) }""")
    weights = np.eye(3)[:, :, None, None] * np.outer([1, -2, 1], [1, -2, 1]) * 15_000
    for name, value in {"w": weights, "k": 1000}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(value, "f4"), name))
    onnx.save(model, tmp_path / "edges.onnx")
    for name in "abc":
        (folder := tmp_path / "photos" / name).mkdir(parents=True)
        Image.new("RGB", (256, 256), (ord(name), 128, 128)).save(folder / "0.png")
    source = Source(str(tmp_path / "edges.onnx"), mean=(0.5,), std=(1,), options={"output": "y"})
    unwarned = Recipe(conditions=("clean",))  # With noise among these, the export would find it.
    export([source], tmp_path / "export", recipe=unwarned, engines=False)
    given = tmp_path / "export", tmp_path / "photos", tmp_path / "run"
    sweep(*given, conditions="clean", backend=backend)
    with pytest.raises(UserError, match=r"in fp16 gave logits that are not finite.*impulse_noise"):
        sweep(*given, conditions="clean,impulse_noise:5", backend=backend)
