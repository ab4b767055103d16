"""What is left to do, arranged so that each file is decoded once."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ensdiv.conditions import CLEAN, Condition
from ensdiv.data.decode import decode_cropped, decode_photo
from ensdiv.data.feed import Decoder
from ensdiv.data.imagenet_c import find_files
from ensdiv.data.photos import Photo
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
    paths: Sequence[str]

    @property
    def decoder(self) -> Decoder:
        return decode_cropped if self.task.folder else decode_photo


def pending(run: Run, inputs: Inputs) -> list[Task]:
    """The units that are missing, stale or damaged. Any absent file is found here, early."""
    photos, folders = inputs.photos, inputs.folders
    from_photos = [condition for condition in run.info.conditions if condition not in folders]
    sources = [(None, from_photos)] if from_photos else []
    sources += [(folders[c], [c]) for c in run.info.conditions if c in folders]  # type: ignore[misc]
    tasks = []
    for folder, conditions in sources:
        paths = _paths(photos, folder)
        for shard, span in enumerate(run.shards):
            stamp = digest([(s.st_size, s.st_mtime_ns) for s in map(os.stat, paths[span])])
            steps = []
            for condition in conditions:
                lacking = [
                    v for v in run.info.variants if not run.is_done(v, condition, shard, stamp)
                ]
                if lacking:
                    steps.append(Step(condition, tuple(lacking), not folder and condition != CLEAN))
            if steps:
                tasks.append(Task(shard, folder, tuple(steps), stamp))
    return tasks


def jobs(run: Run, inputs: Inputs, tasks: Sequence[Task]) -> Iterator[Job]:
    """Tasks with their files, which are listed for one folder at a time to keep memory flat."""
    listed: dict[Path | None, list[str]] = {}
    for task in tasks:
        if task.folder not in listed:
            listed = {task.folder: _paths(inputs.photos, task.folder)}
        yield Job(task, listed[task.folder][run.shards[task.shard]])


def _paths(photos: Sequence[Photo], folder: Path | None) -> list[str]:
    return find_files(folder, [p.id for p in photos]) if folder else [str(p.path) for p in photos]
