"""ImageNet-C's constants: each corruption at its five severities. Lengths are in pixels."""

from collections.abc import Callable
from functools import lru_cache, partial

from ensdiv.corruptions import blur, digital, noise, spatter, weather
from ensdiv.corruptions.jpeg import IMAGENET_C_QUALITY, round_trip
from ensdiv.corruptions.program import ImageProgram
from ensdiv.native.program import Buffer

Launcher = partial[Buffer]
"""Adds its launches to a program, and returns the buffer of the corrupted photo."""


def _graded(function: Callable[..., Buffer], **columns: tuple[float, ...]) -> list[Launcher]:
    rows = zip(*columns.values(), strict=True)
    return [partial(function, **dict(zip(columns, row, strict=True))) for row in rows]


BY_SEVERITY: dict[str, list[Launcher]] = {
    "gaussian_noise": _graded(noise.gaussian_noise, sigma=(0.08, 0.12, 0.18, 0.26, 0.38)),
    "shot_noise": _graded(noise.shot_noise, photons=(60, 25, 12, 5, 3)),
    "impulse_noise": _graded(noise.impulse_noise, share=(0.03, 0.06, 0.09, 0.17, 0.27)),
    "defocus_blur": _graded(
        blur.defocus_blur, radius=(3, 4, 6, 8, 10), softness=(0.1, 0.5, 0.5, 0.5, 0.5)
    ),
    "glass_blur": _graded(
        blur.glass_blur,
        sigma=(0.7, 0.9, 1, 1.1, 1.5),
        reach=(1, 2, 2, 3, 4),
        rounds=(2, 1, 3, 2, 2),
    ),
    "motion_blur": _graded(blur.motion_blur, radius=(10, 15, 15, 15, 20), sigma=(3, 5, 8, 12, 15)),
    "zoom_blur": _graded(
        blur.zoom_blur, zooms=(12, 16, 11, 13, 11), step=(0.01, 0.01, 0.02, 0.02, 0.03)
    ),
    "snow": _graded(
        weather.snow,
        mean=(0.1, 0.2, 0.55, 0.55, 0.55),
        flake_size=(3, 2, 4, 4.5, 2.5),
        threshold=(0.5, 0.5, 0.9, 0.85, 0.85),
        radius=(10, 12, 12, 12, 12),
        sigma=(4, 4, 8, 8, 12),
        whitening=(0.2, 0.3, 0.3, 0.35, 0.45),
    ),
    "frost": _graded(
        weather.frost,
        photo_weight=(1, 0.8, 0.7, 0.65, 0.6),
        frost_weight=(0.4, 0.6, 0.7, 0.7, 0.75),
    ),
    "fog": _graded(weather.fog, density=(1.5, 2, 2.5, 2.5, 3), decay=(2, 2, 1.7, 1.5, 1.4)),
    "brightness": _graded(digital.brightness, lift=(0.1, 0.2, 0.3, 0.4, 0.5)),
    "contrast": _graded(digital.contrast, gain=(0.4, 0.3, 0.2, 0.1, 0.05)),
    "elastic_transform": _graded(
        digital.elastic_transform,
        strength=(2, 2, 0.05, 0.07, 0.12),
        sigma=(0.7, 0.08, 0.01, 0.01, 0.01),
        jitter=(0.1, 0.2, 0.02, 0.02, 0.02),
    ),
    "pixelate": _graded(digital.pixelate, scale=(0.6, 0.5, 0.4, 0.3, 0.25)),
    "jpeg_compression": _graded(digital.jpeg_compression, quality=(25, 18, 15, 10, 7)),
    "speckle_noise": _graded(noise.speckle_noise, sigma=(0.15, 0.2, 0.35, 0.45, 0.6)),
    "gaussian_blur": _graded(blur.gaussian_blur, sigma=(1, 2, 3, 4, 6)),
    "spatter": [
        *_graded(
            spatter.water, size=(4, 3, 2), threshold=(0.69, 0.68, 0.68), opacity=(0.6, 0.6, 0.5)
        ),
        *_graded(spatter.mud, mean=(0.65, 0.67), spread=(0.3, 0.4)),
    ],
    "saturate": _graded(digital.saturate, gain=(0.3, 0.1, 2, 5, 20), lift=(0, 0, 0, 0.1, 0.2)),
}


@lru_cache(maxsize=256)
def program_for(
    name: str, severity: int, height: int, width: int, jpeg: bool = True
) -> ImageProgram:
    program = ImageProgram(height, width)
    corrupted = BY_SEVERITY[name][severity - 1](program)
    if jpeg:
        round_trip(program, corrupted, IMAGENET_C_QUALITY)
    return program
