"""Where a graph can be quantized so that TensorRT has a fast kernel for it."""

from collections import Counter
from dataclasses import dataclass, replace
from math import prod

import numpy as np
import onnx_ir as ir

from ensdiv.formats.plan import LayerPlan, Plan
from ensdiv.graph.layers import (
    PRODUCTS,
    attribute,
    carried_to_outputs,
    operand,
    products,
    sees_images,
)

MIN_CHANNELS = 16
"""An INT8 tensor core multiplies 16 channels at once. A stem has fewer."""

GATES = ("Gelu", "HardSwish", "Mul")
"""Pointwise nodes, whose kernel takes in a further Mul or Add."""


@dataclass(frozen=True)
class Layer:
    """A product of an activation and a constant weight."""

    node: ir.Node

    @property
    def name(self) -> str:
        return str(self.node.name)

    @property
    def side_name(self) -> str:
        """What the search calls its `side_input`."""
        return f"{self.name} + side"

    @property
    def input(self) -> ir.Value:
        return operand(self.node, 0)

    @property
    def output(self) -> ir.Value:
        return self.node.outputs[0]

    @property
    def weight(self) -> np.ndarray:
        tensor = operand(self.node, 1).const_value
        assert tensor is not None
        return tensor.numpy()

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the weight."""
        tensor = operand(self.node, 1).const_value
        assert tensor is not None
        return tuple(tensor.shape.numpy())

    @property
    def output_axis(self) -> int:
        """The axis of the weight that runs over output channels."""
        return 0 if self.node.op_type == "Conv" or attribute(self.node, "transB") else 1

    @property
    def channel_axis(self) -> int:
        """The axis of the input and of the output that runs over channels, from the end."""
        return 1 - len(self.shape)

    @property
    def matrix(self) -> np.ndarray:
        """The weight as [output, input, position in the kernel]."""
        weight = self.weight.T if self.output_axis else self.weight
        return weight.reshape(*weight.shape[:2], -1)

    @property
    def groups(self) -> int:
        return attribute(self.node, "group", 1)

    @property
    def inputs(self) -> int:
        """The input's channels, in all groups."""
        return self.shape[1 - self.output_axis] * self.groups

    @property
    def outputs(self) -> int:
        return self.shape[self.output_axis]

    def by_output(self, vector: np.ndarray) -> np.ndarray:
        """A figure for each output channel, shaped to multiply the weight."""
        return vector.reshape(-1, *[1] * (len(self.shape) - 1 - self.output_axis))


def as_layer(node: ir.Node) -> Layer | None:
    if node.op_type not in PRODUCTS or attribute(node, "transA"):
        return None
    weight = operand(node, 1).const_value
    if weight is None or operand(node, 0).const_value is not None:
        return None
    return Layer(node) if node.op_type == "Conv" or len(weight.shape) == 2 else None


def with_weights(graph: ir.Graph) -> list[Layer]:
    """Every layer that the images pass through, whether or not it can be quantized."""
    return [layer for layer in map(as_layer, products(graph)) if layer and sees_images(layer.input)]


def quantizable(graph: ir.Graph, precision: str = "int8") -> list[Layer]:
    return [Layer(node) for node, why_not in _exclusions(graph, precision).items() if not why_not]


def why_few(graph: ir.Graph, plan: Plan, macs: dict[str, int]) -> str:
    """A sentence on where the MACs are that a plan leaves in FP16."""
    shares: Counter[str] = Counter()
    for node, why_not in _exclusions(graph, plan.precision).items():
        entry = plan.layers.get(str(node.name))
        if why_not or not entry or entry.precision == "fp16":
            shares[why_not or "layers that the plan keeps in fp16"] += macs.get(str(node.name), 0)
    parts = [(count / sum(macs.values()), why) for why, count in shares.most_common()]
    return f"It has {', '.join(f'{s:.0%} in {why}' for s, why in parts if s >= 0.005)}."


def _exclusions(graph: ir.Graph, precision: str) -> dict[ir.Node, str | None]:
    """Each product, and what keeps it in FP16, if anything does."""
    layers = {node: as_layer(node) for node in products(graph)}
    weighted = [node for node, layer in layers.items() if layer]
    carried = carried_to_outputs(graph)

    def why_not(node: ir.Node, layer: Layer | None) -> str | None:
        if not layer or not sees_images(layer.input):
            # Q/DQ inside attention breaks TensorRT's fused kernel.
            return "products without a constant weight, such as attention's"
        if node in (weighted[0], weighted[-1]):
            return "the first layer and the head"
        if layer.output not in carried:  # No gradient prices their errors.
            return "layers that only choose a head's queries"
        outputs, inputs, *kernel = layer.shape
        if precision == "fp8" and kernel and ((outputs - inputs) % 16 or prod(kernel) > 32):
            return "convolutions that TensorRT has no fp8 kernel for"
        inputs *= layer.groups if precision == "int8" else 1  # INT8 has depthwise kernels.
        return "narrow layers" if min(outputs, inputs) < MIN_CHANNELS else None

    return {node: why_not(node, layer) for node, layer in layers.items()}


def side_connection(layer: Layer) -> tuple[ir.Node, int] | None:
    """The input of a further node that needs Q/DQ for a convolution to get its fastest kernel."""
    return skip_connection(layer) or _norm_after(layer)


def side_input(layer: Layer) -> ir.Value | None:
    """The tensor that is rounded there: a residual, or the layer's own output."""
    skip = skip_connection(layer)
    if skip:
        return operand(*skip)
    return layer.output if _norm_after(layer) else None


def with_side_scale(entry: LayerPlan, layer: Layer, scale: float | None) -> LayerPlan:
    if _norm_after(layer):
        return replace(entry, output_scale=scale)
    return replace(entry, skip_scale=scale)


def _norm_after(layer: Layer) -> tuple[ir.Node, int] | None:
    """The LayerNorm that alone reads a convolution, as in ConvNeXt.

    Without Q/DQ before it the convolution has to write FP16, which TensorRT's slower kernels do.
    """
    readers = layer.output.consumers() if layer.node.op_type == "Conv" else ()
    while len(readers) == 1 and readers[0].op_type == "Transpose":
        readers = readers[0].outputs[0].consumers()
    is_norm = len(readers) == 1 and readers[0].op_type == "LayerNormalization"
    return (readers[0], 0) if is_norm else None


def skip_connection(layer: Layer) -> tuple[ir.Node, int] | None:
    """The Add that joins a convolution with a residual, and which of its inputs the residual is.

    TensorRT keeps convolution, sum and activation in one INT8 kernel if that input is INT8 too.
    """
    if layer.node.op_type != "Conv" or len(layer.output.uses()) != 1:
        return None
    ((add, index),) = layer.output.uses()
    if add.op_type != "Add":
        return None
    other = operand(add, 1 - index)
    if not sees_images(other):
        return None
    # Where two convolutions meet, as beside a downsampling shortcut, the first owns the sum.
    maker = other.producer()
    if index == 1 and maker and maker.op_type == "Conv" and len(other.uses()) == 1:
        return None
    return add, 1 - index
