"""Share out a quantized graph's distance from FP32 among its layers, whoever quantized it.

Each layer's rounding errors are scaled by a gate, from 0 for none to 1 for the graph as it is. All
gates open together, in a few steps, and what a step adds to the distance goes to the layers in
proportion to its gradient in their gates. These are integrated gradients (Sundararajan, Taly and
Yan, 2017), so the cost does not grow with the number of layers.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import partial
from math import inf

import onnx_ir as ir
import torch
from torch import Tensor

from ensdiv.console import tracked
from ensdiv.graph.half import widen
from ensdiv.graph.interpreter import Interpreter
from ensdiv.graph.layers import dequantizer, operand, products, sees_images
from ensdiv.quantize.distance import Distance
from ensdiv.quantize.observe import outputs_of
from ensdiv.quantize.offsets import AS_RELU, WHOLE
from ensdiv.quantize.sites import as_layer

Bounds = tuple[float, float]

OPENINGS = (1 / 6, 1 / 2)
"""Where gradients are taken. At 1, those of a graph that has gone blind would be noise."""


class GatedGraph:
    """A quantized graph, which is changed in place, beside the FP32 one on a few images."""

    def __init__(
        self,
        model: ir.Model,
        exact: ir.Model,
        batches: Sequence[Tensor],
        distance: Distance,
        device: str,
    ) -> None:
        widen(model)
        self._run, self._batches, self._distance = Interpreter(model, device), batches, distance
        self._reference = list(outputs_of(exact, batches, device))
        self.layers = [str(node.name) for node in products(model.graph)]
        self._pairs = _rounded_inputs(model.graph)
        self._weighted = [
            node
            for node in products(model.graph)
            if dequantizer(operand(node, 1)) and not sees_images(operand(node, 1))
        ]
        self._exact_weights: dict[tuple[int, ...], list[Tensor]] = defaultdict(list)
        for layer in filter(None, map(as_layer, products(exact.graph))):
            self._exact_weights[layer.shape].append(torch.tensor(layer.weight, device=device))
        self._nearest: dict[str, Tensor] = {}

        # FP32's weights do not fit a graph whose own were rescaled or trained, so both are tried.
        self._floor, weighted = self._measure(0)[0], self._weighted
        self._weighted = []
        as_they_are = self._measure(0)[0]
        if self._floor < as_they_are:
            self._weighted = weighted
        self._floor, self.distance = min(self._floor, as_they_are), self._measure(1)[0]

    def shares(self) -> dict[str, float]:
        """Each layer's share of the distance. What remains with all gates shut is nobody's."""
        steps = tracked(OPENINGS, len(OPENINGS), "Ranking the layers", "steps")
        distances, gradients = zip(*(self._measure(at, slope=True) for at in steps), strict=True)
        ends = [self._floor, *distances[1:], self.distance]
        harm = torch.zeros(len(self.layers))
        for gradient, before, after in zip(gradients, ends, ends[1:], strict=False):
            harm += max(after - before, 0) * _normalised(gradient.clamp(min=0))
        explained = max(1 - self._floor / self.distance, 0)
        return dict(zip(self.layers, (explained * _normalised(harm)).tolist(), strict=True))

    def distance_without(self, layers: Collection[str]) -> float:
        """The distance that is left if these layers do not round."""
        return self._measure(torch.tensor([name not in layers for name in self.layers]))[0]

    def _measure(self, opening: float | Tensor, slope: bool = False) -> tuple[float, Tensor]:
        """The mean distance, and with `slope` its gradient in the gates."""
        gates = (torch.ones(len(self.layers)) * opening).requires_grad_(slope)
        total, images = 0.0, sum(map(len, self._batches))
        for batch, reference in zip(self._batches, self._reference, strict=True):
            with torch.set_grad_enabled(slope):
                outputs = self._outputs(batch, dict(zip(self.layers, gates, strict=True)))
                distance = self._distance(reference, outputs).sum() / images
            if slope and distance.requires_grad:
                distance.backward()
            total += distance.item()
        return total, torch.zeros_like(gates) if gates.grad is None else gates.grad.nan_to_num()

    def _outputs(self, images: Tensor, gates: dict[str, Tensor]) -> list[Tensor]:
        unrounded: dict[str, Tensor] = {}
        edits: dict[str, dict[int, Callable[[Tensor], Tensor]]] = defaultdict(dict)

        def activation(name: str, bounds: Bounds, layer: str, rounded: Tensor) -> Tensor:
            x = unrounded[name].clamp(*bounds)
            return x + gates[layer] * (rounded - x).detach()

        def weight(layer: str, rounded: Tensor) -> Tensor:
            if layer not in self._nearest:
                alike = self._exact_weights[tuple(rounded.shape)]
                self._nearest[layer] = min(alike, key=lambda w: w.dist(rounded), default=rounded)
            return torch.lerp(self._nearest[layer], rounded, gates[layer].to(rounded))

        for (reader, index), how in self._pairs.items():
            edits[reader][index] = partial(activation, *how)
        for node in self._weighted:
            edits[str(node.outputs[0].name)][1] = partial(weight, str(node.name))
        taps = {name: partial(unrounded.__setitem__, name) for name, _, _ in self._pairs.values()}
        return self._run.outputs(images, taps, edits)


def _rounded_inputs(graph: ir.Graph) -> dict[tuple[str, int], tuple[str, Bounds, str]]:
    """For each input that reads a Q/DQ pair on an activation: its input, `_bounds`, and owner.

    A pair is that of the layer that reads it, or else of the last layer before it.
    """
    found, layers = {}, list(products(graph))
    last: dict[ir.Node, ir.Node] = {}
    places = {node: place for place, node in enumerate(layers)}
    place_of = places.__getitem__
    for node in graph:
        before = (last.get(other, layers[0]) for other in node.predecessors())
        last[node] = node if node in places else max(before, key=place_of, default=layers[0])
        forth = operand(node, 0).producer() if node.op_type == "DequantizeLinear" else None
        if not (forth and forth.op_type == "QuantizeLinear" and sees_images(operand(forth, 0))):
            continue
        for reader, index in node.outputs[0].uses():
            user = reader
            while user.op_type in ("Transpose", "Reshape") and user.successors():
                user = user.successors()[0]
            owner = user if user in places else last[node]
            how = str(operand(forth, 0).name), _bounds(forth), str(owner.name)
            found[str(reader.outputs[0].name), index] = how
    return found


def _bounds(quantizer: ir.Node) -> Bounds:
    """Where a Q clips on purpose. ONNX Runtime lets a grid from 0 stand for a ReLU or a Clip."""
    scale, zero = (v.const_value if v else None for v in (*quantizer.inputs, None)[1:3])
    step = float(scale.numpy().max()) if scale else inf
    if quantizer.doc_string == AS_RELU:
        return -WHOLE * step, inf
    lowest = {ir.DataType.INT8: -128, ir.DataType.UINT8: 0}
    starts_at_0 = zero is None or (zero.numpy() == lowest.get(zero.dtype)).all()
    return (0, 255 * step) if scale and starts_at_0 else (-inf, inf)


def _normalised(values: Tensor) -> Tensor:
    return values / values.sum().clamp(min=1e-30)
