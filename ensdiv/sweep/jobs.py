"""What is left to do, arranged so that each file is decoded once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path

from ensdiv.conditions import CLEAN, Condition
from ensdiv.data.decode import decode_cropped, decode_photo
from ensdiv.data.feed import Decoder
from ensdiv.data.files import File, Unreadable, read_ahead, stamp
from ensdiv.data.imagenet_c import find_files
from ensdiv.data.screen import OPENED, screen_cropped, screen_photos
from ensdiv.records import Run
from ensdiv.storage import digest
from ensdiv.sweep.inputs import Inputs


@dataclass(frozen=True)
class Step:
    """One condition of one shard, for the variants that lack it."""

    condition: Condition
    variants: tuple[str, ...]
    generated: bool


@dataclass(frozen=True)
class Task:
    """One shard of one set of files, and all that is derived from it. It holds no list of files."""

    shard: int
    folder: Path | None
    """A condition's folder in ImageNet-C, or None for the clean photos."""
    steps: tuple[Step, ...]
    stamp: str


@dataclass(frozen=True)
class Job:
    task: Task
    paths: Sequence[File]
    decoder: Decoder


def pending(run: Run, inputs: Inputs) -> list[Task]:
    """The units that are missing, stale or damaged. Absent and cut files are found here, early."""
    folders = {c: inputs.folders[c] for c in run.info.conditions if c in inputs.folders}
    tasks: list[Task] = []
    if from_photos := [c for c in run.info.conditions if c not in folders]:
        for task, files, _ in _lacking(run, None, inputs.files(None), from_photos):
            screen_photos(files)
            tasks.append(task)
    listings = find_files(folders.values(), inputs.photos)
    for (condition, folder), listing in zip(folders.items(), listings, strict=True):
        inputs.remember(folder, listing)
        opened = OPENED // len(inputs.folders)
        for task, files, sizes in _lacking(run, folder, listing, [condition]):
            screen_cropped(files, sizes, opened)
            opened -= len(files)
            tasks.append(task)
    return tasks


def jobs(run: Run, inputs: Inputs, tasks: Sequence[Task]) -> Iterator[Job]:
    """Tasks with their files. A compressed folder is inflated while the one before it is swept."""
    groups = [list(group) for _, group in groupby(tasks, lambda task: task.folder)]
    for turn, group in enumerate(groups):
        folder = group[0].folder
        files = inputs.files(folder)
        decoder = decode_cropped if folder else partial(decode_photo, crop=inputs.crop)
        for task in group:
            yield Job(task, files[run.shards[task.shard]], decoder)
            if task is group[0] and turn + 1 < len(groups):
                read_ahead(inputs.files(groups[turn + 1][0].folder))


def _lacking(
    run: Run, folder: Path | None, files: Sequence[File], conditions: Sequence[Condition]
) -> Iterator[tuple[Task, Sequence[File], list[int]]]:
    """Each task of one set of files, with its own files and their sizes."""
    for shard, span in enumerate(run.shards):
        try:
            stamps = list(map(stamp, files[span]))
        except Unreadable as error:
            raise error.with_way_out() from error
        state, steps = digest(stamps), []
        for condition in conditions:
            lacking = [v for v in run.info.variants if not run.is_done(v, condition, shard, state)]
            if lacking:
                steps.append(Step(condition, tuple(lacking), not folder and condition != CLEAN))
        if steps:
            yield Task(shard, folder, tuple(steps), state), files[span], [s[0] for s in stamps]
