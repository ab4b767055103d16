"""Run a graph that holds a whole ensemble, and so has several outputs."""

from collections.abc import Callable, Sequence
from math import ceil, prod
from pathlib import Path
from typing import Any

import numpy as np

from ensdiv.device import cuda
from ensdiv.device.cuda import DeviceArray
from ensdiv.formats.manifest import INPUT, number_format
from ensdiv.graph.ensemble_probe import Call, Tensors
from ensdiv.records.shipment import FIRST_LOGITS, LOGITS, Stage, Tensor
from ensdiv.runners.runner import CudaRunner
from ensdiv.runners.tensorrt import LoadedEngine
from ensdiv.tasks import task_of

Chain = Callable[[Any], list[Tensors]]
"""From a batch of frames, the outputs of each of a shipment's graphs, on the host.

A cascade's second graph runs on every frame, so that all members answer on all.
"""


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


def chain_on_cpu(calls: Sequence[Call]) -> Chain:
    def chain(frames: np.ndarray) -> list[Tensors]:
        outputs: list[Tensors] = []
        for call in calls:
            outputs.append(call(inputs_after(frames, outputs)))
        return outputs

    return chain


def chain_on_tensorrt(
    engines: Sequence[LoadedEngine], stages: Sequence[Stage], batch: int
) -> Chain:
    """It takes frames on the device. A short batch runs at full size, as in a `CudaRunner`."""
    stream, images = cuda.stream(), cuda.empty((batch, *stages[0].frame), np.uint8)
    stream.zero(images)
    there: list[dict[str, DeviceArray]] = []
    replays = []
    for engine, stage in zip(engines, stages, strict=True):
        inputs = inputs_after(images, there)
        there.append(_outputs(stage, batch))
        replays.append(_captured(engine, stream, inputs, there[-1]))
    here = [{name: cuda.pinned(a.shape, a.dtype) for name, a in own.items()} for own in there]

    def chain(frames: DeviceArray) -> list[Tensors]:
        count = len(frames)
        stream.copy(images[:count], frames)
        for replay, sources, targets in zip(replays, there, here, strict=True):
            replay()
            for name, target in targets.items():
                stream.copy(target[:count], sources[name][:count])
        stream.synchronize()
        return [{name: array[:count].copy() for name, array in own.items()} for own in here]

    return chain


def inputs_after(frames: Any, earlier: Sequence[Any]) -> dict[str, Any]:
    """A graph's inputs, given the outputs of any graph before it."""
    return {INPUT: frames} | ({FIRST_LOGITS: earlier[0][LOGITS]} if earlier else {})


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
