"""Count the multiply-accumulates of each convolution and matrix product, on one image."""

from collections.abc import Sequence
from math import prod

import numpy as np
import onnx_ir as ir
import onnxruntime as ort

from ensdiv.graph.half import constant
from ensdiv.graph.layers import attribute, operand, products, sees_images


def count_macs(model: ir.Model) -> dict[str, int]:
    nodes = [node for node in products(model.graph) if sees_images(node.outputs[0])]
    values = [v for node in nodes for v in (operand(node, 0), operand(node, 1), node.outputs[0])]
    frame: list = list(model.graph.inputs[0].shape or ())[1:]
    shapes = iter(measure_shapes(model, values, np.zeros((1, *frame), "u1")))

    macs = {}
    for node, left, right, output in zip(nodes, shapes, shapes, shapes, strict=True):
        if node.op_type == "Conv":
            depth = prod(right[1:])
        else:
            depth = left[0 if attribute(node, "transA") else -1]
        macs[str(node.name)] = prod(output) * depth
    return macs


def measure_shapes(model: ir.Model, values: Sequence[ir.Value], x: np.ndarray) -> list[list[int]]:
    """Get the shapes by running on `x`. Shape inference leaves some unknown in dynamic graphs."""
    model = model.clone()
    graph = model.graph
    copies = ir.convenience.create_value_mapping(graph)
    graph.outputs.clear()
    for value in values:
        shape = ir.val(f"measured_shape_{len(graph.outputs)}", ir.DataType.INT64)
        graph.append(ir.node("Shape", [copies[str(value.name)]], outputs=[shape]))
        graph.outputs.append(shape)
    _zero_weights(graph)
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = ort.InferenceSession(
        ir.to_proto(model).SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return [shape.tolist() for shape in session.run(None, {graph.inputs[0].name: x})]


def _zero_weights(graph: ir.Graph) -> None:
    """Replace large weights with computed zeros, so that any model fits protobuf's 2 GB limit."""
    for name, value in list(graph.initializers.items()):
        tensor = value.const_value
        if tensor is not None and tensor.size > 1024 and tensor.dtype == ir.DataType.FLOAT:
            shape = constant(graph, f"{name}_shape", np.array(tensor.shape.numpy(), np.int64))
            zeros = ir.node("ConstantOfShape", [shape], outputs=[ir.val(f"{name}_zeros")])
            graph.insert_before(graph[0], zeros)
            value.replace_all_uses_with(zeros.outputs[0])
            del graph.initializers[name]
