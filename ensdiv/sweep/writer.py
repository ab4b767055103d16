"""Check and store results on a thread of their own, so that the members never wait for the disk."""

from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from ensdiv.compare.sanity import near_chance
from ensdiv.conditions import CLEAN
from ensdiv.console import say
from ensdiv.errors import UserError
from ensdiv.records import Run, Scores
from ensdiv.records.scores import score_table
from ensdiv.sweep.clock import Clock
from ensdiv.sweep.work import Result, Variants


def write_all(run: Run, variants: Variants, results: Iterable[Result], clock: Clock) -> None:
    """At most one result waits, so memory stays flat. On Ctrl-C that one is still stored."""
    with ThreadPoolExecutor(1, thread_name_prefix="write") as writer:
        before: Future[None] | None = None
        for result in results:
            with clock("writing"):
                if before:
                    before.result()
            before = writer.submit(_write, run, variants, result)
        with clock("writing"):
            if before:
                before.result()


def scored(run: Run, variants: Variants, result: Result) -> Result:
    """With its tables, and no more logits than are kept."""
    if result.tables:
        return result
    shard, info = result.task.shard, run.info
    labels, tables = run.images.labels[run.shards[shard]], {}
    for name in result.step.variants:
        logits = [result.logits[key] for key in variants[name]]
        with np.errstate(invalid="ignore"):
            tables[name] = score_table(logits, labels, info.groups, np, info.mixing)
    kept = {key: logits[: run.kept(shard)] for key, logits in result.logits.items()}
    return replace(result, logits=kept, tables=tables)


def _write(run: Run, variants: Variants, result: Result) -> None:
    result = scored(run, variants, result)
    task, condition = result.task, result.step.condition
    for variant, table in (result.tables or {}).items():
        keys = variants[variant]
        if len(broken := np.argwhere(np.isnan(table[: len(keys), 1]))):
            (member, precision), image = keys[broken[0, 0]], broken[0, 1]
            raise UserError(
                f"{member} in {precision} gave logits that are not finite, on "
                f"{run.images.ids[run.shards[task.shard]][image]} in {condition}. Below fp32 that "
                "is an overflow: export again with such photos in --calib, or use a wider "
                "precision for it."
            )
        kept = np.stack([result.logits[key] for key in keys])
        scores = Scores.from_table(table)
        run.write(variant, condition, task.shard, scores, result.checksum, kept, task.stamp)
        if (variant, condition, task.shard) == ("fp32", CLEAN, 0) and (doubt := near_chance(run)):
            say(f"Warning: {doubt}")
