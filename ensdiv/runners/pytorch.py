"""Run a member in PyTorch, and share device memory and streams with it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import onnx_ir as ir
import torch

from ensdiv.device import cuda
from ensdiv.device.cuda import DeviceArray
from ensdiv.device.torch_flags import exact_fp32, with_tf32
from ensdiv.errors import UserError
from ensdiv.formats.frame import Frame, Shape, framed
from ensdiv.formats.manifest import Exported
from ensdiv.graph.interpreter import Interpreter
from ensdiv.graph.simulation import simulate
from ensdiv.runners.runner import CudaRunner, Runner
from ensdiv.tasks.classification.members.classifier import load

Model = Callable[[torch.Tensor], torch.Tensor]


def cpu_runner(model: Model) -> Runner:
    @torch.inference_mode()
    @exact_fp32()
    def run(images: np.ndarray, logits: np.ndarray) -> None:
        logits[:] = model(torch.from_numpy(images)).numpy()

    return run


def cuda_runners(
    models: Iterable[tuple[Model, Shape]], batch: int, classes: int, stream: cuda.Stream
) -> list[Runner]:
    """Runners that take turns on `stream`, so their graphs share one pool of activation memory."""
    # A pool's blocks are reused only on the stream that first had them. That one is not `stream`,
    # as cuBLAS keeps a workspace for each, and a graph that dies may take it along.
    pool, own_stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
    replay_stream = torch.cuda.ExternalStream(stream.handle)

    def capture(model: Model, images: DeviceArray, logits: DeviceArray) -> Callable[[], None]:
        inputs, outputs, graph = as_tensor(images), as_tensor(logits), torch.cuda.CUDAGraph()
        torch.cuda.synchronize()  # The weights and the input were written on other streams.
        with memory_errors(), exact_fp32(), torch.no_grad(), torch.cuda.stream(own_stream):
            model(inputs)  # The first call compiles and loads kernels, which a capture forbids.
            with cuda.nothing_freed(), torch.cuda.graph(graph, pool, own_stream):
                outputs.copy_(model(inputs))

        def replay() -> None:
            with torch.cuda.stream(replay_stream):
                graph.replay()

        replay.owners = model  # type: ignore[attr-defined]  # The graph points at its weights.
        return replay

    return [
        CudaRunner(partial(capture, model), batch, classes, stream, shape)
        for model, shape in models
    ]


def compiled(model: Model) -> Model:
    """Fuse the elementwise work between a timm module's products."""
    # All members share one `forward`, and past 8 forms of it Dynamo would stop compiling.
    torch._dynamo.config.recompile_limit = 256
    fused = torch.compile(model, dynamic=False)

    def run(images: torch.Tensor) -> torch.Tensor:
        try:
            return fused(images)
        except torch._dynamo.exc.TorchDynamoException as error:
            cause = str(error).strip().partition("\n")[0]
            raise UserError(f"torch.compile failed ({cause}). Pass --no-compile.") from error

    return run


def in_tf32(model: Model) -> Model:
    """Run a model with TF32 on. A CUDA graph keeps its kernels, so no other member is affected."""

    @with_tf32()
    def run(images: torch.Tensor) -> torch.Tensor:
        return model(images)

    return run


@contextmanager
def memory_errors() -> Iterator[None]:
    try:
        yield
    except torch.cuda.OutOfMemoryError as error:
        raise cuda.OutOfMemory from error


def as_tensor(array: DeviceArray) -> torch.Tensor:
    return torch.as_tensor(array, device="cuda")


def as_timm_module(exported: Exported, frame: Frame, precision: str, device: str) -> Model:
    member = load(exported.source, merge=False)  # as the first release exported it
    shrunk_with = exported.card.shrunk_with if exported.card else None
    if shrunk_with:
        member.fit_to(frame)
    if framed(member.digest(), frame.size, shrunk_with) != exported.weights:
        member.merge_branches()
    if framed(member.digest(), frame.size, shrunk_with) != exported.weights:
        raise UserError(
            f"The weights of {exported.source.member} changed after its export, or are now read at "
            "another size. Repeat `ensdiv export`."
        )
    dtype = torch.float16 if precision == "fp16" else torch.float32
    member.net.to(dtype=dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return member.to(device)


def as_graph(path: Path, device: str, simulated: str | None) -> Model:
    """Run an ONNX graph in PyTorch. `simulated` names a precision that the device lacks."""
    model = ir.load(path)
    if simulated:
        simulate(model, simulated)
    return Interpreter(model, device)
