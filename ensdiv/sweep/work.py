"""What the pipelines take in, and what they hand on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from ensdiv.records import Run
from ensdiv.runners import Runner
from ensdiv.sweep.jobs import Step, Task

Key = tuple[str, str]
"""A member and a precision. Variants that have one in common share its runner and its logits."""


@dataclass(frozen=True)
class Work:
    run: Run
    runners: Mapping[Key, Runner]
    variants: Mapping[str, list[Key]]
    """In the order of the run's members."""
    keys: np.ndarray
    """int64[image]: what decides each image's random corruptions."""
    classes: int
    batch: int
    workers: int
    advance: Callable[[int], None]

    @property
    def shard_size(self) -> int:
        return max(span.stop - span.start for span in self.run.shards)

    def needed(self, step: Step) -> list[Key]:
        return list(
            dict.fromkeys(key for variant in step.variants for key in self.variants[variant])
        )

    def batches(self, count: int) -> list[slice]:
        return [slice(i, min(i + self.batch, count)) for i in range(0, count, self.batch)]


@dataclass(frozen=True)
class Result:
    """One step's outcome, in memory of its own."""

    task: Task
    step: Step
    checksum: np.ndarray
    logits: Mapping[Key, np.ndarray]
    """float32[image, class]: of every image, or only of those kept if there are `tables`."""
    tables: Mapping[str, np.ndarray] | None = None
    """Each variant's `score_table`, where the device has made it."""
