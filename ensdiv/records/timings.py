"""`bench.json`: what `ensdiv bench` measured. Each name carries its unit."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ensdiv.formats.hardware import Hardware, with_cpu_model, with_power_mode
from ensdiv.records.combiner import Combiner
from ensdiv.records.info import REFERENCES, Execution, Member
from ensdiv.storage import FORMAT

FILE = "bench.json"

Schedule = Literal["in turn", "concurrent", "one engine"]
"""An ensemble's members run one after another, each on a stream of its own, or as one graph."""

ONE_ENGINE: Schedule = "one engine"


@dataclass(frozen=True)
class Latency:
    """A percentile is None unless at least 10 samples lie beyond it."""

    samples: int
    mean_ms: float
    p50_ms: float | None
    p90_ms: float | None
    p99_ms: float | None
    p99_9_ms: float | None
    max_ms: float | None
    """The slowest seen, given from 20 samples. It bounds nothing."""


@dataclass(frozen=True)
class Paced:
    """Frames that arrive as a camera's do. Latency counts from the time that each was due."""

    rate_hz: float
    deadline_ms: float
    latency: Latency
    missed: int


@dataclass(frozen=True)
class Throughput:
    batch: int
    images_per_second: float
    teraflop_per_second: float
    """Two operations for each MAC of the convolutions and matrix products."""
    watts: float | None = None
    joules_per_image: float | None = None
    speed_over_fp16: float | None = None


@dataclass(frozen=True)
class Timing:
    """One member or ensemble in one variant."""

    variant: str
    subject: str
    schedule: Schedule
    simulated: bool
    """Some member's precision was simulated, so this says nothing of its real speed."""
    end_to_end: Latency
    """At batch 1, from pixels on the host to the predicted class there."""
    device: Latency | None = None
    """The same calls between two CUDA events, without the copies."""
    paced: Paced | None = None
    throughput: tuple[Throughput, ...] = ()
    device_megabytes: float | None = None
    speed_over_fp16: float | None = None
    """FP16's mean latency over this one's."""
    escalated: float | None = None
    """For a cascade, the share of the timed images that went on to the other members."""

    @property
    def worst_p99_ms(self) -> float | None:
        """The worse p99 of back-to-back and paced frames. A GPU may clock down between frames."""
        latencies = (self.end_to_end, *([self.paced.latency] if self.paced else []))
        known = [latency.p99_ms for latency in latencies if latency.p99_ms is not None]
        return max(known) if len(known) == len(latencies) else None


@dataclass(frozen=True)
class Timings:
    backend: str
    device: str
    members: dict[str, Member]
    variants: dict[str, dict[str, Execution]]
    """Variant, then member."""
    timings: tuple[Timing, ...]
    versions: dict[str, str]
    images: str
    """Where the timed pixels came from."""
    combiners: dict[str, Combiner] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    made_from: str = ""
    """A digest of what was timed and how, so that a study need not time it again."""
    format: int = FORMAT
    hardware: Hardware | None = None
    """The GPU, where that was recorded."""
    cpu_model: str | None = None
    """The CPU's model, if the members ran on a CPU."""
    plain_reference: bool = False
    """The `combiners` did not apply to FP32."""

    def combiners_of(self, variant: str) -> dict[str, Combiner]:
        return {} if self.plain_reference and variant in REFERENCES else self.combiners

    @property
    def device_and_mode(self) -> str:
        return with_power_mode(with_cpu_model(self.device, self.cpu_model), self.hardware)


@dataclass(frozen=True)
class Speed:
    """A timing that was found to be of a run's member or ensemble, and where it came from."""

    timing: Timing
    backend: str
    device: str
    file: Path
    foreign: bool = False
    """From another device, power mode or back end than the sweep's, and not named by the user."""
    one_engine: Timing | None = None
    """The same ensemble as the graph that `ship` writes, which `timing` is if that is fastest."""

    @property
    def timed_on(self) -> str:
        return f"{self.device} ({self.backend})"

    def ms(self, statistic: str) -> float | None:
        """The end-to-end `mean`, or a percentile such as `p99`."""
        return getattr(self.timing.end_to_end, f"{statistic}_ms")
