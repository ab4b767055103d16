"""Time members on a batch that is already in device memory, which gives their peak throughput."""

from collections.abc import Collection, Mapping
from time import perf_counter
from typing import Any

import numpy as np

from ensdiv.device import cuda
from ensdiv.runners import Runner


class Resident:
    def __init__(
        self, images: np.ndarray, batch: int, classes: int | Mapping[Runner, int], gpu: bool
    ) -> None:
        """`images` are repeated to fill the batch. `classes` may be each runner's width."""
        self._done = cuda.Event(cuda.stream(), timed=True) if gpu else None
        self._images: Any = images[np.arange(batch) % len(images)]
        self._images = cuda.uploaded(self._images) if gpu else self._images
        self._widths = {None: classes} if isinstance(classes, int) else classes
        empty = cuda.empty if gpu else np.empty
        self._outputs = {width: empty((batch, width), "f4") for width in self._widths.values()}

    def seconds(self, runners: Collection[Runner], batches: int) -> float:
        """Time `batches` rounds of the runners. On a GPU, all are queued before the one wait."""
        widths: Mapping[Any, int] = self._widths
        outputs = [self._outputs[widths.get(runner) or widths[None]] for runner in runners]
        start = perf_counter()
        for _ in range(batches):
            for runner, output in zip(runners, outputs, strict=True):
                runner(self._images, output)
        if self._done:
            self._done.record(cuda.stream())
            self._done.synchronize()
        return perf_counter() - start
