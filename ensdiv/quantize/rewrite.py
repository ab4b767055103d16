"""Write a plan into an FP32 graph."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from ensdiv.errors import UserError, unknown
from ensdiv.formats.plan import Learned, Plan
from ensdiv.graph.half import constant, operation, to_half
from ensdiv.graph.layers import attribute, operand, quantized_nodes
from ensdiv.quantize.constants import add_bias, replace_constant
from ensdiv.quantize.offsets import AS_RELU, Use, lower
from ensdiv.quantize.rounding import bias_correction, planned_weight, storable
from ensdiv.quantize.sites import Layer, quantizable, side_connection, with_weights
from ensdiv.quantize.smoothing import channels_of

_TYPES = {"int8": ir.DataType.INT8, "fp8": ir.DataType.FLOAT8E4M3FN}


def smoothed(model: ir.Model, smoothing: Mapping[str, Sequence[float]]) -> ir.Model:
    """A copy that computes the same function."""
    model = model.clone()
    layers = {layer.name: layer for layer in quantizable(model.graph)}
    for name, factors in smoothing.items():
        channels = channels_of(layers[name]) if name in layers else None
        if channels is None or len(factors) != layers[name].inputs:
            raise UserError(f"The plan's smoothing does not fit {name}. Remove that entry.")
        channels.smooth(np.array(factors, np.float32))
    return model


def quantized(model: ir.Model, plan: Plan, scales: str = "fp16") -> ir.Model:
    """A copy with Q/DQ before each quantized layer, and FP16 everywhere else.

    `scales` is the type of the Q/DQ nodes. Their values are the same in either.
    """
    model = smoothed(model, plan.smoothing)
    layers = {layer.name: layer for layer in quantizable(model.graph)}
    chosen = []
    for name, entry in plan.layers.items():
        if name not in layers:
            raise unknown("layer in the plan", name, layers, hint="Remove it.")
        if entry.precision not in ("fp16", plan.precision):
            raise UserError(
                f"{name} is {entry.precision} in the plan. Use {plan.precision} or fp16."
            )
        if entry.precision != "fp16":
            chosen.append(layers[name])

    sides = {layer.name: side_connection(layer) for layer in chosen}
    weight_scales = _write_constants(model.graph, plan, {layer.name for layer in chosen})
    as_relu = lower(model.graph, chosen, plan)
    too_large = _with_stand_ins(model.graph, plan.too_large)
    if scales == "fp16":  # A Q/DQ pair takes the type of the tensor that it finds.
        to_half(model, too_large)
    insert = _Inserter(model.graph, _TYPES[plan.precision], as_relu)
    for layer in chosen:
        entry = plan.layers[layer.name]
        # Weights get a Q too, as every release of TensorRT takes that form. It changes nothing.
        insert(layer.node, 1, weight_scales[layer.name], layer.output_axis)
        insert(layer.node, 0, storable(entry.scale))
        side = sides[layer.name]
        if entry.side_scale and side:
            insert(*side, storable(entry.side_scale))
        _sum_before_transposing(model.graph, layer)
    model.graph.sort()
    if scales == "fp32":
        to_half(model, too_large, quantized_nodes(model.graph))
    return model


def _with_stand_ins(graph: ir.Graph, too_large: Sequence[str]) -> set[str]:
    """Those tensors, and what smoothing and offsets made of them."""
    names = set(too_large)
    for node in graph:
        name = str(node.outputs[0].name)
        if name.endswith((".smoothed", ".lowered")) and operand(node, 0).name in names:
            names.add(name)
    return names


def _sum_before_transposing(graph: ir.Graph, layer: Layer) -> None:
    """Write a Mixer's `r + yᵀ` as `(rᵀ + y)ᵀ`, which saves TensorRT a kernel in each block."""
    chain = [layer.node]
    for op_type in ("Add", "Transpose", "Add"):
        users = [use.node for use in chain[-1].outputs[0].uses()]
        if [user.op_type for user in users] != [op_type]:
            return
        chain += users
    flip, add = chain[2:]
    branch, flipped, total = operand(flip, 0), flip.outputs[0], add.outputs[0]
    side = add.inputs.index(flipped)
    residual = operand(add, 1 - side)
    alike = residual.shape is not None and residual.shape == flipped.shape
    if not alike or total.is_graph_output() or "perm" not in flip.attributes:
        return
    turned = ir.val(f"{add.name}.residual", residual.dtype, branch.shape)
    undo = np.argsort(attribute(flip, "perm")).tolist()
    graph.insert_before(add, operation("Transpose", [residual], turned, perm=undo))
    total.replace_all_uses_with(flipped)
    add.replace_input_with(side, branch)
    add.replace_input_with(1 - side, turned)
    flip.replace_input_with(0, total)
    total.shape = branch.shape


def _write_constants(graph: ir.Graph, plan: Plan, chosen: set[str]) -> dict[str, np.ndarray]:
    """Round the weights, add what was learned, and return the weights' scales."""
    layers, scales = {layer.name: layer for layer in with_weights(graph)}, {}
    if stray := plan.learned.keys() - layers.keys():
        raise unknown("layer in the plan", min(stray), layers, hint="Remove it.")
    for name, layer in layers.items():
        learned = plan.learned.get(name, Learned())
        if name in chosen:
            scales[name] = _round_weight(layer, plan)
        if learned.bias:
            if len(learned.bias) != layer.outputs:
                raise UserError(f"The plan's learned bias does not fit {name}. Remove that entry.")
            add_bias(layer, np.array(learned.bias, np.float32))
    return scales


def _round_weight(layer: Layer, plan: Plan) -> np.ndarray:
    """Round from FP32, once, and return the scales."""
    weight, scales = planned_weight(layer, plan)
    means = plan.input_means.get(layer.name)
    if means:
        add_bias(layer, bias_correction(layer, weight, np.array(means, np.float32)))
    replace_constant(layer.node, 1, weight)
    return scales


class _Inserter:
    """Puts Q/DQ before a node's input. Readers of one tensor at one scale share a pair."""

    def __init__(self, graph: ir.Graph, dtype: ir.DataType, as_relu: set[Use]) -> None:
        self._graph, self._dtype, self._as_relu = graph, dtype, as_relu
        self._pairs: dict[tuple[ir.Value, bytes], ir.Value] = {}

    def __call__(
        self, node: ir.Node, index: int, scale: np.ndarray, axis: int | None = None
    ) -> None:
        value = operand(node, index)
        key = value, scale.tobytes()
        if key not in self._pairs:
            assert value.dtype is not None
            name = f"{node.name}.{index}"
            grid = [
                constant(self._graph, f"{name}.scale", scale.astype(value.dtype.numpy())),
                constant(self._graph, f"{name}.zero", np.zeros(scale.shape, self._dtype.numpy())),
            ]
            steps = ir.val(f"{name}.q", self._dtype, value.shape)
            result = ir.val(f"{name}.dq", value.dtype, value.shape)
            options = {} if axis is None else {"axis": axis}
            pair = [
                operation("QuantizeLinear", [value, *grid], steps, **options),
                operation("DequantizeLinear", [steps, *grid], result, **options),
            ]
            if (node, index) in self._as_relu:
                pair[0].doc_string = AS_RELU
            self._graph.insert_before(node, pair)
            self._pairs[key] = result
        node.replace_input_with(index, self._pairs[key])
