"""Choose the smoothing and clipping with the least predicted KL, from one pass of statistics."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from math import ceil, prod
from operator import itemgetter

import onnx_ir as ir
import torch
from torch import Tensor

from ensdiv.quantize.distance import Distance, kl
from ensdiv.quantize.observe import ChannelStatistics, bin_centres, by_channel, with_gradients
from ensdiv.quantize.offsets import WHOLE, lowerable
from ensdiv.quantize.rounding import LARGEST, short
from ensdiv.quantize.sites import Layer, quantizable, side_input
from ensdiv.quantize.smoothing import channels_of

Bins = tuple[Tensor, Tensor, Tensor]
"""The channel, the magnitude and the sum of g^2 of each bin that holds anything."""

CLIPS = 2.0 ** (torch.arange(8, -33, -1) / 8)
"""Thresholds to try, from twice the largest magnitude seen to a sixteenth of it."""

SURPRISE, SURPRISE_CHANCE = 2.0, 1e-4
"""A tensor is taken to be this many times larger on this share of new photos.

So it gets room above all that was seen where its rounding costs little, as late in a network.
"""

CLIPPING_PENALTY = 4.0
"""Clipping errors all have one sign, so they add up faster than those of rounding."""

FACTOR_RANGE = 64.0
"""The largest ratio between two channels' ranges that smoothing corrects."""

WORTH_LOWERING = 0.6
"""A tensor gets an offset if it reaches less than this share as far below 0 as above."""

WORTH_REFINING = 0.005
"""The share of the predicted cost from which a group's factors are refined."""

DESCENTS, RESTRAINT = 80, 0.05
"""The steps of that, and the penalty that keeps channels with little data where they are."""


@dataclass(frozen=True)
class Scales:
    steps: dict[str, float]
    """The quantization step of each tensor, by name."""
    offsets: dict[str, int] = field(default_factory=dict)
    """By how many steps each is lowered."""
    smoothing: dict[str, list[float]] = field(default_factory=dict)
    input_means: dict[str, list[float]] = field(default_factory=dict)


def choose_scales(
    model: ir.Model,
    precision: str,
    batches: Iterable[Tensor],
    device: str,
    distance: Distance = kl,
    refine: bool = False,
) -> Scales:
    """`refine` fits each channel on its own, which a few photos are too little for."""
    layers = quantizable(model.graph, precision)
    statistics, importance = _observe(model, layers, batches, device, distance)
    symmetric = statistics.keys() - lowerable(layers)
    for value in symmetric:
        statistics[value].depth = CLIPS[0] * statistics[value].largest  # past any threshold
    # FP8 rounds in proportion to each value, so it gains nothing from smoothing or clipping.
    groups = dict(_groups(layers, statistics, importance)) if precision == "int8" else {}
    total = sum(group.cost for group in groups.values())
    factors = {value: torch.ones_like(seen.largest) for value, seen in statistics.items()}
    smoothing = {}
    for name, group in groups.items():
        if refine and group.cost > WORTH_REFINING * total:
            group.refine()
        if (group.factors != 1).any():
            factors |= dict.fromkeys(group.tensors, group.factors)
            smoothing[name] = short(group.factors)

    steps, offsets = {}, {}
    for value, seen in statistics.items():
        name = str(value.name)
        steps[name], offsets[name] = _grid(seen, factors[value], precision, value in symmetric)
    means = {la.name: short(statistics[la.input].mean / factors[la.input]) for la in layers}
    return Scales(steps, offsets, smoothing, means)


def _grid(
    seen: ChannelStatistics, factors: Tensor, precision: str, is_symmetric: bool
) -> tuple[float, int]:
    """A tensor's step and its offset."""
    if precision != "int8":
        return max(2 * float(seen.largest.max()), 1e-5) / LARGEST[precision], 0
    clip = max(float(_best_clip(seen, factors)[0]), 1e-5)
    depth = float((seen.depth / factors).max())
    if is_symmetric or depth > WORTH_LOWERING * clip:
        return clip / LARGEST[precision], 0
    step = (clip + depth) / (2 * LARGEST[precision])
    return step, WHOLE - ceil(depth / step)


def _observe(
    model: ir.Model, layers: list[Layer], batches: Iterable[Tensor], device: str, distance: Distance
) -> tuple[dict[ir.Value, ChannelStatistics], dict[Layer, Tensor]]:
    """Statistics of each tensor that may be quantized, and g^2 for each layer's output channels."""
    axes = {
        v: la.channel_axis for la in layers for v in (side_input(la), la.input) if v is not None
    }
    names = {str(value.name) for value in (*axes, *(layer.output for layer in layers))}
    statistics: dict[ir.Value, ChannelStatistics] = {}
    importance = {layer: torch.zeros(layer.outputs, device=device) for layer in layers}
    for tensors, gradients in with_gradients(model, names, batches, device, distance):
        for value, axis in axes.items():
            x = tensors[str(value.name)]
            if value not in statistics:
                statistics[value] = ChannelStatistics(x.shape[axis], device)
            statistics[value].add(x, gradients[str(value.name)], axis)
        for layer in layers:
            gradient = by_channel(gradients[str(layer.output.name)], layer.channel_axis)
            importance[layer] += gradient.square().sum(0)
    return statistics, importance


def _groups(
    layers: list[Layer],
    statistics: dict[ir.Value, ChannelStatistics],
    importance: dict[Layer, Tensor],
) -> Iterator[tuple[str, "_Group"]]:
    """Each group that can be smoothed, by the name of its first reader."""
    visited: set[ir.Value] = set()
    for layer in layers:
        channels = None if layer.input in visited else channels_of(layer)
        if channels:
            visited |= set(channels.axes)
            tensors = {value: seen for value, seen in statistics.items() if value in channels.axes}
            readers = {reader: importance[reader] for reader in layers if reader.input in tensors}
            yield layer.name, _Group(tensors, readers)


class _Group:
    """Tensors that share their smoothing factors, and the layers that read them."""

    def __init__(
        self, tensors: dict[ir.Value, ChannelStatistics], readers: dict[Layer, Tensor]
    ) -> None:
        self.tensors, self._readers = tensors, readers
        device = next(iter(readers.values())).device
        self._weights = {  # [group, output, input]
            la: torch.tensor(la.matrix, device=device).abs().amax(2).unflatten(0, (la.groups, -1))
            for la in readers
        }
        activation = _profile([seen.largest for seen in tensors.values()])
        relative = (w / w.amax(2, keepdim=True).clamp(min=1e-30) for w in self._weights.values())
        weight = _profile([w.square().mean(1).sqrt().flatten() for w in relative])
        tried = ((self._cost(factors), factors) for factors in _factors_to_try(activation, weight))
        self.cost, self.factors = min(tried, key=itemgetter(0))

    def refine(self) -> None:
        """Descend on the predicted cost, with each channel's factor free."""
        seen = list(self.tensors.values())
        clips = torch.stack([_best_clip(tensor, self.factors)[0] for tensor in seen])
        moves = [torch.zeros_like(x, requires_grad=True) for x in (self.factors, clips)]
        optimizer, filled = torch.optim.Adam(moves, lr=0.05), [*map(_filled_bins, seen)]
        for _ in range(DESCENTS):
            with torch.enable_grad():
                factors = self.factors * moves[0].exp()
                cost = self._of_weights(factors)
                for tensor, bins, clip in zip(seen, filled, clips * moves[1].exp(), strict=True):
                    cost = cost + _error(tensor, bins, factors, clip)
                loss = cost / self.cost + RESTRAINT * moves[0].square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        self.factors = min(self.factors, factors.detach(), key=self._cost)

    def _cost(self, factors: Tensor) -> float:
        """The error of the activations and the weights, weighted by g^2."""
        of_activations = sum(_best_clip(seen, factors)[1] for seen in self.tensors.values())
        return float(of_activations + self._of_weights(factors))

    def _of_weights(self, factors: Tensor) -> Tensor:
        costs = []
        for layer, importance in self._readers.items():
            by_group = layer.groups, 1, -1
            step = (self._weights[layer] * factors.view(by_group)).amax(2) / LARGEST["int8"]
            # Variances, since bias correction takes care of the means.
            energy = (self.tensors[layer.input].variance / factors**2).view(by_group).sum(2)
            costs.append(importance @ (step**2 / 12 * energy).flatten() * prod(layer.shape[2:]))
        return torch.stack(costs).sum()


def _factors_to_try(activation: Tensor, weight: Tensor) -> Iterator[Tensor]:
    yield torch.ones_like(activation)
    for alpha in (0.25, 0.5, 0.65, 0.8, 1.0):
        for beta in dict.fromkeys((0.0, 1 - alpha)):  # the second is SmoothQuant's
            factors = activation**alpha / weight**beta
            yield factors / factors.log().mean().exp()


def _profile(magnitudes: list[Tensor]) -> Tensor:
    """How large each channel is beside the others, in whichever tensor it is largest."""
    shares = torch.stack([m / m.max().clamp(min=1e-30) for m in magnitudes])
    return shares.amax(0).clamp(min=1 / FACTOR_RANGE)


def _best_clip(seen: ChannelStatistics, factors: Tensor) -> tuple[Tensor, Tensor]:
    """The threshold with the least error after smoothing, and that error, weighted by g^2."""
    clips = (seen.largest / factors).max() * CLIPS.to(factors.device)[:, None]
    errors = _error(seen, _filled_bins(seen), factors, clips)
    return clips[errors.argmin(), 0], errors.min()


def _filled_bins(seen: ChannelStatistics) -> Bins:
    channel, bin_ = seen.histogram.nonzero(as_tuple=True)
    x = torch.minimum(bin_centres(channel.device)[bin_], seen.largest[channel])
    return channel, x, seen.histogram[channel, bin_]


def _error(seen: ChannelStatistics, bins: Bins, factors: Tensor, clip: Tensor) -> Tensor:
    """The expected squared error of a grid that ends at `clip`, weighted by g^2."""
    channel, x, weight = bins
    factor, depth = factors.index_select(0, channel), (seen.depth / factors).max()
    step = (clip + torch.minimum(clip, depth)) / (2 * LARGEST["int8"])
    rounding = torch.minimum(x**2, (step * factor) ** 2 / 12)
    clipping, on_others = ((y - clip * factor).clamp(min=0) ** 2 for y in (x, SURPRISE * x))
    return (rounding + CLIPPING_PENALTY * (clipping + SURPRISE_CHANCE * on_others)) @ weight
