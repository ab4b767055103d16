"""Give a tensor that is hardly ever negative all 256 levels, with zero points of 0.

TensorRT's INT8 is symmetric, so half of its levels are lost on what a ReLU or a GELU makes. Such a
tensor is lowered by some steps before it is rounded, and the biases of its readers add them back.
That halves the step, and leaves a quarter of the squared error.
"""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from ensdiv.errors import UserError
from ensdiv.formats.plan import Plan
from ensdiv.graph.half import constant, operation
from ensdiv.graph.layers import attribute, operand
from ensdiv.quantize.constants import add_bias, has_bias
from ensdiv.quantize.rounding import storable
from ensdiv.quantize.sites import GATES, Layer, as_layer, side_input, skip_connection

WHOLE = 128
"""The offset that puts 0 on the lowest level."""

AS_RELU = "Its lowest level takes the place of a ReLU."
"""The doc string of such a Q node."""

Use = tuple[ir.Node, int]


def lowerable(layers: Iterable[Layer]) -> set[ir.Value]:
    """The inputs that can take an offset without a further kernel."""
    inputs, barred = set(), set[ir.Value | None]()
    for layer in layers:
        inputs.add(layer.input)
        if not _can_add_back(layer):
            barred.add(layer.input)
        if not _has_free_bias(layer):
            barred.add(side_input(layer))
    return {
        v for v in inputs - barred if _maker(_before_pooling(v)) == "Relu" or _maker(v) in GATES
    }


def lower(graph: ir.Graph, layers: Iterable[Layer], plan: Plan) -> set[Use]:
    """Write the offsets of these layers into an FP32 graph, whose weights are already rounded.

    Returns the inputs whose Q is now to do the work of a ReLU.
    """
    uses: dict[tuple[ir.Value, int, float], list[Use]] = defaultdict(list)

    def note(use: Use, offset: int, scale: float) -> float:
        step = float(storable(scale))
        uses[operand(*use), offset, step].append(use)
        return offset * step

    for layer in layers:
        entry, skip = plan.layers[layer.name], skip_connection(layer)
        has_skip_offset = bool(entry.skip_offset and entry.skip_scale)
        is_possible = _can_add_back(layer) if entry.offset else _has_free_bias(layer)
        if (entry.offset or has_skip_offset) and not (is_possible and plan.precision == "int8"):
            raise UserError(
                f"{layer.name} cannot take an offset: only an int8 layer with a bias and no "
                "padding can. Set the offset to 0 in the plan, and double its scale."
            )
        if entry.offset:
            amount = note((layer.node, 0), entry.offset, entry.scale)
            add_bias(layer, amount * layer.matrix.sum((1, 2), dtype=np.float64))
        if entry.skip_offset and entry.skip_scale and skip:
            add_bias(layer, np.full(layer.outputs, note(skip, entry.skip_offset, entry.skip_scale)))

    as_relu: set[Use] = set()
    for (value, offset, step), those in uses.items():
        is_only_rounded = len(those) == len(value.uses()) and not value.is_graph_output()
        if offset == WHOLE and is_only_rounded and _drop_relu(graph, value, offset * step):
            as_relu.update(those)
        else:
            _subtract(graph, value, offset * step, those)
    graph.sort()
    return as_relu


def _can_add_back(layer: Layer) -> bool:
    """Padding is 0 after the lowering too, so a bias would be wrong at the borders."""
    node = layer.node
    is_same = attribute(node, "auto_pad", "").startswith("SAME") and layer.matrix.shape[2] > 1
    return _has_free_bias(layer) and not (any(attribute(node, "pads", ())) or is_same)


def _has_free_bias(layer: Layer) -> bool:
    """Whether a change of its bias reaches the next node as it is, and nothing else."""
    is_scaled = any(attribute(layer.node, factor, 1) != 1 for factor in ("alpha", "beta"))
    return has_bias(layer) and not is_scaled and not layer.output.is_graph_output()


def _before_pooling(value: ir.Value) -> ir.Value:
    """A maximum commutes with a ReLU and with an offset."""
    pool = value.producer()
    if pool and pool.op_type == "MaxPool" and len(operand(pool, 0).uses()) == 1:
        return operand(pool, 0)
    return value


def _maker(value: ir.Value) -> str | None:
    node = value.producer()
    return node.op_type if node else None


def _drop_relu(graph: ir.Graph, value: ir.Value, amount: float) -> bool:
    """Lower the bias before a ReLU, if there is one. The Q then clips where the ReLU did."""
    active = _before_pooling(value)
    relu = active.producer()
    writer = _writer(operand(relu, 0)) if relu and relu.op_type == "Relu" else None
    if not (relu and writer) or active.is_graph_output():
        return False
    add_bias(writer, np.full(writer.outputs, -amount))
    active.replace_all_uses_with(operand(relu, 0))
    graph.remove(relu, safe=True)
    return True


def _writer(value: ir.Value) -> Layer | None:
    """The layer whose bias goes to this tensor alone, and is not rounded on its way."""
    node = value.producer()
    if not node or len(value.uses()) != 1 or value.is_graph_output():
        return None
    terms = [operand(node, i).producer() for i in (0, 1)] if node.op_type == "Add" else [node]
    for layer in (as_layer(term) for term in terms if term):
        if not layer or not _has_free_bias(layer):
            continue
        if layer.node is node or layer.node.op_type == "MatMul" or skip_connection(layer):
            return layer
    return None


def _subtract(graph: ir.Graph, value: ir.Value, amount: float, uses: list[Use]) -> None:
    reader, index = uses[0]
    name = f"{reader.name}.{index}.lowered"
    lowered = ir.val(name, value.dtype, value.shape)
    offset = constant(graph, f"{name}.by", np.array(-amount, np.float32))
    graph.insert_before(reader, operation("Add", [value, offset], lowered))
    for reader, index in uses:
        reader.replace_input_with(index, lowered)
