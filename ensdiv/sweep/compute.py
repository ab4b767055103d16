"""Have a host compute some items, store the results, and report progress and speed."""

import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from time import perf_counter

import numpy as np

from ensdiv.console import progress, say
from ensdiv.records import Run
from ensdiv.sweep import tuning
from ensdiv.sweep.clock import Clock
from ensdiv.sweep.loop import store
from ensdiv.sweep.setup import Sweep
from ensdiv.sweep.stages import Result
from ensdiv.sweep.work import Item, Step, bundles, calls_in, images_in, only, steps_of
from ensdiv.sweep.worker import Host
from ensdiv.tasks import task_of

CHECKED_AFTER = 8
"""The batch size's trial is checked against real speed after one part in this many of the work."""

FILE_BYTES = 4096
"""About what a file takes besides its rows."""


def compute(
    host: Host, sweep: Sweep, items: Sequence[Item], check: Callable[[], None] = lambda: None
) -> Sweep:
    """Compute and store these items. `check` is called as images finish, and may raise.

    Returns the sweep with the batch size that it ended on.
    """
    steps = steps_of(items)
    if not steps:
        return sweep
    sweep.run.discard_conclusions()
    needed, free = disk_needed(sweep.run, steps)
    if needed > free:
        say(
            f"Warning: this needs about {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free. "
            "Make room, or lower --keep-logits."
        )
    calls = calls_in(sweep, steps)
    _say_what_is_spared(sweep, steps, calls.total())
    for item in only(items, lambda step: not step.starts(sweep)):  # These need no image.
        for step in item.steps:
            store(sweep, Result(step, str(item.stamp), np.empty(0, "u4"), {}))
    items = only(items, lambda step: bool(step.starts(sweep)))
    steps = steps_of(items)
    if not steps:
        return sweep
    total, start = images_in(sweep.run, steps), perf_counter()
    with progress(total, "Sweeping") as count:

        def advance(images: int) -> None:
            check()
            count(images)

        def write(result: Result) -> None:
            with clock("writing"):
                store(sweep, result)

        clock = Clock(advance)
        if trial := tuning.worth_checking(sweep, steps):
            first = next(bundles(items, -(-len(steps) // CHECKED_AFTER)))
            host.work(sweep, first, write, clock)
            done = set(steps_of(first))
            items = only(items, lambda step: step not in done)
            if items and trial.misled(
                sweep, steps_of(first), clock.seconds["members"] * host.devices
            ):
                say("The members' speed is far from the trial's, so batch sizes are timed again.")
                with clock("loading"):
                    sweep = tuning.tuned(host.call, sweep, again=True)
        host.work(sweep, items, write, clock)
    loading = clock.seconds["loading"]
    seconds = perf_counter() - start - loading
    models = len(calls)
    say(
        f"Swept {total:,} images in {seconds:,.1f} s: {total / seconds:,.1f} images/s, through "
        f"{models} model{'s' if models > 1 else ''} that took {loading:,.1f} s to load."
    )
    say(clock.describe(seconds))
    return sweep


def _say_what_is_spared(sweep: Sweep, steps: Sequence[Step], calls: int) -> None:
    if not any(step.reuse for step in steps):
        return
    whole = calls_in(sweep, (replace(step, reuse=None) for step in steps)).total()
    say(f"Stored results of unchanged members spare {1 - calls / whole:.0%} of the members' runs.")
    again = (m for s in steps if s.reuse for m in s.reuse.starts if s.reuse.holds(sweep, m))
    if members := ", ".join(dict.fromkeys(member for member, _ in again)):
        way = " With --keep-logits all, a run stores them all."
        say(
            f"New ensembles need outputs of {members} that are not stored, so those are computed "
            f"again.{way if sweep.task.scores.keeps_outputs else ''}"
        )


def disk_needed(run: Run, steps: Iterable[Step]) -> tuple[int, int]:
    """About how many bytes these steps will store, and how many are free."""
    info, needed, row = run.info, 0, task_of(run.info).scores.row_bytes
    for step in steps:
        kept = run.kept(step.shard)
        records = images_in(run, [step]) * len(info.subjects) * row + FILE_BYTES
        logits = kept * len(info.members) * (info.classes or 0) * 4 + FILE_BYTES if kept else 0
        needed += (records + logits) * len(step.variants)
    folder = run.folder.resolve()
    return needed, shutil.disk_usage(next(f for f in (folder, *folder.parents) if f.exists())).free
