"""What a runner is, and the part that all runners on a GPU have in common."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from ensdiv.device import cuda
from ensdiv.device.cuda import DeviceArray
from ensdiv.formats.frame import IMAGENET, Shape


class Runner(Protocol):
    def __call__(self, images: Any, logits: Any, /) -> None:
        """Fill float32[N, classes] from uint8[N, height, width, 3].

        On the CPU these are NumPy arrays. On a GPU they are `DeviceArray`s, and the call only
        queues the work on the runner's stream.
        """


ModelId = tuple[str, str]
"""A member and a precision. Variants that have one in common share its runner and its logits."""


Capture = Callable[[DeviceArray, DeviceArray], Callable[[], None]]
"""Binds a member to an input and an output, and returns the function that replays its graph."""


class CudaRunner:
    """A member as a CUDA graph, which needs fixed addresses and one batch size.

    A short batch runs at full size, beside rows left from the batch before.
    """

    def __init__(
        self,
        capture: Capture,
        batch: int,
        classes: int,
        stream: cuda.Stream,
        shape: Shape = IMAGENET.shape,
    ) -> None:
        self.stream = stream
        self.images = cuda.empty((batch, *shape), np.uint8)
        self.logits = cuda.empty((batch, classes), np.float32)
        stream.zero(self.images)
        self.replay = capture(self.images, self.logits)

    def __call__(self, images: DeviceArray, logits: DeviceArray) -> None:
        self.stream.copy(self.images[: len(images)], images)
        self.replay()
        self.stream.copy(logits, self.logits[: len(images)])


def infer(runner: Runner, images: np.ndarray, classes: int) -> np.ndarray:
    """Run one batch from the host and wait for it: for checks, and too slow for a sweep."""
    logits = np.empty((len(images), classes), np.float32)
    if not isinstance(runner, CudaRunner):
        runner(images, logits)
        return logits
    inputs, outputs = cuda.uploaded(images), cuda.empty(logits.shape, np.float32)
    runner(inputs, outputs)
    runner.stream.copy(logits, outputs)
    runner.stream.synchronize()
    return logits
