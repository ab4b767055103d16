"""Run a member in PyTorch, and share device memory and streams with it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch

from ensdiv.errors import UserError
from ensdiv.runners import cuda
from ensdiv.runners.cuda import DeviceArray
from ensdiv.runners.runner import CudaRunner, Runner

Model = Callable[[torch.Tensor], torch.Tensor]


def cpu_runner(model: Model) -> Runner:
    @torch.inference_mode()
    def run(images: np.ndarray, logits: np.ndarray) -> None:
        logits[:] = model(torch.from_numpy(images)).numpy()

    return run


def cuda_runner(model: Model, batch: int, classes: int) -> Runner:
    def capture(images: DeviceArray, logits: DeviceArray) -> Callable[[], None]:
        inputs, outputs = as_tensor(images), as_tensor(logits)
        # cuBLAS keeps a workspace for each stream, and a graph that dies may take it along.
        graph, own_stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        torch.cuda.synchronize()  # The weights and the input were written on other streams.
        try:
            with exact_fp32(), torch.no_grad(), torch.cuda.stream(own_stream):
                model(inputs)  # The first call loads kernels, which a capture forbids.
                with torch.cuda.graph(graph, stream=own_stream):
                    outputs.copy_(model(inputs))
        except torch.cuda.OutOfMemoryError as error:
            raise UserError(cuda.OUT_OF_MEMORY) from error

        def replay() -> None:
            with on_compute_stream():
                graph.replay()

        replay.owners = model  # type: ignore[attr-defined]  # The graph points at its weights.
        return replay

    return CudaRunner(capture, batch, classes)


@contextmanager
def exact_fp32() -> Iterator[None]:
    """No TF32, which has FP16's mantissa and is on by default for convolutions.

    Nor are kernels picked by timing them, as a resumed sweep must get the same ones.
    """
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        with torch.backends.cudnn.flags(
            enabled=True, benchmark=False, deterministic=True, allow_tf32=False
        ):
            yield
    finally:
        torch.set_float32_matmul_precision(before)


@contextmanager
def on_compute_stream() -> Iterator[None]:
    with torch.no_grad(), torch.cuda.stream(torch.cuda.ExternalStream(cuda.stream().handle)):
        yield


def as_tensor(array: DeviceArray) -> torch.Tensor:
    return torch.as_tensor(array, device="cuda")


def as_array(tensor: torch.Tensor) -> DeviceArray:
    tensor = tensor.contiguous()
    dtype = np.dtype(str(tensor.dtype).removeprefix("torch."))
    return DeviceArray(tensor.data_ptr(), tuple(tensor.shape), dtype, tensor)
