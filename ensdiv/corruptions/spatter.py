"""Spatter: drops of water at severities 1 to 3, and mud at 4 and 5."""

import numpy as np

from ensdiv.corruptions.filters import gaussian, strips, value_range
from ensdiv.corruptions.noise import normal_field
from ensdiv.corruptions.program import ImageProgram
from ensdiv.native.program import Buffer

GROWTHS = 3
"""Rounds of edge growing, 8 steps each. A GPU cannot stop early, so every device does them all."""

RELIEF_LEVELS = 21
"""Whole pixels from an outline, up to `FARTHEST` of `kernels/edges.cu`."""


def water(p: ImageProgram, size: float, threshold: float, opacity: float) -> Buffer:
    """Drops, shaded by embossing the distance from their outlines."""
    liquid = gaussian(p, normal_field(p), np.float32, size)
    depth = p.launch("water_depth", p.buffer(np.uint8), liquid, threshold)
    relief = p.launch("water_relief", p.buffer(np.uint8), _distance_from_edges(p, depth))
    embossed = p.launch("water_emboss", p.buffer(np.uint8), relief, _equalization(p, relief))
    shine = p.launch("water_shine", p.buffer(np.float32), embossed, depth)
    return p.launch("water", p.image(), p.photo, shine, value_range(p, shine), opacity)


def mud(p: ImageProgram, mean: float, spread: float) -> Buffer:
    liquid = gaussian(p, normal_field(p), np.float32, sigma=1)
    splashes = p.launch("mud_splashes", p.buffer(np.uint8), liquid, mean, spread)
    return p.launch("mud", p.image(), p.photo, gaussian(p, splashes, np.float32, sigma=1.5))


def _distance_from_edges(p: ImageProgram, depth: Buffer) -> Buffer:
    words = p.height, -(-p.width // 32)
    gradients = p.launch("gradients", p.buffer(np.int16, 2), depth)
    edges = p.launch("edge_peaks", p.buffer(np.uint32, 2, words), gradients)
    for _ in range(GROWTHS):
        edges = p.launch("grow_edges", p.buffer(np.uint32, 2, words), edges)
    gaps = p.launch("edge_gaps", p.buffer(np.uint8), edges)
    return p.launch("edge_distances", p.buffer(np.int16), gaps, grid=strips(gaps))


def _equalization(p: ImageProgram, relief: Buffer) -> Buffer:
    histograms = p.buffer(np.int32, size=(RELIEF_LEVELS, p.width))
    p.launch("column_histograms", histograms, relief, grid=(1, p.width))
    return p.launch("equalization", p.buffer(np.uint8, size=(1, RELIEF_LEVELS)), histograms)
