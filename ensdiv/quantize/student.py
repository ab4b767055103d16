"""A plan's graph with straight-through rounding, so that its values can be learned."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import exp, log
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor

from ensdiv.formats.plan import Learned, Plan
from ensdiv.graph.interpreter import Interpreter
from ensdiv.quantize.constants import add_bias
from ensdiv.quantize.observe import by_channel
from ensdiv.quantize.rewrite import smoothed
from ensdiv.quantize.rounding import bias_correction, planned_weight, short
from ensdiv.quantize.sites import Layer, side_connection, with_side_scale, with_weights


class Student:
    """The INT8 graph of a plan, beside the FP32 graph that teaches it. They share their weights.

    Every parameter is free of units, so that one learning rate suits all layers of all models.
    """

    def __init__(self, model: ir.Model, plan: Plan, sample: Tensor) -> None:
        """`sample` is a batch of images."""
        self.scales: dict[str, Tensor] = {}
        """The logarithm of what each quantized tensor's step is multiplied by."""
        self.biases: dict[str, Tensor] = {}
        """What is added to each layer's bias, in standard deviations of its output."""
        self._plan, self._device = plan, sample.device
        self._edits: dict[str, dict[int, Callable[[Tensor], Tensor]]] = defaultdict(dict)
        self._sides: dict[str, str] = {}

        model = smoothed(model, plan.smoothing)
        self._layers = with_weights(model.graph)
        biases = {la: add_bias(la, np.zeros(la.outputs, np.float32)) for la in self._layers}
        self.teacher = Interpreter(model, str(sample.device))
        self._spreads = self._spreads_on(sample)
        for layer, bias in biases.items():
            entry, correction = plan.layers.get(layer.name), np.zeros(layer.outputs, np.float32)
            if entry and entry.precision == "int8":
                correction = self._round_weight(layer)
                self._round_input(layer.node, 0, entry.scale, entry.offset)
                side = side_connection(layer)
                if side and entry.side_scale:
                    name = self._round_input(*side, entry.side_scale, entry.skip_offset)
                    self._sides[layer.name] = name
            if bias:
                self._shift(layer, *bias, correction)

    def outputs(self, images: Tensor) -> list[Tensor]:
        return self.teacher.outputs(images, edits=self._edits)

    def plan(self) -> Plan:
        """The plan, with the values as they are now."""
        factors = {name: exp(scale.item()) for name, scale in self.scales.items()}
        entries, learned = dict(self._plan.layers), {}
        for layer in self._layers:
            name, entry = layer.name, entries.get(layer.name)
            if entry and entry.precision == "int8":
                entry = replace(entry, scale=entry.scale * factors[str(layer.input.name)])
                side = self._sides.get(name)
                side_scale = entry.side_scale * factors[side] if entry.side_scale and side else None
                entries[name] = with_side_scale(entry, layer, side_scale)
            bias = short(self.biases[name] * self._spreads[name]) if name in self.biases else None
            learned[name] = replace(self._plan.learned.get(name, Learned()), bias=bias)
        return replace(self._plan, layers=entries, learned=learned)

    def _spreads_on(self, images: Tensor) -> dict[str, Tensor]:
        """Each output channel's standard deviation, drawn towards its layer's, as some are dead."""
        spreads = {}

        def note(layer: Layer, x: Tensor) -> None:
            spread = by_channel(x, layer.channel_axis).std(0, correction=0)
            spreads[layer.name] = (spread + spread.mean()) / 2

        self.teacher(images, {str(la.output.name): partial(note, la) for la in self._layers})
        return spreads

    def _round_input(self, node: ir.Node, index: int, step: float, offset: int) -> str:
        name = str(node.inputs[index].name)  # type: ignore[union-attr]
        scale = self.scales.setdefault(name, torch.zeros((), requires_grad=True))
        self._edit(node, index, lambda x: _Rounded.apply(x, scale + log(step), offset))
        return name

    def _round_weight(self, layer: Layer) -> np.ndarray:
        """Return the bias that makes up for the rounding."""
        weight = planned_weight(layer, self._plan)[0]
        fixed = self._tensor(weight)
        self._edit(layer.node, 1, lambda _: fixed)
        means = np.array(self._plan.input_means[layer.name], np.float32)
        return bias_correction(layer, weight, means)

    def _shift(self, layer: Layer, node: ir.Node, index: int, correction: np.ndarray) -> None:
        spread, fixed = self._spreads[layer.name], self._tensor(correction)
        shift = self.biases[layer.name] = torch.zeros_like(spread, requires_grad=True)
        self._edit(node, index, lambda bias: bias + fixed + shift * spread)

    def _edit(self, node: ir.Node, index: int, edit: Callable[[Tensor], Tensor]) -> None:
        self._edits[str(node.outputs[0].name)][index] = edit

    def _tensor(self, array: np.ndarray) -> Tensor:
        """A kernel has its channels last, as the images do, or each step would rearrange it."""
        tensor = torch.tensor(array, dtype=torch.float32, device=self._device)
        return tensor.to(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


class _Rounded(torch.autograd.Function):
    """Q/DQ at a step of exp(scale), with the gradients of Esser et al.'s learned step size.

    It keeps only its input and output, which the layers around it keep anyway. `scale` is on the
    CPU, where its value is at hand.
    """

    @staticmethod
    def forward(context: Any, x: Tensor, scale: Tensor, offset: int) -> Tensor:
        step, lowest, highest = exp(scale.item()), offset - 128, offset + 127
        y = (x / step).round_().clamp_(lowest, highest).mul_(step)
        context.limits = (lowest - 0.5) * step, (highest + 0.5) * step
        context.save_for_backward(x, y)
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        x, y = context.saved_tensors
        unclipped = torch.ops.aten.hardtanh_backward(gradient, x, *context.limits)
        return unclipped, (gradient * y).addcmul_(unclipped, x, value=-1).sum().cpu(), None
