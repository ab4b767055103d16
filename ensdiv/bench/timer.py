"""Time a function, back to back or at a camera's pace. Times are seconds until `summary`."""

from collections.abc import Callable, Sequence
from time import perf_counter, sleep

import numpy as np

from ensdiv.records.timings import Latency, Paced

TAIL = 10
"""A percentile is given only where this many samples lie beyond it."""


def back_to_back(call: Callable[[], object], seconds: float, samples: int) -> list[float]:
    """Time each call, until `seconds` have passed and there are `samples` of them."""
    times: list[float] = []
    end = perf_counter() + seconds
    while len(times) < samples or perf_counter() < end:
        start = perf_counter()
        call()
        times.append(perf_counter() - start)
    return times


def paced(call: Callable[[], object], rate: float, deadline_ms: float, frames: int) -> Paced:
    """Time calls at a fixed rate. No frame is dropped, so a stall delays the frames behind it."""
    times, first = [], perf_counter()
    for frame in range(frames):
        due = first + frame / rate
        early = due - perf_counter()
        if early > 0:
            sleep(early)
        call()
        times.append(perf_counter() - due)
    return Paced(rate, deadline_ms, summary(times), sum(1e3 * t > deadline_ms for t in times))


def summary(seconds: Sequence[float]) -> Latency:
    ms = 1e3 * np.sort(seconds)

    def percentile(one_in: int) -> float | None:
        beyond = len(ms) // one_in
        return float(ms[-beyond - 1]) if beyond >= TAIL else None

    p50, p90, p99, p99_9 = map(percentile, (2, 10, 100, 1000))
    return Latency(len(ms), float(ms.mean()), p50, p90, p99, p99_9, p50 and float(ms[-1]))
