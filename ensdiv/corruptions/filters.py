"""Filters and reductions that several corruptions share, and the tables that drive them."""

import math
from functools import cache
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from ensdiv.corruptions.draws import quantiles
from ensdiv.corruptions.program import ImageProgram
from ensdiv.native.program import Buffer

Border = Literal["edge", "symmetric"]

GROUP, STRIP = 8, 16
"""The sizes of a GPU's tiles, as in `kernels/filters.cu` and `kernels/pixels.h`."""


def strips(out: Buffer) -> tuple[int, int]:
    """The grid with a thread for each `Strip`."""
    return tiles(out.each_value, 1, STRIP)


def tiles(size: tuple[int, int], rows: int, columns: int) -> tuple[int, int]:
    """The grid with a thread for each tile of so many rows and columns."""
    return math.ceil(size[0] / rows), math.ceil(size[1] / columns)


def gaussian(
    p: ImageProgram,
    source: Buffer,
    dtype: DTypeLike,
    sigma: float,
    border: Border = "edge",
    cutoff: float = 4,
) -> Buffer:
    """SciPy's Gaussian filter, which ends at `cutoff` standard deviations: to uint8 or float32."""
    rows = "filter_rows_of_levels" if source.dtype == np.uint8 else "filter_rows"
    columns = "filter_columns_to_levels" if dtype == np.uint8 else "filter_columns"
    channels, height, width = source.channels, source.height, source.width

    weights, reach = _gaussian_weights(width, sigma, border, cutoff)
    tables = _by_group(weights, reach), weights.repeat(channels, axis=1)
    grid = tiles((height, width), GROUP // channels, GROUP)
    across = p.buffer(np.float32, channels, (height, grid[1] * GROUP))
    p.launch(rows, across, source, *tables, reach, channels, grid=grid)

    weights, reach = _gaussian_weights(height, sigma, border, cutoff)
    out, grid = p.buffer(dtype, channels), tiles(source.each_value, GROUP, GROUP)
    return p.launch(columns, out, across, _by_group(weights, reach), reach, grid=grid)


def _gaussian_weights(
    size: int, sigma: float, border: Border, cutoff: float
) -> tuple[np.ndarray, int]:
    """float32 [2 reach + 2, size], and the reach. The last row is for a CPU's spare lanes."""
    radius = int(cutoff * sigma + 0.5)
    bell = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    here, reach = np.arange(size), min(radius, size - 1)
    sources, weights = np.pad(here, radius, border), np.zeros((2 * reach + 2, size))
    for tap, weight in enumerate(bell / bell.sum()):
        weights[reach + sources[tap : tap + size] - here, here] += weight
    return weights.astype(np.float32), reach


def _by_group(by_offset: np.ndarray, reach: int) -> np.ndarray:
    """Rearrange the weights into the layout of the kernels' `Filter`."""
    size = by_offset.shape[1]
    offset, output = np.nonzero(by_offset)
    source, first = output + offset - reach, np.maximum(output // GROUP * GROUP - reach, 0)
    weights = np.zeros((min(2 * reach + GROUP, size), math.ceil(size / GROUP) * GROUP), np.float32)
    weights[source - first, output] = by_offset[offset, output]
    return weights


def enlargement(size: int, factor: float) -> np.ndarray:
    """`Between` [size]: the centre fills the frame, bilinear and corner to corner, as in SciPy."""
    crop = math.ceil(size / factor)
    enlarged, start = round(crop * factor), (size - crop) // 2
    positions = np.linspace(0, crop - 1, enlarged)[(enlarged - size) // 2 :][:size]
    fraction, before = np.modf(positions)
    fields = [start + before, start + np.ceil(positions), 1 - fraction, fraction]
    return np.rec.fromarrays(fields, "i4,i4,f4,f4")


def streak_weights(radius: int, sigma: float) -> np.ndarray:
    """Half a Gaussian. The input of `streak` needs one pixel of margin for each weight."""
    weights = np.exp(-0.5 * (np.arange(2 * radius + 1) / sigma) ** 2)
    weights = weights[weights > 1e-5]  # The rest would add under 0.002 of a level.
    return (weights / weights.sum()).astype(np.float32)


def streak(p: ImageProgram, padded: Buffer, weights: np.ndarray, degrees: int, draw: int) -> Buffer:
    """Motion blur at an angle within 45 of `degrees`, which draw number `draw` decides."""
    out, taps = p.buffer(np.uint8, padded.channels), len(weights)
    arguments = padded, draw, _rays(degrees, taps), weights, taps, padded.channels
    return p.launch("streak", out, *arguments, grid=strips(out))


@cache
def _rays(degrees: int, taps: int) -> np.ndarray:
    """`Step` [level of a draw, taps]. It is a table because sines differ between devices."""
    angles = np.radians(degrees + 45 * (2 * quantiles() - 1))
    directions = np.stack([np.sin(angles), np.cos(angles)], axis=1)
    return np.stack([np.ceil(k * directions - 0.5).astype(np.int8) for k in range(taps)], axis=1)


def value_range(p: ImageProgram, source: Buffer) -> Buffer:
    """The lowest and the highest value."""
    kernel = "column_ranges_of_levels" if source.dtype == np.uint8 else "column_ranges"
    columns = p.launch(kernel, p.buffer(np.float32, 2, (1, source.each_value[1])), source)
    return p.launch("whole_range", p.buffer(np.float32, 2, (1, 1)), columns)
