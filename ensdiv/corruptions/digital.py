"""Changes of tone and colour, and the artefacts of warping, resampling and compression."""

import math

import numpy as np

from ensdiv.corruptions.filters import gaussian
from ensdiv.corruptions.jpeg import round_trip
from ensdiv.corruptions.program import ImageProgram
from ensdiv.native.program import Buffer


def contrast(p: ImageProgram, gain: float) -> Buffer:
    columns = p.launch("column_sums", p.buffer(np.uint32, size=(1, 3 * p.width)), p.photo)
    fraction, exponent = math.frexp((1 - gain) / (p.height * p.width))
    offsets = p.buffer(np.float32, size=(1, 3))
    p.launch("scaled_sums", offsets, columns, int(fraction * 2**64), 2.0 ** (exponent - 32))
    return p.launch("contrast", p.image(), p.photo, offsets, gain)


def brightness(p: ImageProgram, lift: float) -> Buffer:
    return p.launch("brightness", p.image(), p.photo, 255 * lift)


def saturate(p: ImageProgram, gain: float, lift: float) -> Buffer:
    return p.launch("saturate_colors", p.image(), p.photo, gain, lift)


def jpeg_compression(p: ImageProgram, quality: int) -> Buffer:
    return round_trip(p, p.photo, quality)


def pixelate(p: ImageProgram, scale: float) -> Buffer:
    height, width = int(p.height * scale), int(p.width * scale)
    small = p.image((height, width))
    p.launch("shrink", small, p.photo, _spans(p.height, height), _spans(p.width, width))
    return p.launch("enlarge", p.image(), small, _spans(height, p.height), _spans(width, p.width))


def _spans(size: int, new_size: int) -> np.ndarray:
    """`Span` [new_size]. Pillow's BOX filter takes the inputs whose centres lie under an output."""
    scale = size / new_size
    width = max(scale, 1)
    centers = (np.arange(new_size)[:, None] + 0.5) * scale
    sources = (centers - width / 2 + 0.5).astype(int) + np.arange(math.ceil(width) + 1)
    offsets = (sources - centers + 0.5) * (1 / width)
    inside = (offsets > -0.5) & (offsets <= 0.5) & (sources < (centers + width / 2 + 0.5) // 1)
    spans = sources[:, 0] + inside.argmax(axis=1), inside.sum(axis=1)
    return np.stack(spans, axis=1).astype(np.int32)


def elastic_transform(p: ImageProgram, strength: float, sigma: float, jitter: float) -> Buffer:
    """A random affine warp, then a smooth random displacement of each pixel.

    The constants are in units of 244 pixels, which is the original code's typo for 224.
    """
    colors = p.launch("to_colors", p.buffer(np.float32, 4), p.photo)
    # The jitter grows with the triangle that it moves, so that every size is skewed alike.
    pixels = 244 * jitter * min(p.height, p.width) / 224
    warped = p.launch("elastic_warp", p.buffer(np.float32, 4), colors, pixels)
    noise = p.launch("elastic_noise", p.buffer(np.float32, 2))
    field = gaussian(p, noise, np.float32, 244 * sigma, "symmetric", cutoff=3)
    return p.launch("elastic_displace", p.image(), warped, field, 244 * strength)
