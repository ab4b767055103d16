"""Images that are not independent, such as one track's frames. Every interval counts groups."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


def power_sum(values: np.ndarray, power: int) -> float:
    """The sum of the squares, or of the cubes."""
    # Not `@`: BLAS would wake its threads for every one of these short sums.
    return float(np.einsum("i,i", values, values if power == 2 else values * values))


@dataclass(frozen=True, eq=False)
class Groups:
    codes: np.ndarray
    """int[image]: the same number for the images of one group."""

    def among(self, images: np.ndarray) -> "Groups":
        return Groups(self.codes[images])

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.unique(self.codes, return_counts=True)[1]

    @property
    def count(self) -> int:
        return len(self.sizes)

    @cached_property
    def weight(self) -> float:
        """The size of the largest group, which is how many images one unseen group could sway.

        A mean size would not do, as the tracks that a variant loses may be the long ones.
        """
        return float(self.sizes.max())

    def power_sum(self, influence: np.ndarray, power: int) -> float:
        """The sum over groups of a power of their images' summed influence."""
        shared, starts = self._shared
        if not len(shared):
            return power_sum(influence, power)
        alone = influence.copy()
        alone[shared] = 0
        sums = np.add.reduceat(influence[shared], starts, dtype="f8")
        return power_sum(alone, power) + power_sum(sums, power)

    @cached_property
    def _shared(self) -> tuple[np.ndarray, np.ndarray]:
        """The images that are not alone, group by group, and where each group starts among them."""
        order = np.argsort(self.codes, kind="stable")
        sizes = self.sizes[self.sizes > 1]
        return order[np.repeat(self.sizes > 1, self.sizes)], np.cumsum(sizes) - sizes
