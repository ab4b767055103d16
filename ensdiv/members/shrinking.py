"""Shrink the frame for a smaller member, with the antialiasing that its photos would get alone.

TensorRT cannot parse an antialiased Resize. So each new pixel is a weighted sum of gathered ones,
which is no convolution or matrix product, and is therefore never quantized.
"""

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from ensdiv.graph.layers import DECODING
from ensdiv.options.frame import Size

SHRINKING = f"{DECODING}shrink/"
"""The prefix of the names of the nodes that shrink the frame."""


def taps(axis: int, before: Size, after: Size, resampling: str) -> tuple[np.ndarray, np.ndarray]:
    """Pillow's filter for axis 1 or 2 of [batch, height, width, channel].

    Returns the places [new pixel, tap], and their weights, shaped to multiply what is gathered.
    """
    old, new = before[axis - 1], after[axis - 1]
    impulses = Image.fromarray(np.eye(old, dtype="f4"))
    matrix = np.asarray(impulses.resize((old, new), Image.Resampling[resampling.upper()]))
    count = np.count_nonzero(matrix, axis=1).max()
    places = np.sort(np.argsort(matrix == 0, axis=1, kind="stable")[:, :count], axis=1)
    weights = np.take_along_axis(matrix, places, axis=1)
    return places, weights.reshape(new, count, *[1] * (3 - axis))


class Shrink(nn.Module):
    """float32[batch, *before, channel] -> float32[batch, *after, channel], from 0 to 255."""

    def __init__(self, before: Size, after: Size, resampling: str) -> None:
        super().__init__()
        self.sides = nn.Sequential(
            *(_Side(axis, *taps(axis, before, after, resampling)) for axis in (1, 2))
        )
        self.eval()

    def forward(self, pixels: Tensor) -> Tensor:
        return self.sides(pixels).clamp(0, 255)  # A cubic overshoots.


class _Side(nn.Module):
    places: Tensor
    weights: Tensor

    def __init__(self, axis: int, places: np.ndarray, weights: np.ndarray) -> None:
        super().__init__()
        self.axis = axis
        self.register_buffer("places", torch.from_numpy(places).flatten(), persistent=False)
        self.register_buffer("weights", torch.from_numpy(weights), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        axis, new_and_taps = self.axis, self.weights.shape[:2]
        gathered = pixels.index_select(axis, self.places).unflatten(axis, new_and_taps)
        return (gathered * self.weights).sum(axis + 1)
