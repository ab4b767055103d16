"""The sweep's one loop: read, corrupt, run, score, write."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from ensdiv.conditions import CLEAN
from ensdiv.console import say
from ensdiv.data.feed import feed
from ensdiv.device.cpu import cores
from ensdiv.errors import UserError
from ensdiv.records import RunInfo
from ensdiv.runners import ModelId
from ensdiv.sweep.clock import Clock
from ensdiv.sweep.reuse import Reuse, Stored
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
    """Add each variant's table of scores to a result, and drop the logits that are not kept.

    A step that reuses units is left to `store`, as a worker may not see the run's folder.
    """
    run, step = sweep.run, result.step
    if result.counts:
        span = run.shards[step.shard]
        tables = {v: counter.table(counts, span) for v, (counter, counts) in result.counts.items()}
        return replace(result, counts={}, tables=tables)
    if result.tables or result.partial or step.reuse:
        return result
    tables = _tables(sweep, step.shard, step.to_score(sweep), result.logits)
    kept = {model: logits[: run.kept(step.shard)] for model, logits in result.logits.items()}
    return replace(result, logits=kept, tables=tables)


def _tables(
    sweep: Sweep, shard: int, infos: Mapping[str, RunInfo], outputs: Mapping[ModelId, np.ndarray]
) -> dict[str, np.ndarray]:
    """Score the subjects that each variant's info has."""
    labels = sweep.run.images.targets[sweep.run.shards[shard]]
    threads = max(1, cores() // 2)  # The other half is left to the decoders.
    count = max(1, min(threads, len(labels) // LEAST_PIECE))
    pieces = [slice(*ends) for ends in pairwise(len(labels) * i // count for i in range(count + 1))]

    def table(variant: str, rows: slice) -> np.ndarray:
        info = infos[variant]
        models = (model for model in sweep.models([variant]) if model[0] in info.members)
        return sweep.task.scores.score(info, [outputs[m][rows] for m in models], labels[rows])

    with ThreadPoolExecutor(threads, thread_name_prefix="score") as pool:
        parts = {v: [pool.submit(table, v, rows) for rows in pieces] for v in infos}
    return {v: np.concatenate([part.result() for part in parts[v]], axis=2) for v in parts}


def _with_stored(sweep: Sweep, result: Result, reuse: Reuse) -> tuple[Result, dict[str, Any]]:
    """The result with every model's kept logits, and each variant's scores."""
    run, step = sweep.run, result.step
    stored = Stored(sweep, reuse, step.condition, step.shard)
    outputs = stored.outputs(result.logits)
    infos = step.to_score(sweep)
    tables = result.tables or _tables(sweep, step.shard, infos, outputs)
    new = {variant: run.kind.from_table(table) for variant, table in tables.items()}
    subjects = {variant: info.subjects for variant, info in infos.items()}
    scores = {v: stored.scores(v, subjects.get(v, ()), new.get(v)) for v in step.variants}
    kept = {model: logits[: run.kept(step.shard)] for model, logits in outputs.items()}
    checksum = result.checksum if reuse.starts else stored.checksum
    return replace(result, logits=kept, checksum=checksum), scores


def store(sweep: Sweep, result: Result) -> None:
    """Write a step as one unit for each variant."""
    run, shard, condition = sweep.run, result.step.shard, result.step.condition
    if result.step.reuse:
        result, scored = _with_stored(sweep, result, result.step.reuse)
    else:
        scored = {v: run.kind.from_table(table) for v, table in (result.tables or {}).items()}
    for variant, scores in scored.items():
        models = sweep.models([variant])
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
