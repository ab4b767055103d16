"""Changes of tone and colour, and the artefacts of resampling and compression."""

import torch
from torch import Tensor

from ensdiv.corruptions.draws import Draws
from ensdiv.corruptions.filters import to_images, to_planes


def contrast(images: Tensor, _: Draws, gain: float) -> Tensor:
    planes = to_planes(images)
    # A row's sum is exact in float32, so the order of summation cannot matter.
    means = planes.sum(3, keepdim=True).mean(2, keepdim=True, dtype=torch.float64) / images.shape[2]
    return to_images(planes.mul_(gain).add_((means * (1 - gain)).float()))
