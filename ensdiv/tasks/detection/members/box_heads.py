"""The forms of a detector's head: how to read its raw outputs, and its usual preprocessing."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ensdiv.options.frame import Size

Decode = Callable[[list[Tensor], Size], tuple[Tensor, Tensor]]
"""From the outputs and the input's size to [batch, candidate, 4] and [batch, candidate, class].

The first is left, top, right and bottom in the input's pixels, and the second scores from 0 to 1.
"""


@dataclass(frozen=True)
class Form:
    decode: Decode
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    bgr: bool = False
    size: Size | None = None
    """The input size of a DETR from the hub, unless the user gives one."""
    pad: int = 114
    nms_iou: float = 0.65
    stretches: bool = False
    """Whether to stretch the photo over its padding. Seeing padding costs DETR ten points of AP."""
    outputs: int | None = None
    """How many outputs `decode` reads, where that is known."""


def yolox(outputs: list[Tensor], size: Size) -> tuple[Tensor, Tensor]:
    """Each cell of three grids has a centre's offset, a log size, an objectness and its classes."""
    (rows,), (height, width) = outputs, size
    grid = [
        (x, y, stride)
        for stride in (8, 16, 32)
        for y in range(height // stride)
        for x in range(width // stride)
    ]
    cells, strides = torch.tensor(grid, dtype=torch.float32).split(2, -1)
    boxes = _corners((rows[..., :2] + cells) * strides, rows[..., 2:4].exp() * strides)
    return boxes, rows[..., 4:5] * rows[..., 5:]


def yolov8(outputs: list[Tensor], size: Size) -> tuple[Tensor, Tensor]:
    """Each column has a centre and a size in pixels, and then its classes."""
    (columns,) = outputs
    rows = columns.transpose(1, 2)
    return _corners(rows[..., :2], rows[..., 2:4]), rows[..., 4:]


def detr(outputs: list[Tensor], size: Size) -> tuple[Tensor, Tensor]:
    """Each query has logits, of which the last is for no object, and a box in shares."""
    logits, boxes = outputs
    boxes = boxes * torch.tensor([size[1], size[0]] * 2, dtype=torch.float32)
    return _corners(boxes[..., :2], boxes[..., 2:]), logits.softmax(-1)[..., :-1]


def _corners(centre: Tensor, extent: Tensor) -> Tensor:
    return torch.cat([centre - extent / 2, centre + extent / 2], -1)


FORMS = {
    "yolox": Form(yolox, (0.0,), (1 / 255,), bgr=True, outputs=1),
    "yolov8": Form(yolov8, (0.0,), (1.0,), nms_iou=0.7, outputs=1),
    "detr": Form(
        detr,
        (0.485, 0.456, 0.406),
        (0.229, 0.224, 0.225),
        size=(800, 800),
        nms_iou=1,
        stretches=True,
        outputs=2,
    ),
}
