"""Run a TensorRT engine. The calls are those common to TensorRT 10.3, 11 and RTX."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ensdiv.device import cuda, jetson
from ensdiv.device.cuda import DeviceArray
from ensdiv.errors import UserError
from ensdiv.formats.frame import Shape
from ensdiv.formats.hardware import is_module
from ensdiv.formats.manifest import INPUT, OUTPUT
from ensdiv.runners.runner import CudaRunner

OLDEST = (10, 3)


def library() -> Any:
    """`tensorrt` where it is installed and has a GPU to use, and otherwise `tensorrt_rtx`."""
    gpu = cuda.find_gpu()
    on_jetson = is_module(gpu.name) if gpu else jetson.is_here()
    if gpu and find_spec("tensorrt"):
        trt = _import("tensorrt", on_jetson)
        if tuple(map(int, trt.__version__.split(".")[:2])) < OLDEST:
            raise UserError(
                f"TensorRT {trt.__version__} is too old: ensdiv needs 10.3 or newer. Upgrade it "
                "(on a Jetson, to JetPack 6.1 or newer)."
            )
        return trt
    if on_jetson:  # TensorRT-RTX has no kernels for it.
        no_gpu = f"TensorRT needs the Jetson's GPU, and {cuda.why_no_gpu()}. See docs/boards.md."
        raise UserError(jetson.NO_TENSORRT if gpu else no_gpu)
    if not find_spec("tensorrt_rtx"):
        if gpu:
            raise UserError("TensorRT is not installed. Install it: pip install tensorrt")
        raise UserError(
            f"TensorRT needs a GPU, and {cuda.why_no_gpu()}. Build on the target machine, or "
            "`pip install tensorrt-rtx`, which compiles without one."
        )
    trt = _import("tensorrt_rtx")
    if gpu and not hasattr(trt.ComputeCapability, gpu.capability):
        raise UserError(f"TensorRT-RTX does not support the {gpu}. Run: pip install tensorrt")
    return trt


def is_rtx(trt: Any) -> bool:
    return hasattr(trt, "ComputeCapability")


def version(trt: Any) -> str:
    return f"TensorRT{'-RTX' if is_rtx(trt) else ''} {trt.__version__}"


@cache
def logger(trt: Any) -> Any:
    """The process's one logger. TensorRT keeps the first that it gets, so it is never freed."""

    class Log(trt.ILogger):
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.errors: list[str] = []
            self.layers: list[str] = []
            self.reported: list[str] = []
            """Warnings and errors in order, each with its severity."""

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                self.errors.append(message)
                self.reported.append(f"Error: {message}")
            elif int(severity) == int(trt.ILogger.Severity.WARNING):
                self.reported.append(f"Warning: {message}")
            elif "LayerType: " in message:
                self.layers += [line for line in message.splitlines() if "LayerType: " in line]

    return Log()


class LoadedEngine:
    def __init__(self, trt: Any, path: Path, shape: Shape) -> None:
        self._trt, self._path, self.shape = trt, path, shape
        self._runtime = trt.Runtime(logger(trt))  # must outlive the engine
        self.engine = self._runtime.deserialize_cuda_engine(path.read_bytes())
        self._require(self.engine is not None, "load", "Delete it and run `ensdiv build`.")

    def layer_information(self) -> str:
        inspector = self.engine.create_engine_inspector()
        return inspector.get_engine_information(self._trt.LayerInformationFormat.JSON)

    def device_bytes(self, batch: int) -> int:
        """The engine's size, which is nearly all weights, plus a context's activation memory."""
        activations = self.context(batch).update_device_memory_size_for_shapes()
        return self._path.stat().st_size + activations

    def context(self, batch: int, inputs: Mapping[str, Sequence[int]] | None = None) -> Any:
        """A context for one batch size, which has no activation memory yet.

        `inputs` has one image's shape in each, where the frame is not the only input.
        """
        setting = self._trt.ExecutionContextAllocationStrategy.USER_MANAGED
        if is_rtx(self._trt):
            config = self.engine.create_runtime_config()
            config.set_execution_context_allocation_strategy(setting)
            # RTX would compile its fast kernels in the background, too late for a captured graph.
            eager = self._trt.DynamicShapesKernelSpecializationStrategy.EAGER
            config.dynamic_shapes_kernel_specialization_strategy = eager
            setting = config
        context = self.engine.create_execution_context(setting)
        self._require(context is not None, "start")
        for name, shape in (inputs or {INPUT: self.shape}).items():
            fits = context.set_input_shape(name, (batch, *shape))
            self._require(fits, f"fit {batch} images into", "Lower --batch.")
        return context

    def capture(
        self,
        context: Any,
        scratch: DeviceArray,
        stream: cuda.Stream,
        images: DeviceArray,
        logits: DeviceArray,
    ) -> Callable[[], None]:
        return self.capture_tensors(context, scratch, stream, {INPUT: images, OUTPUT: logits})

    def capture_tensors(
        self,
        context: Any,
        scratch: DeviceArray,
        stream: cuda.Stream,
        tensors: Mapping[str, DeviceArray],
    ) -> Callable[[], None]:
        context.set_device_memory(scratch.pointer, scratch.nbytes)
        for name, array in tensors.items():
            context.set_tensor_address(name, array.pointer)
        replay = stream.capture(
            lambda: self._require(context.execute_async_v3(stream.handle), "run")
        )
        # The graph points into the memory of all of these, so it holds on to them.
        replay.owners = context, scratch, tensors, self  # type: ignore[attr-defined]
        return replay

    def _require(self, succeeded: bool, action: str, fix: str = "") -> None:
        if succeeded:
            return
        errors = logger(self._trt).errors
        cause = " ".join(errors[-3:])
        errors.clear()
        if "outofmemory" in cause.lower().replace(" ", ""):
            raise cuda.OutOfMemory
        raise UserError(f"TensorRT could not {action} {self._path}. {cause} {fix}".strip())


def runners(
    engines: Sequence[LoadedEngine], batch: int, classes: int, stream: cuda.Stream
) -> list[CudaRunner]:
    """Runners that take turns on `stream`, and so share the largest one's activation memory."""
    contexts = [engine.context(batch) for engine in engines]  # one for each captured graph
    largest = max(context.update_device_memory_size_for_shapes() for context in contexts)
    scratch = cuda.empty((max(largest, 1),), "u1")
    return [
        CudaRunner(
            partial(engine.capture, context, scratch, stream), batch, classes, stream, engine.shape
        )
        for engine, context in zip(engines, contexts, strict=True)
    ]


def _import(name: str, on_jetson: bool = False) -> Any:
    try:
        return import_module(name)
    except (ImportError, OSError) as error:
        fix = jetson.import_fix(str(error)) if on_jetson else "Reinstall it."
        raise UserError(f"{name} is installed but does not load ({error}). {fix}") from error
