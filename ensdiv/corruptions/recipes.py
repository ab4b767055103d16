"""ImageNet-C's constants: each corruption at its five severities. Lengths are in pixels."""

from collections.abc import Callable
from functools import partial

from torch import Tensor

from ensdiv.corruptions import blur, digital, noise

Recipe = partial[Tensor]
"""(uint8 images [N, H, W, 3], their draws) -> new uint8 images."""


def _graded(function: Callable[..., Tensor], **columns: tuple[float, ...]) -> list[Recipe]:
    rows = zip(*columns.values(), strict=True)
    return [partial(function, **dict(zip(columns, row, strict=True))) for row in rows]


RECIPES: dict[str, list[Recipe]] = {
    "gaussian_noise": _graded(noise.gaussian_noise, sigma=(0.08, 0.12, 0.18, 0.26, 0.38)),
    "shot_noise": _graded(noise.shot_noise, photons=(60, 25, 12, 5, 3)),
    "impulse_noise": _graded(noise.impulse_noise, share=(0.03, 0.06, 0.09, 0.17, 0.27)),
    "contrast": _graded(digital.contrast, gain=(0.4, 0.3, 0.2, 0.1, 0.05)),
    "speckle_noise": _graded(noise.speckle_noise, sigma=(0.15, 0.2, 0.35, 0.45, 0.6)),
    "gaussian_blur": _graded(blur.gaussian_blur, sigma=(1, 2, 3, 4, 6)),
}
