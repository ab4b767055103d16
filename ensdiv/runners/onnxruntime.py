"""Run an ONNX graph with ONNX Runtime, on the CPU or on CUDA."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import numpy as np
import onnxruntime as ort

from ensdiv.device import cuda
from ensdiv.device.cpu import cores
from ensdiv.device.cuda import DeviceArray
from ensdiv.errors import UserError
from ensdiv.formats.frame import Shape
from ensdiv.formats.manifest import INPUT, OUTPUT, TF32, number_format
from ensdiv.runners.runner import CudaRunner, Runner

CUDA = "CUDAExecutionProvider"


@contextmanager
def _simulated(path: Path, precision: str, integers: bool = False) -> Iterator[Path | bytes]:
    """The graph, rewritten to round as `precision` does. Plain FP32 would hide an overflow."""
    if precision == "fp32":
        yield path
        return
    # These take a second to import, which a sweep in FP32 is spared.
    import onnx_ir as ir

    from ensdiv.graph.files import drop_weights, is_large, save
    from ensdiv.graph.integer import use_integer_convolutions
    from ensdiv.graph.simulation import simulate

    model = ir.load(path)
    simulate(model, precision)
    if integers:
        use_integer_convolutions(model)
    if is_large(model):
        with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            copy = Path(folder, path.name)
            save(model, copy)
            drop_weights(model)
            yield copy
    else:
        proto = ir.to_proto(model)
        drop_weights(model)
        serialized = proto.SerializeToString()
        del proto
        yield serialized


def cpu_session(
    path: Path, precision: str, optimise: bool = True, threads: int | None = None
) -> ort.InferenceSession:
    """A session on the CPU, where every precision but FP32 is simulated."""
    options = _options()
    if not optimise:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    elif number_format(precision) == "fp8":
        # Its Q/DQ fusions take FP8 for an unsigned type, and drop the ReLU before it.
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.add_session_config_entry("session.disable_quant_qdq", "1")
    options.intra_op_num_threads = threads or cores()
    # An idle session's threads must not spin on the cores that the next member needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Without VNNI the fast INT8 kernels saturate. This picks exact ones on such CPUs.
    options.add_session_config_entry("session.x64quantprecision", "1")
    # The first would fold a grouped layer's scales back into its whole-numbered weights. The
    # second would quantize the weights of a layer that was left in float between two Q/DQ pairs.
    harmful = ["ConvMulFusion", "WeightBiasQuantization"]
    unfused = harmful if number_format(precision) == "int8" else []
    with _simulated(path, precision, integers=optimise) as model:
        return ort.InferenceSession(
            model, options, providers=["CPUExecutionProvider"], disabled_optimizers=unfused
        )


def cpu_runner(
    path: Path, precision: str, optimise: bool = True, threads: int | None = None
) -> Runner:
    session = cpu_session(path, precision, optimise, threads)

    def run(images: np.ndarray, logits: np.ndarray) -> None:
        logits[:] = session.run([OUTPUT], {INPUT: images})[0]

    return run


def cuda_runner(
    path: Path,
    shape: Shape,
    batch: int,
    classes: int,
    stream: cuda.Stream,
    output: tuple[str, str, tuple[int, ...]] | None = None,
    tf32: Literal["native", "simulated"] | None = None,
) -> Runner:
    """`output` has the name, the type and one image's shape of another output than a member's."""
    name, dtype, own_shape = output or (OUTPUT, "float32", (classes,))

    def capture(images: DeviceArray, logits: DeviceArray) -> Callable[[], None]:
        options = _options()
        options.add_free_dimension_override_by_name("batch", batch)  # shapes fold to constants
        # Its Q/DQ rewrites quantize biases to int32. CUDA has no kernel to dequantize those, and
        # a graph with a node on the CPU cannot be captured.
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        settings = {
            "user_compute_stream": str(stream.handle),
            "enable_cuda_graph": "1",
            "use_tf32": "1" if tf32 == "native" else "0",
        }
        ort.preload_dlls()
        with _simulated(path, TF32 if tf32 == "simulated" else "fp32") as model, _explained(path):
            session = ort.InferenceSession(
                model, options, providers=[(CUDA, settings)], enable_fallback=0
            )
        if CUDA not in session.get_providers():  # It only logs this, and goes on with the CPU.
            raise UserError(
                "ONNX Runtime could not start CUDA. Install the onnxruntime-gpu that matches this "
                "machine's CUDA and cuDNN, or use another --backend, or --device cpu."
            )
        binding = session.io_binding()
        binding.bind_input(INPUT, "cuda", 0, np.uint8, images.shape, images.pointer)
        binding.bind_output(
            name, "cuda", 0, np.dtype(dtype).type, (batch, *own_shape), logits.pointer
        )
        with _explained(path):
            session.run_with_iobinding(binding)  # warms up and captures
        no_wait = ort.RunOptions()
        no_wait.add_run_config_entry("disable_synchronize_execution_providers", "1")
        return lambda: session.run_with_iobinding(binding, no_wait)

    return CudaRunner(capture, batch, classes, stream, shape)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's exceptions share no base class
        if re.search("out of memory|Failed to allocate|ALLOC_FAILED", str(error)):
            raise cuda.OutOfMemory from error
        raise UserError(
            f"ONNX Runtime cannot run {path} on CUDA: {error}\nUse another --backend."
        ) from error


def _options() -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.log_severity_level = 3  # errors only
    return options
