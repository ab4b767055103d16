"""Score each batch on the device that made its outputs, for a task whose outputs are too large.

The members' outputs are then held for one batch only, and what comes back are counts.
"""

from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np

from ensdiv.device import cuda
from ensdiv.native import cpu, gpu
from ensdiv.runners import ModelId
from ensdiv.sweep.setup import Sweep
from ensdiv.sweep.work import Step
from ensdiv.tasks.parts import Counter


class Counting:
    """On a CPU. A shard's targets are made once for all its steps, on other threads."""

    def __init__(self, sweep: Sweep, rows: int, outputs: Mapping[ModelId, Any]) -> None:
        """`rows` is the size of the largest shard. `outputs` has a batch's room for each model."""
        self._sweep, self._rows, self.outputs = sweep, rows, outputs
        self._known: dict[tuple[str, tuple[str, ...]], tuple[Counter, list[ModelId]]] = {}
        self._pool = ThreadPoolExecutor(sweep.threads, thread_name_prefix="targets")
        self._shard, self._made = -1, list[Future[None]]()

    def begin(self, step: Step) -> None:
        sweep, self._counters = self._sweep, dict[str, tuple[Counter, list[ModelId]]]()
        for variant, info in step.to_score(sweep).items():
            key = variant, info.subjects
            if key not in self._known:
                assert sweep.task.scores.counter
                models = [model for model in sweep.models([variant]) if model[0] in info.members]
                self._known[key] = sweep.task.scores.counter(info, sweep.run.images.targets), models
            self._counters[variant] = self._known[key]
        span = sweep.run.shards[step.shard]
        self._size = span.stop - span.start
        self._counts = {variant: self._new_counts(c) for variant, (c, _) in self._counters.items()}
        if self._counters and step.shard != self._shard:
            counter, self._shard = next(iter(self._counters.values()))[0], step.shard
            self._targets = self._new_targets(counter.program.given.size)
            self._made = [
                self._pool.submit(counter.fill, image, row)
                for image, row in zip(range(span.start, span.stop), self._targets, strict=False)
            ]

    def count(self, rows: slice) -> None:
        """Score the batch that is in `outputs`, which has these rows of the shard."""
        for variant, (counter, models) in self._counters.items():
            for made in self._made[rows]:
                made.result()
            outputs = [self.outputs[model][: rows.stop - rows.start] for model in models]
            self._run(counter, rows, outputs, self._counts[variant])

    def end(self) -> dict[str, tuple[Counter, np.ndarray]]:
        """Each variant's counts, with what makes a table of them."""
        return {v: (self._counters[v][0], own[: self._size]) for v, own in self._counts.items()}

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _new_targets(self, width: int) -> np.ndarray:
        return np.empty((self._size, width), np.int32)

    def _new_counts(self, counter: Counter) -> Any:
        return np.empty((self._size, *counter.program.result.shape), np.int32)

    def _run(self, counter: Counter, rows: slice, outputs: list[Any], counts: Any) -> None:
        inputs = [self._targets[rows], *outputs]
        counts[rows] = cpu.run(counter.program, inputs, threads=self._sweep.threads)


class CountingOnGpu(Counting):
    """It only queues work, on the members' stream. As in `GpuStages`, two of each buffer do."""

    def __init__(self, sweep: Sweep, rows: int, outputs: Mapping[ModelId, Any]) -> None:
        super().__init__(sweep, rows, outputs)
        self._stream, self._kernels = cuda.stream(), gpu.kernels_on(0)
        self._batch, self._steps, self._shards = len(next(iter(outputs.values()))), 0, 0
        self._pinned = cache(lambda shape, *use: cuda.pinned(shape, np.int32))
        self._there = cache(lambda shape, *use: cuda.empty(shape, np.int32))

    def begin(self, step: Step) -> None:
        self._steps += 1
        super().begin(step)

    def end(self) -> dict[str, tuple[Counter, np.ndarray]]:
        """The counts are there once the stream has come this far."""
        found = {}
        for variant, (counter, counts) in super().end().items():
            host = self._pinned(self._counts[variant].shape, id(counter), self._steps % 2)[
                : self._size
            ]
            self._stream.copy(host, counts)
            found[variant] = counter, host
        return found

    def _new_targets(self, width: int) -> np.ndarray:
        self._shards += 1
        return self._pinned((self._rows, width), self._shards % 2)

    def _new_counts(self, counter: Counter) -> Any:
        return self._there((self._rows, *counter.program.result.shape), id(counter))

    def _run(self, counter: Counter, rows: slice, outputs: list[Any], counts: Any) -> None:
        program, size = counter.program, rows.stop - rows.start
        targets = self._there((self._batch, program.given.size), "targets")[:size]
        scratch = self._there((gpu.scratch_bytes(program, self._batch) // 4 + 1,), "scratch")
        self._stream.copy(targets, self._targets[rows])
        self._kernels.run(program, [targets, *outputs], counts[rows], scratch, self._stream)
