"""Put a photo that lies at the top left of its letterbox where a detector was trained to see it.

Each module takes float32[batch, height, width, 3]. It also gives [batch, 1, 4], with which its
`operator` takes the detector's boxes, as shares, back to the frame's canvas.
"""

import torch
from torch import Tensor, nn

from ensdiv.formats.head import canvas
from ensdiv.options.frame import Size


class Centre(nn.Module):
    """Move the photo to the middle. Of an odd number of bars' pixels, the last stays after it."""

    operator = "Sub"

    def __init__(self, pad: int) -> None:
        super().__init__()
        self.pad = pad
        self.eval()

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        count, high, wide, _ = frames.shape
        height, width = _extents(frames, self.pad)
        top, left = ((high - height) / 2).floor(), ((wide - width) / 2).floor()
        rows = _rolled(high, top) + high * torch.arange(count)[:, None]
        places = wide * rows[:, :, None] + _rolled(wide, left)[:, None]
        moved = frames.flatten(0, 2).index_select(0, places.flatten()).reshape(-1, high, wide, 3)
        return moved, torch.cat([left / wide, top / high] * 2, 1)[:, None]


class Stretch(nn.Module):
    """Stretch the photo over its bars, to `size`."""

    operator = "Mul"

    def __init__(self, pad: int, size: Size) -> None:
        super().__init__()
        self.pad, self.size = pad, size
        self.eval()

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        height, width = _extents(frames, self.pad)
        columns = _resized(frames.transpose(1, 2), width, self.size[1])
        photos = _resized(columns.transpose(1, 2), height, self.size[0])
        high, wide = canvas((frames.shape[1], frames.shape[2]), self.size)
        return photos, torch.cat([width / wide, height / high] * 2, 1)[:, None]


def _extents(frames: Tensor, pad: int) -> tuple[Tensor, Tensor]:
    """Each photo's height and width, as [batch, 1]: all but the last lines that are wholly `pad`.

    Should a photo end in such lines itself, they are taken for bars, and its boxes stay right.
    """
    differs = (frames - pad).abs()
    rows, columns = differs.flatten(2).amax(2), differs.amax(1).amax(2)
    height, width = (
        (lines.clamp(max=1) * torch.arange(1, lines.shape[1] + 1)).amax(1, True).clamp(min=1)
        for lines in (rows, columns)
    )
    return height, width


def _rolled(side: int, by: Tensor) -> Tensor:
    """int[batch, side]: where each line comes from, if those at the end come round to the start."""
    places = torch.arange(side) - by
    return torch.where(places < 0, places + side, places).long()


def _resized(images: Tensor, extent: Tensor, after: int) -> Tensor:
    """The first `extent` [batch, 1] rows of each of the images, resized linearly to `after`.

    A Resize has one scale for the whole batch, so whole rows are gathered.
    """
    count, before, *row = images.shape
    places = ((torch.arange(after) + 0.5) / after * extent - 0.5).clamp(min=0).minimum(extent - 1)
    rows, starts = images.flatten(0, 1), before * torch.arange(count)[:, None]
    above, below = (
        rows.index_select(0, (starts + at.long()).flatten()).reshape(-1, after, *row)
        for at in (places.floor(), places.ceil())
    )
    return above + (places - places.floor())[:, :, None, None] * (below - above)
