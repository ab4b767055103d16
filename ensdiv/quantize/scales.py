"""Choose the smoothing and clipping with the least predicted KL, from one pass of statistics."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import prod

import onnx_ir as ir
import torch
from torch import Tensor

from ensdiv.quantize.distance import Distance, kl
from ensdiv.quantize.observe import ChannelStatistics, bin_centres, by_channel, with_gradients
from ensdiv.quantize.rounding import LARGEST
from ensdiv.quantize.sites import Layer, quantizable, skip_input
from ensdiv.quantize.smoothing import channels_of

CLIPS = 2.0 ** (-torch.arange(33) / 8)
"""Thresholds to try, as shares of the largest magnitude seen: from all of it to a sixteenth."""

CLIPPING_PENALTY = 4.0
"""Clipping errors all have one sign, so they add up faster than those of rounding."""

FACTOR_RANGE = 64.0
"""The largest ratio between two channels' ranges that smoothing corrects."""


@dataclass(frozen=True)
class Scales:
    steps: dict[str, float]
    """The quantization step of each tensor, by name."""
    smoothing: dict[str, list[float]]
    input_means: dict[str, list[float]]


def choose_scales(
    model: ir.Model, precision: str, batches: Iterable[Tensor], device: str, distance: Distance = kl
) -> Scales:
    layers = quantizable(model.graph, precision)
    statistics, importance = _observe(model, layers, batches, device, distance)
    factors = {value: torch.ones_like(seen.largest) for value, seen in statistics.items()}
    smoothing, visited = {}, set()
    # FP8 rounds in proportion to each value, so it gains nothing from smoothing or clipping.
    for layer in layers if precision == "int8" else []:
        if layer.input in visited:
            continue
        channels = channels_of(layer)
        if not channels:
            continue
        visited |= set(channels.axes)
        tensors = {value: seen for value, seen in statistics.items() if value in channels.axes}
        readers = [reader for reader in layers if reader.input in tensors]
        best = _best_factors(tensors, {reader: importance[reader] for reader in readers})
        if not torch.equal(best, torch.ones_like(best)):
            factors |= dict.fromkeys(tensors, best)
            smoothing[layer.name] = _short(best)

    steps = {}
    for value, seen in statistics.items():
        clip = (
            _best_clip(seen, factors[value])[0] if precision == "int8" else 2 * seen.largest.max()
        )
        steps[str(value.name)] = max(float(clip), 1e-5) / LARGEST[precision]
    means = {la.name: _short(statistics[la.input].mean / factors[la.input]) for la in layers}
    return Scales(steps, smoothing, means)


def _observe(
    model: ir.Model, layers: list[Layer], batches: Iterable[Tensor], device: str, distance: Distance
) -> tuple[dict[ir.Value, ChannelStatistics], dict[Layer, Tensor]]:
    """Statistics of each tensor that may be quantized, and g^2 for each layer's output channels."""
    axes = {
        v: la.channel_axis for la in layers for v in (skip_input(la), la.input) if v is not None
    }
    names = {str(value.name) for value in (*axes, *(layer.output for layer in layers))}
    statistics: dict[ir.Value, ChannelStatistics] = {}
    importance = {
        layer: torch.zeros(layer.shape[layer.output_axis], device=device) for layer in layers
    }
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


def _best_factors(
    tensors: dict[ir.Value, ChannelStatistics], readers: dict[Layer, Tensor]
) -> Tensor:
    """The smoothing factors with the least total error in the activations and the weights."""
    device = next(iter(readers.values())).device
    weights = {  # [group, output, input]
        la: torch.tensor(la.matrix, device=device).abs().amax(2).unflatten(0, (la.groups, -1))
        for la in readers
    }

    def cost(factors: Tensor) -> float:
        total = sum(_best_clip(seen, factors)[1] for seen in tensors.values())
        for layer, importance in readers.items():
            by_group = layer.groups, 1, -1
            step = (weights[layer] * factors.view(by_group)).amax(2) / LARGEST["int8"]
            # Variances, since bias correction takes care of the means.
            energy = (tensors[layer.input].variance / factors**2).view(by_group).sum(2)
            total += importance @ (step**2 / 12 * energy).flatten() * prod(layer.shape[2:])
        return float(total)

    activation = _profile([seen.largest for seen in tensors.values()])
    relative = (w / w.amax(2, keepdim=True).clamp(min=1e-30) for w in weights.values())
    weight = _profile([w.square().mean(1).sqrt().flatten() for w in relative])
    return min(_factors_to_try(activation, weight), key=cost)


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
    channel, bin_ = seen.histogram.nonzero(as_tuple=True)
    weight = seen.histogram[channel, bin_] * factors[channel] ** 2
    x = torch.minimum(bin_centres(factors.device)[bin_], seen.largest[channel]) / factors[channel]
    clips = (seen.largest / factors).max() * CLIPS.to(factors.device)[:, None]
    rounding = torch.minimum(x**2, (clips / LARGEST["int8"]) ** 2 / 12)
    errors = (rounding + CLIPPING_PENALTY * (x - clips).clamp(min=0) ** 2) @ weight
    return clips[errors.argmin(), 0], errors.min()


def _short(vector: Tensor) -> list[float]:
    return [float(f"{x:.5g}") for x in vector.tolist()]
