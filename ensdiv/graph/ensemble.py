"""Join members' graphs and their combiner into one graph."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from ensdiv.errors import UserError
from ensdiv.formats.manifest import INPUT, Graph, Manifest, artefact_digest, verified
from ensdiv.graph.files import drop_weights, is_large, save
from ensdiv.graph.half import constant, operation
from ensdiv.records.shipment import (
    AGREE,
    CLASSES,
    FIRST_LOGITS,
    LOGITS,
    PROBABILITIES,
    SURE,
    Stage,
    Tensor,
)
from ensdiv.storage import digest

BATCH = "batch"


def write_joined(folder: Path, manifest: Manifest, stage: Stage, path: Path) -> Graph:
    """Write a stage of an export's members. It is yet to be checked, so its `error` is infinite."""
    graphs = {row: manifest.graph(*model) for row, model in stage.computed.items()}
    model = join({row: verified(folder, graph) for row, graph in graphs.items()}, stage)
    save(model, path)
    drop_weights(model)

    macs = {_prefix(row) + node: n for row, g in graphs.items() for node, n in g.macs.items()}
    by_precision: Counter[str] = Counter()
    for graph in graphs.values():
        for precision, share in graph.mac_shares.items():
            by_precision[precision] += round(share * sum(graph.macs.values()))
    return Graph(
        file=path.name,
        sha256=str(artefact_digest(path)),
        made_from=digest([graph.sha256 for graph in graphs.values()], vars(stage)),
        error=float("inf"),
        mac_shares={p: count / sum(macs.values()) for p, count in sorted(by_precision.items())},
        macs=macs,
        problems=tuple(problem for graph in graphs.values() for problem in graph.problems),
    )


def join(files: Mapping[int, Path], stage: Stage) -> ir.Model:
    """Each member keeps its own nodes, weights and types. `files` is by the stage's rows."""
    members = {row: ir.load(path) for row, path in files.items()}
    opset = max(member.opset_imports[""] for member in members.values())
    members = {row: _in_opset(member, opset, files[row]) for row, member in members.items()}
    inputs = {name: _declared(name, tensor) for name, tensor in stage.inputs.items()}
    opsets = {name: v for member in members.values() for name, v in member.opset_imports.items()}
    graph = ir.Graph(list(inputs.values()), [], nodes=[], opset_imports=opsets, name="ensemble")
    logits = {row: _move(member.graph, graph, _prefix(row)) for row, member in members.items()}
    _combine(graph, logits, inputs.get(FIRST_LOGITS), stage)
    return ir.Model(
        graph,
        ir_version=max(member.ir_version for member in members.values()),
        producer_name="ensdiv",
    )


def _prefix(row: int) -> str:
    return f"member{row}/"


def _declared(name: str, tensor: Tensor) -> ir.Value:
    return ir.val(name, ir.DataType.from_numpy(np.dtype(tensor.dtype)), [BATCH, *tensor.shape])


def _in_opset(model: ir.Model, opset: int, path: Path) -> ir.Model:
    """A graph has one opset, and a user's own file may be of an older one than the others."""
    if model.functions:
        InlinePass()(model)
    if (own := model.opset_imports[""]) == opset:
        return model
    cause = "it is larger than 2 GB"
    if not is_large(model):
        try:
            return ir.from_proto(onnx.version_converter.convert_version(ir.to_proto(model), opset))
        except (RuntimeError, onnx.version_converter.ConvertError) as error:
            cause = str(error)
    raise UserError(
        f"{path} is in opset {own}, another member is in {opset}, and ONNX cannot convert it: "
        f"{cause}. Write both members in the same opset, and export them again."
    )


def _move(member: ir.Graph, graph: ir.Graph, prefix: str) -> ir.Value:
    """Empty `member` into `graph`, under names of its own. Returns its logits."""
    [images], [logits], nodes = member.inputs, member.outputs, list(member)
    weights = list(member.initializers.values())
    inner = [v for sub in member.subgraphs() for v in (*sub.inputs, *sub.initializers.values())]
    made = [value for node in member.all_nodes() for value in node.outputs]
    for node in member.all_nodes():
        node.name = node.name and prefix + node.name
    member.outputs.clear()
    member.initializers.clear()
    for value in dict.fromkeys((*weights, *inner, *made)):
        value.name = value.name and prefix + value.name
        if value.shape is not None:  # A runtime takes axes of one name to be of one length.
            value.shape = ir.Shape([_own_axis(axis, prefix) for axis in value.shape])
    member.remove(nodes)
    images.replace_all_uses_with(next(value for value in graph.inputs if value.name == INPUT))
    for value in weights:
        graph.register_initializer(value)
    graph.extend(nodes)
    return logits


def _own_axis(axis: int | ir.SymbolicDim, prefix: str) -> int | str | None:
    if isinstance(axis, int):
        return axis
    return axis.value if axis.value in (None, BATCH) else f"{prefix}{axis.value}"


def _combine(
    graph: ir.Graph, logits: Mapping[int, ir.Value], given: ir.Value | None, stage: Stage
) -> None:
    """All in FP32, on the members' logits as one tensor, which leaves TensorRT few kernels."""
    outputs = {name: _declared(name, tensor) for name, tensor in stage.outputs.items()}

    def step(name: str, op: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
        result = outputs[name] if name in outputs else ir.val(f"combiner/{name}")
        graph.append(operation(op, inputs, result, **attributes))
        return result

    def numbers(name: str, values: Any, dtype: str = "f4") -> ir.Value:
        return constant(graph, f"combiner/{name}", np.array(values, dtype))

    second_axis = numbers("axes", [1], "i8")

    def reduced(name: str, op: str, value: ir.Value) -> ir.Value:
        if op == "ReduceSum" or graph.opset_imports[""] >= 18:
            return step(name, op, value, second_axis, keepdims=0)
        return step(name, op, value, axes=[1], keepdims=0)

    rows = {row: step(f"row{row}", "Unsqueeze", own, second_axis) for row, own in logits.items()}
    if stage.given is not None and given is not None:
        rows[stage.given] = given
    stacked = softened = step(LOGITS, "Concat", *(rows[row] for row in sorted(rows)), axis=1)
    if set(stage.temperatures) != {1}:
        temperatures = numbers("temperatures", np.array(stage.temperatures)[:, None])
        softened = step("softened", "Div", stacked, temperatures)
    weights = numbers("weights", np.array(stage.weights)[:, None])
    shares = step("shares", "Mul", step("softmax", "Softmax", softened, axis=2), weights)
    probabilities = reduced(PROBABILITIES, "ReduceSum", shares)

    top = step("top", "ArgMax", stacked, axis=2, keepdims=0)
    classes = step(CLASSES, "Cast", top, to=int(ir.DataType.INT32))
    if AGREE in outputs:
        ends = reduced("lowest", "ReduceMin", classes), reduced("highest", "ReduceMax", classes)
        step(AGREE, "Equal", *ends)
    if SURE in outputs:
        confidence = reduced("confidence", "ReduceMax", probabilities)
        step(SURE, "GreaterOrEqual", confidence, numbers("threshold", stage.threshold))
    graph.outputs.extend(outputs.values())
