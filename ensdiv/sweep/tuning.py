"""Choose a long sweep's batch size by timing its members, and notice when that trial misled."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from math import floor, log2, prod
from typing import Any

from ensdiv.console import say
from ensdiv.device.cuda import OutOfMemory
from ensdiv.errors import UserError
from ensdiv.formats.frame import IMAGENET_SIZE
from ensdiv.graph.probe import synthetic_images
from ensdiv.runners import ModelId
from ensdiv.runners.resident import Resident
from ensdiv.storage import FORMAT, digest, read_json, write_json
from ensdiv.sweep.setup import Setup, Sweep
from ensdiv.sweep.work import Step, calls_in, images_in

FILE = "tuning.json"

CPU_BATCHES, GPU_BATCHES = (1, 2, 4, 8, 16), (16, 32, 64, 128, 256, 512)

REPAYS = 20
"""Batch sizes are timed only where the sweep is this many times as long as that takes."""

CLEARLY, FAR = 1.05, 1.5
"""A smaller batch must be CLEARLY faster to win. A real speed FAR from the trial's repeats it."""

Call = Callable[..., Any]
"""Calls a function on the machine that has the device."""


@dataclass(frozen=True)
class Tuning:
    """`tuning.json`. Kernels, and so rounding, follow the batch size: a resumed sweep keeps it."""

    made_for: str
    batch: int
    format: int = FORMAT
    seconds: dict[str, float] = field(default_factory=dict)
    """Each model's seconds per image in the trial."""

    def misled(self, sweep: Sweep, steps: Sequence[Step], seconds: float) -> bool:
        """Whether the `seconds` that the members took for these steps are far from the trial's."""
        calls = calls_in(sweep, steps)
        expected = sum(images * self.seconds[_name(model)] for model, images in calls.items())
        return not expected / FAR <= seconds <= expected * FAR


def tuned(call: Call, sweep: Sweep, again: bool = False) -> Sweep:
    """The sweep with the batch size that its folder has stored, or else that of a new trial."""
    setup, run = sweep.setup, sweep.run
    if not _repays(sweep, len(run.images) * len(run.info.conditions)):
        return sweep
    tuning = None if again else _stored(sweep)
    if not tuning:
        batch, seconds = call(fastest_batch, setup, _sizes(sweep))
        tuning = Tuning(_made_for(sweep), batch, seconds=seconds)
        write_json(run.folder / FILE, tuning)
    if tuning.batch == setup.batch:
        return sweep  # The same object keeps its members loaded.
    return replace(sweep, setup=replace(setup, batch=tuning.batch))


def worth_checking(sweep: Sweep, steps: Sequence[Step]) -> Tuning | None:
    """The trial that chose the batch, if these steps would repay another."""
    tuning = _stored(sweep) if _repays(sweep, images_in(sweep.run, steps)) else None
    return tuning if tuning and tuning.seconds else None


def fastest_batch(setup: Setup, sizes: Sequence[int]) -> tuple[int, dict[str, float]]:
    """The largest size that fits, unless a smaller one is clearly faster, and its `seconds`.

    All are timed twice in the same order, so no one busy stretch can favour a smaller size.
    """
    backend, manifest = replace(setup.backend, compiles=False), setup.manifest
    images = synthetic_images(size=manifest.frame.size)

    def trial(loaded: Mapping[ModelId, Any], size: int) -> dict[str, float]:
        runners = backend.runners(loaded, size, manifest.widths)
        widths = {runner: manifest.widths[key[0]] for key, runner in runners.items()}
        resident, batches = Resident(images, size, widths, bool(backend.gpu)), sizes[-1] // size
        resident.seconds(runners.values(), 1)
        return {
            _name(model): resident.seconds([runner], batches) / (batches * size)
            for model, runner in runners.items()
        }

    trials: dict[int, list[dict[str, float]]] = {}
    with suppress(OutOfMemory):
        loaded = backend.load(setup.folder, manifest, manifest.used(setup.executions))
        for size in sizes:
            trials[size] = [trial(loaded, size)]
    if not trials:
        return setup.batch, {}
    for size in trials:
        with suppress(OutOfMemory):
            trials[size].append(trial(loaded, size))
    rates = {size: [1 / sum(one.values()) for one in both] for size, both in trials.items()}
    listed = ", ".join(f"{size}: {max(both):,.1f}" for size, both in rates.items())
    say(f"Images/s by batch size: {listed}.")
    best = max(rates)
    for size in reversed(rates):
        if min(rates[size]) > CLEARLY * max(rates[best]):
            best = size
    return best, min(trials[best], key=lambda one: sum(one.values()))


def _sizes(sweep: Sweep) -> list[int]:
    setup, run = sweep.setup, sweep.run
    usual: tuple[int, ...] = GPU_BATCHES if setup.backend.gpu else CPU_BATCHES
    if not setup.backend.gpu:  # Small frames take up to 8 times as many, to hide a call's cost.
        smaller = prod(IMAGENET_SIZE) / prod(setup.manifest.frame.size)
        scale = min(8, 1 << max(0, floor(log2(smaller))))
        usual = tuple(scale * size for size in usual)
    most = min(setup.largest_batch or 0, run.info.shard_size, len(run.images))
    return sorted({size for size in map(setup.manifest.frame.at_most, usual) if size <= most})


def _repays(sweep: Sweep, images: int) -> bool:
    sizes = _sizes(sweep)
    return len(sizes) > 1 and images >= REPAYS * len(sizes) * 3 * sizes[-1]


def _made_for(sweep: Sweep) -> str:
    ran = sweep.setup.executions.values()
    return digest(_sizes(sweep), [asdict(one) for members in ran for one in members.values()])


def _stored(sweep: Sweep) -> Tuning | None:
    with suppress(OSError, UserError):
        tuning = read_json(sweep.run.folder / FILE, Tuning)
        return tuning if tuning.made_for == _made_for(sweep) else None
    return None


def _name(model: ModelId) -> str:
    return " in ".join(model)
