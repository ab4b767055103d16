"""The standard operators, and the settings of others, that TensorRT does not build."""

from collections.abc import Iterator

import onnx_ir as ir

from ensdiv.graph.layers import attribute

MISSING = {
    *("AffineGrid", "Bernoulli", "BitCast", "BitShift", "BitwiseAnd", "BitwiseNot", "BitwiseOr"),
    *("BitwiseXor", "CenterCropPad", "Col2Im", "Compress", "ConcatFromSequence", "ConvInteger"),
    *("CumProd", "DFT", "Det", "DynamicQuantizeLinear", "ImageDecoder", "MatMulInteger"),
    *("MaxRoiPool", "MaxUnpool", "MelWeightMatrix", "Multinomial", "NegativeLogLikelihoodLoss"),
    *("Optional", "OptionalGetElement", "OptionalHasElement", "QLinearConv", "QLinearMatMul"),
    *("RegexFullMatch", "SequenceAt", "SequenceConstruct", "SequenceEmpty", "SequenceErase"),
    *("SequenceInsert", "SequenceLength", "SequenceMap", "SoftmaxCrossEntropyLoss"),
    *("SplitToSequence", "StringConcat", "StringNormalizer", "StringSplit", "TfIdfVectorizer"),
    "Unique",
}

_COORDINATES = (
    *("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"),
    "tf_half_pixel_for_nn",
)
_ACCEPTED: dict[str, dict[str, tuple[object, ...]]] = {
    "AveragePool": {"dilations": (1,)},
    "BatchNormalization": {"training_mode": (0,)},
    "LpNormalization": {"p": (1, 2)},
    "LpPool": {"dilations": (1,), "p": (1, 2)},
    "MaxPool": {"dilations": (1,)},
    "Resize": {
        "antialias": (0,),
        "coordinate_transformation_mode": _COORDINATES,
        "keep_aspect_ratio_policy": ("stretch",),
    },
    "ScatterElements": {"reduction": ("none",)},
    "ScatterND": {"reduction": ("none",)},
}
"""The values that an attribute, or each of its elements, may have. Every default is among them."""

_TYPES = (ir.DataType.INT16, ir.DataType.UINT16, ir.DataType.UINT32, ir.DataType.UINT64)

LARGEST_K = 3840


def refusals(node: ir.Node) -> Iterator[str]:
    """What TensorRT rejects in the node, each as the end of a sentence and then the fix."""
    op = node.op_type
    if op in MISSING:
        yield f"the operator {op}. Export the model without it."
    for name, accepted in _ACCEPTED.get(op, {}).items():
        given = attribute(node, name, accepted[0])
        if not set(given if isinstance(given, list | tuple) else [given]) <= set(accepted):
            yield f"{op} with {name}={given}. Export it with {' or '.join(map(str, accepted))}."
    if op in ("MaxPool", "LayerNormalization") and len(node.outputs) > 1:
        yield f"{op} with more than one output. Export only the first."
    if op == "Cast" and attribute(node, "to") in _TYPES:
        yield f"a Cast to {ir.DataType(attribute(node, 'to')).name}. Use INT32 or INT64."
    if op == "Einsum" and not attribute(node, "equation").islower():
        yield "capital letters in an Einsum. Use small ones."
    if op == "TopK" and _setting(node, 1) > LARGEST_K:
        yield f"a TopK of more than {LARGEST_K:,}. Keep fewer."
    if op == "Dropout" and _setting(node, 2):
        yield "Dropout in training mode. Export the model after eval()."
    if (
        attribute(node, "coordinate_transformation_mode") == "tf_half_pixel_for_nn"
        and attribute(node, "nearest_mode", "round_prefer_floor") != "round_prefer_floor"
    ):
        yield "tf_half_pixel_for_nn with this nearest_mode. Use round_prefer_floor."


def _setting(node: ir.Node, index: int) -> int:
    """An input that is one constant number, or 0 if it is absent or computed."""
    value = node.inputs[index] if index < len(node.inputs) else None
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return 0 if tensor is None else int(tensor.numpy().item())
