"""Blurs."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from ensdiv.corruptions.constants import on_device
from ensdiv.corruptions.draws import Draws
from ensdiv.corruptions.filters import gaussian, motion, zoom
from ensdiv.corruptions.pixels import as_planes, look_up, to_images, to_planes, truncate_

# A chain of copies goes on with probability at most 27/64 a link: 2^6 links are never reached.
_POINTER_JUMPS = 6


def gaussian_blur(images: Tensor, _: Draws, sigma: float) -> Tensor:
    return to_images(gaussian(as_planes(images), sigma))


def motion_blur(images: Tensor, draws: Draws, radius: int, sigma: float) -> Tensor:
    degrees = draws.uniform().double() * 45
    return to_images(motion(as_planes(images), degrees, radius, sigma))


def zoom_blur(images: Tensor, _: Draws, zooms: int, step: float) -> Tensor:
    """The mean of the image and its enlargements by 1, 1 + step, 1 + 2 step and so on."""
    # Columns outermost in memory, which every zoom would otherwise arrange for itself.
    planes = as_planes(images).movedim(3, 0).contiguous().float().movedim(0, 3)
    total = zoom(planes, 1.0).mul_(2)
    # The original's factors come from `arange`, whose rounding decides some crop sizes.
    for factor in np.arange(1, 1 + (zooms - 0.5) * step, step)[1:]:
        total += zoom(planes, factor)
    return to_images(total.div_(zooms + 1))


def defocus_blur(images: Tensor, _: Draws, radius: int, softness: float) -> Tensor:
    h, w = images.shape[1:3]
    margin = _disk_margin(radius)
    size = tuple(-(-(side + 2 * margin) // 32) * 32 for side in (h, w))  # FFTs like such sizes.
    spectrum = torch.fft.rfft2(F.pad(to_planes(images), (margin,) * 4, "reflect"), size)
    spectrum *= _disk_spectrum(images.device, radius, softness, size)
    return to_images(torch.fft.irfft2(spectrum, size)[..., 2 * margin :, 2 * margin :][..., :h, :w])


def _disk_margin(radius: int) -> int:
    return max(radius, 8)


@on_device
def _disk_spectrum(radius: int, softness: float, size: tuple[int, int]) -> np.ndarray:
    """A disk that touches its frame is mirrored as it is softened, and so sums to more than 1."""
    offsets = np.arange(-_disk_margin(radius), _disk_margin(radius) + 1)
    disk = offsets[:, None] ** 2 + offsets**2 <= radius**2
    kernel = ndimage.gaussian_filter(
        disk / disk.sum(), softness, mode="mirror", radius=1 if radius <= 8 else 2
    )
    return np.fft.rfft2(kernel, size).astype(np.complex64)


def glass_blur(images: Tensor, draws: Draws, sigma: float, reach: int, rounds: int) -> Tensor:
    h, w = images.shape[1:3]
    origins = _glass_origins(draws, h, w, reach)
    for _ in range(rounds - 1):
        origins = look_up(origins, _glass_origins(draws, h, w, reach))
    blurred = truncate_(gaussian(as_planes(images), sigma))
    shuffled = torch.stack([look_up(plane, origins) for plane in blurred.unbind(1)], dim=1)
    return to_images(gaussian(shuffled, sigma))


def _glass_origins(draws: Draws, h: int, w: int, reach: int) -> Tensor:
    """int32 [N, H, W]: the flat index that each pixel's value comes from, after one round.

    The original walks backwards from the last pixel, and overwrites each with a random neighbour.
    A neighbour at a higher index has been overwritten already, so the value comes from wherever
    that one's did. Pointer jumping follows all those chains at once.
    """
    dx, dy = draws.integers(2 * reach, h - 2 * reach, w - 2 * reach, 2).sub_(reach).unbind(-1)
    offsets = F.pad(dx.add(dy, alpha=w).flip(1, 2), (reach + 1, reach - 1) * 2)
    here = torch.arange(offsets.numel(), dtype=torch.int32, device=offsets.device).view_as(offsets)
    chain_ends = here + offsets.clamp(min=0)
    for _ in range(_POINTER_JUMPS):
        chain_ends = look_up(chain_ends, chain_ends)
    return look_up(here + offsets, chain_ends)
