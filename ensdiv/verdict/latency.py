"""The check on speed: is an ensemble's p99 latency within its limit?"""

from dataclasses import dataclass, replace
from typing import Any

from ensdiv.records.timings import Speed
from ensdiv.verdict.checks import Verdict

LEAST_ESCALATED = 0.05
"""A cascade's p99 must be of frames that call all its members, as corrupted frames will."""


@dataclass(frozen=True)
class LatencyCheck:
    limit_ms: float
    speed: Speed | None

    @property
    def p99_ms(self) -> float | None:
        return self.speed.timing.worst_p99_ms if self.speed else None

    @property
    def of_one_engine(self) -> "LatencyCheck":
        """The same check of the graph that `ship` writes, whichever schedule is the fastest."""
        speed = self.speed
        timed = replace(speed, timing=speed.one_engine) if speed and speed.one_engine else None
        return replace(self, speed=timed)

    @property
    def obstacle(self) -> str | None:
        """Why there is no figure to compare with the limit, if there is none."""
        if self.speed is None:
            return "not timed"
        if self.speed.timing.simulated:
            return "simulated"
        if self.speed.foreign:
            return "another device"
        escalated = self.speed.timing.escalated
        if escalated is not None and escalated < LEAST_ESCALATED:
            return "cascade too sure"
        return "too few samples" if self.p99_ms is None else None

    @property
    def verdict(self) -> Verdict:
        if self.obstacle or self.p99_ms is None:
            return "inconclusive"
        return "pass" if self.p99_ms <= self.limit_ms else "fail"

    @property
    def entry(self) -> dict[str, Any]:
        """The check as `verdict.json` and a card store it."""
        speed = self.speed
        return {
            "verdict": self.verdict,
            "p99_ms": self.p99_ms,
            "limit_ms": self.limit_ms,
            "obstacle": self.obstacle,
            "samples": speed and speed.timing.end_to_end.samples,
            "schedule": speed and speed.timing.schedule,
            "timed_on": speed and speed.timed_on,
        }
