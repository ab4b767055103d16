"""A runner whose outputs are reduced where they were computed, before the host sees them."""

import numpy as np

from ensdiv.device import cuda
from ensdiv.native import cpu, gpu
from ensdiv.native.program import Program
from ensdiv.runners.runner import CudaRunner, Runner


def reduced(runner: Runner, program: Program | None) -> Runner:
    """A runner that applies `program` to each image's outputs, and returns its result flattened."""
    if program is None:
        return runner
    if isinstance(runner, CudaRunner):
        return _ReducedOnGpu(runner, program)

    def run(images: np.ndarray, results: np.ndarray) -> None:
        outputs = np.empty((len(images), program.given.size), np.float32)
        runner(images, outputs)
        results[:] = cpu.run(program, outputs).reshape(results.shape)

    return run


class _ReducedOnGpu(CudaRunner):
    """The kernels are a second CUDA graph, which follows the member's."""

    def __init__(self, member: CudaRunner, program: Program) -> None:
        self.stream, self.images, batch = member.stream, member.images, len(member.images)
        self.logits = results = cuda.empty((batch, program.result.size), np.float32)
        kernels, stream = gpu.kernels_on(0), member.stream
        scratch = cuda.empty((gpu.scratch_bytes(program, batch),), np.uint8)

        def launch() -> None:
            kernels.run(program, member.logits, results, scratch, stream)

        reduce = stream.capture(launch)
        self._launch = launch  # The graph has only addresses. This keeps what is at them alive.

        def replay() -> None:
            member.replay()
            reduce()

        self.replay = replay
