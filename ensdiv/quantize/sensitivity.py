"""Predict the KL of quantizing each layer alone, from its real errors and their gradients."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor

from ensdiv.formats.plan import Plan
from ensdiv.graph.operators import OPERATORS
from ensdiv.quantize.distance import Distance
from ensdiv.quantize.observe import with_gradients
from ensdiv.quantize.rewrite import smoothed
from ensdiv.quantize.rounding import bias_correction, planned_weight, rounded
from ensdiv.quantize.sites import Layer, quantizable, side_input


def sensitivities(
    model: ir.Model, plan: Plan, batches: Iterable[Tensor], device: str, distance: Distance
) -> dict[str, float]:
    """The predicted cost by each layer's `name`, and by `side_name` for a quantized side input."""
    model = smoothed(model, plan.smoothing)
    layers = quantizable(model.graph, plan.precision)
    weight_errors = {layer: _weight_error(layer, plan, device) for layer in layers}
    sides = {layer: side_input(layer) for layer in layers if plan.layers[layer.name].side_scale}
    values = (v for layer in layers for v in (layer.input, layer.output, sides.get(layer)))
    names, costs = {str(v.name) for v in values if v is not None}, defaultdict(list)

    def rounding_error(x: Tensor, step: float, offset: int) -> Tensor:
        lowered = x - offset * step
        return rounded(lowered, torch.tensor(step, device=device), plan.precision) - lowered

    for tensors, gradients in with_gradients(model, names, batches, device, distance):
        images = min(len(tensor) for tensor in tensors.values())
        for layer, (weight_error, shift) in weight_errors.items():
            x, entry = tensors[str(layer.input.name)], plan.layers[layer.name]
            before, after = (gradients[str(v.name)] for v in (layer.input, layer.output))
            options = {name: a.value for name, a in layer.node.attributes.items()}
            of_weight = OPERATORS[layer.node.op_type](x, weight_error, **options) + shift
            of_input = rounding_error(x, entry.scale, entry.offset)
            cost = _cost(of_input, before) + _cost(of_weight, after)
            costs[layer.name].append(cost / images)
            side = sides.get(layer)
            if side is not None and entry.side_scale:
                error = rounding_error(tensors[str(side.name)], entry.side_scale, entry.skip_offset)
                costs[layer.side_name].append(_cost(error, after) / images)
    return {name: fmean(values) for name, values in costs.items()}


def _cost(error: Tensor, gradient: Tensor) -> float:
    """(g . e)^2 / 2, summed over rows. A row may be an attention window, and not an image."""
    return float((error * gradient).flatten(1).sum(1).square().sum()) / 2


def _weight_error(layer: Layer, plan: Plan, device: str) -> list[Tensor]:
    """What rounding adds to the weight, and what the bias gets to make up for it."""
    weight = planned_weight(layer, plan)[0]
    bias = bias_correction(layer, weight, np.array(plan.input_means[layer.name], np.float32))
    bias = bias.reshape(-1, *[1] * (-1 - layer.channel_axis))
    return [torch.tensor(x, device=device) for x in (weight - layer.weight, bias)]
