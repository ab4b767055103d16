"""Noise, drawn afresh for each channel of each pixel."""

from functools import cache

import numpy as np
from scipy.special import pdtr

from ensdiv.corruptions.draws import LEVELS, each_word, normal_table, quantiles
from ensdiv.corruptions.program import ImageProgram
from ensdiv.native.program import Argument, Buffer

SHOT_QUANTILES = 4096  # With 256 levels the table is 1 MB, and stays in a cache.


def gaussian_noise(p: ImageProgram, sigma: float) -> Buffer:
    return _noisy(p, "gaussian_noise", normal_table(), 255 * sigma)


def speckle_noise(p: ImageProgram, sigma: float) -> Buffer:
    return _noisy(p, "speckle_noise", normal_table(), sigma)


def shot_noise(p: ImageProgram, photons: int) -> Buffer:
    """A Poisson count, whose mean is `photons` at full white."""
    return _noisy(p, "shot_noise", _poisson_table(photons), SHOT_QUANTILES)


def impulse_noise(p: ImageProgram, share: float) -> Buffer:
    return _noisy(p, "impulse_noise", round(share / 2 * LEVELS))


def normal_field(p: ImageProgram) -> Buffer:
    """One standard normal draw for each pixel."""
    field = p.buffer(np.float32)
    return p.launch("normal_field", field, normal_table(), grid=each_word(field))


def _noisy(p: ImageProgram, kernel: str, *constants: Argument) -> Buffer:
    return p.launch(kernel, p.image(), p.photo, *constants, grid=each_word(p.photo))


@cache
def _poisson_table(photons: int) -> np.ndarray:
    """uint8 [256, SHOT_QUANTILES]: each input level's output, by the inverse Poisson CDF."""
    cdfs = pdtr(np.arange(photons), np.arange(256)[:, None] / 255 * photons)
    counts = np.stack([np.searchsorted(cdf, quantiles(SHOT_QUANTILES)) for cdf in cdfs])
    return (counts / photons * 255).astype(np.uint8)
