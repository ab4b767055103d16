"""Operators that interpolate between a tensor's elements."""

from math import ceil

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ensdiv.graph.operators.layout import Ints
from ensdiv.graph.operators.unsupported import Unsupported, require


def resize(
    x: Tensor, roi: object = None, scales: list[float] | None = None, sizes: Ints | None = None, *,
    mode: str = "nearest", coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor", cubic_coeff_a: float = -0.75, antialias: int = 0,
    exclude_outside: int = 0, axes: Ints = (), keep_aspect_ratio_policy: str = "stretch",
    extrapolation_value: float = 0.0,
) -> Tensor:  # fmt: skip
    """One axis at a time, as every kind of interpolation that ONNX has is separable."""
    lengths = {axis % x.ndim: x.shape[axis] for axis in axes or range(x.ndim)}
    if sizes:
        scales = [size / n for size, n in zip(sizes, lengths.values(), strict=True)]
        if keep_aspect_ratio_policy != "stretch":
            scale = (min if keep_aspect_ratio_policy == "not_larger" else max)(scales)
            scales, sizes = [scale] * len(scales), [int(scale * n + 0.5) for n in lengths.values()]
    assert scales
    sizes = sizes or [int(np.float32(s * n)) for s, n in zip(scales, lengths.values(), strict=True)]
    for (axis, n), scale, size in zip(lengths.items(), scales, sizes, strict=True):
        if scale == 1:
            continue
        steps = torch.arange(size, dtype=torch.float64, device=x.device)
        at = _source_positions(steps, n, scale, coordinate_transformation_mode)
        if mode == "nearest":
            x = x.index_select(axis, _nearest(at, nearest_mode).clamp(0, n - 1).long())
            continue
        require(x.is_floating_point(), f"a {mode} Resize of integers")
        narrowing = min(scale, 1) if antialias else 1
        reach = ceil((2 if mode == "cubic" else 1) / narrowing)
        taps = at.floor() + torch.arange(1 - reach, reach + 1, device=x.device)[:, None]
        weights = _kernel((taps - at).abs() * narrowing, mode, cubic_coeff_a)
        if exclude_outside:
            weights = weights * ((taps >= 0) & (taps < n))
        weights = (weights / weights.sum(0)).to(x.dtype).view(-1, size, *[1] * (x.ndim - 1 - axis))
        first, *others = (
            weight * x.index_select(axis, tap)
            for weight, tap in zip(weights, taps.clamp(0, n - 1).long(), strict=True)
        )
        x = sum(others, first)
    return x


def resize_10(x: Tensor, scales: list[float], *, mode: str = "nearest") -> Tensor:
    """Resize as it was before opset 11, and Upsample."""
    return resize(
        x,
        None,
        scales,
        mode=mode,
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )


def grid_sample(
    x: Tensor, grid: Tensor, *,
    mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0,
) -> Tensor:  # fmt: skip
    mode = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    return F.grid_sample(x, grid, mode, padding_mode, bool(align_corners))


def _source_positions(steps: Tensor, n: int, scale: float, mode: str) -> Tensor:
    """Where on an axis of `n` elements each element of the result lies."""
    centred = (steps + 0.5) / scale - 0.5
    match mode:
        case "half_pixel":
            return centred
        case "pytorch_half_pixel":
            return centred if len(steps) > 1 else steps
        case "half_pixel_symmetric":
            return centred + (n - len(steps) / scale) / 2
        case "tf_half_pixel_for_nn":
            return centred + 0.5
        case "asymmetric":
            return steps / scale
        case "align_corners":
            return steps * (n - 1) / max(1, len(steps) - 1)
    raise Unsupported(f"a Resize in {mode} mode")


def _nearest(at: Tensor, mode: str) -> Tensor:
    # A position that is whole on paper may be a last bit short of it.
    at = at.round(decimals=9)
    if mode.startswith("round"):
        at = at + (0.5 if mode == "round_prefer_ceil" else -0.5)
    return at.floor() if mode in ("floor", "round_prefer_ceil") else at.ceil()


def _kernel(distance: Tensor, mode: str, a: float) -> Tensor:
    """A triangle, or Keys's cubic."""
    if mode == "linear":
        return (1 - distance).clamp(min=0)
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return torch.where(distance <= 1, near, far * (distance < 2))
