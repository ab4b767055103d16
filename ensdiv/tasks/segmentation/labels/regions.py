"""A mask's regions and boundaries, as runs: stretches of a row in which all of that is alike."""

from dataclasses import dataclass

import numpy as np

from ensdiv.native.library import call

BAND = 3
"""A pixel is interior if no other value is within this many rows and columns."""

LEAST_AREA = 16
"""The fewest pixels of a region."""


@dataclass(frozen=True)
class Runs:
    packed: np.ndarray
    """int32, as the kernels take them: each run's first pixel and its bits, and then the end."""

    @classmethod
    def of(cls, mask: np.ndarray) -> "Runs":
        """The room is for a run on every pixel. Only what is written takes memory."""
        stretches, runs = np.empty((mask.size + 1, 4), "i4"), np.empty(2 * mask.size + 1, "i4")
        room = stretches, np.empty_like(mask), np.empty_like(mask[0]), runs
        written = np.zeros(1, "i8")
        call("find_runs", mask, *mask.shape, BAND, LEAST_AREA, *room, written)
        return cls(runs[: written[0]])

    def __len__(self) -> int:
        return len(self.packed) // 2

    @property
    def length(self) -> np.ndarray:
        return np.diff(self.packed[::2])

    @property
    def label(self) -> np.ndarray:
        return self.packed[1::2] & 255

    @property
    def interior(self) -> np.ndarray:
        return self.packed[1::2] & 256 > 0

    @property
    def region(self) -> np.ndarray:
        """Each run's, or -1. Regions are in the order of their first pixels."""
        return (self.packed[1::2] >> 9) - 1

    @property
    def regions(self) -> np.ndarray:
        """int32[region, 2]: each one's label and area."""
        areas = np.bincount(self.region + 1, self.length)
        labels = np.zeros(len(areas))
        labels[self.region + 1] = self.label
        return np.stack([labels, areas], 1)[1:].astype("i4")
