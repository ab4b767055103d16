"""Noise, drawn afresh for each channel of each pixel."""

import numpy as np
import torch
from scipy.special import pdtr
from torch import Tensor

from ensdiv.corruptions.constants import on_device
from ensdiv.corruptions.draws import LEVELS, Draws
from ensdiv.corruptions.pixels import look_up, truncate_

SHOT_QUANTILES = 4096  # With 256 levels the table is 1 MB, and stays in a CPU's cache.


def gaussian_noise(images: Tensor, draws: Draws, sigma: float) -> Tensor:
    return truncate_(draws.normal(*images.shape[1:]).mul_(255 * sigma).add_(images))


def speckle_noise(images: Tensor, draws: Draws, sigma: float) -> Tensor:
    return truncate_(draws.normal(*images.shape[1:]).mul_(sigma).add_(1).mul_(images))


def shot_noise(images: Tensor, draws: Draws, photons: int) -> Tensor:
    """A Poisson count, whose mean is `photons` at full white."""
    cells = draws.integers(SHOT_QUANTILES, *images.shape[1:]).add_(images, alpha=SHOT_QUANTILES)
    return look_up(_shot_table(images.device, photons), cells)


def impulse_noise(images: Tensor, draws: Draws, share: float) -> Tensor:
    """The lowest draws are pepper and the highest are salt."""
    levels, tail = draws.levels(*images.shape[1:]), round(share / 2 * LEVELS)
    kept, salt = levels >= tail, levels >= LEVELS - tail
    return (images * kept.view(torch.uint8)).bitwise_or_(salt.view(torch.uint8) * 255)


@on_device
def _shot_table(photons: int) -> np.ndarray:
    """uint8 [256, SHOT_QUANTILES]: each input level's output, by the inverse Poisson CDF."""
    cdfs = pdtr(np.arange(photons), np.arange(256)[:, None] / 255 * photons)
    quantiles = (np.arange(SHOT_QUANTILES) + 0.5) / SHOT_QUANTILES
    counts = np.stack([np.searchsorted(cdf, quantiles) for cdf in cdfs])
    return (counts / photons * 255).astype(np.uint8)
