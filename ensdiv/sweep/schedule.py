"""Divide a sweep's tasks: into rounds, among the jobs of an array, and into bundles."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ensdiv.conditions import Condition
from ensdiv.errors import UserError
from ensdiv.records import Run
from ensdiv.sweep.jobs import Step, Task

MOST_JOBS = 10_000


def steps_of(tasks: Iterable[Task]) -> list[Step]:
    return [step for task in tasks for step in task.steps]


def images_in(run: Run, tasks: Iterable[Task]) -> int:
    spans = ((run.shards[task.shard], len(task.steps)) for task in tasks)
    return sum((span.stop - span.start) * steps for span, steps in spans)


def only(tasks: Iterable[Task], keep: Callable[[int, Condition], bool]) -> list[Task]:
    """The steps whose shard and condition `keep` accepts."""
    narrowed = (
        replace(task, steps=tuple(s for s in task.steps if keep(task.shard, s.condition)))
        for task in tasks
    )
    return [task for task in narrowed if task.steps]


def split(
    run: Run, tasks: Sequence[Task], images: Mapping[Condition, int]
) -> tuple[list[Task], list[Task]]:
    """The steps that hold any of the first `images` of each condition, and the rest."""

    def early(shard: int, condition: Condition) -> bool:
        return run.shards[shard].start < images.get(condition, 0)

    return only(tasks, early), only(tasks, lambda *step: not early(*step))


def bundles(tasks: Iterable[Task], size: int) -> Iterator[list[Task]]:
    """The same steps in order, `size` at a time. A task that is cut is decoded once a part."""
    bundle: list[Task] = []
    room = size
    for task in tasks:
        steps = task.steps
        while steps:
            bundle.append(replace(task, steps=steps[:room]))
            steps, room = steps[room:], room - len(bundle[-1].steps)
            if not room:
                yield bundle
                bundle, room = [], size
    if bundle:
        yield bundle


@dataclass(frozen=True)
class Share:
    """One job's part of a sweep. It does not depend on what is finished, nor on the other jobs."""

    index: int
    count: int

    @classmethod
    def parse(cls, text: str) -> "Share":
        """`n/n` is `0/n`, so an array may count from 0 or from 1."""
        found = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
        index, count = map(int, found.groups()) if found else (0, 0)
        if not (1 <= count <= MOST_JOBS and index <= count):
            raise UserError(
                f"--shard is {text!r}. Write i/n, as in 3/8, with n up to {MOST_JOBS:,} and i "
                "from 1 to n, or from 0 to n - 1."
            )
        return cls(index % count, count)

    def of(self, run: Run) -> Sequence[tuple[int, Condition]]:
        """A stretch of the (shard, condition) pairs, so that a job lists few folders."""
        pairs = [(shard, c) for c in run.info.conditions for shard in range(len(run.shards))]
        start, stop = (i * len(pairs) // self.count for i in (self.index, self.index + 1))
        return pairs[start:stop]
