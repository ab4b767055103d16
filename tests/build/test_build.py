"""Building where there is a GPU, against the double."""

import json
import sys
from dataclasses import replace

import numpy as np
import pytest

from ensdiv.build import build
from ensdiv.device import cuda
from ensdiv.errors import UserError
from ensdiv.formats.manifest import Manifest


@pytest.mark.parametrize("rtx", [False, True])
def test_engines_are_inspected_and_checked_at_each_batch(own_pair, fake_tensorrt, rtx):
    fake_tensorrt.rtx = rtx
    manifest = build(own_pair, max_batch=6)

    assert manifest == Manifest.open(own_pair)
    assert fake_tensorrt.shapes_run == {1, 2, 6}
    for key in manifest.used():
        graph = manifest.graph(*key)
        assert graph.engine.mac_shares == graph.mac_shares
        assert graph.engine.gpu == "Imaginary GPU (SM120)"
        assert graph.engine.error < 0.01
    for config in fake_tensorrt.configs:
        config.clear_flag.assert_called_once_with(fake_tensorrt.BuilderFlag.TF32)
    assert fake_tensorrt.caches_read == ([] if rtx else [b"", *[b"timings"] * 5])


@pytest.mark.parametrize(
    "fault",
    [
        lambda logits: logits[::-1] if len(logits) == 2 else logits,
        lambda logits: np.where(np.arange(len(logits))[:, None] == 5, logits[0], logits),
        lambda logits: logits * np.nan if len(logits) == 1 else logits,
    ],
    ids=["swaps a pair", "loses the last row", "overflows at batch 1"],
)
@pytest.mark.parametrize("variant", ["fp32", "int8"])
def test_a_wrong_engine_is_refused_and_not_kept(own_pair, fake_tensorrt, fault, variant):
    fake_tensorrt.fault = fault
    with pytest.raises(UserError, match="does not reproduce"):
        build(own_pair, max_batch=6, variants=variant)
    assert not list(own_pair.glob("*.engine"))


def test_a_gpu_that_runs_int8_in_fp16_is_an_error(own_pair, fake_tensorrt):
    fake_tensorrt.has_int8 = False
    with pytest.raises(UserError, match="built no int8 layer"):
        build(own_pair, max_batch=2, variants="int8")


def test_a_failed_engine_leaves_the_others_and_its_own_messages(own_pair, fake_tensorrt):
    fake_tensorrt.unbuildable, fake_tensorrt.warning = {"resnet.int8.onnx"}, "Skipping a tactic"
    with pytest.raises(UserError, match="1 of the 4 engines failed") as caught:
        build(own_pair, max_batch=1, variants="int8,fp16")
    for text in ("for dequantize", "`ensdiv export --scales fp32`", "--variants fp16."):
        assert text in str(caught.value)
    manifest = Manifest.open(own_pair)
    lacking = [key for key in manifest.used("int8,fp16") if not manifest.graph(*key).engine]
    assert lacking == [("resnet", "int8")]
    assert "Error: Could not infer" in (own_pair / "resnet.int8.engine.failed.log").read_text()
    assert (own_pair / "vit.int8.engine.log").read_text() == "Warning: Skipping a tactic\n"
    inspected = json.loads((own_pair / "vit.int8.engine.layers.json").read_text())
    assert len(inspected["Layers"]) == manifest.graph("vit", "int8").engine.layers

    fake_tensorrt.unbuildable = ()
    build(own_pair, max_batch=1, variants="int8,fp16")
    assert len(fake_tensorrt.engines_built) == 5 and not list(own_pair.glob("*.failed.*"))


def test_an_engine_that_cuda_refuses_leaves_the_others(own_pair, fake_tensorrt, monkeypatch):
    capture, refusals = cuda.Stream.capture, [cuda.CudaError("cudaGraphInstantiate failed")]

    def refuse_once(stream, enqueue):
        if refusals:
            raise refusals.pop()
        return capture(stream, enqueue)

    monkeypatch.setattr(cuda.Stream, "capture", refuse_once)
    with pytest.raises(UserError, match=r"(?s)resnet.fp16.onnx does not run.*1 of the 2 engines"):
        build(own_pair, max_batch=1, variants="fp16")
    assert Manifest.open(own_pair).graph("vit", "fp16").engine


@pytest.mark.parametrize(("variant", "scales"), [("fp16", "fp16"), ("int8", "fp32")])
def test_fp32_scales_are_advised_only_where_they_can_help(own_pair, fake_tensorrt, variant, scales):
    replace(Manifest.open(own_pair), scales=scales).save(own_pair)
    fake_tensorrt.unbuildable = {path.name for path in own_pair.glob("*.onnx")}
    with pytest.raises(UserError, match=r"2 of the 2 engines failed\.$") as caught:
        build(own_pair, variants=variant)
    assert "--scales" not in str(caught.value)


def test_a_stale_engine_is_named_and_rebuilt(own_pair, fake_tensorrt, fake_gpu, capsys):
    def said(**options):
        capsys.readouterr()
        build(own_pair, variants="fp32", **options)
        return capsys.readouterr().out

    said(max_batch=2)
    assert said().count("up to date") == 2
    fake_gpu.name = b"Other"
    assert "another GPU: Imaginary GPU (SM120), not Other (SM120), so it is rebuilt" in said()
    fake_tensorrt.__version__ = "11.0.0"
    assert "another version: TensorRT 10.3.0, not TensorRT 11.0.0" in said()
    assert "batches of up to 2, not 3" in said(max_batch=3)
    (own_pair / "vit.fp32.engine").write_bytes(b"")
    with pytest.raises(UserError, match=r"vit\.fp32\.engine is in the way"):  # It may be theirs.
        said()
    (own_pair / "vit.fp32.engine").unlink()
    assert "vit.fp32.engine is missing or damaged" in said()
    assert said().count("up to date") == 2


def test_a_changed_graph_is_not_compiled(own_pair, fake_tensorrt):
    (own_pair / "resnet.fp32.onnx").write_bytes((own_pair / "vit.fp32.onnx").read_bytes())
    with pytest.raises(UserError, match="not the file that was exported"):
        build(own_pair, max_batch=1, variants="fp32")
    assert [path.name for path in own_pair.glob("*.engine")] == ["vit.fp32.engine"]


def test_a_targets_profile_travels_from_the_export_to_the_board(
    own_pair, export_tiny, fake_tensorrt, fake_gpu, capsys
):
    def built(**options):
        fake_tensorrt.engines_built.clear()
        build(own_pair, variants="fp16", **options)
        return {(e["least"], e["usual"], e["most"]) for e in fake_tensorrt.engines_built}

    export_tiny(own_pair, target="Orin", engines=True)
    assert "No engines were built. The target is orin (SM87)" in capsys.readouterr().out
    with pytest.raises(UserError, match="Build on the target itself"):
        built(target="orin")
    assert built(max_batch=2) == {(1, 2, 2)}

    fake_gpu.name, fake_gpu.capability = b"Orin", (8, 7)
    assert built() == {(1, 1, 32)}
    limit = fake_tensorrt.configs[-1].set_memory_pool_limit
    limit.assert_called_once_with(fake_tensorrt.MemoryPoolType.WORKSPACE, 2 << 30)
    assert built(max_batch=3) == {(1, 1, 3)}
    assert built() == set()


def test_what_a_chip_lacks_is_refused(own_pair, export_tiny, fake_tensorrt, fake_gpu, tmp_path):
    with pytest.raises(UserError, match="orin has no fp8"):
        export_tiny(tmp_path / "new", precision="fp8", target="orin")
    assert not (tmp_path / "new").exists()

    manifest = Manifest.open(own_pair)
    manifest.variants["fp8"] = dict.fromkeys(manifest.members, "fp8")
    manifest.save(own_pair)
    fake_gpu.capability = 8, 7
    for target, message in [("orin", "orin has no fp8"), (None, "starts at SM89"), ("x", "thor")]:
        with pytest.raises(UserError, match=message):
            build(own_pair, target=target)


def test_tensorrt_8_is_too_old(own_pair, fake_gpu, monkeypatch, tmp_path):
    (tmp_path / "tensorrt.py").write_text("__version__ = '8.6.2'")
    monkeypatch.syspath_prepend(tmp_path)
    try:
        with pytest.raises(UserError, match=r"8\.6\.2 is too old: ensdiv needs 10\.3"):
            build(own_pair)
    finally:
        sys.modules.pop("tensorrt", None)
