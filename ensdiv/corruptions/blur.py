"""Blurs."""

from torch import Tensor

from ensdiv.corruptions.draws import Draws
from ensdiv.corruptions.filters import gaussian, to_images, to_planes


def gaussian_blur(images: Tensor, _: Draws, sigma: float) -> Tensor:
    return to_images(gaussian(to_planes(images), sigma))
