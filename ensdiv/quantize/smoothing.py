"""Divide a tensor's channels by factors, by folding them into the layers around it.

Between the layers that write a channel and those that read it there may only be operations that
commute with a positive factor. In a ResNet that takes in a stage's whole residual stream. A GELU,
a swish or a gate does not commute, so it gets a Mul after it, which joins its kernel.
"""

from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from ensdiv.graph.half import constant, operation
from ensdiv.graph.layers import attribute, operand
from ensdiv.quantize.constants import replace_constant
from ensdiv.quantize.sites import GATES, Layer, as_layer

_POOLS = ("MaxPool", "AveragePool", "GlobalAveragePool")

Constant = tuple[ir.Node, int, int]
"""A node, which of its inputs is a constant, and that constant's channel axis."""


@dataclass
class Channels:
    """The tensors that share their channels, and the constants that a factor folds into."""

    axes: dict[ir.Value, int] = field(default_factory=dict)
    """Each tensor's channel axis, from the end."""
    writers: set[Constant] = field(default_factory=set)
    readers: list[Layer] = field(default_factory=list)
    pointwise: list[ir.Node] = field(default_factory=list)
    """Writers that have no constant to take the factor."""

    def smooth(self, factors: np.ndarray) -> None:
        for node, index, axis in sorted(self.writers, key=lambda c: (str(c[0].name), c[1])):
            _multiply(node, index, axis, 1 / factors)
        for node in self.pointwise:
            _multiply_after(node, self.axes[node.outputs[0]], 1 / factors)
        for layer in self.readers:
            if layer.groups == 1:
                _multiply(layer.node, 1, 1 - layer.output_axis - len(layer.shape), factors)
            else:
                by_weight = factors.reshape(layer.groups, 1, -1, *[1] * len(layer.shape[2:]))
                weight = layer.weight.reshape(layer.groups, -1, *layer.shape[1:]) * by_weight
                replace_constant(layer.node, 1, weight.reshape(layer.shape))


def channels_of(layer: Layer) -> Channels | None:
    """Everything tied to the channels of a layer's input, or None if no factor can be folded."""
    channels = Channels()
    pending = [(layer.input, layer.channel_axis)]
    while pending:
        value, axis = pending.pop()
        if value in channels.axes:
            if channels.axes[value] != axis:
                return None
            continue
        channels.axes[value] = axis
        maker = value.producer()
        if value.is_graph_output() or maker is None:
            return None
        links = [_upstream(maker, axis, channels)]
        links += [_downstream(node, index, axis, channels) for node, index in value.uses()]
        for link in links:
            if link is None:
                return None
            pending += link
    return channels


def _upstream(node: ir.Node, axis: int, channels: Channels) -> list[tuple[ir.Value, int]] | None:
    """The inputs that carry the factor of this node's output."""
    present = [(i, v) for i, v in enumerate(node.inputs) if v is not None]
    constants = [i for i, v in present if v.const_value is not None]
    computed = [v for _, v in present if v.const_value is None]
    if node.op_type in GATES and not constants:
        channels.pointwise.append(node)
        return []
    if len(computed) != 1:
        same_shape = computed and all(v.shape == node.outputs[0].shape for v in computed)
        return [(v, axis) for v in computed] if node.op_type == "Add" and same_shape else None
    layer = as_layer(node)
    if layer and axis == layer.channel_axis:
        channels.writers.add((node, 1, layer.output_axis - len(layer.shape)))
        channels.writers.update((node, i, -1) for i in constants if i == 2)
        return []
    if node.op_type == "LayerNormalization" and axis == attribute(node, "axis", -1) == -1:
        channels.writers.update((node, i, -1) for i in constants)
        return []
    if node.op_type == "Add":
        channels.writers.add((node, constants[0], axis))
        return [(computed[0], axis)]
    rank = computed[0].shape.rank() if computed[0].shape else 0
    before = [a for a in range(-rank, 0) if _carried(node, a) == axis]
    return [(computed[0], before[0])] if before else None


def _downstream(
    node: ir.Node, index: int, axis: int, channels: Channels
) -> list[tuple[ir.Value, int]] | None:
    """The outputs that carry the factor of one of this node's inputs."""
    if node.op_type == "Shape":
        return []
    layer = as_layer(node)
    if layer and index == 0:
        channels.readers.append(layer)
        return [] if axis == layer.channel_axis else None
    after = axis if node.op_type == "Add" else _carried(node, axis)
    return None if after is None else [(node.outputs[0], after)]


def _carried(node: ir.Node, axis: int) -> int | None:
    """Where a channel axis is after a node that commutes with a factor on it."""
    if node.op_type in ("Relu", "LeakyRelu", "Identity"):
        return axis
    if node.op_type == "Mul" and any(v and v.const_value is not None for v in node.inputs):
        return axis
    if node.op_type in _POOLS:
        return axis if axis == -3 else None
    if node.op_type == "Transpose":
        order = list(attribute(node, "perm"))
        return order.index(axis % len(order)) - len(order)
    if node.op_type == "ReduceMean" and attribute(node, "keepdims", 1) and len(node.inputs) > 1:
        axes, shape = operand(node, 1).const_value, operand(node, 0).shape
        if axes is not None and shape and axis % len(shape) not in axes.numpy() % len(shape):
            return axis
    if node.op_type in ("Reshape", "Flatten") and axis == -3:  # pooled [N, C, 1, 1] to [N, C]
        before, after = operand(node, 0).shape, node.outputs[0].shape
        if before and after and list(before)[1:] == [after[-1], 1, 1] and len(after) == 2:
            return -1
    return None


def _multiply_after(node: ir.Node, axis: int, factors: np.ndarray) -> None:
    graph, value = node.graph, node.outputs[0]
    assert isinstance(graph, ir.Graph)
    by_channel = constant(graph, f"{value.name}.factors", factors.reshape(-1, *[1] * (-1 - axis)))
    result = ir.val(f"{value.name}.smoothed", value.dtype, value.shape)
    value.replace_all_uses_with(result)
    graph.insert_after(node, operation("Mul", [value, by_channel], result))


def _multiply(node: ir.Node, index: int, axis: int, factors: np.ndarray) -> None:
    tensor = operand(node, index).const_value
    assert tensor is not None
    replace_constant(node, index, tensor.numpy() * factors.reshape(-1, *[1] * (-1 - axis)))
