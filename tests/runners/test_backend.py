import numpy as np
import pytest

from ensdiv.build import build
from ensdiv.device import cuda
from ensdiv.errors import UserError
from ensdiv.formats.manifest import Manifest
from ensdiv.graph.probe import distance, probe_file, synthetic_images
from ensdiv.runners import backend, choose_backend, infer, tensorrt
from ensdiv.runners.backend import why_unusable


@pytest.mark.parametrize(
    ("name", "device"),
    [
        *[(name, "cpu") for name in ("onnxruntime", "torch")],
        *[pytest.param(name, "cuda", marks=pytest.mark.gpu) for name in backend.BACKENDS],
    ],
)
def test_each_back_end_reproduces_the_export(own_pair, name, device):
    if problem := why_unusable(name, cuda.find_gpu() if device == "cuda" else None):
        pytest.skip(problem)
    manifest, variants = Manifest.open(own_pair), "fp32,tf32,fp16,int8"
    if name == "tensorrt":
        manifest = build(own_pair, max_batch=4, variants=variants)
    for member, precision in manifest.used(variants):
        graph = manifest.graph(member, precision)
        probe = np.load(probe_file(own_pair / graph.file))
        runner = choose_backend(name, device).open(own_pair, manifest, member, precision, 4)
        limit = {"fp32": 1e-3, "tf32": 0.05, "fp16": 0.05, "int8": 0.05 + graph.error}[precision]
        for rows in ([0, 1, 2, 3], [3, 0, 1], [2]):
            logits = infer(runner, probe["images"][rows], 1000)
            assert distance(logits, probe["logits"][rows], probe["reference"]) < limit, (
                member,
                precision,
            )


def test_a_back_end_that_was_asked_for_is_never_replaced(monkeypatch):
    monkeypatch.setattr(cuda, "why_no_gpu", lambda: "there is no NVIDIA GPU")
    for arguments in (["tensorrt"], ["auto", "cuda"], ["torch", "cuda"]):
        with pytest.raises(UserError, match="no NVIDIA GPU"):
            choose_backend(*arguments)
    chosen = choose_backend()
    assert (chosen.name, chosen.gpu) == ("onnxruntime", None) and "no NVIDIA GPU" in chosen.reason


def test_auto_prefers_tensorrt_and_says_why_it_did_not_get_it(fake_tensorrt, monkeypatch):
    assert choose_backend().name == "tensorrt"

    def absent():
        raise UserError("TensorRT is not installed.")

    monkeypatch.setattr(tensorrt, "library", absent)
    monkeypatch.setattr(backend, "torch_has_cuda", lambda: True)
    chosen = choose_backend()
    assert (chosen.name, chosen.reason) == ("torch", "TensorRT is not installed.")
    assert chosen.gpu is not None


@pytest.mark.skipif(not cuda.why_no_gpu(), reason="needs a machine where CUDA cannot start")
def test_onnx_runtimes_quiet_move_to_the_cpu_is_caught(pair, fake_gpu):
    from ensdiv.runners.onnxruntime import cuda_runner

    with pytest.raises(UserError, match="CUDA"):
        cuda_runner(pair / "resnet.fp32.onnx", (224, 224, 3), 2, 1000, cuda.stream())


def test_pytorch_refuses_weights_that_changed_after_the_export(pair, tiny_members, tmp_path):
    from dataclasses import replace

    from bench.synthetic import TINY, random_member

    manifest = Manifest.open(pair)
    other = random_member(tmp_path, "vit", *TINY["vit"], seed=1)
    manifest.members["vit"] = replace(manifest.members["vit"], source=other)
    with pytest.raises(UserError, match="changed after its export"):
        choose_backend("torch", "cpu").open(pair, manifest, "vit", "fp32", 1)


def test_a_graph_too_large_for_a_protobuf_is_simulated_alike(pair, monkeypatch):
    def logits():
        runner = choose_backend("onnxruntime", "cpu").open(pair, manifest, "resnet", "fp16", 2)
        return infer(runner, synthetic_images(2), 1000)

    manifest = Manifest.open(pair)
    expected = logits()
    monkeypatch.setattr("ensdiv.graph.files._PROTOBUF_LIMIT", 1000)
    assert np.array_equal(logits(), expected)
