"""`--dry-run`: estimate the time and the disk space that a sweep needs, from a short trial."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from ensdiv.conditions import CLEAN, Condition
from ensdiv.records import Run
from ensdiv.runners import ModelId
from ensdiv.sweep.clock import Clock
from ensdiv.sweep.compute import disk_needed
from ensdiv.sweep.reuse import Reuse
from ensdiv.sweep.setup import Sweep
from ensdiv.sweep.work import Item, Step, bundles, images_in, pending, steps_of
from ensdiv.sweep.worker import Host, worker_for

SAMPLED_CONDITIONS = 4


def forecast(host: Host, sweep: Sweep, items: Sequence[Item]) -> str:
    """The estimate, in words. Steps are timed by the models that they run, as costs differ."""
    steps = steps_of(items)
    if not steps:
        return "Dry run: nothing is left to do."
    seconds = 0.0
    kinds: dict[tuple[tuple[str, ...], tuple[ModelId, ...]], list[Step]] = defaultdict(list)
    for step in steps:
        if models := tuple(step.starts(sweep)):
            kinds[step.variants, models].append(step)
    for (variants, models), alike in kinds.items():
        # Clean photos are the slowest to decode, and stand for the others only where none is left.
        left = list(dict.fromkeys(s.condition for s in alike if s.condition != CLEAN)) or [CLEAN]
        sample = left[:: -(-len(left) // SAMPLED_CONDITIONS)]
        seconds += images_in(sweep.run, alike) * host.call(
            seconds_an_image, sweep, variants, models, sample
        )
    needed, free = disk_needed(sweep.run, steps)
    return (
        f"Dry run: {images_in(sweep.run, steps):,} images are left. They would take about "
        f"{timedelta(seconds=round(seconds / host.devices))}, and {needed / 1e6:,.1f} MB of the "
        f"{free / 1e6:,.0f} MB that are free."
        + (" That does not fit: lower --keep-logits." if needed > free else "")
    )


def seconds_an_image(
    sweep: Sweep,
    variants: Sequence[str],
    models: Sequence[ModelId],
    conditions: Sequence[Condition],
) -> float:
    setup, info = sweep.setup, sweep.run.info
    count = min(len(sweep.run.images), setup.batch * (16 if setup.backend.gpu else 2))
    inputs = sweep.inputs.arranged(range(count))
    executions = {name: info.variants[name] for name in variants}
    info = replace(info, conditions=tuple(conditions), variants=executions)
    with TemporaryDirectory() as empty:
        run = Run(Path(empty), info, inputs.images)
        items = list(pending(run, inputs))
    if len(models) < len(sweep.models(variants)):
        only_those = Reuse({}, dict.fromkeys(models, 0))
        items = [
            replace(item, steps=tuple(replace(step, reuse=only_those) for step in item.steps))
            for item in items
        ]
    worker = worker_for(Sweep(setup, inputs, run))
    for timed in (next(bundles(items, 1)), items):  # The first pass loads and warms up.
        start = perf_counter()
        worker.work(timed, lambda result: None, Clock())
    return (perf_counter() - start) / images_in(run, steps_of(items))
