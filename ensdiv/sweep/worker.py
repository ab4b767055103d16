"""Runs a sweep's items on one device, with smaller batches or fewer models if memory runs out."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Protocol

from ensdiv.console import say
from ensdiv.device import cuda
from ensdiv.runners import ModelId, Runner
from ensdiv.runners.joined import Chain
from ensdiv.runners.reduced import reduced
from ensdiv.sweep.clock import Clock
from ensdiv.sweep.loop import Write, loop, score
from ensdiv.sweep.setup import Sweep
from ensdiv.sweep.shipped import ShippedSetup
from ensdiv.sweep.shipped_stages import shipped_stages
from ensdiv.sweep.stages import CpuStages, GpuStages, Result
from ensdiv.sweep.work import Item, Step, bundles, calls_in, only, steps_of

SMALL_BATCH = 8
"""Below this a GPU is so poorly used that giving the models turns costs less."""

HELD_BYTES = 1 << 30
"""The most bytes of logits that wait on the host while the other models take their turns."""


class Worker:
    def __init__(self, sweep: Sweep) -> None:
        self.sweep, self._batch, self._turns = sweep, sweep.setup.batch, 1
        self._runners: dict[ModelId, Runner] = {}
        self._weights_fit, manifest = True, sweep.setup.manifest
        self._reductions = sweep.task.scores.reductions(manifest, sweep.run.images)
        self._widths = manifest.widths | {m: p.result.size for m, p in self._reductions.items()}

    def work(self, items: Sequence[Item], write: Write, clock: Clock) -> None:
        done: set[Step] = set()

        def write_once(result: Result) -> None:
            write(result)
            done.add(result.step)

        while left := only(items, lambda step: step not in done):
            models = list(calls_in(self.sweep, steps_of(left)))
            attempt = self._together if self._turns == 1 else self._in_turns
            try:
                attempt(models, left, write_once, clock)
            except cuda.OutOfMemory:
                self._back_off(len(models))

    def _together(
        self, models: list[ModelId], items: Sequence[Item], write: Write, clock: Clock
    ) -> None:
        if not self._runners.keys() >= set(models):
            with clock("loading"):
                self._load(models)
        kind = GpuStages if self.sweep.setup.backend.gpu else CpuStages
        runners = {model: self._runners[model] for model in models}
        generated = {step.condition for step in steps_of(items) if step.generated}
        stages = kind(
            self.sweep, runners, self._widths, self._batch, clock, generated, self._turns > 1
        )
        loop(self.sweep, items, stages, write)

    def _in_turns(
        self, models: list[ModelId], items: Sequence[Item], write: Write, clock: Clock
    ) -> None:
        """Load a few models at a time, and run each few on as many steps as `HELD_BYTES` allows."""
        sweep, size, count = self.sweep, len(models), min(self._turns, len(models))
        turns = [models[i * size // count : (i + 1) * size // count] for i in range(count)]
        step_bytes = 4 * size * sweep.run.info.shard_size * max(self._widths.values())
        for bundle in bundles(items, max(1, HELD_BYTES // step_bytes)):
            held: list[Result] = []
            for turn in turns:
                self._together(turn, bundle, held.append, Clock(seconds=clock.seconds))
            turns.reverse()  # The last is still loaded.
            logits: dict[Step, dict] = defaultdict(dict)
            for part in held:
                logits[part.step] |= part.logits
            for step, part in {part.step: part for part in held}.items():
                clock.advance(len(part.checksum))
                with clock("finishing"):
                    with clock("scoring"):
                        whole = score(sweep, replace(part, logits=logits[step], partial=False))
                    write(whole)

    def _load(self, models: list[ModelId]) -> None:
        setup, self._runners, self._weights_fit = self.sweep.setup, {}, False
        if setup.backend.gpu:
            cuda.release()
        loaded = setup.backend.load(setup.folder, setup.manifest, models)
        self._weights_fit = True
        runners = setup.backend.runners(loaded, self._batch, setup.manifest.widths)
        self._runners = {
            model: reduced(runner, self._reductions.get(model[0]))
            for model, runner in runners.items()
        }

    def _back_off(self, models: int) -> None:
        setup, self._runners = self.sweep.setup, {}
        may_halve = self._weights_fit and setup.largest_batch is not None
        if may_halve and self._batch > (SMALL_BATCH if self._turns < models else 1):
            self._batch //= 2
        elif self._turns < models:
            self._batch, self._turns = setup.batch, min(2 * self._turns, models)
        else:
            raise cuda.OutOfMemory(
                f"The GPU is out of memory, even for one member at a time at batch {self._batch}. "
                "Free it of other programs, lower --batch, or use smaller members. What is "
                "finished is kept."
            ) from None
        turns = f", with the models in {self._turns} turns" if self._turns > 1 else ""
        say(f"The GPU ran out of memory. Going on at batch {self._batch}{turns}.")


class ShipmentWorker:
    """A shipment is one model, so it has no turns, and it keeps its batch size."""

    def __init__(self, sweep: Sweep, setup: ShippedSetup) -> None:
        self.sweep, self._setup = sweep, setup
        self._chain: Chain | None = None

    def work(self, items: Sequence[Item], write: Write, clock: Clock) -> None:
        if not self._chain:
            with clock("loading"):
                self._chain = self._setup.load()
        generated = {step.condition for step in steps_of(items) if step.generated}
        stages = shipped_stages(self.sweep, self._setup, self._chain, clock, generated)
        loop(self.sweep, items, stages, write)


def worker_for(sweep: Sweep) -> Worker | ShipmentWorker:
    setup = sweep.setup
    return ShipmentWorker(sweep, setup) if isinstance(setup, ShippedSetup) else Worker(sweep)


class Host(Protocol):
    """Where the workers are: in this process, or on a cluster."""

    @property
    def devices(self) -> int: ...

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Run a function where a device is."""

    def work(self, sweep: Sweep, items: Sequence[Item], write: Write, clock: Clock) -> None:
        """The members stay loaded for as long as `sweep` is the same object."""


class ThisProcess:
    devices = 1
    _worker: Worker | ShipmentWorker | None = None

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        self._worker = None  # The function may need the device's memory.
        return function(*arguments)

    def work(self, sweep: Sweep, items: Sequence[Item], write: Write, clock: Clock) -> None:
        if self._worker is None or self._worker.sweep is not sweep:
            self._worker = worker_for(sweep)
        self._worker.work(items, write, clock)
