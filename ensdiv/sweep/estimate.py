"""`--dry-run`: time a small sweep of the same kind, and scale it up."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

from ensdiv.conditions import CLEAN, Condition
from ensdiv.records import Run
from ensdiv.sweep.clock import Clock
from ensdiv.sweep.complete import disk_needed
from ensdiv.sweep.inputs import Inputs
from ensdiv.sweep.jobs import Task, pending
from ensdiv.sweep.schedule import images_in, only, steps_of
from ensdiv.sweep.setup import Setup
from ensdiv.sweep.station import Station
from ensdiv.sweep.writer import scored

SAMPLED_CONDITIONS = 4


@dataclass(frozen=True)
class Estimate:
    images: int
    seconds: float
    bytes: int
    free_bytes: int

    def __str__(self) -> str:
        if not self.images:
            return "Dry run: nothing is left to do."
        lack = " That does not fit: lower --keep-logits." * (self.bytes > self.free_bytes)
        return (
            f"Dry run: {self.images:,} images are left. They would take about "
            f"{timedelta(seconds=round(self.seconds))}, and {self.bytes / 1e6:,.1f} MB of the "
            f"{self.free_bytes / 1e6:,.0f} MB that are free.{lack}"
        )


def estimate(
    setup: Setup,
    run: Run,
    inputs: Inputs,
    tasks: Sequence[Task],
    call: Callable[..., Any],
    devices: int,
) -> Estimate:
    """Steps are timed by the variants that they lack, as some cost far more than others."""
    images: Counter[tuple[str, ...]] = Counter()
    for task in tasks:
        for step in task.steps:
            images[step.variants] += images_in(run, [replace(task, steps=(step,))])
    seconds = 0.0
    for variants, count in images.items():
        left = dict.fromkeys(s.condition for s in steps_of(tasks) if s.variants == variants)
        # Clean photos are the slowest to decode, and stand for the others only where none is left.
        conditions = [condition for condition in left if condition != CLEAN] or [CLEAN]
        sample = conditions[:: -(-len(conditions) // SAMPLED_CONDITIONS)]
        seconds += count * call(seconds_an_image, setup, run, inputs, variants, sample)
    return Estimate(images.total(), seconds / devices, *disk_needed(run, tasks))


def seconds_an_image(
    setup: Setup, run: Run, inputs: Inputs, variants: Sequence[str], conditions: Sequence[Condition]
) -> float:
    count = min(len(run.images), setup.batch * (16 if setup.backend.gpu else 2))
    inputs = inputs.arranged(range(count))
    executions = {name: run.info.variants[name] for name in variants}
    info = replace(run.info, conditions=tuple(conditions), variants=executions)
    with TemporaryDirectory() as empty:
        run = Run(Path(empty), info, inputs.images)
        tasks = pending(run, inputs)
    station = Station(setup, run, inputs)
    for steps in (only(tasks, lambda shard, c: (shard, c) == (0, conditions[0])), tasks):
        start = perf_counter()  # The first pass loads and warms up.
        for result in station.results(steps, lambda images: None, Clock()):
            scored(run, setup.variants, result)
    return (perf_counter() - start) / images_in(run, tasks)
