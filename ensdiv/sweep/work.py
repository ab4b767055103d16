"""The work that a run lacks, arranged so that each file is decoded once, and ways to divide it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import groupby, zip_longest
from pathlib import Path

from ensdiv.conditions import CLEAN, Condition
from ensdiv.console import say
from ensdiv.data.damaged import (
    OPENED,
    refuse_damaged_cropped,
    refuse_damaged_photos,
    refuse_unlike_photos,
)
from ensdiv.data.decode import Decoding
from ensdiv.data.files import File, Unreadable, read_ahead, stamps
from ensdiv.data.imagenet_c import find_files
from ensdiv.errors import UserError
from ensdiv.formats.frame import Frame
from ensdiv.records import Run, RunInfo
from ensdiv.runners import ModelId
from ensdiv.storage import digest
from ensdiv.sweep.inputs import Inputs
from ensdiv.sweep.reuse import Finder, Reuse, to_score
from ensdiv.sweep.setup import Sweep


@dataclass(frozen=True)
class Step:
    """One condition of one shard, for the variants that lack it."""

    shard: int
    condition: Condition
    variants: tuple[str, ...]
    generated: bool
    reuse: Reuse | None = field(default=None, compare=False)

    def starts(self, sweep: Sweep) -> Mapping[ModelId, int]:
        """The models to run, each with the first image that it is needed for."""
        return self.reuse.starts if self.reuse else dict.fromkeys(sweep.models(self.variants), 0)

    def to_score(self, sweep: Sweep) -> dict[str, RunInfo]:
        """The variants that have subjects without stored scores, each with only those."""
        stored = self.reuse.places if self.reuse else {}
        infos = {v: to_score(sweep.run.info_of(v), stored.get(v, ())) for v in self.variants}
        return {variant: info for variant, info in infos.items() if info.members}


@dataclass(frozen=True)
class Item:
    """One shard of one set of files, and the steps that come from it. It lists no files."""

    shard: int
    folder: Path | None
    """A condition's folder in ImageNet-C, or None for the clean photos."""
    steps: tuple[Step, ...]
    stamp: str | Future[str] = ""
    """What changes when one of its files does. It is always taken before they are read."""


@dataclass(frozen=True)
class Reading:
    """An item with its files."""

    steps: tuple[Step, ...]
    stamp: str
    paths: Sequence[File]
    fit_to: Frame | None
    decoding: Decoding


def pending(run: Run, inputs: Inputs) -> Iterator[Item]:
    """The units that are missing, stale or damaged. Absent and cut files are found here, early."""
    sources = _sources(run, inputs)
    listings = find_files(filter(None, sources), inputs.photos)
    for folder, conditions in sources.items():
        listing = next(listings) if folder else inputs.files(None)
        if folder:
            inputs.remember(folder, listing)
        opened = OPENED // max(1, len(inputs.folders))
        for shard, span in enumerate(run.shards):
            files = listing[span]
            try:
                taken = stamps(files)
            except Unreadable as error:
                raise error.with_way_out() from error
            state, steps = digest(taken), []
            for c in conditions:
                if left := [v for v in run.info.variants if not run.is_done(v, c, shard, state)]:
                    steps.append(_step(shard, folder, c, left))
            if not steps:
                continue
            if folder and inputs.keeps_size:
                refuse_unlike_photos(files, run.images.targets.sizes[span])
            elif folder:
                refuse_damaged_cropped(files, [stamp[0] for stamp in taken], opened, inputs.frame)
                opened -= len(files)
            else:
                refuse_damaged_photos(files)
            yield Item(shard, folder, tuple(steps), state)


def lacking(sweep: Sweep, array_job: tuple[int, int] | None = None) -> list[Item]:
    """The pending items of the whole run, or of one job's part. It reports how many are done."""
    run = sweep.run
    own = set(part_of(run, *array_job or (0, 1)))
    conditions = tuple(c for c in run.info.conditions if c in {c for _, c in own})
    narrowed = replace(run, info=replace(run.info, conditions=conditions))
    items = only(pending(narrowed, sweep.inputs), lambda step: (step.shard, step.condition) in own)
    units = len(own) * len(run.info.variants)
    done = units - sum(len(step.variants) for step in steps_of(items))
    if done:
        whose = "this job's " if array_job else ""
        say(f"{done:,} of {whose}{units:,} units in {run.folder} are up to date.")
    find = Finder(sweep)

    def reusing(step: Step, stamp: str) -> Step:
        return replace(step, reuse=find(step.variants, step.condition, step.shard, stamp))

    return [replace(i, steps=tuple(reusing(step, str(i.stamp)) for step in i.steps)) for i in items]


@contextmanager
def checked_meanwhile(sweep: Sweep) -> Iterator[tuple[list[Item], Callable[[], None]]]:
    """All items of a run that has nothing stored, at once, while a thread checks their files.

    Also yields a function that raises if a mistake has been found by then. After a mistake the
    folder is no run, but a later sweep reuses the units that were finished.
    """
    run, checked = sweep.run, pending(sweep.run, sweep.inputs)
    mistakes: list[Exception] = []

    def raise_mistake() -> None:
        if mistakes:
            raise mistakes[0]

    def next_stamp() -> str:
        try:
            return str(next(checked).stamp)
        except Exception as error:
            mistakes.append(error)
            raise mistakes[0] from None

    def item(shard: int, folder: Path | None, conditions: list[Condition]) -> Item:
        steps = tuple(_step(shard, folder, c, run.info.variants) for c in conditions)
        return Item(shard, folder, steps, thread.submit(next_stamp))

    thread, sources = ThreadPoolExecutor(1, "check"), _sources(run, sweep.inputs).items()
    try:
        yield (
            [item(i, *source) for source in sources for i in range(len(run.shards))],
            raise_mistake,
        )
    finally:
        thread.shutdown(cancel_futures=True)
        if mistakes and isinstance(mistakes[0], UserError):
            (run.folder / "run.json").unlink(missing_ok=True)


def readings(run: Run, inputs: Inputs, items: Iterable[Item]) -> Iterator[Reading]:
    """Each item with its files. A compressed folder is inflated while the one before is swept."""
    groups = [list(group) for _, group in groupby(items, lambda item: item.folder)]
    for group, following in zip_longest(groups, [group[0].folder for group in groups[1:]]):
        folder = group[0].folder
        fit_to = None if folder and not inputs.keeps_size else inputs.frame
        for turn, item in enumerate(group):
            state = item.stamp if isinstance(item.stamp, str) else item.stamp.result()
            files = inputs.files(folder)[run.shards[item.shard]]
            yield Reading(item.steps, state, files, fit_to, inputs.decoding)
            if turn == 0 and following and not following.is_dir():
                read_ahead(inputs.files(following))


def discard_outdated(run: Run, items: Iterable[Item]) -> None:
    for item in items:
        for step in item.steps:
            for variant in step.variants:
                run.discard_if_files_changed(variant, step.condition, step.shard, str(item.stamp))


def steps_of(items: Iterable[Item]) -> list[Step]:
    return [step for item in items for step in item.steps]


def calls_in(sweep: Sweep, steps: Iterable[Step]) -> Counter[ModelId]:
    """How many images each model is to run on."""
    calls = Counter[ModelId]()
    for step in steps:
        size = images_in(sweep.run, [step])
        calls.update({model: size - start for model, start in step.starts(sweep).items()})
    return calls


def images_in(run: Run, steps: Iterable[Step]) -> int:
    return sum(run.shards[step.shard].stop - run.shards[step.shard].start for step in steps)


def only(items: Iterable[Item], keep: Callable[[Step], bool]) -> list[Item]:
    narrowed = (replace(item, steps=tuple(filter(keep, item.steps))) for item in items)
    return [item for item in narrowed if item.steps]


def split(
    run: Run, items: Sequence[Item], images: Mapping[Condition, int]
) -> tuple[list[Item], list[Item]]:
    """The steps that hold any of the first `images` of each condition, and the rest."""

    def early(step: Step) -> bool:
        return run.shards[step.shard].start < images.get(step.condition, 0)

    return only(items, early), only(items, lambda step: not early(step))


def bundles(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """The same steps in order, `size` at a time. An item that is cut is decoded once a part."""
    bundle: list[Item] = []
    room = size
    for item in items:
        steps = item.steps
        while steps:
            bundle.append(replace(item, steps=steps[:room]))
            steps, room = steps[room:], room - len(bundle[-1].steps)
            if not room:
                yield bundle
                bundle, room = [], size
    if bundle:
        yield bundle


def part_of(run: Run, index: int, jobs: int) -> Sequence[tuple[int, Condition]]:
    """One job's shards and conditions, done or not. They are adjacent, so it lists few folders."""
    pairs = [(shard, c) for c in run.info.conditions for shard in range(len(run.shards))]
    return pairs[index * len(pairs) // jobs : (index + 1) * len(pairs) // jobs]


def _sources(run: Run, inputs: Inputs) -> dict[Path | None, list[Condition]]:
    """Each set of files, with the conditions that come from it. The clean photos are first."""
    conditions = run.info.conditions
    from_photos = [c for c in conditions if c not in inputs.folders]
    sources: dict[Path | None, list[Condition]] = {None: from_photos} if from_photos else {}
    return sources | {inputs.folders[c]: [c] for c in conditions if c in inputs.folders}


def _step(shard: int, folder: Path | None, condition: Condition, variants: Iterable[str]) -> Step:
    return Step(shard, condition, tuple(variants), generated=not folder and condition != CLEAN)
