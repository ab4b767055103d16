"""The pixels that come back from saving a JPEG with Pillow's defaults and opening it again.

A CPU calls libjpeg-turbo. Any other device repeats its integer arithmetic on tensors, leaving out
the entropy coding, which is lossless. Integers are held in floats wide enough that nothing rounds.
"""

import io

import numpy as np
import simplejpeg
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ensdiv.corruptions.constants import on_device
from ensdiv.corruptions.pixels import to_images, to_planes

IMAGENET_C_QUALITY = 85


def encode(pixels: np.ndarray, quality: int) -> bytes:
    """uint8 [H, W, 3] -> a JPEG file."""
    # Not simplejpeg: its encoder gives other pixels, whatever `fastdct` says.
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=quality)
    return file.getvalue()


def round_trip(images: Tensor, quality: int) -> Tensor:
    """uint8 [N, H, W, 3] -> the same."""
    if images.device.type != "cpu":
        return tensor_round_trip(images, quality)
    decoded = np.empty(images.shape, np.uint8)
    for pixels, buffer in zip(images.numpy(), decoded, strict=True):
        simplejpeg.decode_jpeg(encode(pixels, quality), buffer=buffer)
    return torch.from_numpy(decoded)


def tensor_round_trip(images: Tensor, quality: int) -> Tensor:
    _, h, w, _ = images.shape
    luma_steps, chroma_steps = _quantization_steps(images.device, quality)
    luma, chroma = _to_ycc(to_planes(images))
    luma = _quantize(luma, luma_steps)[..., :h, :w]
    chroma = _quantize(_downsample(chroma), chroma_steps)[..., : (h + 1) // 2, : (w + 1) // 2]
    return to_images(_to_rgb(luma, _upsample(chroma)[..., :h, :w]))


def _fixed(value: float, bits: int = 16) -> float:
    return round(value * 2**bits) / 2**bits


def _weighted(planes: Tensor, weights: tuple[float, ...], bias: float) -> Tensor:
    """floor(bias + a sum over channels), with 16-bit weights: [N, C, H, W] -> [N, 1, H, W]."""
    (first, weight), *others = zip(planes.split(1, dim=1), map(_fixed, weights), strict=True)
    total = first.mul(weight).add_(bias)
    for plane, weight in others:
        total.add_(plane, alpha=weight)
    return total.floor_()


def _to_ycc(rgb: Tensor) -> tuple[Tensor, Tensor]:
    """Y and CbCr, all centred on zero."""
    y = _weighted(rgb, (0.299, 0.587, 0.114), 0.5 - 128)
    cb = _weighted(rgb, (-0.16874, -0.33126, 0.5), 0.5 - 2**-16)
    cr = _weighted(rgb, (0.5, -0.41869, -0.08131), 0.5 - 2**-16)
    return y, torch.cat([cb, cr], dim=1)


def _to_rgb(luma: Tensor, chroma: Tensor) -> Tensor:
    red = _weighted(chroma[:, 1:], (1.402,), 128.5)
    green = _weighted(chroma, (-0.34414, -0.71414), 128.5)
    blue = _weighted(chroma[:, :1], (1.772,), 128.5)
    return torch.cat([red, green, blue], dim=1).add_(luma)


def _pad(planes: Tensor, rows: int, columns: int) -> Tensor:
    """Repeat the last row and column up to a multiple of `rows` and `columns`."""
    below, right = -planes.shape[2] % rows, -planes.shape[3] % columns
    return F.pad(planes, (0, right, 0, below), "replicate") if below or right else planes


def _downsample(chroma: Tensor) -> Tensor:
    """The mean of each 2x2 cell. Ties round down in even columns and up in odd ones."""
    means = F.avg_pool2d(_pad(chroma, 2, 16), 2)
    means[..., 0::2].add_(1 / 4)
    means[..., 1::2].add_(2 / 4)
    return means.floor_()


def _upsample(chroma: Tensor) -> Tensor:
    """libjpeg's "fancy" upsampling is bilinear. Ties round up in even columns and down in odd."""
    blends = F.interpolate(chroma, scale_factor=2, mode="bilinear")
    blends[..., 0::2].add_(8 / 16)
    blends[..., 1::2].add_(7 / 16)
    return blends.floor_()


def _quantize(planes: Tensor, steps: Tensor) -> Tensor:
    """DCT, quantization and inverse DCT of each 8x8 block of [N, C, H, W]."""
    planes = _pad(planes, 8, 8)
    n, c, h, w = planes.shape
    tiles = planes.reshape(n * c * h // 8, 8, w // 8, 8).permute(1, 3, 0, 2)
    # float64 holds the 32-bit sums exactly, and its matmul ignores the TF32 settings.
    blocks = tiles.to(torch.float64, memory_format=torch.contiguous_format).view(8, 8, -1)
    dct = _dct_matrix(planes.device)

    blocks = _transform(dct, blocks, shift=11)  # Along each row, then down each column.
    blocks = _transform(dct, blocks.view(8, -1), shift=15)
    # The DCT leaves a factor of 8. The nudge sends ties away from zero and moves nothing else.
    blocks = blocks.mul_((1 + 2**-30) / (8 * steps)).round_().mul_(steps)
    blocks = _transform(dct.T, blocks.view(8, -1), shift=11)
    blocks = _transform(dct.T, blocks, shift=18)

    restored = blocks.view(tiles.shape).permute(2, 0, 3, 1)
    restored = restored.to(torch.float32, memory_format=torch.contiguous_format)
    return restored.clamp_(-128, 127).view(n, c, h, w)


def _transform(matrix: Tensor, blocks: Tensor, shift: int) -> Tensor:
    """One pass of a DCT, then a right shift that rounds: -> [8, 8, blocks]."""
    return (matrix * 2**-shift @ blocks).add_(0.5).floor_().view(8, 8, -1)


@on_device
def _dct_matrix() -> np.ndarray:
    """libjpeg's "islow" butterflies, multiplied out. It rounds only after each whole pass.

    The entries are within 2 of 2^13 sqrt(2) cos((2x + 1) u pi / 16), and 2^13 where u is 0.
    """
    left = np.array(
        [
            [8192, 8192, 8192, 8192],
            [11363, 9633, 6437, 2260],
            [10703, 4433, -4433, -10703],
            [9633, -2259, -11362, -6436],
            [8192, -8192, -8192, 8192],
            [6437, -11362, 2261, 9633],
            [4433, -10704, 10704, -4433],
            [2260, -6436, 9633, -11363],
        ]
    )
    return np.hstack([left, left[:, ::-1] * (-1.0) ** np.arange(8)[:, None]])


@on_device
def _quantization_steps(quality: int) -> np.ndarray:
    """float64 [2, 8, 8, 1], for luma and chroma, read from a file that libjpeg writes."""
    with Image.open(io.BytesIO(encode(np.zeros((8, 8, 3), np.uint8), quality))) as file:
        tables = file.quantization  # type: ignore[attr-defined]
    return np.array([tables[0], tables[1]], np.float64).reshape(2, 8, 8, 1)
