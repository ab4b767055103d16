"""Spread a sweep over Dask workers, each with a device of its own.

Workers read the export and the images at the client's paths. They send back their scores, and
only the client writes, so a worker that dies or comes back late can damage nothing.
"""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import islice
from threading import Lock
from typing import Any
from uuid import uuid4

import distributed

from ensdiv.device.cpu import cores
from ensdiv.errors import UserError
from ensdiv.formats.manifest import versions
from ensdiv.runners import choose_backend
from ensdiv.sweep.clock import Clock
from ensdiv.sweep.loop import Write, in_background
from ensdiv.sweep.setup import Setup, Sweep
from ensdiv.sweep.stages import Result
from ensdiv.sweep.work import Item, bundles, steps_of
from ensdiv.sweep.worker import ShipmentWorker, Worker, worker_for

BUNDLE = 8
"""Steps that a worker gets at a time. Its pipeline fills and drains once for each bundle."""

LOOPBACK = "127.0.0.1"
PATIENCE_SECONDS = 60

_device = Lock()
"""A worker may have many threads, and has one device."""


class _Resident(distributed.WorkerPlugin):
    """What a worker keeps between bundles. Dask also gives it to workers that join or restart."""

    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep
        self._worker: Worker | ShipmentWorker | None = None

    def work(self, items: list[Item]) -> tuple[list[Result], dict[str, float]]:
        if self._worker is None:
            _require_alike(self._sweep.setup)
            self._worker = worker_for(self._sweep)
        results: list[Result] = []
        clock = Clock()
        self._worker.work(items, results.append, clock)
        return results, dict(clock.seconds)


@dataclass
class Cluster:
    client: distributed.Client
    decoders: int | None = None
    """Decoding threads for each worker, where the workers share this machine's cores."""
    plugin: str | None = None
    _sweep: Sweep | None = None

    @property
    def devices(self) -> int:
        return max(1, len(self.client.nthreads()))

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Call a function on any one worker, and return its result."""
        return _outcome(self.client.submit(_alone, _Parcel((function, *arguments)), pure=False))

    def work(self, sweep: Sweep, items: Sequence[Item], write: Write, clock: Clock) -> None:
        if sweep is not self._sweep:
            self.release()
            self._sweep, self.plugin = sweep, f"ensdiv-{uuid4()}"
            setup = replace(sweep.setup, workers=sweep.setup.workers or self.decoders)
            self.client.register_plugin(_Resident(replace(sweep, setup=setup)), self.plugin)
        with in_background(write, clock) as finish:
            finish(self._results(items, clock))

    def _results(self, items: Sequence[Item], clock: Clock) -> Iterator[Result]:
        size = min(BUNDLE, -(-len(steps_of(items)) // (4 * self.devices)))
        waiting, running = bundles(items, size), distributed.as_completed(loop=self.client.loop)
        while True:
            # Two bundles a worker: none waits for the client, and results cannot pile up.
            devices = self.devices
            for bundle in islice(waiting, max(0, 2 * devices - running.count())):
                parcel = _Parcel((_work, self.plugin, bundle))
                running.add(self.client.submit(_alone, parcel, pure=False))
            if running.is_empty():
                return
            results, phases = _outcome(next(running))
            for phase, seconds in phases.items():
                clock.seconds[phase] += seconds / devices  # They work side by side.
            for result in results:
                clock.advance(len(result.checksum))
                yield result

    def release(self) -> None:
        if self.plugin:
            self.client.unregister_worker_plugin(self.plugin)
            self.plugin = None


@contextmanager
def connect(devices: Sequence[str], scheduler: str | None) -> Iterator[Cluster]:
    """Start a worker for each of `devices`, a GPU's number or `cpu`, or else join `scheduler`."""
    with ExitStack() as stack:
        place = scheduler or stack.enter_context(_local_cluster(devices))
        try:
            client = distributed.Client(place, set_as_default=False, timeout=PATIENCE_SECONDS / 6)
            stack.enter_context(client).wait_for_workers(len(devices) or 1, PATIENCE_SECONDS)
        except (OSError, ValueError, distributed.TimeoutError) as error:
            raise UserError(
                f"No Dask worker answers at {scheduler or LOOPBACK} ({error}). Start `dask "
                "scheduler`, and one `dask worker` for each GPU."
            ) from error
        cluster = Cluster(client, max(1, cores() // len(devices)) if devices else None)
        try:
            yield cluster
        finally:
            with suppress(OSError):  # The scheduler may be what failed.
                cluster.release()


def _local_cluster(devices: Sequence[str]) -> distributed.SpecCluster:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    allowed = None if visible is None else [name for name in visible.split(",") if name]
    local = {"host": LOOPBACK, "dashboard": False, "dashboard_address": f"{LOOPBACK}:0"}
    workers = {}
    for index, device in enumerate(devices):
        if device != "cpu" and allowed is not None:
            if int(device) >= len(allowed):
                raise UserError(
                    f"There is no GPU {device}: CUDA_VISIBLE_DEVICES leaves {len(allowed)}, "
                    "which --devices counts from 0."
                )
            device = allowed[int(device)]
        options = {
            "env": {"CUDA_VISIBLE_DEVICES": "" if device == "cpu" else device},
            "nthreads": 1,
            "memory_limit": 0,
            "silence_logs": logging.CRITICAL,
        }
        workers[index] = {"cls": distributed.Nanny, "options": local | options}
    scheduler = {"cls": distributed.Scheduler, "options": local | {"port": 0}}
    return distributed.SpecCluster(workers, scheduler, silence_logs=logging.CRITICAL)


class _Parcel:
    """A function and its arguments. Dask would search plain ones for futures, field by field."""

    def __init__(self, call: tuple[Any, ...]) -> None:
        self.call = call


def _alone(parcel: _Parcel) -> Any:
    function, *arguments = parcel.call
    with _device:
        return function(*arguments)


def _work(plugin: str, items: list[Item]) -> tuple[list[Result], dict[str, float]]:
    resident = distributed.get_worker().plugins[plugin]
    assert isinstance(resident, _Resident)
    return resident.work(items)


def _outcome(future: distributed.Future) -> Any:
    try:
        return future.result()
    except (distributed.KilledWorker, distributed.CancelledError) as error:
        raise UserError(
            f"The cluster gave up on a task: {error} Read the workers' logs, and repeat the "
            "command. What is finished is kept."
        ) from error


def _require_alike(setup: Setup) -> None:
    """Raise if this worker's device or versions differ from those that the run states."""
    first = setup.backend
    here = choose_backend(first.name, "cuda" if first.gpu else "cpu")
    ours, theirs = ({"device": b.device} for b in (here, first))
    ours, theirs = ours | versions(), theirs | setup.versions
    if odd := next((name for name in ours | theirs if ours.get(name) != theirs.get(name)), None):
        raise UserError(
            f"The workers differ: {odd} is {ours.get(odd)} on {distributed.get_worker().address}, "
            f"and {theirs.get(odd)} on another. Use one kind of GPU and one environment."
        )
