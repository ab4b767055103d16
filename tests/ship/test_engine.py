"""A shipped graph's engine: compiled by the real TensorRT-RTX, and run by the double."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from ensdiv.bench import Settings, bench
from ensdiv.bench.frames import Frames
from ensdiv.bench.one_engine import one_engine
from ensdiv.build import build, build_shipment
from ensdiv.build.compile import Profile, compile_graph
from ensdiv.build.layers import from_log
from ensdiv.device import cuda
from ensdiv.errors import UserError
from ensdiv.formats.manifest import Manifest
from ensdiv.graph import ensemble, files
from ensdiv.records import Combiner
from ensdiv.records.shipment import FILE, WHOLE, Shipment, Stage, stages_of
from ensdiv.runners import choose_backend, tensorrt
from ensdiv.runners.backend import why_unusable
from ensdiv.ship import ship
from ensdiv.storage import read_json
from ensdiv.tasks.classification.ship import Ship
from tests.ship.oracle import CASCADE, ODD, frames, mean_of, outputs_of

QUICK = Settings("1ms", samples=2, batches=())

WITHOUT_TORCH_OR_ONNX = """
import sys
sys.modules.update(torch=None, timm=None, onnx=None, onnx_ir=None, onnxruntime=None)
from ensdiv.cli import main
main()
"""


def shipped(members, variant="int8"):
    ship("export", "ship", ensemble=members, variant=variant, run="run", check_images=2)


def kernels_of_the_combiner(trt, stage):
    """As an engine of its own, whose members only cast an input that is as small as logits."""
    tensor = helper.make_tensor_value_info
    stub = helper.make_graph(
        [helper.make_node("Cast", ["images"], ["logits"], to=TensorProto.FLOAT)],
        "stub",
        [tensor("images", TensorProto.UINT8, ["batch", 3])],
        [tensor("logits", TensorProto.FLOAT, ["batch", 3])],
    )
    onnx.save(helper.make_model(stub, opset_imports=[helper.make_opsetid("", 20)]), "stub.onnx")
    alone = Stage(("a", "b"), ("fp32", "fp32"), (1, 1), (0.5, 0.5), (3,), stage.classes)
    joined = ensemble.join(dict.fromkeys((0, 1), Path("stub.onnx")), alone, Ship())
    files.save(joined, Path("alone.onnx"))
    log = compile_graph(trt, Path("alone.onnx"), Profile(2), cuda.find_gpu(), {"images": (3,)})[1]
    return sum(layer.is_kernel for layer in from_log(log))


def test_the_real_engine_has_the_members_int8_share_and_no_further_kernels(here):
    pytest.importorskip("tensorrt_rtx")
    if cuda.find_gpu():
        pytest.skip("reads the log of a build without a GPU")
    shipped("a+b", "mix")
    line = [sys.executable, "-c", WITHOUT_TORCH_OR_ONNX, "build", "ship", "--max-batch", "2"]
    subprocess.run(line, check=True)

    shipment = read_json(Path("ship", FILE), Shipment)
    engine, manifest = shipment.graphs[WHOLE].engine, build("export", variants="mix", max_batch=2)
    members = manifest.graph("a", "int8"), manifest.graph("b", "fp32")
    macs = [sum(graph.macs.values()) for graph in members]
    shares = [graph.engine.mac_shares.get("int8", 0) for graph in members]
    assert engine.mac_shares["int8"] == pytest.approx(np.average(shares, weights=macs))
    assert engine.mac_shares["int8"] > 0.2 and "unknown" not in engine.mac_shares
    combiner = kernels_of_the_combiner(tensorrt.library(), shipment.stages[WHOLE])
    assert engine.layers <= sum(graph.engine.layers for graph in members) + combiner

    shipped(f"b+{ODD}")
    cascade = build_shipment("ship", max_batch=2).graphs
    assert all(graph.engine.mac_shares["int8"] > 0.5 for graph in cascade.values())


@pytest.mark.parametrize("members", ["a+b", f"b+{ODD}"], ids=["mean", "cascade"])
def test_an_engine_is_checked_on_a_gpu_and_then_up_to_date(here, fake_tensorrt, members):
    shipped(members)
    built = build_shipment("ship", max_batch=3)
    assert all(graph.engine.error < 0.01 for graph in built.graphs.values())
    assert fake_tensorrt.shapes_run == {1, 2, 3}
    assert build_shipment("ship") == built and len(fake_tensorrt.engines_built) == len(built.graphs)


@pytest.mark.parametrize(
    ("output", "fault", "message"),
    [
        ("member_logits", lambda x: x[:, ::-1] * 2, "does not reproduce a"),
        ("probabilities", lambda x: x[::-1], "`probabilities`"),
        ("member_classes", lambda x: (x + 1) % 3, "`member_classes`"),
        ("agree", np.logical_not, "`agree`"),
    ],
)
def test_a_wrong_engine_is_not_kept(here, fake_tensorrt, output, fault, message):
    shipped("a+b")
    fake_tensorrt.faulty, fake_tensorrt.fault = output, fault
    with pytest.raises(UserError, match=message):
        build_shipment("ship", max_batch=2)
    assert not Path("ship/ensemble.engine").exists()


def test_a_graph_that_changed_after_shipping_is_not_built(here, fake_tensorrt):
    shipped("a+b")
    Path("ship/ensemble.onnx").write_bytes(Path("export/a.int8.onnx").read_bytes())
    with pytest.raises(UserError, match="not the graph that was shipped"):
        build_shipment("ship")


@pytest.mark.parametrize("backend", ["onnxruntime", "tensorrt"])
def test_the_timed_engine_gives_the_ensembles_answers(here, request, backend):
    folder, images, combiner = Path("export"), frames(), Combiner({"a": 5.0}, {"b": 0.3})
    if backend == "tensorrt":
        request.getfixturevalue("fake_tensorrt")
        build(folder, variants="fp32", max_batch=1)
    chosen = choose_backend(backend, "cuda" if backend == "tensorrt" else "cpu")
    stage = stages_of([("a", "fp32"), ("b", "fp32")], combiner, Manifest.open(Path("export")))[
        WHOLE
    ]
    logits = {m: outputs_of(f"export/{m}.fp32.onnx", images=images)["logits"] for m in "ab"}
    with one_engine(chosen, folder, Manifest.open(folder), stage) as runner:
        call = Frames({"ensemble": runner}, Combiner(), False, images, 3)
        assert [call() for _ in images] == mean_of(logits, combiner).argmax(1).tolist()
    assert not list(folder.glob(".one-engine*"))


def test_bench_times_it_unless_it_is_a_cascade_or_cannot_be_built(here, judged, fake_tensorrt):
    build("export", variants="int8", max_batch=1)
    how = {"ensembles": [["a", "b"], ["b", ODD]], "combiners": {f"b+{ODD}": CASCADE}}
    found = bench("export", judged / "calibration", variants="int8", settings=QUICK, **how)
    (timing,) = (t for t in found.timings if t.schedule == "one engine")
    assert timing.subject == "a+b" and 0 <= timing.device.mean_ms < timing.end_to_end.mean_ms

    fake_tensorrt.unbuildable = ("ensemble.onnx",)
    found = bench("export", variants="int8", settings=QUICK, ensembles=[["a", "b"]])
    assert {t.schedule for t in found.timings} == {"in turn", "concurrent"}
    assert "a+b in int8 was not timed as one engine" in " ".join(found.warnings)


@pytest.mark.gpu
def test_a_real_gpu_runs_the_shipped_engines(here):
    if problem := why_unusable("tensorrt", cuda.find_gpu()):
        pytest.skip(problem)
    for members in ("a+b", f"b+{ODD}"):
        shipped(members)
        graphs = build_shipment("ship", max_batch=4).graphs.values()
        assert all(graph.engine.error is not None for graph in graphs)
