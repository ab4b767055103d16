"""Linear filters on float32 planes [N, C, H, W].

None of them is a `matmul` or a `conv2d`, whose precision follows PyTorch's global TF32 settings.
"""

from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.lib.stride_tricks import sliding_window_view
from scipy.sparse import csr_array
from torch import Tensor

Border = Literal["edge", "symmetric"]


def to_planes(images: Tensor) -> Tensor:
    """uint8 [N, H, W, 3] -> a new float32 [N, 3, H, W], still from 0 to 255."""
    return images.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)


def to_images(planes: Tensor) -> Tensor:
    """float32 [N, 3, H, W], which is consumed -> uint8 [N, H, W, 3]."""
    return torch.stack(truncate_(planes).unbind(1), dim=-1)


def truncate_(levels: Tensor) -> Tensor:
    """Clip and round down to uint8, as the original does.

    A flat area often comes out as a whole number, give or take float32's error. The nudge keeps
    it from falling to the level below on one device and not on another.
    """
    return levels.add_(2**-10).clamp_(0, 255).to(torch.uint8)


class RowFilter(NamedTuple):
    """A sparse matrix in CSR form that makes each output row a weighted sum of input rows."""

    rows: Tensor
    starts: Tensor
    weights: Tensor

    @classmethod
    def of(cls, matrix: csr_array, device: torch.device) -> "RowFilter":
        rows, starts = matrix.indices.astype(np.int32), matrix.indptr[:-1].astype(np.int32)
        arrays = rows, starts, matrix.data.astype(np.float32)
        return cls(*(torch.from_numpy(array).to(device) for array in arrays))

    def __call__(self, table: Tensor) -> Tensor:
        """[rows in, M] -> [rows out, M], in one kernel that always sums in the same order."""
        return F.embedding_bag(
            self.rows, table, self.starts, mode="sum", per_sample_weights=self.weights
        )


def gaussian(planes: Tensor, sigma: float, border: Border = "edge", reach: float = 4) -> Tensor:
    """SciPy's Gaussian filter, cut off at `reach` standard deviations."""
    n, c, h, w = planes.shape
    down = _gaussian_filter(planes.device, h, sigma, border, reach)
    across = _gaussian_filter(planes.device, w, sigma, border, reach)
    columns = across(planes.reshape(-1, w).T.contiguous())
    rows = down(columns.view(-1, h).T.contiguous())
    return rows.view(h, w, n, c).permute(2, 3, 0, 1)


@lru_cache(maxsize=64)
def _gaussian_filter(
    device: torch.device, size: int, sigma: float, border: Border, reach: float
) -> RowFilter:
    radius = int(reach * sigma + 0.5)
    bell = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    sources = sliding_window_view(np.pad(np.arange(size), radius, border), len(bell))
    targets = np.arange(size).repeat(len(bell))
    weights = np.tile(bell / bell.sum(), size)
    return RowFilter.of(csr_array((weights, (targets, sources.ravel()))), device)
