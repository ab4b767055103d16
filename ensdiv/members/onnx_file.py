"""Read a user's ONNX file: its weights, the layout of its input, and the outputs to judge."""

import ast
import re
from contextlib import suppress
from pathlib import Path

import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from ensdiv.errors import UserError
from ensdiv.formats.manifest import Source
from ensdiv.graph.files import is_large
from ensdiv.graph.lint import INTEGER_OPERATORS
from ensdiv.members.trace import OPSET
from ensdiv.members.wrong_kind import AS_QUANTIZED
from ensdiv.options.frame import Size, parse_size, spell

_QUANTIZING = re.compile("[Qq]uant|^QLinear|Integer|NBits|Bnb4|^QGemm|^QAttention")
_NARROW_TYPES = ("INT8", "INT4", "E4M3FN", "E5M2")

OLDEST_OPSET = 7
"""The oldest opset that ONNX Runtime runs."""


def load(path: str, as_reference: bool) -> tuple[ir.Model, list[Path]]:
    """Load a model with all its weights in memory. Also return its external data files."""
    try:
        model = ir.load(path, format="protobuf")
    except Exception as error:  # protobuf's and onnx-ir's own kinds
        raise UserError(f"{path} is not an ONNX model ({error}). Export it again.") from error
    if not (model.graph.inputs and model.graph.outputs):
        raise UserError(f"{path} is not an ONNX model: it is empty. Export it again.")
    sign = _sign_of_quantization(model.graph) if as_reference else None
    if sign:
        raise UserError(f"{path} is already quantized: it has {sign}. {AS_QUANTIZED}")
    if node := next((n for n in model.graph if n.op_type in INTEGER_OPERATORS), None):
        raise UserError(
            f"{path}: the node {node.name} is a {node.op_type}, which TensorRT rejects. Quantize "
            "statically, to QuantizeLinear and DequantizeLinear nodes (the QDQ format)."
        )
    side_files = _read_side_files(model, path)
    if model.opset_imports.get("", OPSET) < OLDEST_OPSET:
        model = ir.from_proto(upgraded(ir.to_proto(model), path))
    model.ir_version = max(model.ir_version, 4)  # Before that, each weight had to be an input too.
    passes.RemoveInitializersFromInputsPass()(model)
    # A fixed batch size is often only declared. Whether it is more than that shows when it runs.
    for value in model.graph.inputs:
        if value.shape:
            value.shape = ir.Shape(["batch", *list(value.shape)[1:]])
    for node in model.graph:
        for value in node.outputs:
            value.shape = None
    return model, side_files


def layout(path: str, model: ir.Model, source: Source) -> tuple[bool, int, Size | None]:
    """Whether the channels come first, their number, and the size if anything states it."""
    graph = model.graph
    dims = list(graph.inputs[0].shape or ())[1:]
    channels = next((n for n in (3, 1) if len(dims) == 3 and n in (dims[0], dims[2])), None)
    if len(graph.inputs) > 1 or channels is None:
        takes = ", ".join(str(value.shape) for value in graph.inputs)
        raise UserError(
            f"{path} takes {takes}, and must have one input: a batch of images with three channels "
            "or one."
        )
    first = dims[0] == channels
    fixed = [n if isinstance(n, int) and n > 0 else None for n in (dims[1:] if first else dims[:2])]
    if source.size and any(n not in (None, m) for n, m in zip(fixed, source.size, strict=True)):
        raise UserError(
            f"{path} takes {'x'.join(str(n or 'any') for n in fixed)}, height first, and not "
            f"{spell(source.size)}. Give --input-size by name, for the other members only."
        )
    if source.size:
        return first, channels, source.size
    if all(fixed):
        return first, channels, parse_size([n or 0 for n in fixed], f"The input of {path}")
    with suppress(KeyError, ValueError, SyntaxError, TypeError):
        stated = ast.literal_eval(model.metadata_props["imgsz"])  # as Ultralytics writes it
        return first, channels, parse_size(stated, f"The imgsz of {path}")
    return first, channels, None


def upgraded(proto: onnx.ModelProto, path: str) -> onnx.ModelProto:
    try:
        proto = onnx.version_converter.convert_version(proto, OPSET)
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        raise UserError(
            f"{path} cannot be brought to opset {OPSET}: {error}\nExport it with a newer opset."
        ) from error
    proto.ir_version = max(proto.ir_version, 9)
    return proto


def _sign_of_quantization(graph: ir.Graph) -> str | None:
    for node in graph.all_nodes():
        if _QUANTIZING.search(node.op_type):
            return f"a {node.op_type} node"
    for name, value in graph.initializers.items():
        weight = value.const_value
        is_matrix = weight is not None and sum(side > 1 for side in weight.shape.numpy()) > 1
        if is_matrix and value.dtype and value.dtype.name.endswith(_NARROW_TYPES):
            return f"the {value.dtype.name.lower()} weight {name}"
    return None


def choose_outputs(graph: ir.Graph, path: str, chosen: str) -> list[str]:
    """Make the tensors that `a,b` names the outputs. Returns the names of those left out."""
    tensors = {value.name: value for node in graph for value in node.outputs}
    names = [name.strip() for name in chosen.split(",")]
    before = [str(value.name) for value in graph.outputs]
    if stray := [name for name in names if name not in tensors]:
        raise UserError(f"{path} has no tensor {stray[0]}. Its outputs are: {', '.join(before)}.")
    graph.outputs[:] = [tensors[name] for name in dict.fromkeys(names)]
    return [name for name in before if name not in names]


def _read_side_files(model: ir.Model, path: str) -> list[Path]:
    if is_large(model):
        raise UserError(
            f"{path} has over 2 GB of weights, which is the limit for your own ONNX. Give its "
            "checkpoint, as in ARCHITECTURE=FILE."
        )
    tensors = (value.const_value for value in model.graph.initializers.values())
    files = sorted({Path(t.path) for t in tensors if isinstance(t, ir.ExternalTensor)})
    try:
        ir.external_data.load_to_model(model)
    except (OSError, ValueError) as error:
        raise UserError(
            f"{path} keeps its weights in {', '.join(map(str, files))}, which cannot be read "
            f"({error}). Copy that too, whole and under its own name."
        ) from error
    return files


def tidy(model: ir.Model) -> ir.Model:
    """Constants as initializers, every node named, and every tensor typed."""
    for step in (
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        passes.IdentityEliminationPass(),
        passes.RemoveUnusedNodesPass(),
        passes.NameFixPass(),
        passes.ShapeInferencePass(strict_mode=False),
    ):
        model = step(model).model
    return model
