"""Time the workloads in turns, so that a drift in the machine's speed affects all alike."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil
from statistics import fmean, median
from typing import Any

import numpy as np

from ensdiv.bench import timer
from ensdiv.bench.frames import Frames
from ensdiv.bench.sensors import Sensors
from ensdiv.console import say, tracked
from ensdiv.formats.manifest import Manifest
from ensdiv.options.timing import Settings
from ensdiv.records.combiner import PLAIN_MEAN, Combiner
from ensdiv.records.timings import Latency, Paced, Schedule, Throughput
from ensdiv.runners import Backend, ModelId, Runner
from ensdiv.runners.reduced import reduced
from ensdiv.runners.resident import Resident
from ensdiv.tasks import task_of

REPEATS, WARM_UP_FRAMES = 3, 3

UNSTABLE = 1.1
"""A workload is unstable if its slowest turn takes more than this many times its fastest."""


@dataclass(frozen=True)
class Workload:
    """A member or an ensemble, in one variant."""

    variant: str
    subject: str
    schedule: Schedule
    keys: tuple[ModelId, ...]
    combiner: Combiner = field(default=PLAIN_MEAN, compare=False)
    """What the host computes. Where one engine holds the ensemble's, this is the default."""

    @property
    def is_cascade(self) -> bool:
        return self.combiner.first is not None

    def __str__(self) -> str:
        return f"{self.subject} in {self.variant}"


@dataclass(frozen=True)
class SingleStream:
    end_to_end: Latency
    device: Latency | None
    paced: Paced | None
    escalated: float | None


class Stopwatch:
    def __init__(
        self, manifest: Manifest, images: np.ndarray, settings: Settings, sensors: Sensors
    ) -> None:
        self._manifest, self._images, self._settings = manifest, images, settings
        self._sensors, self._turn = sensors, settings.seconds / REPEATS
        self._reductions = task_of(manifest).scores.reductions(manifest, None)
        self.unstable: dict[Workload, float] = {}
        """For each unstable workload, the ratio of its slowest turn to its fastest."""

    def single_stream(
        self, cases: Mapping[Workload, Sequence[Runner]], samples: int, width: int | None = None
    ) -> dict[Workload, SingleStream]:
        """Time each case at batch 1, with its members' runners, or one engine of this `width`."""
        say(f"Timing each member and ensemble in each variant, on {samples:,} frames or more.")
        frames = {work: self._warm(work, runners, width) for work, runners in cases.items()}
        turns = defaultdict(list)
        for work in _in_turns([*cases]):
            call = frames[work]
            turns[work].append(timer.back_to_back(call, self._turn, ceil(samples / REPEATS)))
            self._sensors.look()
        results = {}
        for work, call in frames.items():
            self._note_spread(work, [median(turn) for turn in turns[work]])
            times = [seconds for turn in turns[work] for seconds in turn]
            device, escalated = call.device_seconds[-len(times) :], call.escalated[-len(times) :]
            results[work] = SingleStream(
                timer.summary(times),
                timer.summary(device) if device else None,
                self._paced(work, call, samples),
                fmean(escalated) if escalated else None,
            )
        return results

    def offline(
        self,
        workloads: Sequence[Workload],
        backend: Backend,
        loaded: Mapping[ModelId, Any],
        batch: int,
    ) -> dict[Workload, Throughput]:
        say(f"Measuring throughput at batch {batch}.")
        runners = backend.runners(loaded, batch, self._manifest.widths)
        widths = {runner: self._manifest.widths[key[0]] for key, runner in runners.items()}
        resident = Resident(self._images, batch, widths, bool(backend.gpu))
        resident.seconds(runners.values(), 1)
        pace = {key: resident.seconds([runner], 1) for key, runner in runners.items()}
        rates: dict[Workload, list[float]] = defaultdict(list)
        watts: dict[Workload, list[float]] = defaultdict(list)
        for work in _in_turns(workloads):
            count = ceil(self._turn / sum(pace[key] for key in work.keys))
            with self._sensors.metering(watts[work]):
                seconds = resident.seconds([runners[key] for key in work.keys], count)
            rates[work].append(count * batch / seconds)
        results = {}
        for work in workloads:
            self._note_spread(work, rates[work])
            rate, power = median(rates[work]), fmean(watts[work]) if watts[work] else None
            macs = sum(sum(self._manifest.graph(*key).macs.values()) for key in work.keys)
            results[work] = Throughput(
                batch, rate, 2 * macs * rate / 1e12, power, power and power / rate
            )
        return results

    def _warm(self, work: Workload, runners: Sequence[Runner], width: int | None) -> Frames:
        concurrent = work.schedule == "concurrent"
        manifest, members = self._manifest, [member for member, _ in work.keys]
        scores, shares = task_of(manifest).scores, work.combiner.shares_of(members)
        answer, joining = (
            scores.answer(manifest, members),
            scores.joining(manifest, members, shares),
        )
        if joining:
            answer, joining, width = np.asarray, None if width else joining, width or 1
        elif width:
            answer = answer and np.asarray  # The graph has done that work.
        elif answer:
            programs = [self._reductions[member] for member in members]
            runners, width = list(map(reduced, runners, programs)), programs[0].result.size
        else:
            width = manifest.classes
        by_member = dict(zip(members, runners, strict=False))  # One engine has only one runner.
        call = Frames(by_member, work.combiner, concurrent, self._images, width, answer, joining)
        timer.back_to_back(call, self._turn / 4, WARM_UP_FRAMES)
        return call

    def _paced(self, work: Workload, call: Frames, samples: int) -> Paced | None:
        settings = self._settings
        if not settings.rate:
            return None
        frames = max(samples, ceil(settings.rate * settings.seconds))
        say(f"{work}, {work.schedule}: {frames:,} frames at {settings.rate:g} a second.")
        paced = timer.paced(call, settings.rate, settings.deadline_ms, frames)
        self._sensors.look()
        return paced

    def _note_spread(self, work: Workload, turns: Sequence[float]) -> None:
        spread = max(turns) / min(turns)
        if spread > UNSTABLE:
            self.unstable[work] = max(spread, self.unstable.get(work, 0))


def _in_turns(workloads: Sequence[Workload]) -> Iterator[Workload]:
    return tracked([*workloads] * REPEATS, len(workloads) * REPEATS, "Timing", "turns")
