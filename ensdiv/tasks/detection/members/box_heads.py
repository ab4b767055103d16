"""From the raw outputs of each kind of head to its boxes and scores."""

from collections.abc import Callable

import torch
from torch import Tensor

from ensdiv.options.frame import Size

Candidates = tuple[Tensor, Tensor]
"""[batch, candidate, 4] and [batch, candidate, class].

The first is left, top, right and bottom in the input's pixels, and the second scores from 0 to 1.
"""

Decode = Callable[[list[Tensor], Size], Candidates]
"""From a graph's outputs and its input's size."""


def yolox_grid(size: Size) -> Tensor:
    """[cell, 3]: the column, the row and the stride of each cell."""
    cells = [
        (x, y, stride)
        for stride in (8, 16, 32)
        for y in range(size[0] // stride)
        for x in range(size[1] // stride)
    ]
    return torch.tensor(cells, dtype=torch.float32)


def yolox(outputs: list[Tensor], size: Size) -> Candidates:
    """Each cell of three grids has a centre's offset, a log size, an objectness and its classes."""
    rows, (cells, strides) = outputs[0], yolox_grid(size).split(2, -1)
    boxes = corners((rows[..., :2] + cells) * strides, rows[..., 2:4].exp() * strides)
    return boxes, rows[..., 4:5] * rows[..., 5:]


def yolov5(outputs: list[Tensor], size: Size) -> Candidates:
    """Each row has a centre and a size in pixels, an objectness, and then its classes."""
    rows = outputs[0]
    return corners(rows[..., :2], rows[..., 2:4]), rows[..., 4:5] * rows[..., 5:]


def yolov8(outputs: list[Tensor], size: Size) -> Candidates:
    """Each column has a centre and a size in pixels, and then its classes."""
    rows = outputs[0].transpose(1, 2)
    return corners(rows[..., :2], rows[..., 2:4]), rows[..., 4:]


def from_shares(boxes: Tensor, size: Size) -> Tensor:
    """Corners in pixels, from a centre and a size as shares of the input."""
    boxes = boxes * torch.tensor([size[1], size[0]] * 2, dtype=torch.float32)
    return corners(boxes[..., :2], boxes[..., 2:])


def by_class(scores: Tensor, labels: Tensor, classes: int) -> Tensor:
    """[batch, candidate, class], from one score and one class for each candidate."""
    is_own = labels[..., None] == torch.arange(classes, dtype=torch.float32)
    return scores[..., None] * is_own.float()


def corners(centre: Tensor, extent: Tensor) -> Tensor:
    return torch.cat([centre - extent / 2, centre + extent / 2], -1)
