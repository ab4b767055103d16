"""A vehicle's own preprocessing, as functions for `--fit`.

    ensdiv export a.onnx --fit examples/camera.py:fit --out engines/mine

Each takes a photo as uint8 RGB [H, W, 3], and the height and width of the frame to make of it.
"""

import numpy as np
from PIL import Image

BARS = 114


def fit(photo: np.ndarray, height: int, width: int) -> np.ndarray:
    """For a classifier: trim the margin that the light's detector leaves, and fill the frame."""
    rows, columns = photo.shape[0] // 16, photo.shape[1] // 8
    light = photo[rows : photo.shape[0] - rows, columns : photo.shape[1] - columns]
    return resized(light, height, width)


def letterbox(
    photo: np.ndarray, height: int, width: int
) -> tuple[np.ndarray, tuple[float, float], tuple[int, int]]:
    """For a detector or a segmenter: the frame, and then the scale and the offset, as (x, y)."""
    ratio = min(height / photo.shape[0], width / photo.shape[1])
    high, wide = round(photo.shape[0] * ratio), round(photo.shape[1] * ratio)
    top, left = (height - high) // 2, (width - wide) // 2
    frame = np.full((height, width, 3), BARS, np.uint8)
    frame[top : top + high, left : left + wide] = resized(photo, high, wide)
    return frame, (wide / photo.shape[1], high / photo.shape[0]), (left, top)


def resized(photo: np.ndarray, height: int, width: int) -> np.ndarray:
    return np.asarray(Image.fromarray(photo).resize((width, height), Image.Resampling.BILINEAR))
