"""Find what TensorRT would reject in a graph, or silently run in FP16."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from ensdiv.graph.layers import attribute, dequantizer, operand, products
from ensdiv.graph.tensorrt_support import refusals

INTEGER_OPERATORS = {
    *("QLinearConv", "QLinearMatMul", "ConvInteger", "MatMulInteger", "DynamicQuantizeLinear"),
    *("QGemm", "DynamicQuantizeMatMul", "MatMulIntegerToFloat"),
}
_PAIR = ("QuantizeLinear", "DequantizeLinear")


def problems(graph: ir.Graph) -> list[str]:
    """One line for each kind of problem, with the first node that has it."""
    nodes = defaultdict(list)
    for node, reason in (*_rejected(graph), *_not_quantized(graph)):
        nodes[reason].append(str(node.name))
    return [
        f"{names[0]}{f' and {len(names) - 1} more' if len(names) > 1 else ''}: {reason}"
        for reason, names in nodes.items()
    ]


def _misuses_uint8(node: ir.Node) -> bool:
    values = node.outputs if node.op_type == "Cast" else (*node.inputs, *node.outputs)
    return any(value is not None and value.dtype == ir.DataType.UINT8 for value in values)


def _rejected(graph: ir.Graph) -> Iterator[tuple[ir.Node, str]]:
    for node in graph:
        if node.domain:
            yield node, f"TensorRT has no operators of {node.domain}. Export standard ONNX."
        else:
            yield from ((node, f"TensorRT rejects {what}") for what in refusals(node))
        if node.op_type not in _PAIR:
            if _misuses_uint8(node):
                yield node, "TensorRT takes uint8 only from the input into a Cast. Cast it first."
            continue
        steps = node.outputs[0] if node.op_type == "QuantizeLinear" else operand(node, 0)
        scale, zero = _constant(node, 1), _constant(node, 2)
        if steps.dtype == ir.DataType.UINT8:
            yield node, "TensorRT rejects uint8 quantization. Quantize to int8."
        if steps.dtype == ir.DataType.INT32:
            yield node, "TensorRT rejects quantized int32 biases. Leave biases in float."
        if zero is not None and zero.astype(np.float32).any():
            yield node, "TensorRT rejects a zero point other than 0. Quantize symmetrically."
        if scale is None or not (scale > 0).all():
            yield node, "TensorRT rejects a scale that is not a constant above 0. Give it a floor."
        if node.op_type == "QuantizeLinear" and operand(node, 0).dtype != operand(node, 1).dtype:
            yield node, "TensorRT rejects a scale of another type than its tensor. Cast the scale."


def _not_quantized(graph: ir.Graph) -> Iterator[tuple[ir.Node, str]]:
    for node in products(graph):
        left, right = (dequantizer(operand(node, i)) for i in (0, 1))
        if bool(left) != bool(right):
            yield node, "only one operand is quantized, so it runs in float. Quantize both."
        if not (left and right):
            continue
        if _is_per_channel(left):
            yield node, "its input has a scale for each channel, so it runs in float. Use one."
        shape = operand(right, 0).shape
        if shape and _is_per_channel(right):
            wanted = 0 if node.op_type == "Conv" or attribute(node, "transB") else len(shape) - 1
            direct = right.outputs[0] is node.inputs[1]
            if direct and attribute(right, "axis", 1) % len(shape) != wanted:
                yield node, f"its weight's scales are not on axis {wanted}, so it runs in float."


def _is_per_channel(node: ir.Node) -> bool:
    scale = _constant(node, 1)
    return scale is not None and scale.size > 1


def _constant(node: ir.Node, index: int) -> np.ndarray | None:
    value = node.inputs[index] if index < len(node.inputs) else None
    return None if value is None or value.const_value is None else value.const_value.numpy()
