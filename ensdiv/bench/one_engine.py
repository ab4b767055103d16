"""An ensemble as the one graph that `ensdiv ship` writes, ready to be timed."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ensdiv.build.profiles import profile_of
from ensdiv.build.shipped import build_joined
from ensdiv.device import cuda
from ensdiv.formats.manifest import INPUT, Manifest
from ensdiv.graph.ensemble_probe import Probes, check_joined
from ensdiv.records.shipment import WHOLE, Stage
from ensdiv.runners import Backend, Runner, joined, tensorrt
from ensdiv.tasks import task_of


def obstacle(backend: Backend) -> str | None:
    """Why no ensemble can be timed as one engine here."""
    if backend.name == "torch":
        return "it is an ONNX graph. Use --backend tensorrt or onnxruntime"
    if not (find_spec("onnx_ir") and find_spec("onnx")):
        return "joining the members needs onnx-ir. Run: pip install onnx-ir"
    return None


@contextmanager
def one_engine(
    backend: Backend, folder: Path, manifest: Manifest, stage: Stage
) -> Iterator[Runner]:
    """Yield a runner for one frame. Its files are as large as the members', and are not kept."""
    from ensdiv.graph.ensemble import write_joined

    ship, answer = task_of(stage).ship, joined.main_output(stage)
    with TemporaryDirectory(prefix=".one-engine-", dir=folder) as scratch:
        path, probes = Path(scratch, WHOLE), Probes.of(folder, manifest, stage, ship)
        macs = write_joined(folder, manifest, stage, path, ship).macs
        if backend.name == "tensorrt":
            member, trt = manifest.graph(*stage.computed[0]).engine, tensorrt.library()
            assert member is not None
            for cache in folder.glob("timing-*.cache"):  # It has the members' kernels already.
                Path(scratch, cache.name).write_bytes(cache.read_bytes())
            built = build_joined(trt, backend.gpu, path, stage, macs, probes, profile_of(member))
            engine = tensorrt.LoadedEngine(trt, path.with_name(built.file), stage.frame)
            yield joined.tensorrt_runner(engine, stage, 1, cuda.stream())
        elif backend.gpu:
            from ensdiv.runners.onnxruntime import cuda_runner

            output, width = (answer, *joined.outputs_of(stage)[answer]), joined.main_width(stage)
            yield cuda_runner(path, stage.frame, 1, width, cuda.stream(), output)
        else:
            call = joined.on_cpu(path, stage)
            check_joined(call, stage, probes, (1,), "The joined graph", ship)

            def run(images: np.ndarray, out: np.ndarray) -> None:
                given = call({INPUT: images})[answer].reshape(1, -1).view("u1")
                out.view("u1")[:, : given.size] = given

            yield run
