"""Rewrite the end of a user's ONNX classifier so that it gives logits, [batch, classes]."""

import numpy as np
import onnx_ir as ir

from ensdiv.errors import UserError
from ensdiv.graph.half import constant, operation
from ensdiv.graph.layers import operand

_SQUASHING = ("Softmax", "Sigmoid")
_SHAPING = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Cast", "Transpose")
_PICKING = ("Gather", "Slice", "Split")
_RESCALING = ("Clip", "QuantizeLinear", "DequantizeLinear", "Add", "Sub", "Mul", "Div")

ONE_SCORE = "that its one output is the score of the second class (--class-map)"
MULTI_LABEL = "ensdiv judges one choice among the classes, and not a yes or no for each."


def drop_squashing(graph: ir.Graph, path: str) -> tuple[str, str] | None:
    """Remove a final Softmax or Sigmoid. Returns which it was, and the name of what it read."""
    node, after = graph.outputs[0].producer(), []
    while node and node.op_type in (*_SHAPING, *_PICKING, *_RESCALING):
        computed = [value for value in node.inputs if value and value.const_value is None]
        if node.op_type in _RESCALING and len(computed) != 1:
            return None
        after.append(node.op_type)
        node = (computed[0] if node.op_type in _RESCALING else operand(node, 0)).producer()
    heads = _squashed_parts(node) if node and node.op_type == "Concat" else []
    if heads:
        raise UserError(
            f"{path} joins the probabilities of several heads. {MULTI_LABEL} Choose the scores of "
            f"one head with --output: {', '.join(heads)}."
        )
    if not node or node.op_type not in _SQUASHING:
        return None
    harmless = (*_SHAPING, *_PICKING) if node.op_type == "Sigmoid" else _SHAPING
    if step := next((op for op in reversed(after) if op not in harmless), None):
        raise UserError(
            f"{path} gives probabilities: it ends in a {node.op_type} and then a {step}. Export it "
            "without those, so that it gives logits."
        )
    node.outputs[0].replace_all_uses_with(operand(node, 0), replace_graph_outputs=True)
    return node.op_type, str(operand(node, 0).name)


def _squashed_parts(concat: ir.Node) -> list[str]:
    names = []
    for node in (value.producer() for value in concat.inputs if value):
        while node and node.op_type in (*_SHAPING, *_PICKING):
            node = operand(node, 0).producer()
        if node and node.op_type in _SQUASHING:
            names.append(str(operand(node, 0).name))
    return names


def as_rows(graph: ir.Graph, scores: int) -> None:
    """Reshape [N] or [N, C, 1, 1] to rows. One score z becomes (0, z), whose softmax has σ(z)."""

    def then(op: str, name: str, array: np.ndarray) -> None:
        inputs = [graph.outputs[0], constant(graph, name, array)]
        graph.append(operation(op, inputs, ir.val(f"{name}_applied")))
        graph.outputs[0] = graph[-1].outputs[0]

    then("Reshape", "head_rows", np.array([-1, scores]))
    if scores == 1:
        then("Mul", "head_two_classes", np.array([0, 1], "f4"))
