"""Learn, a layer at a time, which way each weight is best rounded.

A layer's inputs are correlated, so the error of one weight can be made up for by those that are
still to be rounded. This is GPTQ (Frantar et al., 2023), in the form that Chee et al. call LDLQ.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from math import prod

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor

from ensdiv.formats.plan import Learned, Plan
from ensdiv.graph.interpreter import Interpreter
from ensdiv.graph.layers import attribute
from ensdiv.quantize.constants import has_bias
from ensdiv.quantize.observe import by_channel
from ensdiv.quantize.rewrite import smoothed
from ensdiv.quantize.rounding import packed, rounded_weight
from ensdiv.quantize.sites import Layer, quantizable

MOST_WEIGHTS = 8_000_000
"""How many weights learn their rounding. Each costs time, and room in the plan."""

WIDEST = 8192
"""The most weights in a filter that does, as its covariance has the square of that."""

PATCHES = 256
"""How many of a layer's positions in an image are sampled."""

DAMPING = 0.02
"""The share of each input's variance that is taken to be its own, however few photos say so."""


def with_learned_rounding(
    model: ir.Model, plan: Plan, batches: Iterable[Tensor], device: str
) -> Plan:
    model = smoothed(model, plan.smoothing)
    layers = _most_sensitive(quantizable(model.graph), plan)
    learned = {}
    for layer, covariance in _covariances(model, layers, plan, batches, device).items():
        plain, scales = rounded_weight(layer, plan.precision, plan.balanced)
        exact = torch.tensor(layer.matrix / scales[:, None, None], device=device)
        whole = rounded_together(exact.reshape(layer.groups, -1, exact[0].numel()), covariance)
        steps = whole.reshape(layer.outputs, -1).numpy(force=True)
        steps = steps.T if layer.output_axis else steps.reshape(layer.shape)
        learned[layer.name] = Learned(
            rounding=packed(steps - np.rint(plain / layer.by_output(scales)))
        )
    return replace(plan, learned=learned)


def rounded_together(exact: Tensor, covariance: Tensor) -> Tensor:
    """Whole numbers near `exact` [group, output, input], with little error in the outputs.

    `covariance` [group, input, input] is that of the inputs.
    """
    variances = covariance.diagonal(dim1=1, dim2=2)
    own = DAMPING * (variances + variances.mean(1, keepdim=True)) + 1e-20
    lower = torch.linalg.cholesky((covariance + own.diag_embed()).flip(1, 2).double())
    feedback = (lower / lower.diagonal(dim1=1, dim2=2)[:, None]).flip(1, 2).mT.float().contiguous()
    exact = exact.mT.contiguous()
    whole, errors = torch.empty_like(exact), torch.empty_like(exact)
    for i in range(exact.shape[1]):
        carried = (feedback[:, i, None, :i] @ errors[:, :i])[:, 0]
        whole[:, i] = (exact[:, i] + carried).round().clamp(-127, 127)
        errors[:, i] = exact[:, i] - whole[:, i]
    return whole.mT


def _most_sensitive(layers: list[Layer], plan: Plan) -> list[Layer]:
    """The INT8 layers with the most sensitivity for their weights, up to `MOST_WEIGHTS`."""
    entries = {la: plan.layers[la.name] for la in layers}
    order = sorted(layers, key=lambda la: -(entries[la].sensitivity or 0) / prod(la.shape))
    chosen, room = [], MOST_WEIGHTS
    for layer in order:
        fits = prod(layer.shape) <= min(room, WIDEST * layer.outputs)
        if entries[layer].precision == "int8" and fits:
            chosen.append(layer)
            room -= prod(layer.shape)
    return chosen


def _covariances(
    model: ir.Model, layers: list[Layer], plan: Plan, batches: Iterable[Tensor], device: str
) -> dict[Layer, Tensor]:
    """Those of what each filter reads, for the layers that saw more patches than it has weights."""
    run, random = Interpreter(model, device), torch.Generator().manual_seed(0)
    sums: dict[Layer, Tensor] = {}
    counts = dict.fromkeys(layers, 0)

    def note(layer: Layer, images: int, x: Tensor) -> Tensor:
        patches = _patches(layer, x, PATCHES * images, random)
        if has_bias(layer):  # which makes up for the error along the mean
            patches -= torch.tensor(plan.input_means[layer.name], device=device)[:, None]
        patches = patches.unflatten(1, (layer.groups, -1)).flatten(2).transpose(0, 1)
        sums[layer] = sums.get(layer, 0) + patches.mT @ patches
        counts[layer] += patches.shape[1]
        return x

    for images in batches:
        edits = {str(la.output.name): {0: partial(note, la, len(images))} for la in layers}
        with torch.no_grad():
            run.outputs(images, edits=edits)
    return {la: total / counts[la] for la, total in sums.items() if counts[la] > total.shape[1]}


def _patches(layer: Layer, x: Tensor, most: int, random: torch.Generator) -> Tensor:
    """Some of the windows that the layer reads, as [patch, channel, position in the kernel]."""
    kernel = layer.shape[2:]
    dilations = attribute(layer.node, "dilations", [1] * len(kernel))
    x = x.movedim(layer.channel_axis, -1)
    if not kernel:
        x = by_channel(x, -1)
    for axis, (size, dilation) in enumerate(zip(kernel, dilations, strict=True), start=1):
        span = (size - 1) * dilation + 1
        if x.shape[axis] < span:
            return x.new_zeros(0, layer.inputs, prod(kernel))
        x = x.unfold(axis, span, 1)[..., ::dilation]
    places = x.shape[: len(kernel) + 1]
    chosen = torch.randperm(prod(places), generator=random)[:most].to(x.device)
    return x[torch.unravel_index(chosen, places)].reshape(len(chosen), layer.inputs, -1)
