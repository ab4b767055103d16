"""The loop's stages on a CPU, and the same on a GPU's streams."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import cycle, pairwise
from typing import Any

import numpy as np

from ensdiv.conditions import Condition
from ensdiv.corruptions.draws import salt
from ensdiv.corruptions.severities import program_for
from ensdiv.data.feed import Shard
from ensdiv.data.fitting import extents, paint_bars
from ensdiv.device import cuda
from ensdiv.device.cuda import DeviceArray
from ensdiv.native import cpu, gpu
from ensdiv.native.program import Program
from ensdiv.runners import ModelId, Runner
from ensdiv.sweep.clock import Clock
from ensdiv.sweep.counting import Counting, CountingOnGpu
from ensdiv.sweep.setup import Sweep
from ensdiv.sweep.work import Reading, Step
from ensdiv.tasks.parts import Counter

CPU_BLOCK = 64
"""Images corrupted at a time: enough to share among the cores."""


@dataclass(frozen=True)
class Result:
    """One step's outcome, in memory of its own."""

    step: Step
    stamp: str
    checksum: np.ndarray
    logits: Mapping[ModelId, np.ndarray]
    """float32[image, class]: of every image, or only of those kept if there are `tables`."""
    tables: Mapping[str, np.ndarray] | None = None
    """Each variant's scores, once they are made."""
    partial: bool = False
    """Other models did not fit on the device, and have a turn of their own."""
    counts: Mapping[str, tuple[Counter, np.ndarray]] = field(default_factory=dict)
    """By variant, in place of `logits`, where the batches were scored on the device."""


@dataclass
class Stages(ABC):
    sweep: Sweep
    runners: Mapping[ModelId, Runner]
    widths: Mapping[str, int]
    """How many numbers each member's runners give for an image."""
    batch: int
    clock: Clock
    generated: Collection[Condition]
    partial: bool

    def __post_init__(self) -> None:
        self.block, self.buffers = self.batch, list[np.ndarray]()
        self._rows = max(span.stop - span.start for span in self.sweep.run.shards)
        self._frame = self.sweep.inputs.frame
        manifest, truth = self.sweep.setup.manifest, self.sweep.run.images.truth
        self._keys = self.sweep.inputs.keys
        pads = {n: m.card.bars(self._frame) for n, m in manifest.members.items() if m.card}
        self._pads = {name: pad for name, pad in pads.items() if pad is not None}
        self._extents = extents(truth.sizes, self._frame) if truth and self._pads else np.empty(0)
        self._counting: Counting | None = None
        if self.sweep.task.scores.counter and self.runners and not self.partial:
            on_gpu, batch = self.sweep.setup.backend.gpu, min(self.batch, self._rows)
            kind, empty = (CountingOnGpu, cuda.empty) if on_gpu else (Counting, np.empty)
            outputs = {m: empty((batch, self.widths[m[0]]), np.float32) for m in self.runners}
            self._counting = kind(self.sweep, self._rows, outputs)

    def begin(self, shard: Shard[Reading], step: Step) -> None:
        self._shard, self._step, self._span = shard, step, self.sweep.run.shards[step.shard]
        self._starts = step.starts(self.sweep)
        self._models = [model for model in self._starts if model in self.runners]
        self._read_out = [] if self._counting else self._models
        """The models whose outputs are in the step's result."""
        if self._counting:
            self._counting.begin(step)

    @abstractmethod
    def read(self, rows: slice) -> Any:
        """Bring these rows of the shard to the device."""

    @abstractmethod
    def corrupt(self, images: Any, rows: slice) -> Any: ...

    @abstractmethod
    def run(self, images: Any, rows: slice) -> None: ...

    @abstractmethod
    def end(self) -> Iterable[Result]:
        """End the step, and return the results that are ready."""

    def drain(self) -> Iterable[Result]:
        return ()

    def close(self) -> None:
        if self._counting:
            self._counting.close()

    def _output(self, logits: Mapping[ModelId, Any], model: ModelId, rows: slice) -> Any:
        """Where a model writes its outputs on these rows of the shard."""
        if self._counting:
            return self._counting.outputs[model][: rows.stop - rows.start]
        return logits[model][rows]

    def _needed_before(self, stop: int) -> list[ModelId]:
        """The models to run on the batch that ends there. A batch is never cut, as that rounds."""
        return [model for model in self._models if self._starts[model] < stop]

    def _result(self, logits: Mapping[ModelId, np.ndarray]) -> Result:
        shard, counts = self._shard, self._counting.end() if self._counting else {}
        about = self._step, shard.files.stamp, shard.checksum
        return Result(*about, logits, partial=self.partial, counts=counts)

    def _own_corruption(self, rows: slice) -> np.ndarray:
        """What the user's function makes of these images, which are decoded by now."""
        condition, keys = self._step.condition, self._keys[self._span][rows]
        function = self.sweep.inputs.functions[condition.corruption]
        return function(self._shard.pixels[rows], condition.severity, keys, self.sweep.threads)

    def _corruption(self, condition: Condition) -> tuple[Program, int]:
        """The program that generates a condition, and the salt of its draws."""
        name, severity = condition.corruption, condition.severity
        seed = self.sweep.run.info.corruptions.seed or 0
        return program_for(name, severity, *self._frame.size), salt(seed, name, severity)


class CpuStages(Stages):
    def __post_init__(self) -> None:
        super().__post_init__()
        self.block = self.batch * max(1, CPU_BLOCK // self.batch)
        self.buffers = [np.empty((self._rows, *self._frame.shape), np.uint8) for _ in range(2)]

    def begin(self, shard: Shard[Reading], step: Step) -> None:
        super().begin(shard, step)
        self._logits = {
            m: np.empty((len(shard.pixels), self.widths[m[0]]), "f4") for m in self._read_out
        }

    def read(self, rows: slice) -> np.ndarray:
        with self.clock("decoding"):
            self._shard.wait_for(rows)
        return self._shard.pixels[rows]

    def corrupt(self, images: np.ndarray, rows: slice) -> np.ndarray:
        with self.clock("corruptions"):
            if self._step.condition.is_own:
                return self._own_corruption(rows)
            program, salt = self._corruption(self._step.condition)
            return cpu.run(program, images, self._keys[self._span][rows], salt, self.sweep.threads)

    def run(self, images: np.ndarray, rows: slice) -> None:
        if self._pads and not self._step.generated:  # Later steps corrupt the same pixels.
            images = images.copy()
        for batch in batches(len(images), self.batch):
            of_shard = slice(rows.start + batch.start, rows.start + batch.stop)
            with self.clock("members"):
                for model in self._needed_before(of_shard.stop):
                    if self._pads:
                        covered = self._extents[self._span][of_shard]
                        paint_bars(images[batch], covered, self._pads[model[0]])
                    self.runners[model](images[batch], self._output(self._logits, model, of_shard))
            if self._counting:
                with self.clock("counting"):
                    self._counting.count(of_shard)
            self.clock.advance(batch.stop - batch.start)

    def end(self) -> Iterable[Result]:
        return [self._result(self._logits)]


class GpuStages(Stages):
    """Upload, corruptions, members and read-back each have a stream.

    The host queues a whole step, and only then collects the step before it. So the GPU always has
    work, and the host never waits for a batch. It also means that step k - 2 is finished when step
    k is queued, which is why two of each buffer are enough.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        shape = (self._rows, *self._frame.shape)
        self._upload, self._compute = cuda.stream("upload"), cuda.stream()
        self.buffers = [cuda.pinned(shape, np.uint8) for _ in range(2)]
        self._residents = cycle([cuda.empty(shape, np.uint8) for _ in range(2)])
        self._slots = cycle([self._new_slot() for _ in range(2)])
        if with_kernels := [c for c in self.generated if not c.is_own]:
            self._corrupting, self._kernels = cuda.stream("corruptions"), gpu.kernels_on(0)
            self._corruptions = {c: self._corruption(c) for c in with_kernels}
            programs = [program for program, _ in self._corruptions.values()]
            for program in programs:
                self._kernels.prepare(program, self._corrupting)
            size = max(gpu.scratch_bytes(p, min(self.batch, self._rows)) for p in programs)
            self._scratch, self._keys_there = cuda.empty((size,), "u1"), cuda.uploaded(self._keys)
        self._queued: _Queued | None = None

    def begin(self, shard: Shard[Reading], step: Step) -> None:
        super().begin(shard, step)
        self._slot, self._marks = next(self._slots), list[tuple[str, cuda.Event]]()
        if step is shard.files.steps[0]:
            self._resident = next(self._residents)

    def read(self, rows: slice) -> DeviceArray:
        if self._step is self._shard.files.steps[0]:
            with self.clock("decoding"):
                self._shard.wait_for(rows)
            self._upload.copy(self._resident[rows], self._shard.pixels[rows])
            self._compute.follow(self._upload)
        self._mark("waiting")
        return self._resident[rows]

    def corrupt(self, images: DeviceArray, rows: slice) -> DeviceArray:
        out = self._slot.corrupted[rows]
        if self._step.condition.is_own:  # The host makes this batch while the GPU runs the last.
            stream, staged = self._upload, self._slot.host_corrupted[rows]
            staged[:] = self._own_corruption(rows)
            stream.copy(out, staged)
        else:
            (program, salt), stream = self._corruptions[self._step.condition], self._corrupting
            keys = self._keys_there[self._span][rows]
            stream.follow(self._upload)
            self._kernels.run(program, images, out, self._scratch, stream, keys, salt)
        self._compute.follow(stream)
        self._mark("corruptions")
        return out

    def run(self, images: DeviceArray, rows: slice) -> None:
        if self._pads and not self._step.generated:  # Later steps corrupt the same pixels.
            self._compute.copy(self._slot.corrupted[rows], images)
            images = self._slot.corrupted[rows]
        for model in self._needed_before(rows.stop):
            if self._pads:
                self._paint_bars(images, rows, self._pads[model[0]])
            self.runners[model](images, self._output(self._slot.logits, model, rows))
        self._mark("members")
        if self._counting:
            self._counting.count(rows)
            self._mark("counting")

    def end(self) -> Iterable[Result]:
        queued, earlier = self._read_back(), self.drain()
        self._queued = queued
        if self._step is self._shard.files.steps[-1]:
            self._upload.synchronize()  # The decoders get this shard's buffer next.
        return earlier

    def drain(self) -> Iterable[Result]:
        if self._queued is None:
            return ()
        result, ready, marks = self._queued
        ready.synchronize()
        for (_, start), (phase, end) in pairwise(marks):
            self.clock.seconds[phase] += end.seconds_since(start)
        self.clock.advance(len(result.checksum))
        logits = {model: array.copy() for model, array in result.logits.items()}
        counts = {v: (counter, array.copy()) for v, (counter, array) in result.counts.items()}
        return [replace(result, logits=logits, counts=counts)]

    def close(self) -> None:
        super().close()
        cuda.call("cudaDeviceSynchronize")  # before the buffers are freed

    def _paint_bars(self, images: DeviceArray, rows: slice, level: int) -> None:
        high, wide = self._frame.size
        for i, (height, width) in enumerate(self._extents[self._span][rows].tolist()):
            self._compute.fill(images[i : i + 1], range(height, high), range(wide), level)
            self._compute.fill(images[i : i + 1], range(height), range(width, wide), level)

    def _mark(self, phase: str) -> None:
        self._marks.append((phase, cuda.Event(self._compute, timed=True)))

    def _new_slot(self) -> "_Slot":
        models = () if self._counting else self.runners
        logits = {model: (self._rows, self.widths[model[0]]) for model in models}
        staged = self._rows if any(condition.is_own for condition in self.generated) else 1
        return _Slot(
            cuda.empty(
                (self._rows if self.generated or self._pads else 1, *self._frame.shape), np.uint8
            ),
            {model: cuda.empty(shape, np.float32) for model, shape in logits.items()},
            {model: cuda.pinned(shape, np.float32) for model, shape in logits.items()},
            cuda.pinned((staged, *self._frame.shape), np.uint8),
        )

    def _read_back(self) -> "_Queued":
        slot, count, stream = self._slot, len(self._shard.pixels), cuda.stream("read-back")
        logits = {model: slot.host_logits[model][:count] for model in self._read_out}
        result = self._result(logits)
        stream.follow(self._compute)
        for model, target in logits.items():
            stream.copy(target, slot.logits[model][:count])
        return result, cuda.Event(stream), self._marks


@dataclass(frozen=True)
class _Slot:
    """Room for one step's corrupted images, and for its results on the device and on the host."""

    corrupted: DeviceArray
    logits: dict[ModelId, DeviceArray]
    host_logits: dict[ModelId, np.ndarray]
    host_corrupted: np.ndarray


_Queued = tuple[Result, cuda.Event, list[tuple[str, cuda.Event]]]
"""A result in a slot's arrays, the event after which they are filled, and the points on the
compute stream at which each phase ended."""


def batches(count: int, size: int) -> list[slice]:
    return [slice(i, min(i + size, count)) for i in range(0, count, size)]
