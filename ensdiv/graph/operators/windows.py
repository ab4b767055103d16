"""Convolution and pooling, over one to three axes."""

from collections.abc import Sequence
from math import inf, prod

import torch
from torch import Tensor
from torch.nn import functional as F

from ensdiv.graph.operators.layout import Ints, last_axis_first
from ensdiv.graph.operators.unsupported import require


def conv(
    x: Tensor, w: Tensor, b: Tensor | None = None, *,
    strides: Ints = (), dilations: Ints = (), group: int = 1, pads: Ints = (),
    auto_pad: str = "NOTSET", kernel_shape: Ints = (),
) -> Tensor:  # fmt: skip
    window = _Window(x, w.shape[2:], strides, dilations, pads, auto_pad)
    x, padding = (x, window.before) if window.is_even else (window.padded(x, 0.0), [0])
    function = (F.conv1d, F.conv2d, F.conv3d)[w.ndim - 3]
    return function(x, w, b, window.strides, padding, window.dilations, group)


def conv_transpose(
    x: Tensor, w: Tensor, b: Tensor | None = None, *,
    strides: Ints = (), dilations: Ints = (), group: int = 1, pads: Ints = (),
    auto_pad: str = "NOTSET", kernel_shape: Ints = (), output_padding: Ints = (),
    output_shape: Ints = (),
) -> Tensor:  # fmt: skip
    rank = w.ndim - 2
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    function = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)[rank - 1]
    y = function(x, w, None, strides, 0, output_padding or 0, group, dilations)
    if auto_pad.startswith("SAME"):
        output_shape = output_shape or [n * s for n, s in zip(x.shape[2:], strides, strict=True)]
    if output_shape:
        excess = [n - wanted for n, wanted in zip(y.shape[2:], output_shape, strict=True)]
        pads = _shared_out(excess, auto_pad)
    y = F.pad(y, [-n for n in last_axis_first(pads)])
    return y if b is None else y + b.view(-1, *[1] * rank)


def max_pool(
    x: Tensor, *, kernel_shape: Ints, strides: Ints = (), dilations: Ints = (), pads: Ints = (),
    ceil_mode: int = 0, auto_pad: str = "NOTSET", storage_order: int = 0,
) -> Tensor:  # fmt: skip
    window = _Window(x, kernel_shape, strides, dilations, pads, auto_pad)
    if ceil_mode:
        window.round_up()
    lowest = -inf if x.is_floating_point() else torch.iinfo(x.dtype).min
    x, padding = (x, window.before) if window.suits_pooling else (window.padded(x, lowest), [0])
    function = (F.max_pool1d, F.max_pool2d, F.max_pool3d)[x.ndim - 3]
    return function(x, kernel_shape, window.strides, padding, window.dilations)


def average_pool(
    x: Tensor, *, kernel_shape: Ints, strides: Ints = (), dilations: Ints = (), pads: Ints = (),
    ceil_mode: int = 0, auto_pad: str = "NOTSET", count_include_pad: int = 0,
) -> Tensor:  # fmt: skip
    window = _Window(x, kernel_shape, strides, dilations, pads, auto_pad)
    require(set(window.dilations) == {1}, "a dilated AveragePool")
    function = (F.avg_pool1d, F.avg_pool2d, F.avg_pool3d)[x.ndim - 3]
    if window.suits_pooling:
        options = bool(ceil_mode), bool(count_include_pad)
        return function(x, kernel_shape, window.strides, window.before, *options)
    # The stated padding may count, and what `ceil_mode` adds never does.
    counted = window.padded(torch.ones_like(x[:1, :1]), count_include_pad)
    if ceil_mode:
        window.round_up()
    x = window.padded(x, 0.0)
    added = [n - m for n, m in zip(x.shape[2:], counted.shape[2:], strict=True)]
    counted = F.pad(counted, last_axis_first([0] * len(added) + added))
    total, count = (function(t, kernel_shape, window.strides) for t in (x, counted))
    return total / count


def columns_to_image(
    x: Tensor, image_shape: Ints, block_shape: Ints, *,
    dilations: Ints = (1, 1), pads: Ints = (0, 0, 0, 0), strides: Ints = (1, 1),
) -> Tensor:  # fmt: skip
    require(len(image_shape) == 2, "a Col2Im that is not over two axes")
    padded = [n + pads[axis] + pads[axis + 2] for axis, n in enumerate(image_shape)]
    image = F.fold(x, padded, block_shape, dilations, 0, strides)  # type: ignore[arg-type]
    return F.pad(image, [-n for n in last_axis_first(pads)])


def global_pool(x: Tensor, *, largest: bool) -> Tensor:
    return (torch.amax if largest else torch.mean)(x, tuple(range(2, x.ndim)), keepdim=True)


def local_response_norm(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    squares = x.float().square().reshape(len(x), 1, x.shape[1], prod(x.shape[2:]))
    means = F.avg_pool2d(F.pad(squares, (0, 0, (size - 1) // 2, size // 2)), (size, 1), 1)
    return (x / (bias + alpha * means.reshape(x.shape)) ** beta).to(x.dtype)


class _Window:
    """A sliding window over `x`, with every default and automatic padding spelled out."""

    def __init__(
        self, x: Tensor, kernel: Ints, strides: Ints, dilations: Ints, pads: Ints, auto_pad: str
    ) -> None:
        rank = len(kernel)
        self.strides, self.dilations = list(strides or [1] * rank), list(dilations or [1] * rank)
        self._kernel = kernel
        spans = [(k - 1) * d + 1 for k, d in zip(kernel, self.dilations, strict=True)]
        self._axes = list(zip(x.shape[2:], spans, self.strides, strict=True))
        if auto_pad.startswith("SAME"):
            totals = [max(0, span - 1 - (n - 1) % stride) for n, span, stride in self._axes]
            pads = _shared_out(totals, auto_pad)
        pads = list(pads or [0] * 2 * rank)
        self.before, self.after = pads[:rank], pads[rank:]

    @property
    def is_even(self) -> bool:
        """PyTorch's windows pad both sides alike, so any other padding is applied first."""
        return self.before == self.after

    @property
    def suits_pooling(self) -> bool:
        """PyTorch's pools also pad by no more than half a window."""
        narrow = (2 * n <= k for n, k in zip(self.before, self._kernel, strict=True))
        return self.is_even and all(narrow)

    def round_up(self) -> None:
        """Pad so that a last, partial window fits, unless it would start past the data."""
        for axis, (n, span, stride) in enumerate(self._axes):
            end = self.before[axis] + n
            last = end + self.after[axis] - span
            lacking = -last % stride
            if last + lacking < end:
                self.after[axis] += lacking

    def padded(self, x: Tensor, fill: float) -> Tensor:
        return F.pad(x, last_axis_first(self.before + self.after), value=fill)


def _shared_out(totals: Sequence[int], auto_pad: str) -> list[int]:
    """Half of each axis's padding on either side. SAME_UPPER puts an odd one at the end."""
    before = [n // 2 if auto_pad == "SAME_UPPER" else n - n // 2 for n in totals]
    before = [max(0, n) for n in before]
    return before + [n - first for n, first in zip(totals, before, strict=True)]
