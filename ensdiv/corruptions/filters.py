"""Linear filters on planes [N, C, H, W] of any dtype and strides. They return float32.

None of them is a `matmul` or a `conv2d`, whose precision follows PyTorch's global TF32 settings.
"""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from numpy.lib.stride_tricks import sliding_window_view
from scipy.sparse import csr_array
from torch import Tensor

Border = Literal["edge", "symmetric"]


def line_filter(build: Callable[..., csr_array]) -> Callable[..., Tensor]:
    """Turn `build(size, *args)`, a matrix [new size, size], into `apply(planes, dim, *args)`.

    `embedding_bag` is a sparse matrix product in one kernel, with a fixed order of summation.
    """

    @lru_cache(maxsize=128)
    def matrix_on(device: torch.device, *args: object) -> list[Tensor]:
        matrix = build(*args)
        parts = matrix.indices, matrix.indptr[:-1], matrix.data
        dtypes = torch.int32, torch.int32, torch.float32
        return [torch.from_numpy(p).to(device, t) for p, t in zip(parts, dtypes, strict=True)]

    def apply(planes: Tensor, dim: int, *args: object) -> Tensor:
        sources, starts, weights = matrix_on(planes.device, planes.shape[dim], *args)
        lines = planes.movedim(dim, 0).contiguous().float()
        sums = F.embedding_bag(
            sources, lines.flatten(1), starts, mode="sum", per_sample_weights=weights
        )
        return sums.view(-1, *lines.shape[1:]).movedim(0, dim)

    return apply


def _matrix(sources: np.ndarray, weights: np.ndarray) -> csr_array:
    """Output `i` is the sum over `k` of `weights[i, k]` times input `sources[i, k]`."""
    targets, sources, weights = np.broadcast_arrays(
        np.arange(len(sources))[:, None], sources, weights
    )
    return csr_array((weights.ravel(), (targets.ravel(), sources.ravel())))


def gaussian(planes: Tensor, sigma: float, border: Border = "edge", cutoff: float = 4) -> Tensor:
    """SciPy's Gaussian filter, which ends at `cutoff` standard deviations."""
    return _gaussian(_gaussian(planes, 3, sigma, border, cutoff), 2, sigma, border, cutoff)


@line_filter
def _gaussian(size: int, sigma: float, border: Border, cutoff: float) -> csr_array:
    radius = int(cutoff * sigma + 0.5)
    bell = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    sources = sliding_window_view(np.pad(np.arange(size), radius, border), len(bell))
    return _matrix(sources, bell / bell.sum())


def zoom(planes: Tensor, factor: float) -> Tensor:
    """Enlarge the centre until it fills the frame: bilinear, corner to corner, as SciPy does."""
    return _zoom(_zoom(planes, 3, factor), 2, factor)


@line_filter
def _zoom(size: int, factor: float) -> csr_array:
    crop = math.ceil(size / factor)
    enlarged = round(crop * factor)
    positions = np.linspace(0, crop - 1, enlarged)[(enlarged - size) // 2 :][:size]
    fraction, left = np.modf(positions)
    sources = np.stack([left, np.ceil(positions)], axis=1).astype(int) + (size - crop) // 2
    return _matrix(sources, np.stack([1 - fraction, fraction], axis=1))


@line_filter
def box_resize(size: int, new_size: int) -> csr_array:
    """Pillow's BOX filter: the mean of the inputs whose centres lie under an output."""
    scale = size / new_size
    width = max(scale, 1)
    centers = (np.arange(new_size)[:, None] + 0.5) * scale
    sources = (centers - width / 2 + 0.5).astype(int) + np.arange(math.ceil(width) + 1)
    offsets = (sources - centers + 0.5) * (1 / width)
    inside = (offsets > -0.5) & (offsets <= 0.5) & (sources < (centers + width / 2 + 0.5) // 1)
    return _matrix(sources.clip(max=size - 1), inside / inside.sum(axis=1, keepdims=True))


def motion(planes: Tensor, degrees: Tensor, radius: int, sigma: float) -> Tensor:
    """ImageMagick's motion blur of whole levels: half a Gaussian along a ray at `degrees` [N]."""
    weights = np.exp(-0.5 * (np.arange(2 * radius + 1) / sigma) ** 2)
    weights = weights[weights > 1e-5]  # The rest would add under 0.002 of a level.
    steps, angles = torch.arange(len(weights), device=planes.device)[:, None], degrees.deg2rad()
    dy, dx = ((steps * axis - 0.5).ceil().long() for axis in (angles.sin(), angles.cos()))

    total = planes.new_zeros(planes.shape, dtype=torch.float32)
    for shifted, weight in zip(_shifts(planes, dy, dx), weights / weights.sum(), strict=True):
        total.add_(shifted, alpha=weight)
    # ImageMagick rounds to 16 bits, and truncates those to 8.
    return total.add_(0.5 / 257).floor_()


def _shifts(planes: Tensor, dy: Tensor, dx: Tensor) -> Iterator[Tensor]:
    """The planes as seen from each of K offsets [K, N], all shorter than K. Edges repeat."""
    n, c, h, w = planes.shape
    margin = len(dy)
    padded = F.pad(planes.contiguous().float(), (margin,) * 4, "replicate")
    pitch = padded.shape[3]
    corners = (dy + margin) * pitch + dx + margin
    if n == 1 and planes.is_cpu:  # The host knows the offsets, so views will do.
        for corner in corners.flatten().tolist():
            yield padded.as_strided(planes.shape, padded.stride(), corner)
        return
    # Each image has its own offsets, so every shifted row is gathered, as one run of memory.
    runs = padded.byte().view(-1).unfold(0, w, 1)
    rows = torch.arange(0, padded.numel(), pitch, device=planes.device).view(n, c, -1)[..., :h]
    for starts in (rows + corners[..., None, None]).flatten(1):
        yield runs.index_select(0, starts).view(planes.shape)
