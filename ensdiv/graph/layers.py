"""Find a graph's convolutions and matrix products, and the precision that each runs in."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import onnx_ir as ir

PRODUCTS = ("Conv", "MatMul", "Gemm")

DECODING = "decoding/"
"""Starts the names of the nodes that ensdiv adds around a network. They stay FP32."""

SOME_ATTENTION = 0.05
"""Of the products. A CNN may have so much, as YOLO11 and YOLO26 have in one or two blocks."""

_PRECISIONS = {
    ir.DataType.FLOAT: "fp32",
    ir.DataType.FLOAT16: "fp16",
    ir.DataType.INT8: "int8",
    ir.DataType.UINT8: "int8",
    ir.DataType.FLOAT8E4M3FN: "fp8",
}


def products(graph: ir.Graph) -> Iterator[ir.Node]:
    return (node for node in graph if node.op_type in PRODUCTS and not is_decoding(node))


def is_decoding(node: ir.Node) -> bool:
    return (node.name or "").startswith(DECODING)


def operand(node: ir.Node, index: int) -> ir.Value:
    value = node.inputs[index]
    assert value is not None
    return value


def attribute(node: ir.Node, name: str, default: object = None) -> Any:
    return node.attributes[name].value if name in node.attributes else default


def mac_shares(graph: ir.Graph, macs: dict[str, int]) -> dict[str, float]:
    """The share of the MACs that the graph asks for in each precision."""
    totals: Counter[str] = Counter()
    for node in products(graph):
        totals[precision_of(node)] += macs.get(str(node.name), 0)
    return {precision: count / sum(macs.values()) for precision, count in sorted((+totals).items())}


def sees_images(value: ir.Value) -> bool:
    """Whether a tensor depends on the pixels. A learned position bias, for one, does not."""
    pending, seen = [value], {value}
    while pending:
        value = pending.pop()
        if value.is_graph_input() and not value.is_initializer():
            return True
        node = value.producer()
        if node and node.op_type != "Shape":
            fresh = {v for v in node.inputs if v is not None} - seen
            seen |= fresh
            pending += fresh
    return False


def carried_to_outputs(graph: ir.Graph) -> set[ir.Value]:
    """The tensors that have a gradient. Scores that only decide a top-k's indices have none."""
    carried = set(graph.outputs)
    for node in reversed(graph):
        if carried.intersection(node.outputs):
            inputs = filter(None, node.inputs)
            carried.update(v for v in inputs if not v.dtype or v.dtype.is_floating_point())
    return carried


def family(graph: ir.Graph) -> str:
    """ViT if it is built on attention, CNN if on overlapping convolutions, and otherwise Mixer."""
    # Attention multiplies two activations, with a softmax between or, as in EfficientViT, without.
    # The deformable kind samples one at places that the other gives.
    joins = (n for n in graph if n.op_type in ("MatMul", "Einsum", "GridSample"))
    attending = sum(
        not is_decoding(node) and sum(map(sees_images, filter(None, node.inputs))) > 1
        for node in joins
    )
    if attending > SOME_ATTENTION * len(list(products(graph))):
        return "ViT"
    for node in graph:
        if node.op_type == "Conv":
            shape = operand(node, 1).shape
            strides = node.attributes.get_ints("strides") or [1]
            if shape is None or int(shape[-1]) > strides[-1]:  # type: ignore[arg-type]
                return "CNN"
    return "Mixer"


def dequantizer(value: ir.Value) -> ir.Node | None:
    node = value.producer()
    while node and node.op_type in ("Transpose", "Reshape"):  # TensorRT moves a DQ past these
        node = operand(node, 0).producer()
    return node if node and node.op_type == "DequantizeLinear" else None


def precision_of(node: ir.Node) -> str:
    """A product is quantized only if both of its operands are."""
    left, right = (dequantizer(operand(node, i)) for i in (0, 1))
    dtype = operand(left, 0).dtype if left and right else node.outputs[0].dtype
    return _PRECISIONS.get(dtype, str(dtype).lower())  # type: ignore[arg-type]


def quantized_nodes(graph: ir.Graph) -> set[ir.Node]:
    """The Q/DQ nodes and what TensorRT fuses with them: their readers, up to the next Q."""
    after = {
        node
        for node in graph
        if node.op_type in ("QuantizeLinear", "DequantizeLinear")
        or any(value is not None and dequantizer(value) for value in node.inputs)
    }
    before, steps = set(after), [node for node in graph if node.op_type not in PRODUCTS]
    for node in steps:
        if after.intersection(node.predecessors()):
            after.add(node)
    for node in reversed(steps):
        if before.intersection(node.successors()):
            before.add(node)
    return after & before
