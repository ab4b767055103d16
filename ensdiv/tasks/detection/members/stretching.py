"""Stretch a letterboxed photo over its padding, for a detector that was trained without any."""

import torch
from torch import Tensor, nn

from ensdiv.formats.head import Head, canvas
from ensdiv.options.frame import Size


class Stretch(nn.Module):
    """The padding is found as the last rows and columns in which every pixel has the pad value.

    Should a photo end in such rows itself, they are cut off, and its boxes stay right.
    """

    def __init__(self, head: Head, size: Size) -> None:
        super().__init__()
        self.head, self.size = head, size
        self.eval()

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """The photos at `size`, and the factors that take each row of outputs back to its frame."""
        head, frame = self.head, (frames.shape[1], frames.shape[2])
        differs = (frames - head.pad).abs().amax(3).clamp(max=1)
        height, width = (
            (differs.amax(2 - axis) * torch.arange(1, side + 1)).amax(1, True).clamp(min=1)
            for axis, side in enumerate(frame)
        )
        columns = _resized(frames.transpose(1, 2), width, self.size[1])
        photos = _resized(columns.transpose(1, 2), height, self.size[0])
        high, wide = canvas(frame, self.size)
        of_boxes = torch.cat([width / wide, height / high], 1).repeat(1, 2 * head.candidates)
        factors = nn.functional.pad(of_boxes, (0, head.candidates * head.classes), value=1.0)
        return photos, factors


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
