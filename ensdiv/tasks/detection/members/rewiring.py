"""Give a detector's graph one input and one output, and join ensdiv's own nodes to it."""

import re
from collections.abc import Sequence
from math import prod

import numpy as np
import onnx_ir as ir

from ensdiv.errors import UserError
from ensdiv.graph.half import FP32, constant, operation
from ensdiv.options.frame import Size

TOLD_SIZE = (1024, 1024)
"""For a graph that asks for the photo's size. It is square, as makers order the sides variously."""


def fill_other_inputs(graph: ir.Graph, path: str) -> Size | None:
    """Leave the images as the only input. Returns the size that the graph is told, if it asks."""
    images = next((value for value in graph.inputs if len(value.shape or ()) == 4), None)
    if images is None:
        return None
    others, told = [value for value in graph.inputs if value is not images], None
    graph.inputs[:] = [images]
    for value in filter(ir.Value.uses, others):
        name, sides = str(value.name), list(value.shape or ())[1:]
        dtype = (value.dtype or FP32).numpy()
        if sides == [2] and re.search("size|shape", name, re.IGNORECASE):
            filled, told = constant(graph, name, np.array([TOLD_SIZE], dtype)), TOLD_SIZE
        elif name == "pixel_mask" and len(sides) == 2:
            filled = _all_pixels(graph, sides, dtype)
        else:
            raise UserError(
                f"{path} also takes {name}, of the shape {value.shape}. Beside the images, ensdiv "
                "gives only the photo's size, or a pixel_mask. Export it with that as a constant."
            )
        value.replace_all_uses_with(filled)
    graph.sort()
    return told


def _all_pixels(graph: ir.Graph, sides: Sequence[object], dtype: np.dtype) -> ir.Value:
    """Ones of [batch, *sides]. A side that is dynamic is that of the images."""
    fixed = np.array([0, *(side if isinstance(side, int) else 0 for side in sides)])
    shape = add_node(graph, "Shape", "mask_images", graph.inputs[0])
    shape = add_node(graph, "Gather", "mask_sides", shape, np.array([0, 2, 3]))
    shape = add_node(graph, "Mul", "mask_dynamic", shape, (fixed == 0).astype("i8"))
    shape = add_node(graph, "Add", "mask_shape", shape, fixed)
    return add_node(graph, "Expand", "mask_ones", np.ones(1, dtype), shape)


def join_outputs(graph: ir.Graph, shapes: Sequence[Sequence[int]]) -> None:
    """Make the outputs, which have these shapes for one image, one row of floats for each image."""
    rows = []
    for i, (value, shape) in enumerate(zip(graph.outputs, shapes, strict=True)):
        if value.dtype != FP32:
            value = add_node(graph, "Cast", f"raw_floats_{i}", value, to=int(FP32))
        rows.append(add_node(graph, "Reshape", f"raw_{i}", value, np.array([-1, prod(shape)])))
    graph.outputs[:] = [add_node(graph, "Concat", "raw_outputs", *rows, axis=1)]
    graph.outputs[0].dtype = FP32


def add_node(
    graph: ir.Graph, op: str, name: str, *inputs: ir.Value | np.ndarray, **attributes: object
) -> ir.Value:
    values = [
        constant(graph, f"{name}_{i}", x) if isinstance(x, np.ndarray) else x
        for i, x in enumerate(inputs)
    ]
    graph.append(operation(op, values, ir.val(name), **attributes))
    return graph[-1].outputs[0]


def add_graph(graph: ir.Graph, part: ir.Graph, x: ir.Value, prefix: str) -> list[ir.Value]:
    """Move a `part` of one input into a graph, to work on `x`. Returns its outputs."""
    results, nodes = list(part.outputs), list(part)
    part.inputs[0].replace_all_uses_with(x)
    part.outputs.clear()
    part.remove(nodes)
    for name in list(part.initializers):
        value = part.initializers.pop(name)
        value.name = prefix + name
        graph.register_initializer(value)
    for node in nodes:
        node.name = f"{prefix}{node.name}"
        for value in node.outputs:
            value.name = f"{prefix}{value.name}"
    graph.extend(nodes)
    return results
