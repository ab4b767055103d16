"""Find the timings that belong to the compared variants, and set aside those that do not."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from math import inf
from pathlib import Path

from ensdiv.analysis.join import Joined
from ensdiv.analysis.variant import StoredVariant
from ensdiv.errors import UserError
from ensdiv.formats.hardware import is_ambiguous, with_power_mode
from ensdiv.records import Run
from ensdiv.records.combiner import PLAIN_MEAN
from ensdiv.records.info import UNKNOWN
from ensdiv.records.timings import FILE, ONE_ENGINE, Speed, Timing, Timings
from ensdiv.storage import read_json

STATISTICS = ("p99", "p90", "p50", "mean")


@dataclass(frozen=True)
class Speeds:
    found: dict[tuple[str, str], Speed]
    """The timings by variant and subject. An ensemble has that of its fastest schedule."""
    notes: tuple[str, ...]
    named: Path | None = None
    """The file that the user gave."""

    @property
    def statistic(self) -> str:
        """The first of `STATISTICS` for which every timing has enough samples."""
        speeds = self.found.values()
        return next(s for s in STATISTICS if all(speed.ms(s) is not None for speed in speeds))

    @property
    def timed_on(self) -> str:
        return ", ".join(dict.fromkeys(speed.timed_on for speed in self.found.values()))


def speeds(joined: Joined, bench: str | Path | None = None) -> Speeds:
    """Read the timings from the file `bench`, or else from each run's own."""
    if bench is not None and not Path(bench).is_file():
        raise UserError(f"{bench} is not a file. Give the {FILE} that `ensdiv bench` wrote.")
    read = cache(lambda path: read_json(path, Timings))
    found: dict[tuple[str, str], Speed] = {}
    notes = []
    for name, variant in joined.variants.items():
        source = variant.sources[0]
        runs = joined.runs if joined.is_shipped(name) else [source.run]  # Its export was timed.
        paths = [Path(bench)] if bench else [path for run in runs for path in _own_files(run)]
        files = {path: read(path) for path in paths}
        if not files:
            continue
        # A run from a board may name an export that exists at home too, with other timings.
        path, timings = min(files.items(), key=lambda file: _is_foreign(source, file[1]))
        foreign = not bench and _is_foreign(source, timings)
        for timing in sorted(timings.timings, key=_slowness):
            if timing.variant != source.stored_as or timing.subject not in source.roster.subjects:
                continue
            if mismatch := _mismatch(source, timings, timing.subject):
                notes.append(f"Set aside from {path}: {mismatch}. Repeat `ensdiv bench`.")
                continue
            key = (name, timing.subject)
            if key not in found:
                found[key] = Speed(timing, timings.backend, timings.device_and_mode, path, foreign)
                notes += _caveats(source, timings, timing)
            if timing.schedule == ONE_ENGINE:
                found[key] = replace(found[key], one_engine=timing)
            if timing.schedule == ONE_ENGINE and joined.is_shipped(name):
                found[key] = replace(found[key], timing=timing)
    if bench and not found and not notes:
        notes.append(f"Set aside {bench}: it times none of these members in these variants.")
    return Speeds(found, tuple(dict.fromkeys(notes)), Path(bench) if bench else None)


def _own_files(run: Run) -> list[Path]:
    files = [Path(folder, FILE) for folder in (run.info.export, str(run.folder)) if folder]
    return [file for file in files if file.is_file()]


def _is_foreign(source: StoredVariant, timings: Timings) -> bool:
    swept = {(e.backend, e.device) for e in source.executions.values() if e.device != UNKNOWN}
    return bool(swept - {(timings.backend, timings.device)}) or _other_hardware(source, timings)


def _other_hardware(source: StoredVariant, timings: Timings) -> bool:
    swept = source.run.info.hardware
    return bool(swept and timings.hardware and swept != timings.hardware)


def _slowness(timing: Timing) -> tuple[float, float]:
    return timing.worst_p99_ms or inf, timing.end_to_end.mean_ms


def _mismatch(source: StoredVariant, timings: Timings, subject: str) -> str | None:
    info, members = source.run.info, source.roster.members_of(subject)
    for member in members:
        swept = source.executions[member]
        timed = timings.variants.get(source.stored_as, {}).get(member)
        if timed is None or member not in timings.members:
            return f"it does not say what ran as {member}"
        if info.members[member].weights not in (None, timings.members[member].weights):
            return f"it timed other weights of {member}"
        if swept.device != UNKNOWN and swept.precision != timed.precision:
            return (
                f"its {source.stored_as} has {member} in {timed.precision}, not {swept.precision}"
            )
        # Each device has engines of its own, whereas a graph is the same file everywhere.
        # A shipment's file is none of those that `bench` timed, but holds the same graphs.
        rebuilt = info.of_shipment or (swept.backend == "tensorrt" and swept.device != timed.device)
        other = swept.backend == timed.backend and swept.artefact != timed.artefact and not rebuilt
        if other or (swept.graph and timed.graph and swept.graph != timed.graph):
            return f"it timed another {swept.precision} graph or engine of {member}"
    combiners = (side.combiners_of(source.stored_as) for side in (info, timings))
    ours, theirs = (side.get(subject, PLAIN_MEAN) for side in combiners)
    if ours.terms(members) != theirs.terms(members):
        return f"it timed {subject} with another combiner ({theirs})"
    return None


def _caveats(source: StoredVariant, timings: Timings, timing: Timing) -> Iterator[str]:
    yield from (f"When timing: {warning}" for warning in timings.warnings)
    if is_ambiguous(timings.device):
        yield (
            f"The timings are from some {timings.device}, and do not say which module or power "
            "mode. Repeat `ensdiv bench` on the board."
        )
    hardware = source.run.info.hardware
    for member in source.roster.members_of(timing.subject):
        swept = source.executions[member]
        if source.run.info.members[member].weights is None:
            yield "The timed weights were not checked against the run's: it was imported."
        elif _is_foreign(source, timings):
            timed = f"{timings.device_and_mode} ({timings.backend})"
            ran = f"{with_power_mode(swept.device, hardware)} ({swept.backend})"
            other = "one with another number of SMs" if ran == timed else ran
            yield f"Latency was timed on {timed}, but the sweep ran on {other}."
    if timing.escalated is not None:
        yield (
            f"The cascade {timing.subject} in {timing.variant} went past its first member on "
            f"{timing.escalated:.1%} of the timed images. On harder ones it is slower."
        )
