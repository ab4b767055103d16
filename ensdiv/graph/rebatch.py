"""Let a graph that was traced at batch 1 take any batch.

A transformer's Reshape nodes have the 1 among their constants, and its class token has one row.
The batch is followed from the input through each node, to learn which axis has to grow.
"""

from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from ensdiv.graph.half import constant
from ensdiv.graph.layers import attribute, operand
from ensdiv.graph.macs import measure_shapes


class Place(NamedTuple):
    """Where the batch is in a tensor. Its axis may be a merger of [outer, batch, ...]."""

    axis: int
    outer: int = 1


def rebatch(model: ir.Model, image: np.ndarray) -> None:
    """In place. `image` is a batch of one. The caller must check what the result computes."""
    graph = model.graph
    values = [graph.inputs[0], *graph.initializers.values(), *(v for n in graph for v in n.outputs)]
    shapes = dict(zip(values, measure_shapes(model, values, image), strict=True))
    places: dict[ir.Value | None, Place] = {graph.inputs[0]: Place(0)}
    for node in list(graph):
        batched = next((value for value in node.inputs if value in places), None)
        if batched is None or node.op_type in ("Shape", "Size"):
            continue
        if node.op_type.startswith("Gather") and node.inputs[1] in places:
            places[node.outputs[0]] = _gather_in_each_image(node, places, shapes)
            continue
        for output in node.outputs:
            places[output] = _moved(node, places[batched], shapes[batched], shapes[output])
        axis = places[node.outputs[0]].axis
        if node.op_type == "Reshape":
            target = [-1 if i == axis else n for i, n in enumerate(shapes[node.outputs[0]])]
            node.replace_input_with(1, _numbers(graph, target))
        elif node.op_type == "Concat":
            for index, value in enumerate(node.inputs):
                if value is not None and value not in places:
                    repeated = _repeated(node, value, batched, axis, len(shapes[batched]))
                    node.replace_input_with(index, repeated)
        elif node.op_type in ("Add", "Sub", "Mul", "Div"):
            _tile_constant(node, places, shapes)
    for node in graph:
        for value in node.outputs:
            value.shape = None
    RemoveUnusedNodesPass()(model)


def _gather_in_each_image(
    node: ir.Node, places: dict[ir.Value | None, Place], shapes: dict[ir.Value, list[int]]
) -> Place:
    """Make indices that were computed from an image, as a top-k's are, pick from that image."""
    table, indices = operand(node, 0), operand(node, 1)
    place, rank = places[indices], len(shapes[indices])
    axis = attribute(node, "axis", 0) % len(shapes[table])
    if node.op_type == "GatherElements":
        if table not in places:
            node.replace_input_with(0, _repeated(node, table, indices, place.axis, rank))
        return place
    if table in places and places[table].axis == axis and not attribute(node, "batch_dims"):
        # The images lie one after another in the table, and the trace knew only the first's start.
        step = [shapes[table][axis]]
        if node.op_type == "GatherND":
            step += [0] * (shapes[indices][-1] - 1)
        made, numbers = partial(_made, node), partial(_numbers, node.graph)
        count = made("Gather", made("Shape", indices), numbers(place.axis))
        image = made("Range", numbers(0), count, numbers(1))
        if (each := shapes[indices][place.axis]) > 1:  # The indices lie one after another too.
            image = made("Div", image, numbers(each))
        image = made("Reshape", image, numbers([-1 if i == place.axis else 1 for i in range(rank)]))
        node.replace_input_with(1, made("Add", indices, made("Mul", image, numbers(step))))
    return Place(axis + place.axis, place.outer)


def _tile_constant(
    node: ir.Node, places: dict[ir.Value | None, Place], shapes: dict[ir.Value, list[int]]
) -> None:
    """Where images lie one after another along an axis, repeat an operand that spans the first."""
    for index in (0, 1):
        value, other = operand(node, index), operand(node, 1 - index)
        if value in places or places[other].outer != 1:
            continue
        sides, axis = shapes[value], places[other].axis - len(shapes[other])
        if -axis <= len(sides) and sides[axis] > 1:
            made, numbers = partial(_made, node), partial(_numbers, node.graph)
            length = made("Gather", made("Shape", other), numbers([places[other].axis]))
            only = [int(i == axis) for i in range(-len(sides), 0)]
            times = made("Mul", made("Div", length, numbers([sides[axis]])), numbers(only))
            node.replace_input_with(index, made("Tile", value, made("Max", times, numbers([1]))))


def _moved(node: ir.Node, place: Place, before: list[int], after: list[int]) -> Place:
    op, axis, grown = node.op_type, place.axis, len(after) - len(before)
    if op in ("Reshape", "Flatten"):
        return _reshaped(prod(before[:axis]) * place.outer, after)
    if op == "Transpose":
        axis = list(attribute(node, "perm", range(len(before))[::-1])).index(axis)
    elif op == "Gather":
        if axis > attribute(node, "axis", 0) % len(before):
            axis += grown
    elif op == "Unsqueeze":
        axis = [i for i in range(len(after)) if i not in _axes(node, len(after))][axis]
    elif op == "Squeeze" or op.startswith("Reduce"):
        if grown < 0:
            axis -= sum(gone < axis for gone in _axes(node, len(before)))
    else:
        axis += grown  # Broadcasting adds axes in front.
    return Place(axis, place.outer)


def _reshaped(outer: int, shape: list[int]) -> Place:
    """`outer` elements lie above the batch in row-major order, which a Reshape keeps."""
    above = [prod(shape[:axis]) for axis in range(len(shape))]
    # The last axis holds features, which never grow with the batch.
    inner = [axis for axis in range(max(1, len(shape) - 1)) if above[axis] <= outer]
    axis = next((axis for axis in inner if above[axis] == outer), inner[-1])
    return Place(axis, outer // above[axis])


def _axes(node: ir.Node, rank: int) -> list[int]:
    given = operand(node, 1).const_value if len(node.inputs) > 1 and node.inputs[1] else None
    return [axis % rank for axis in (given.numpy() if given else attribute(node, "axes", ()))]


def _repeated(user: ir.Node, value: ir.Value, like: ir.Value, axis: int, rank: int) -> ir.Value:
    """`value`, expanded along `axis` to the length that `like` has there."""
    made, numbers = partial(_made, user), partial(_numbers, user.graph)
    only = [int(i == axis) for i in range(rank)]
    length = made("Mul", made("Shape", like), numbers(only))
    return made("Expand", value, made("Add", length, numbers([1 - i for i in only])))


def _made(user: ir.Node, op: str, *inputs: ir.Value) -> ir.Value:
    """The output of a new node, before `user`."""
    graph, node = user.graph, ir.node(op, inputs)
    assert graph is not None
    graph.insert_before(user, node)
    node.outputs[0].name = f"rebatch_{op}_{len(graph)}"
    return node.outputs[0]


def _numbers(graph: ir.Graph | None, numbers: int | list[int]) -> ir.Value:
    assert graph is not None
    return constant(graph, f"rebatch_{len(graph.initializers)}", np.array(numbers, np.int64))
