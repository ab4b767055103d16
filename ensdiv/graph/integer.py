"""Rewrite INT8 convolutions as integer ones, for a CPU. ONNX Runtime would run them in float.

Both operands become unsigned, as that is the one form which is exact on every instruction set.
"""

from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from ensdiv.graph.half import FP32, constant, operation
from ensdiv.graph.layers import attribute, operand

ZERO = np.array(128, np.uint8)


def use_integer_convolutions(model: ir.Model) -> None:
    """Rewrite a graph with FP32 floats in place. Only ensdiv's own form of Q/DQ is rewritten."""
    for node in [node for node in model.graph if node.op_type == "Conv"]:
        image, weight = (_before_rounding(operand(node, i)) for i in (0, 1))
        if not image or not weight or image[1].size != 1:
            continue
        tensor = weight[0].const_value
        if tensor:
            _rewrite(model.graph, node, *image, tensor.numpy(), weight[1])
    RemoveUnusedNodesPass()(model)


def _before_rounding(value: ir.Value) -> tuple[ir.Value, np.ndarray] | None:
    """The input and scales of the symmetric INT8 Q/DQ pair that made `value`, if one did."""
    back = value.producer()
    forth = operand(back, 0).producer() if back and back.op_type == "DequantizeLinear" else None
    if not (back and forth) or forth.op_type != "QuantizeLinear" or len(forth.inputs) != 3:
        return None
    scale, zero = (None if v is None else v.const_value for v in forth.inputs[1:])
    if scale is None or zero is None or back.inputs[1:] != forth.inputs[1:]:
        return None
    on_first_axis = scale.size == 1 or attribute(forth, "axis") == attribute(back, "axis") == 0
    symmetric = zero.dtype == ir.DataType.INT8 and not zero.numpy().any()
    return (operand(forth, 0), scale.numpy()) if on_first_axis and symmetric else None


def _rewrite(
    graph: ir.Graph,
    conv: ir.Node,
    x: ir.Value,
    step: np.ndarray,
    weight: np.ndarray,
    steps: np.ndarray,
) -> None:
    def then(op: str, *operands: np.ndarray | ir.Value, **attributes: Any) -> None:
        nonlocal x
        name = f"{conv.outputs[0].name}.{op}"
        inputs = (
            v if isinstance(v, ir.Value) else constant(graph, f"{name}.{i}", v)
            for i, v in enumerate(operands)
        )
        result = ir.val(name)
        graph.insert_before(conv, operation(op, [x, *inputs], result, **attributes))
        x = result

    by_channel = (-1, *[1] * (weight.ndim - 2))
    whole = np.rint(weight / steps.reshape(*by_channel, 1)).clip(-128, 127)
    window = {name: a.value for name, a in conv.attributes.items()}
    if attribute(conv, "group", 1) == 1:
        then("QuantizeLinear", step, ZERO)
        then("ConvInteger", (whole + ZERO).astype(np.uint8), ZERO, ZERO, **window)
        then("Cast", to=int(FP32))
    else:  # Its integer kernel takes one group at a time, which is slower.
        then("QuantizeLinear", step, np.array(0, np.int8))
        then("Cast", to=int(FP32))
        then("Conv", whole, **window)
    then("Mul", (step * steps).reshape(by_channel))
    bias = conv.inputs[2] if len(conv.inputs) > 2 else None
    if bias:
        shape = constant(graph, f"{x.name}.shape", np.array(by_channel))
        column = ir.val(f"{x.name}.bias")
        graph.insert_before(conv, operation("Reshape", [bias, shape], column))
        then("Add", column)
    conv.outputs[0].replace_all_uses_with(x)
