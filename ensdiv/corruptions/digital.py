"""Changes of tone and colour, and the artefacts of warping, resampling and compression."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ensdiv.corruptions.draws import Draws
from ensdiv.corruptions.filters import box_resize, gaussian
from ensdiv.corruptions.jpeg import round_trip
from ensdiv.corruptions.pixels import as_planes, to_images, to_planes


def contrast(images: Tensor, _: Draws, gain: float) -> Tensor:
    planes = to_planes(images)
    # A row's sum is exact in float32, so the order of summation cannot matter.
    means = planes.sum(3, keepdim=True).double().mean(2, keepdim=True) / planes.shape[3]
    return to_images(planes.mul_(gain).add_((means * (1 - gain)).float()))


def brightness(images: Tensor, _: Draws, lift: float) -> Tensor:
    """Raise HSV's value. At a fixed hue and saturation, that scales all three channels alike."""
    planes = to_planes(images).clamp_(min=1e-9)  # Black counts as the darkest grey.
    value = planes.amax(1, keepdim=True)
    return to_images(planes.mul_((value + 255 * lift).clamp_(max=255).div_(value)))


def saturate(images: Tensor, _: Draws, gain: float, lift: float) -> Tensor:
    """Change HSV's saturation. That scales each channel's distance below the highest."""
    planes = to_planes(images)
    value = planes.amax(1, keepdim=True)
    below = planes.neg_().add_(value)
    chroma = below.amax(1, keepdim=True)
    new_chroma = (chroma * gain).add_(value, alpha=lift).clamp_(max=value)
    below[:, 1:] += (1 - chroma).clamp_(min=0)  # Grey has hue 0, so it turns red.
    return to_images(below.mul_(new_chroma.div_(chroma.clamp_(min=1))).neg_().add_(value))


def jpeg_compression(images: Tensor, _: Draws, quality: int) -> Tensor:
    return round_trip(images, quality)


def pixelate(images: Tensor, _: Draws, scale: float) -> Tensor:
    h, w = images.shape[1:3]
    planes = as_planes(images)
    for dim, size in (3, w), (2, h):  # Pillow shrinks the width first, and rounds after each pass.
        planes = box_resize(planes, dim, int(size * scale)).add_(0.5).floor_()
    return to_images(box_resize(box_resize(planes, 3, w), 2, h))


def elastic_transform(
    images: Tensor, draws: Draws, strength: float, sigma: float, jitter: float
) -> Tensor:
    """A random affine warp, then a smooth random displacement of each pixel.

    The constants are in units of 244 pixels: the original's slip for 224.
    """
    h, w = images.shape[1:3]
    x = torch.arange(w, dtype=torch.float32, device=images.device)
    y = torch.arange(h, dtype=torch.float32, device=images.device)[:, None]

    # The jitter grows with the triangle that it moves, so that every size is skewed alike.
    shifts = draws.uniform(3, 2).double() * (244 * jitter * min(h, w) / 224)
    warped = _sample(to_planes(images), *_affine_sources(x, y, shifts), repeat_edge=False)
    field = gaussian(draws.uniform(2, h, w), 244 * sigma, "symmetric", cutoff=3)
    dx, dy = field.mul_(244 * strength).unbind(1)
    return to_images(_sample(warped, dx.add_(x), dy.add_(y), repeat_edge=True))


def _affine_sources(x: Tensor, y: Tensor, shifts: Tensor) -> tuple[Tensor, Tensor]:
    """Where each pixel comes from, once three corners of a central square have moved.

    `shifts` [N, 3, 2] is in (x, y), for the lower right, upper right and upper left corner.
    """
    half = min(len(x), len(y)) // 3
    right, top, side = len(x) // 2 + half, len(y) // 2 - half, 2 * half
    lower, corner, upper = shifts[..., None, None].unbind(1)
    down_x, down_y = lower[:, 0] - corner[:, 0], lower[:, 1] - corner[:, 1] + side
    left_x, left_y = upper[:, 0] - corner[:, 0] - side, upper[:, 1] - corner[:, 1]
    # Cramer's rule gives each pixel's coordinates along the two moved sides.
    scale = side / (down_x * left_y - down_y * left_x)
    u, v = (x - corner[:, 0] - right) * scale, (y - corner[:, 1] - top) * scale
    return (
        (right + u * down_y).float() - (v * down_x).float(),
        (top + u * left_y).float() - (v * left_x).float(),
    )


def _sample(planes: Tensor, x: Tensor, y: Tensor, repeat_edge: bool) -> Tensor:
    """Bilinear samples at pixel coordinates [N, H, W], which are consumed, in a mirrored world.

    SciPy's mirror repeats the edge pixel and OpenCV's does not.
    """
    for coordinates, size in (x, planes.shape[3]), (y, planes.shape[2]):
        coordinates.sub_((size - 1) / 2).mul_(2 / (size if repeat_edge else size - 1))
    grid = torch.stack([x, y], dim=1).permute(0, 2, 3, 1)
    return F.grid_sample(planes, grid, padding_mode="reflection", align_corners=not repeat_edge)
