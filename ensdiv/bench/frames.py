"""One frame at a time through a member or an ensemble: from pixels on the host to its answer."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

from ensdiv.device import cuda
from ensdiv.native import cpu, gpu
from ensdiv.records.combiner import Combiner, mean_softmax
from ensdiv.runners import CudaRunner, Runner
from ensdiv.tasks.parts import Joining


class OnCpu:
    """Runs members on one uint8[1, height, width, 3] image, and returns float32[member, class].

    With a `joining`, it returns what that makes of their outputs.
    """

    def __init__(
        self, runners: Sequence[Runner], classes: int, concurrent: bool, joining: Joining | None
    ) -> None:
        self._runners, self._logits = runners, np.empty((len(runners), classes), np.float32)
        self._joining, self._rows = joining, list(self._logits[:, None])
        if joining:
            self._rows = [np.empty((1, row.size), np.float32) for row in joining.program.inputs[1:]]
        self._map = ThreadPoolExecutor(len(runners)).map if concurrent else map
        self.device_seconds: list[float] = []

    def __call__(self, image: np.ndarray) -> np.ndarray:
        list(self._map(lambda runner, out: runner(image, out), self._runners, self._rows))
        if self._joining:
            return cpu.run(self._joining.program, [self._joining.target, *self._rows])
        return self._logits


class OnGpu:
    """As `OnCpu`, on a GPU, where each runner has a stream and activation memory of its own.

    A call is timed, so it only records events that were made beforehand.
    """

    def __init__(
        self, runners: Sequence[CudaRunner], classes: int, concurrent: bool, joining: Joining | None
    ) -> None:
        self._runners, self._concurrent = runners, concurrent
        self._logits = cuda.pinned((len(runners), classes), np.float32)
        self._outputs, main = [runner.logits for runner in runners], runners[0].stream
        self._join: Callable[[], None] = lambda: None
        if joining:
            program, kernels = joining.program, gpu.kernels_on(0)
            inputs = [cuda.uploaded(joining.target), *self._outputs]
            self._logits = cuda.pinned((1, program.result.size), program.result.dtype)
            self._outputs = [cuda.empty(self._logits.shape, program.result.dtype)]
            scratch = cuda.empty((gpu.scratch_bytes(program, 1),), np.uint8)
            # The graph has only addresses. This keeps what is at them alive.
            self._launch = partial(kernels.run, program, inputs, self._outputs[0], scratch, main)
            self._join = main.capture(self._launch)
        self._rows = list(self._logits[:, None])
        self._start, self._end, self._copied = (cuda.Event(main, timed=True) for _ in range(3))
        self._handover = cuda.Event(main)
        self.device_seconds: list[float] = []
        """The time of each call on the device, between two CUDA events."""

    def __call__(self, image: np.ndarray) -> np.ndarray:
        first, *others = self._runners
        main = first.stream
        main.copy(first.images, image)
        for runner in others:
            main.copy(runner.images, first.images)
        self._start.record(main)
        before = main
        if self._concurrent:
            for runner in others:
                runner.stream.wait(self._start)
        for runner in self._runners:
            if not self._concurrent:
                self._follow(runner.stream, before)
            runner.replay()
            before = runner.stream
        for runner in others:
            self._follow(main, runner.stream)
        self._join()
        self._end.record(main)
        for row, output in zip(self._rows, self._outputs, strict=True):
            main.copy(row, output)
        self._copied.record(main)
        self._copied.synchronize()
        self.device_seconds.append(self._end.seconds_since(self._start))
        return self._logits

    def _follow(self, stream: cuda.Stream, other: cuda.Stream) -> None:
        if stream != other:
            self._handover.record(other)
            stream.wait(self._handover)


class Frames:
    """Each call answers the next of `images`, as the ensemble's combiner does in a sweep."""

    def __init__(
        self,
        runners: Mapping[str, Runner],
        combiner: Combiner,
        concurrent: bool,
        images: np.ndarray,
        classes: int,
        answer: Callable[[np.ndarray], Any] | None = None,
        joining: Joining | None = None,
    ) -> None:
        """`runners` are by member. `answer` takes the combiner's place, on all their outputs."""
        self._combiner, self._answer = combiner, answer
        order = sorted(runners, key=lambda member: member != combiner.first)
        stages = [order] if combiner.first is None else [order[:1], order[1:]]
        kind: type = OnGpu if isinstance(runners[order[0]], CudaRunner) else OnCpu
        self._stages: list[OnCpu | OnGpu] = [
            kind([runners[member] for member in stage], classes, concurrent, joining)
            for stage in stages
        ]
        self._temperatures = combiner.temperatures_of(order)
        self._shares = combiner.shares_of(order)
        self._images = cycle(images[:, None])
        self.device_seconds: list[float] = []
        self.escalated: list[bool] = []

    def __call__(self) -> Any:
        image, (first, *others) = next(self._images), self._stages
        logits = first(image)
        if others:
            sure = self._combiner.answers_alone(logits)[0]
            self.escalated.append(not sure)
            logits = logits if sure else np.vstack([logits, others[0](image)])
        if spent := [s.device_seconds.pop() for s in self._stages if s.device_seconds]:
            self.device_seconds.append(sum(spent))
        if self._answer:
            return self._answer(logits)
        if len(logits) == 1:
            return int(logits.argmax())
        return int(mean_softmax(logits, self._temperatures, self._shares).argmax())
