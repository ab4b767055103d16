"""`selection.json`: what `ensdiv select` found, kept beside the run so that its report shows it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from ensdiv.analysis.join import Joined
from ensdiv.formats.manifest import CLASSIFICATION
from ensdiv.metrics.estimate import Interval
from ensdiv.records import Combiner
from ensdiv.records.timings import Schedule
from ensdiv.storage import FORMAT, file_digest, read_json, write_json
from ensdiv.storage.ownership import is_ours
from ensdiv.storage.paths import located, relative, shown

FILE = "selection.json"

Method = Literal["mean", "temperature", "weighted", "cascade"]
Objective = Literal["mean", "worst", "joint"]


@dataclass(frozen=True)
class Option:
    """Something to ship. Its rates are on held-out images, with 95% intervals."""

    precisions: dict[str, str]
    """Each member's precision."""
    method: Method
    combiner: Combiner
    latency_ms: float
    """For a cascade, the latency when it calls every member."""
    mean_latency_ms: float
    estimated: bool
    """Whether the latencies are sums of the members' own, and were not timed."""
    simulated: bool
    mean: Interval
    """The task's accuracy, averaged over the conditions."""
    worst: Interval
    worst_condition: str
    joint_error: Interval
    gain: Interval | None = None
    """Mean accuracy less that of the same members' plain mean."""
    escalated: Interval | None = None
    """The share of images on which a cascade goes past its first member."""
    schedule: Schedule | None = None
    """The fastest way to run it, which the latencies are of, where an ensemble was timed."""
    one_engine_ms: float | None = None
    """The latency of the graph that `ship` writes, where that was timed."""


@dataclass(frozen=True)
class Selection:
    choice: Option
    front: tuple[Option, ...]
    """The Pareto front on the fitting images, fastest first."""
    combined: tuple[Option, ...]
    """The best ensemble under each method."""
    budget_ms: float
    by: Objective
    statistic: str
    """Which latency is compared with the budget, such as `p99`."""
    timed_on: str
    searched: int
    members: tuple[str, ...]
    conditions: tuple[str, ...]
    fitting_images: int
    held_out_images: int
    model_labelled: bool
    notes: tuple[str, ...]
    runs: tuple[str, ...]
    """SHA-256 of each `run.json`."""
    timings: dict[str, str]
    """SHA-256 of each file of timings, by its path. As stored, that is relative to the run."""
    format: int = FORMAT
    task: str = CLASSIFICATION


def run_digests(joined: Joined) -> tuple[str, ...]:
    return tuple(file_digest(run.folder / "run.json") for run in joined.runs)


def store_selection(selection: Selection, folder: Path) -> None:
    timings = {
        relative(str(Path(file).resolve()), folder): digest
        for file, digest in selection.timings.items()
    }
    notes = tuple(shown(selection.notes))
    write_json(folder / FILE, replace(selection, timings=timings, notes=notes))


def stored_selection(
    joined: Joined, bench: Path | None
) -> tuple[Selection | None, tuple[str, ...]]:
    """The first run's selection, or else why it was set aside."""
    folder = joined.runs[0].folder
    path = folder / FILE
    if not is_ours(path):
        return None, ()
    selection = read_json(path, Selection)
    retimed = any(_changed(file, digest, folder) for file, digest in selection.timings.items())
    retimed |= bool(bench and file_digest(bench) not in selection.timings.values())
    if retimed or not set(selection.runs) <= set(run_digests(joined)):
        other = "timings" if retimed else "runs"
        return None, (f"Set aside {path}: it is of other {other}. Repeat `ensdiv select`.",)
    return selection, ()


def _changed(file: str, digest: str, run: Path) -> bool:
    path = Path(located(file, run))
    return path.is_file() and file_digest(path) != digest
