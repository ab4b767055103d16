"""Spatter: drops of water at severities 1 to 3, and mud at 4 and 5."""

import numpy as np
import torch
from torch import Tensor

from ensdiv.corruptions import morphology
from ensdiv.corruptions.constants import on_device
from ensdiv.corruptions.draws import Draws
from ensdiv.corruptions.filters import gaussian
from ensdiv.corruptions.pixels import to_images, to_planes

PALE_TURQUOISE = (175, 238, 238)
MUD_BROWN = (63, 42, 20)

_BOX = ((1, 1, 1),) * 3
_EMBOSS = ((-2, -1, 0), (-1, 1, 1), (0, 1, 2))
_FARTHEST = 20


def water(images: Tensor, draws: Draws, size: float, threshold: float, opacity: float) -> Tensor:
    """Drops, shaded by embossing the distance from their outlines."""
    depth = _liquid(images, draws, 0.65, 0.3, size)
    # Near the border a depth can pass 1, and the original's cast to uint8 wraps round.
    depth = torch.threshold_(depth, threshold, 0).mul_(255).short().byte().contiguous().float()
    distance = morphology.distance_to(morphology.canny(depth, 50, 150), _FARTHEST)
    relief = morphology.correlate(distance, _BOX).add_(0.5).div_(9 * morphology.PIXEL).floor_()
    relief = morphology.equalize(relief, _FARTHEST + 1)
    relief = morphology.correlate(relief, _EMBOSS).clamp_(0, 255)
    shine = morphology.correlate(relief, _BOX).div_(9).round_().mul_(depth)
    shine *= opacity / shine.amax((2, 3), keepdim=True).clamp_(min=1)
    return to_images(to_planes(images).addcmul_(shine, _color(images.device, PALE_TURQUOISE)))


def mud(images: Tensor, draws: Draws, mean: float, spread: float) -> Tensor:
    splashes = _liquid(images, draws, mean, spread, size=1).gt_(0.65)
    cover = torch.threshold_(gaussian(splashes, 1.5), 0.8, 0)
    return to_images(to_planes(images).lerp_(_color(images.device, MUD_BROWN), cover))


def _liquid(images: Tensor, draws: Draws, mean: float, spread: float, size: float) -> Tensor:
    """[N, 1, H, W]: smoothed noise, whose peaks become the drops."""
    return gaussian(draws.normal(1, *images.shape[1:3]), size).mul_(spread).add_(mean)


@on_device
def _color(rgb: tuple[int, int, int]) -> np.ndarray:
    return np.array(rgb, np.float32).reshape(3, 1, 1)
