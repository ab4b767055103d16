"""Run a graph that holds a whole ensemble, and so has several outputs."""

from collections.abc import Callable
from math import ceil, prod
from pathlib import Path

import numpy as np

from ensdiv.device import cuda
from ensdiv.device.cuda import DeviceArray
from ensdiv.formats.manifest import INPUT, number_format
from ensdiv.graph.ensemble_probe import Call, Tensors
from ensdiv.records.shipment import Stage, Tensor
from ensdiv.runners.runner import CudaRunner
from ensdiv.runners.tensorrt import LoadedEngine
from ensdiv.tasks import task_of


def on_cpu(path: Path, stage: Stage) -> Call:
    """With ONNX Runtime, which simulates each precision as it does in a sweep."""
    from ensdiv.runners.onnxruntime import cpu_session

    formats = {number_format(precision) for _, precision in stage.computed.values()}
    session = cpu_session(path, next(f for f in ("fp8", "int8", "fp16", "fp32") if f in formats))
    names = list(outputs_of(stage))
    return lambda inputs: dict(zip(names, session.run(names, dict(inputs)), strict=True))


def on_tensorrt(engine: LoadedEngine, stage: Stage) -> Call:
    """Run with TensorRT. Each call makes a context and waits, so it suits checks but not timing."""

    def call(inputs: Tensors) -> Tensors:
        stream = cuda.stream()
        there = {name: cuda.uploaded(array) for name, array in inputs.items()}
        outputs = _outputs(stage, len(inputs[INPUT]))
        replay = _captured(engine, stream, there, outputs)
        replay()
        results = {name: np.empty(array.shape, array.dtype) for name, array in outputs.items()}
        for name, result in results.items():
            stream.copy(result, outputs[name])
        stream.synchronize()
        return results

    return call


def tensorrt_runner(
    engine: LoadedEngine, stage: Stage, batch: int, stream: cuda.Stream
) -> CudaRunner:
    """A runner that computes every output, and returns the bytes of the main one."""

    def capture(images: DeviceArray, answer: DeviceArray) -> Callable[[], None]:
        outputs = _outputs(stage, batch) | {main_output(stage): answer}
        return _captured(engine, stream, {INPUT: images}, outputs)

    return CudaRunner(capture, batch, main_width(stage), stream, stage.frame)


def _outputs(stage: Stage, batch: int) -> dict[str, DeviceArray]:
    return {name: cuda.empty((batch, *t.shape), t.dtype) for name, t in outputs_of(stage).items()}


def _captured(
    engine: LoadedEngine,
    stream: cuda.Stream,
    inputs: dict[str, DeviceArray],
    outputs: dict[str, DeviceArray],
) -> Callable[[], None]:
    shapes = {name: array.shape[1:] for name, array in inputs.items()}
    context = engine.context(len(inputs[INPUT]), shapes)
    scratch = cuda.empty((max(context.update_device_memory_size_for_shapes(), 1),), "u1")
    return engine.capture_tensors(context, scratch, stream, inputs | outputs)


def outputs_of(stage: Stage) -> dict[str, Tensor]:
    return task_of(stage).ship.outputs(stage)


def main_output(stage: Stage) -> str:
    """The ensemble's own answer."""
    return next(iter(outputs_of(stage)))


def main_width(stage: Stage) -> int:
    """The size of that for one image, in the float32 numbers that a runner returns."""
    dtype, shape = outputs_of(stage)[main_output(stage)]
    return ceil(prod(shape) * np.dtype(dtype).itemsize / 4)
