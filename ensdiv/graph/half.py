"""Convert a graph to FP16, keeping in FP32 what would overflow, and back to FP32 for a CPU."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from ensdiv.graph.layers import is_decoding

FP32, FP16 = ir.DataType.FLOAT, ir.DataType.FLOAT16
FP16_MAX = float(np.finfo(np.float16).max)

# LayerNormalization is absent on purpose. It stays one node, and its `stash_type` has it
# accumulate in FP32.
_OVERFLOW_PRONE = {
    *("ReduceMean", "ReduceSum", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceProd"),
    *("ReduceLogSumExp", "GlobalAveragePool", "CumSum", "LpNormalization", "Pow", "Exp"),
    "Range",  # ONNX has none in FP16
}
# Cheap steps that finish a norm or the preprocessing. They stay FP32 when their inputs are.
_FOLLOWERS = {
    *("Add", "Sub", "Mul", "Div", "Sqrt", "Reciprocal", "Log", "Clip", "Max"),
    *("Expand", "Reshape", "Unsqueeze", "Resize", "Floor"),
}


def to_half(
    model: ir.Model, too_large: Collection[str] = (), keep: Collection[ir.Node] = ()
) -> None:
    """Convert in place. The nodes in `keep`, and those around a `too_large` tensor, stay FP32."""
    graph = model.graph
    copies: dict[tuple[ir.Value, ir.DataType], ir.Value] = {}

    def as_type(value: ir.Value, dtype: ir.DataType, user: ir.Node) -> ir.Value:
        if value.dtype == dtype:
            return value
        if (value, dtype) not in copies:
            name = f"{value.name}_{dtype.short_name()}"
            if value.const_value is not None:
                copy = constant(graph, name, value.const_value.numpy().astype(dtype.numpy()))
            else:
                copy = ir.val(name, dtype, value.shape)
                graph.insert_before(user, operation("Cast", [value], copy, to=int(dtype)))
            copies[value, dtype] = copy
        return copies[value, dtype]

    for node in list(graph):
        # Resize's other inputs are coordinates, which ONNX keeps in FP32.
        inputs = node.inputs[:1] if node.op_type == "Resize" else node.inputs
        floats = {i: v for i, v in enumerate(inputs) if v is not None and v.dtype in (FP32, FP16)}
        if not floats or node.op_type in ("Cast", "Shape"):
            continue
        wide = (
            node in keep or is_decoding(node) or _needs_fp32(node, list(floats.values()), too_large)
        )
        dtype = FP32 if wide else FP16
        for index, value in floats.items():
            node.replace_input_with(index, as_type(value, dtype, node))
        for output in node.outputs:
            if output.dtype == FP32:
                output.type = ir.TensorType(dtype)

    logits = graph.outputs[0]
    if logits.dtype != FP32:
        result = ir.val(logits.name, FP32, logits.shape)
        logits.name = f"{result.name}_f16"
        graph.append(ir.node("Cast", [logits], {"to": int(FP32)}, outputs=[result], name="to_f32"))
        graph.outputs[0] = result
    RemoveUnusedNodesPass()(model)


def widen(model: ir.Model) -> None:
    """Retype FP16 as FP32, in place. Weights and scales keep their rounded values."""
    graph = model.graph
    for value in graph.initializers.values():
        if value.dtype == FP16 and value.const_value is not None:
            value.const_value = ir.tensor(value.const_value.numpy().astype("f4"), name=value.name)
            value.type = ir.TensorType(FP32)
    for node in graph:
        if node.op_type == "Cast" and node.attributes.get_int("to") == FP16:
            node.attributes["to"] = ir.AttrInt64("to", int(FP32))
        for output in node.outputs:
            if output.dtype == FP16:
                output.type = ir.TensorType(FP32)


def operation(
    op_type: str, inputs: Sequence[ir.Value | None], output: ir.Value, **attributes: Any
) -> ir.Node:
    """A node that is named after its one output."""
    return ir.node(op_type, inputs, attributes, outputs=[output], name=output.name)


def constant(graph: ir.Graph, name: str, array: np.ndarray) -> ir.Value:
    tensor = ir.tensor(array, name=name)
    value = ir.val(name, tensor.dtype, array.shape, const_value=tensor)
    graph.register_initializer(value)
    return value


def _needs_fp32(node: ir.Node, floats: list[ir.Value], too_large: Collection[str]) -> bool:
    if node.op_type in _OVERFLOW_PRONE or (node.op_type == "Mul" and len(set(node.inputs)) == 1):
        return True
    if any(value.name in too_large for value in (*floats, *node.outputs)):
        return True
    if any(_overflows(value.const_value.numpy()) for value in floats if value.const_value):
        return True
    computed = [value.dtype == FP32 for value in floats if value.const_value is None]
    if node.op_type == "Div":  # by a norm, which may itself be past FP16's range
        return any(computed)
    return node.op_type in _FOLLOWERS and bool(computed) and all(computed)


def _overflows(array: np.ndarray) -> bool:
    return bool(np.abs(array).max(initial=0, where=np.isfinite(array)) > FP16_MAX)
