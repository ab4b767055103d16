"""Change a layer's weight or its bias in an FP32 graph."""

import numpy as np
import onnx_ir as ir

from ensdiv.graph.half import constant
from ensdiv.graph.layers import operand
from ensdiv.quantize.sites import Layer


def replace_constant(node: ir.Node, index: int, array: np.ndarray) -> None:
    """Give a node a constant of its own. The old one may have other users."""
    graph, old = node.graph, node.inputs[index]
    assert isinstance(graph, ir.Graph)
    node.replace_input_with(index, None)
    if old is not None and not old.uses():
        del graph.initializers[str(old.name)]
    new = constant(graph, f"{node.name}.{index}", array.astype(np.float32))
    node.replace_input_with(index, new)


def has_bias(layer: Layer) -> bool:
    """Whether `add_bias` can change it. A MatMul without one would need a further node."""
    return _bias_input(layer) is not None


def add_bias(layer: Layer, bias: np.ndarray) -> tuple[ir.Node, int] | None:
    """Add `bias` to the layer's own, and return the node and the input that hold the sum."""
    place = _bias_input(layer)
    if place:
        node, index = place
        node.resize_inputs(max(len(node.inputs), index + 1))
        old = node.inputs[index]
        own = 0 if old is None or old.const_value is None else old.const_value.numpy()
        replace_constant(node, index, own + bias)
    return place


def _bias_input(layer: Layer) -> tuple[ir.Node, int] | None:
    node, index = layer.node, 2
    if node.op_type == "MatMul":
        uses = list(layer.output.uses())
        if [use.node.op_type for use in uses] != ["Add"]:
            return None
        node, index = uses[0].node, 1 - uses[0].idx
    elif len(node.inputs) == 2 or node.inputs[2] is None:
        return node, index
    return (node, index) if operand(node, index).const_value is not None else None
