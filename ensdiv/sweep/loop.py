"""The sweep's one loop: read, corrupt, run, score, write."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import pairwise

import numpy as np

from ensdiv.conditions import CLEAN
from ensdiv.console import say
from ensdiv.data.feed import feed
from ensdiv.device.cpu import cores
from ensdiv.errors import UserError
from ensdiv.sweep.clock import Clock
from ensdiv.sweep.setup import Sweep
from ensdiv.sweep.stages import Result, Stages, batches
from ensdiv.sweep.work import Item, readings

Write = Callable[[Result], None]

IN_HAND = 3
"""Results that are being finished at a time: one is scored while others wait for the disk."""

LEAST_PIECE = 8
"""The fewest images that are worth a thread of their own when a shard is scored."""


def loop(sweep: Sweep, items: Iterable[Item], stages: Stages, write: Write) -> None:
    """Run the items. Other threads decode ahead, and score and write behind, so none waits."""
    clock = stages.clock
    shards = feed(readings(sweep.run, sweep.inputs, items), stages.buffers, sweep.threads)

    def score_and_write(result: Result) -> None:
        with clock("scoring"):
            result = score(sweep, result)
        write(result)

    with closing(stages), closing(shards), in_background(score_and_write, clock) as finish:
        while True:
            with clock("checking"):
                shard = next(shards, None)
            if shard is None:
                break
            for step in shard.files.steps:
                stages.begin(shard, step)
                for rows in batches(len(shard.pixels), stages.block):
                    images = stages.read(rows)
                    if step.generated:
                        images = stages.corrupt(images, rows)
                    stages.run(images, rows)
                finish(stages.end())
        finish(stages.drain())


def score(sweep: Sweep, result: Result) -> Result:
    """Add each variant's table of scores to a result, and drop the logits that are not kept."""
    if result.tables or result.partial:
        return result
    run, step = sweep.run, result.step
    labels = run.images.targets[run.shards[step.shard]]
    threads = max(1, cores() // 2)  # The other half is left to the decoders.
    count = max(1, min(threads, len(labels) // LEAST_PIECE))
    pieces = [slice(*ends) for ends in pairwise(len(labels) * i // count for i in range(count + 1))]

    def table(variant: str, rows: slice) -> np.ndarray:
        logits = [result.logits[model][rows] for model in sweep.models([variant])]
        return sweep.task.scores.score(run.info_of(variant), logits, labels[rows])

    with ThreadPoolExecutor(threads, thread_name_prefix="score") as pool:
        parts = {v: [pool.submit(table, v, rows) for rows in pieces] for v in step.variants}
    tables = {v: np.concatenate([part.result() for part in parts[v]], axis=2) for v in parts}
    kept = {model: logits[: run.kept(step.shard)] for model, logits in result.logits.items()}
    return replace(result, logits=kept, tables=tables)


def store(sweep: Sweep, result: Result) -> None:
    """Write a scored step as one unit for each variant."""
    run, shard, condition = sweep.run, result.step.shard, result.step.condition
    for variant, table in (result.tables or {}).items():
        models, scores = sweep.models([variant]), run.kind.from_table(table)
        broken = np.argwhere(scores.broken()[: len(models)])
        if len(broken):
            (member, precision), image = models[broken[0, 0]], broken[0, 1]
            what = sweep.task.scores.outputs
            raise UserError(
                f"{member} in {precision} gave {what} that are not finite, on "
                f"{run.images.ids[run.shards[shard]][image]} in {condition}. Below fp32 that is an "
                "overflow: export again with such photos in --calib, or use a wider precision for "
                "it."
            )
        kept = np.stack([result.logits[model] for model in models]) if run.kept(shard) else None
        run.write(variant, condition, shard, scores, result.checksum, kept, result.stamp)
        first = (variant, condition, shard) == (run.info.reference, CLEAN, 0)
        doubt = sweep.task.scores.doubt(run, variant, [CLEAN]) if first else None
        if doubt:
            say(f"Warning: {doubt}")


@contextmanager
def in_background(write: Write, clock: Clock) -> Iterator[Callable[[Iterable[Result]], None]]:
    """Yield a function that writes results on other threads. Ctrl-C still writes those queued.

    The queue is short, so memory stays flat.
    """
    waiting: deque[Future[None]] = deque()

    def hand_over(results: Iterable[Result]) -> None:
        for result in results:
            with clock("finishing"):
                while waiting and (len(waiting) == IN_HAND or waiting[0].done()):
                    waiting.popleft().result()
            waiting.append(threads.submit(write, result))

    with ThreadPoolExecutor(IN_HAND, thread_name_prefix="write") as threads:
        yield hand_over
        with clock("finishing"):
            for future in waiting:
                future.result()
