"""Fit a photo to the frame, with the pixels that torchvision's and timm's transforms give."""

from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image

from ensdiv.data.own_fit import function_of
from ensdiv.formats.frame import Frame
from ensdiv.options.frame import Size

RESAMPLED_BY_TABLE = ("bilinear", "bicubic")


def resized_size(photo: Size, frame: Frame) -> Size:
    assert not frame.is_own
    (height, width), (high, wide) = photo, frame.scaled_to
    if frame.method == "squash":
        return high, wide
    if frame.method == "crop" and high == wide:  # torchvision's Resize truncates
        return int(high * height / min(photo)), int(high * width / min(photo))
    ratio = (min if frame.method == "crop" else max)(height / high, width / wide)
    return max(1, round(height / ratio)), max(1, round(width / ratio))  # timm's ResizeKeepRatio


def fitted(photo: Image.Image, frame: Frame) -> Image.Image:
    """A photo that already has the size is not resampled. A letterbox's bars are black."""
    height, width = resized_size((photo.height, photo.width), frame)
    photo = photo.resize((width, height), Image.Resampling[frame.resampling.upper()])
    if frame.has_bars:  # Until then the photo is mirrored there, so corruptions see only it.
        bars = (0, frame.size[0] - height), (0, frame.size[1] - width), (0, 0)
        return Image.fromarray(np.pad(np.asarray(photo), bars, "symmetric"))
    top, left = _start(height, frame.size[0]), _start(width, frame.size[1])
    return photo.crop((left, top, left + frame.size[1], top + frame.size[0]))


@lru_cache(4096)
def resampling_table(side: int, resized: int, frame: Frame, axis: int) -> np.ndarray:
    """`fitted` along one axis, as int32[the frame's side, 1 + tap].

    Each row has the place of its first pixel in the photo, and the weights in 22 bits. The
    arithmetic is in the order of Pillow's, so that they are rounded alike.
    """
    scale, cubic = side / resized, frame.resampling == "bicubic"
    blur = max(scale, 1.0)
    support = 2 * blur if cubic else blur
    centres = (np.arange(resized)[:, None] + 0.5) * scale
    starts = np.maximum((centres - support + 0.5).astype(int), 0)
    stops = np.minimum((centres + support + 0.5).astype(int), side)
    taps = int((stops - starts).max())
    first = np.minimum(starts, side - taps)
    places = first + np.arange(taps)
    x = abs((places - centres + 0.5) * (1 / blur))
    weights = 1 - x
    if cubic:
        weights = np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (((x - 5) * x + 8) * x - 4) * -0.5)
    weights *= (starts <= places) & (places < stops) & (x < (2 if cubic else 1))
    weights /= weights.cumsum(1)[:, -1:]
    table = np.hstack([first, weights * 2**22 + np.copysign(0.5, weights)]).astype("i4")

    kept = frame.size[axis]
    if frame.has_bars:
        return np.pad(table, ((0, kept - resized), (0, 0)), "symmetric")
    table = np.pad(table, ((kept, kept), (0, 0)))  # No weights give a black bar.
    return table[kept + _start(resized, kept) :][:kept].copy()


def extents(sizes: np.ndarray, frame: Frame) -> np.ndarray:
    """int[image, 2]: the height and width that photos of these sizes cover in the frame."""
    return np.array([resized_size((height, width), frame) for height, width in sizes.tolist()])


def placements(sizes: np.ndarray, frame: Frame) -> tuple[np.ndarray, np.ndarray]:
    """Where whole photos of these sizes lie in the frame of a task whose labels are in pixels.

    Both are [image, 2], in the frame's pixels: the top and left, and then the height and width.
    """
    if not frame.is_own:
        return np.zeros_like(sizes), extents(sizes, frame)
    placed = np.array([function_of(frame).placement((h, w)) for h, w in sizes.tolist()])
    return placed[:, :2], placed[:, 2:]


def paint_bars(frames: Any, extents: np.ndarray, level: int) -> None:
    """Fill the letterbox padding of an array or a tensor with `level`, in place."""
    for frame, (height, width) in zip(frames, extents.tolist(), strict=True):
        frame[height:], frame[:height, width:] = level, level


def _start(side: int, kept: int) -> int:
    """As torchvision's CenterCrop, which rounds a margin to even, and a bar down."""
    return round((side - kept) / 2) if side >= kept else -((kept - side) // 2)
