"""The OpenCV operations behind spatter's water drops, on float planes [N, 1, H, W] of levels."""

import torch
import torch.nn.functional as F
from torch import Tensor

Kernel = tuple[tuple[int, ...], ...]

_SOBEL_X = ((-1, 0, 1), (-2, 0, 2), (-1, 0, 1))
_SOBEL_Y = ((-1, -2, -1), (0, 0, 0), (1, 2, 1))
_TAN_22_5 = 13573 / 2**15

# A GPU cannot stop when the edges do without asking the host, so every device takes this many.
HYSTERESIS_STEPS = 24

PIXEL = 1000
"""Distances are whole thousandths of a pixel, so that every device agrees on them."""

# OpenCV's 5x5 chamfer metric: (dy, dx, length). Each move can also be made backwards.
_MOVES = (
    *((0, 1, PIXEL), (1, 0, PIXEL), (1, 1, 1400), (1, -1, 1400)),
    *((1, 2, 2197), (1, -2, 2197), (2, 1, 2197), (2, -1, 2197)),
)


def _neighbour(padded: Tensor, dy: int, dx: int) -> Tensor:
    """From planes with a border of one pixel, the view of each inner pixel's neighbour."""
    return padded[..., 1 + dy : padded.shape[2] - 1 + dy, 1 + dx : padded.shape[3] - 1 + dx]


def correlate(planes: Tensor, kernel: Kernel, border: str = "reflect") -> Tensor:
    """Slide a 3x3 kernel over the planes."""
    padded, total = F.pad(planes, (1, 1, 1, 1), border), torch.zeros_like(planes)
    for dy, row in enumerate(kernel, -1):
        for dx, weight in enumerate(row, -1):
            if weight:
                total.add_(_neighbour(padded, dy, dx), alpha=weight)
    return total


def canny(planes: Tensor, low: int, high: int) -> Tensor:
    """uint8, 1 on an edge. The gradient's norm is L1, and ties break as OpenCV's do."""
    gx, gy = (correlate(planes, sobel, "replicate") for sobel in (_SOBEL_X, _SOBEL_Y))
    across, down = gx.abs(), gy.abs()
    norm = across + down
    padded = F.pad(norm, (1, 1, 1, 1))

    def rival(dy: int, dx: int, wins_ties: bool) -> Tensor:
        """What a pixel must exceed to be a peak in one direction."""
        ahead = _neighbour(padded, dy, dx)
        return _neighbour(padded, -dy, -dx).maximum(ahead - 1 if wins_ties else ahead)

    # The weights are 0 or 1, so `lerp` selects, and on a CPU much faster than `where`.
    rivals = rival(1, 1, False).lerp_(rival(1, -1, False), gx.mul_(gy).lt_(0))
    rivals.lerp_(rival(0, 1, True), (across * _TAN_22_5).gt_(down))
    rivals.lerp_(rival(1, 0, True), (across * _TAN_22_5).lt_(down.sub_(across, alpha=2)))
    peaks = rivals.lt_(norm).mul_(norm)
    return _grow((peaks > high).view(torch.uint8), within=(peaks > low).view(torch.uint8))


def _grow(seeds: Tensor, within: Tensor) -> Tensor:
    """Spread `seeds` to the pixels of `within` that they touch, corners included."""
    # With a blank border, a step sideways or down is a shift of the flattened batch.
    grown, within = (F.pad(mask, (1, 1, 1, 1)) for mask in (seeds, within))
    pitch, flat = grown.shape[3], grown.view(-1)
    inner, allowed = flat[pitch + 1 : -pitch - 1], within.view(-1)[pitch + 1 : -pitch - 1]
    wide = torch.empty_like(flat[2:])
    left, middle, right = flat[:-2], flat[1:-1], flat[2:]
    above, level, below = wide[: -2 * pitch], wide[pitch:-pitch], wide[2 * pitch :]
    for _ in range(HYSTERESIS_STEPS):
        torch.bitwise_or(left, right, out=wide).bitwise_or_(middle)
        torch.bitwise_or(above, below, out=inner).bitwise_or_(level).bitwise_and_(allowed)
    return _neighbour(grown, 0, 0)


def distance_to(edges: Tensor, limit: int) -> Tensor:
    """The chamfer distance to the nearest edge, up to `limit` pixels, in units of 1 / PIXEL.

    The order of a path's moves does not matter, so each kind is taken in turn, in runs of 1, 2,
    4 and so on.
    """
    h, w = edges.shape[2:]
    # No path is long enough to cross this border, so a move is a shift of the flattened batch.
    # Counting up from -limit to 0 keeps the sums within int16.
    distance = F.pad(edges, (0, limit, 0, limit)).short().mul_(-limit * PIXEL)
    flat, moved = distance.view(-1), distance.new_empty(distance.numel())
    for dy, dx, length in _MOVES:
        shift = dy * (w + limit) + dx
        while length < limit * PIXEL:
            torch.add(flat, length, out=moved)
            flat[shift:].clamp_(max=moved[:-shift])
            flat[:-shift].clamp_(max=moved[shift:])
            shift, length = 2 * shift, 2 * length
    return distance[..., :h, :w].float().add_(limit * PIXEL)


def equalize(planes: Tensor, levels: int) -> Tensor:
    """Spread whole numbers below `levels` over 0 to 255, by their cumulative histogram."""
    values = planes.long()
    # Counting row by row keeps a GPU's atomic additions from all landing on a few addresses.
    counts = planes.new_zeros(*planes.shape[:3], levels, dtype=torch.int32)
    counts.scatter_add_(3, values, counts.new_ones(()).expand_as(values))
    up_to = counts.sum(2).cumsum(2)
    above_lowest = (up_to - up_to.gather(2, values.amin((2, 3))[..., None])).float()
    table = above_lowest.mul_(255 / above_lowest[..., -1:].clamp(min=1)).round_()
    return table.gather(2, values.flatten(2)).view_as(planes)
