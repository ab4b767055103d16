"""A plan's graph with straight-through rounding, so that its values can be learned."""

from collections import defaultdict
from collections.abc import Callable, Collection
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
from ensdiv.quantize.observe import by_channel
from ensdiv.quantize.rewrite import add_bias, smoothed
from ensdiv.quantize.rounding import bias_correction, packed, rounded_weight, short
from ensdiv.quantize.sites import Layer, side_connection, with_side_scale, with_weights


class Student:
    """The INT8 graph of a plan, beside the FP32 graph that teaches it. They share their weights.

    Every parameter is free of units, so that one learning rate suits all layers of all models.
    """

    def __init__(
        self, model: ir.Model, plan: Plan, to_round: Collection[str], sample: Tensor
    ) -> None:
        """Only the layers in `to_round` learn their rounding. `sample` is a batch of images."""
        self.scales: dict[str, Tensor] = {}
        """The logarithm of each quantized tensor's step."""
        self.biases: dict[str, Tensor] = {}
        """What is added to each layer's bias, in standard deviations of its output."""
        self.weights: dict[str, Tensor] = {}
        """A layer's weights before they are rounded, in steps."""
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
                correction = self._round_weight(layer, layer.name in to_round)
                self._round_input(layer.node, 0, entry.scale)
                side = side_connection(layer)
                if side and entry.side_scale:
                    self._sides[layer.name] = self._round_input(*side, entry.side_scale)
            if bias:
                self._shift(layer, *bias, correction)

    def outputs(self, images: Tensor) -> list[Tensor]:
        return self.teacher.outputs(images, edits=self._edits)

    def plan(self) -> Plan:
        """The plan, with the values as they are now."""
        steps = {name: exp(scale.item()) for name, scale in self.scales.items()}
        entries, learned = dict(self._plan.layers), {}
        for layer in self._layers:
            name, entry = layer.name, entries.get(layer.name)
            if entry and entry.precision == "int8":
                entry = replace(entry, scale=steps[str(layer.input.name)])
                side_scale = steps[self._sides[name]] if name in self._sides else None
                entries[name] = with_side_scale(entry, layer, side_scale)
            bias = short(self.biases[name] * self._spreads[name]) if name in self.biases else None
            rounding = None
            if name in self.weights:
                whole = self.weights[name].round().clamp(-127, 127).numpy(force=True)
                rounding = packed(whole - self._on_grid(layer)[0])
            learned[name] = Learned(bias, rounding)
        return replace(self._plan, layers=entries, learned=learned)

    def _spreads_on(self, images: Tensor) -> dict[str, Tensor]:
        """Each output channel's standard deviation, drawn towards its layer's, as some are dead."""
        spreads = {}

        def note(layer: Layer, x: Tensor) -> None:
            spread = by_channel(x, layer.channel_axis).std(0, correction=0)
            spreads[layer.name] = (spread + spread.mean()) / 2

        self.teacher(images, {str(la.output.name): partial(note, la) for la in self._layers})
        return spreads

    def _round_input(self, node: ir.Node, index: int, step: float) -> str:
        name = str(node.inputs[index].name)  # type: ignore[union-attr]
        scale = self.scales.setdefault(name, torch.tensor(log(step), requires_grad=True))
        self._edit(node, index, lambda x: _Rounded.apply(x, scale))
        return name

    def _round_weight(self, layer: Layer, learn: bool) -> np.ndarray:
        """Return the bias that makes up for the rounding."""
        whole, steps = self._on_grid(layer)
        if learn:
            # Each weight starts as near its FP32 value as it can be and still round as it does.
            start = whole + (layer.weight / steps - whole).clip(-0.49, 0.49)
            weight = self.weights[layer.name] = self._tensor(start).requires_grad_()
            step = self._tensor(steps)
            self._edit(layer.node, 1, lambda _: _straight_through(weight) * step)
        else:
            fixed = self._tensor(whole * steps)
            self._edit(layer.node, 1, lambda _: fixed)
        means = np.array(self._plan.input_means[layer.name], np.float32)
        return bias_correction(layer, whole * steps, means)

    def _shift(self, layer: Layer, node: ir.Node, index: int, correction: np.ndarray) -> None:
        spread, fixed = self._spreads[layer.name], self._tensor(correction)
        shift = self.biases[layer.name] = torch.zeros_like(spread, requires_grad=True)
        self._edit(node, index, lambda bias: bias + fixed + shift * spread)

    def _on_grid(self, layer: Layer) -> tuple[np.ndarray, np.ndarray]:
        """The weight as whole numbers, and the steps that they count."""
        weight, scales = rounded_weight(layer, "int8", self._plan.balanced)
        steps = layer.by_output(scales)
        return np.rint(weight / steps), steps

    def _edit(self, node: ir.Node, index: int, edit: Callable[[Tensor], Tensor]) -> None:
        self._edits[str(node.outputs[0].name)][index] = edit

    def _tensor(self, array: np.ndarray) -> Tensor:
        """A kernel has its channels last, as the images do, or each step would rearrange it."""
        tensor = torch.tensor(array, dtype=torch.float32, device=self._device)
        return tensor.to(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


def _straight_through(weight: Tensor) -> Tensor:
    return weight + (weight.round().clamp(-127, 127) - weight).detach()


class _Rounded(torch.autograd.Function):
    """Q/DQ at a step of exp(scale), with the gradients of Esser et al.'s learned step size.

    It keeps only its input and output, which the layers around it keep anyway. `scale` is on the
    CPU, where its value is at hand.
    """

    @staticmethod
    def forward(context: Any, x: Tensor, scale: Tensor) -> Tensor:
        step = context.step = exp(scale.item())
        y = (x / step).round_().clamp_(-128, 127).mul_(step)
        context.save_for_backward(x, y)
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, y = context.saved_tensors
        limits = -128.5 * context.step, 127.5 * context.step
        unclipped = torch.ops.aten.hardtanh_backward(gradient, x, *limits)
        return unclipped, (gradient * y).addcmul_(unclipped, x, value=-1).sum().cpu()
