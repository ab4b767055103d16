"""Simplify a graph for TensorRT. Logits stay the same, as do the tensor names that plans use."""

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from ensdiv.graph.half import FP32
from ensdiv.graph.layers import operand

_REARRANGING = {
    *("Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze"),
    *("Slice", "Split", "Gather", "Concat", "Identity"),
}


def cast_first(model: ir.Model) -> None:
    """TensorRT takes uint8 only into a Cast, so rearrange and measure the pixels after one.

    Arithmetic in uint8 would give other values in FP32. It is left for `lint` to name.
    """
    graph = model.graph
    images, nodes = graph.inputs[0], list(graph)
    readers = images.consumers()
    if all(node.op_type == "Cast" for node in readers):
        return
    casts = (n for n in readers if n.op_type == "Cast" and n.attributes.get_int("to") == FP32)
    cast = next(casts, None)
    if cast is None:
        cast = ir.node("Cast", [images], {"to": int(FP32)}, outputs=[_twin(images)], name="pixels")
        graph.append(cast)
    floats: dict[ir.Value | None, ir.Value] = {images: cast.outputs[0]}
    for node in nodes:
        pixels = [v for v in node.inputs if v is not None and v.dtype == ir.DataType.UINT8]
        if node is cast or not pixels or not all(value in floats for value in pixels):
            continue
        if node.op_type in ("Cast", "Shape"):
            node.replace_input_with(0, floats[pixels[0]])
        elif node.op_type in _REARRANGING:
            floats |= {value: _twin(value) for value in node.outputs}
            inputs = [floats.get(value, value) for value in node.inputs]
            outputs = [floats[value] for value in node.outputs]
            name = outputs[0].name
            graph.append(ir.node(node.op_type, inputs, node.attributes, outputs=outputs, name=name))
    graph.sort()
    RemoveUnusedNodesPass()(model)


def drop_restriding(model: ir.Model) -> None:
    """Remove the index arithmetic that follows a global pooling of a channels-last tensor.

    PyTorch gives the [N, C, 1, 1] result other strides. That moves nothing, but its exporter
    spells it out as a Gather from the flattened tensor.
    """
    for node in model.graph:
        result = node.outputs[0]
        if node.op_type != "Gather" or not str(result.name).startswith("as_strided"):
            continue
        flatten = operand(node, 0).producer()
        mean = operand(flatten, 0).producer() if flatten and flatten.op_type == "Reshape" else None
        if mean and mean.op_type == "ReduceMean" and mean.outputs[0].shape == result.shape:
            result.replace_all_uses_with(mean.outputs[0])
    RemoveUnusedNodesPass()(model)


def _twin(value: ir.Value) -> ir.Value:
    return ir.val(f"{value.name}_as_float", FP32, value.shape)
