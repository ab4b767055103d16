"""Between uint8 images [N, H, W, 3] and the planes [N, 3, H, W] that arithmetic is fastest on.

Values are levels from 0 to 255 throughout.
"""

import torch
from torch import Tensor


def as_planes(images: Tensor) -> Tensor:
    """A view, for filters that make their own copy."""
    return images.permute(0, 3, 1, 2)


def to_planes(images: Tensor) -> Tensor:
    """A contiguous float32 copy."""
    return as_planes(images).to(torch.float32, memory_format=torch.contiguous_format)


def to_images(planes: Tensor) -> Tensor:
    """Truncate float32 planes, which are consumed, and interleave them."""
    return torch.stack(truncate_(planes).unbind(1), dim=-1)


def truncate_(levels: Tensor) -> Tensor:
    """Clip and round down to uint8, as the original does.

    A flat area often comes out as a whole number, give or take float32's error. The nudge keeps
    it from falling to the level below on one device and not on another.
    """
    levels.add_(2**-10).clamp_(0, 255)
    # A CPU has vector code for both of these casts, and none for the direct one.
    return levels.short().byte() if levels.is_cpu else levels.byte()


def look_up(table: Tensor, indices: Tensor) -> Tensor:
    """`table.flatten()[indices]`, by a kernel that is several times faster on a CPU."""
    return table.flatten().index_select(0, indices.flatten()).view(indices.shape)
