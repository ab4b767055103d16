"""Check and store results on a thread of their own, so that the members never wait for the disk."""

from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from ensdiv.errors import UserError
from ensdiv.records import Scores
from ensdiv.records.scores import score_table
from ensdiv.sweep.work import Result, Work


def write_all(work: Work, results: Iterable[Result]) -> None:
    """At most one result waits, so memory stays flat. On Ctrl-C that one is still stored."""
    with ThreadPoolExecutor(1, thread_name_prefix="write") as writer:
        before: Future[None] | None = None
        for result in results:
            if before:
                before.result()
            before = writer.submit(_write, work, result)
        if before:
            before.result()


def _write(work: Work, result: Result) -> None:
    run, shard, condition = work.run, result.task.shard, result.step.condition
    span = run.shards[shard]
    for variant in result.step.variants:
        logits = [result.logits[key] for key in work.variants[variant]]
        if result.tables:
            table = result.tables[variant]
        else:
            with np.errstate(invalid="ignore"):
                table = score_table(logits, run.images.labels[span], run.info.groups)
        if len(broken := np.argwhere(np.isnan(table[: len(logits), 1]))):
            (member, precision), image = work.variants[variant][broken[0, 0]], broken[0, 1]
            raise UserError(
                f"{member} in {precision} gave logits that are not finite, on "
                f"{run.images.ids[span][image]} in {condition}. Below fp32 that is an overflow: "
                "export again with such photos in --calib, or use a wider precision for it."
            )
        kept = np.stack([member[: run.kept(shard)] for member in logits])
        run.write(
            variant,
            condition,
            shard,
            Scores.from_table(table),
            result.checksum,
            kept,
            result.task.stamp,
        )
