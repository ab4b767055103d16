"""A mask's regions and boundaries. They are found on its runs, which are far fewer than pixels."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ensdiv.records.masks import IGNORED

BAND = 3
"""A pixel is interior if no other label is within this many rows and columns."""

LEAST_AREA = 16
"""The fewest pixels of a region."""


@dataclass(frozen=True)
class Runs:
    """A mask as stretches of a row that are alike, in arrays of [run]."""

    start: np.ndarray
    """The flat index of its first pixel."""
    length: np.ndarray
    label: np.ndarray
    interior: np.ndarray
    region: np.ndarray
    """Its region's index, or -1. Regions are in the order of their first pixels."""

    @classmethod
    def of(cls, mask: np.ndarray) -> "Runs":
        interior, changes = _interior(mask), changes_in(mask)
        start, whole = np.flatnonzero(changes | changes_in(interior)), np.flatnonzero(changes)
        region = _regions(mask, whole)[np.searchsorted(whole, start, "right") - 1]
        length = np.diff(start, append=mask.size)
        return cls(start, length, mask.flat[start], interior.flat[start], region)

    @property
    def regions(self) -> np.ndarray:
        """int32[region, 2]: each one's label and area."""
        areas = np.bincount(self.region + 1, self.length)
        labels = np.zeros(len(areas))
        labels[self.region + 1] = self.label
        return np.stack([labels, areas], 1)[1:].astype("i4")


def changes_in(plane: np.ndarray) -> np.ndarray:
    """Where a row starts, or a value differs from the one on its left."""
    changes = np.ones(plane.shape, bool)
    np.not_equal(plane[:, 1:], plane[:, :-1], out=changes[:, 1:])
    return changes


def _interior(mask: np.ndarray) -> np.ndarray:
    """The photo's edge is no boundary. The edge of an ignored area is one."""
    (height, width), padded = mask.shape, np.pad(mask, BAND, "edge")
    middle = padded[:, BAND : BAND + width]
    even_rows, interior = np.ones(middle.shape, bool), mask != IGNORED
    for shift in range(2 * BAND + 1):
        even_rows &= padded[:, shift : shift + width] == middle
    for shift in range(2 * BAND + 1):
        interior &= even_rows[shift : shift + height] & (middle[shift : shift + height] == mask)
    return interior


def _regions(mask: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Each run's region. Of two runs that touch, one starts right above or below the other."""
    label, runs = mask.flat[start], np.tile(np.arange(len(start)), 2)
    beside = np.concatenate([start - mask.shape[1], start + mask.shape[1]])
    others = np.searchsorted(start, beside, "right") - 1
    joined = (beside >= 0) & (beside < mask.size) & (label[others] == label[runs])
    edges = coo_array((joined[joined], (runs[joined], others[joined])), (len(start),) * 2)
    part = connected_components(edges, directed=False)[1]
    areas = np.bincount(part, np.diff(start, append=mask.size) * (label != IGNORED))
    return np.where(areas >= LEAST_AREA, np.cumsum(areas >= LEAST_AREA) - 1, -1)[part]
