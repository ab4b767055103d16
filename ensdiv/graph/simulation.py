"""Rewrite a graph to compute in FP32 what FP16 or TF32 would, on a device that lacks them."""

import numpy as np
import onnx_ir as ir

from ensdiv.formats.manifest import TF32
from ensdiv.graph.half import FP16, FP32, constant, operation, widen
from ensdiv.graph.layers import PRODUCTS

_EXACT = {
    *("Relu", "MaxPool", "GlobalMaxPool", "ReduceMax", "Max", "Min", "Clip", "Abs", "Neg", "Where"),
    *("Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Expand", "Tile", "Identity"),
    *("Concat", "Split", "Slice", "Gather", "Pad", "DepthToSpace", "SpaceToDepth"),
    "DequantizeLinear",  # TensorRT computes with the integers, and never stores this.
}
"""Operators whose results need no rounding."""

_SPLITTER = np.array(2**13 + 1, np.float32)
"""TF32 has 13 bits fewer than FP32."""


def simulate(model: ir.Model, precision: str) -> None:
    """Rewrite in place. Sums within one operator stay FP32, as they do in tensor cores."""
    if precision == TF32:
        _round_inputs_of_products(model.graph)
        return
    stored = _stored_as_half(model.graph)
    widen(model)
    for value in stored:
        half = ir.val(f"{value.name}.half", FP16, value.shape)
        rounded = ir.val(f"{value.name}.rounded", FP32, value.shape)
        value.replace_all_uses_with(rounded)
        there = operation("Cast", [value], half, to=int(FP16))
        back = operation("Cast", [half], rounded, to=int(FP32))
        model.graph.insert_after(value.producer(), [there, back])  # type: ignore[arg-type]


def _stored_as_half(graph: ir.Graph) -> list[ir.Value]:
    """The results that FP16 rounds, and turns to infinity past 65,504."""
    stored = []
    for node in (node for node in graph if node.op_type not in _EXACT):
        for value in (value for value in node.outputs if value.dtype == FP16):
            # Rounding after a ReLU gives the same, and leaves it fused with its convolution.
            if [reader.op_type for reader in value.consumers()] == ["Relu"]:
                value = value.consumers()[0].outputs[0]
            # TensorRT quantizes straight from FP32, and a value too large saturates either way.
            if any(reader.op_type != "QuantizeLinear" for reader in value.consumers()):
                stored.append(value)
    return stored


def _round_inputs_of_products(graph: ir.Graph) -> None:
    """Round by Veltkamp's splitting: ONNX cannot mask a float's bits, and FP16 lacks the range."""
    splitter = constant(graph, "tf32.splitter", _SPLITTER)
    rounded: dict[ir.Value, ir.Value] = {}
    for node in [node for node in graph if node.op_type in (*PRODUCTS, "ConvTranspose", "Einsum")]:
        for index, x in enumerate(node.inputs[:2]):  # A bias is added in FP32.
            if x is None or x.dtype != FP32:
                continue
            if x not in rounded:
                scaled, excess, rounded[x] = (
                    ir.val(f"{x.name}.{step}", FP32, x.shape) for step in ("big", "excess", "tf32")
                )
                steps = (
                    operation("Mul", [x, splitter], scaled),
                    operation("Sub", [scaled, x], excess),
                    operation("Sub", [scaled, excess], rounded[x]),
                )
                graph.insert_before(node, steps)
            node.replace_input_with(index, rounded[x])
