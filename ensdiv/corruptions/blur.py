"""Blurs."""

import numpy as np
from scipy import ndimage

from ensdiv.corruptions.filters import enlargement, gaussian, streak, streak_weights, strips, tiles
from ensdiv.corruptions.program import ImageProgram
from ensdiv.native.program import Buffer

WIDEST_DISK, ZOOMED_ROWS = 10, 4
"""As in `kernels/blur.cu`."""


def gaussian_blur(p: ImageProgram, sigma: float) -> Buffer:
    return gaussian(p, p.photo, np.uint8, sigma)


def motion_blur(p: ImageProgram, radius: int, sigma: float) -> Buffer:
    weights = streak_weights(radius, sigma)
    return streak(p, _padded(p, "pad_with_nearest", len(weights)), weights, degrees=0, draw=0)


def zoom_blur(p: ImageProgram, zooms: int, step: float) -> Buffer:
    """The mean of the image and its enlargements by 1, 1 + step, 1 + 2 step and so on."""
    # The original's factors come from `arange`, whose rounding decides some crop sizes.
    factors = np.arange(1, 1 + (zooms - 0.5) * step, step)[1:]
    rows, columns = (
        np.stack([enlargement(size, factor) for factor in factors], axis=1)
        for size in (p.height, p.width)
    )
    colors = p.launch("to_colors", p.buffer(np.float32, 4), p.photo)
    grid = tiles((p.height, p.width), ZOOMED_ROWS, 1)
    return p.launch("zoom_blur", p.image(), colors, rows, columns, len(factors), grid=grid)


def defocus_blur(p: ImageProgram, radius: int, softness: float) -> Buffer:
    margin = max(radius, 8)
    padded, disk = _padded(p, "pad_with_mirror", margin), _disk(radius, softness, margin)
    return p.launch("defocus", p.image(), padded, margin, disk, len(disk), grid=strips(p.photo))


def _disk(radius: int, softness: float, margin: int) -> np.ndarray:
    """The disk kernel as `DiskRow`s. One that touches its edge is mirrored, and sums to over 1."""
    offsets = np.arange(-margin, margin + 1)
    disk = offsets[:, None] ** 2 + offsets**2 <= radius**2
    quadrant = ndimage.gaussian_filter(
        disk / disk.sum(), softness, mode="mirror", radius=1 if radius <= 8 else 2
    )[margin:, margin:]
    quadrant[0] /= 2  # On an axis, the four pixels are two, each taken twice.
    quadrant[:, 0] /= 2
    rows = np.zeros(margin + 1, [("weight", "f4", WIDEST_DISK + 1), ("taps", "i4")])
    rows["weight"][:, : margin + 1] = quadrant
    rows["taps"] = (quadrant > 1e-12).sum(axis=1)  # The weights fall along each row.
    return rows[rows["taps"] > 0]


def glass_blur(p: ImageProgram, sigma: float, reach: int, rounds: int) -> Buffer:
    blurred = gaussian(p, p.photo, np.uint8, sigma)
    moves = p.buffer(np.int16, size=(rounds * p.height, p.width))
    p.launch("glass_moves", moves, p.height, reach)
    return gaussian(p, p.launch("glass_shuffle", p.image(), blurred, moves), np.uint8, sigma)


def _padded(p: ImageProgram, kernel: str, margin: int) -> Buffer:
    return p.launch(kernel, p.image((p.height + 2 * margin, p.width + 2 * margin)), p.photo, margin)
