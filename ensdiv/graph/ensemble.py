"""Join members' graphs and their combiner into one graph."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Protocol

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from ensdiv.errors import UserError
from ensdiv.formats.manifest import INPUT, Graph, Manifest, artefact_digest, verified
from ensdiv.graph.files import drop_weights, is_large, save
from ensdiv.graph.nodes import BATCH, Nodes, declared
from ensdiv.records.shipment import FIRST_LOGITS, Stage, Tensor
from ensdiv.storage import digest


class Combining(Protocol):
    """What joining needs of a task's `Ship`."""

    def outputs(self, stage: Stage) -> dict[str, Tensor]: ...

    def frames(self, nodes: Nodes, images: ir.Value, stage: Stage) -> Sequence[ir.Value]: ...

    def combine(self, nodes: Nodes, rows: Sequence[ir.Value], stage: Stage) -> None: ...


def write_joined(
    folder: Path, manifest: Manifest, stage: Stage, path: Path, task: Combining
) -> Graph:
    """Write one stage's joined graph. Its `error` is infinite until it has been checked."""
    graphs = {row: manifest.graph(*model) for row, model in stage.computed.items()}
    model = join({row: verified(folder, graph) for row, graph in graphs.items()}, stage, task)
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
        made_from=digest(
            [graph.sha256 for graph in graphs.values()],
            asdict(replace(stage, fit=None)),
            str(stage.fit),
        ),
        error=float("inf"),
        mac_shares={p: count / sum(macs.values()) for p, count in sorted(by_precision.items())},
        macs=macs,
        problems=tuple(problem for graph in graphs.values() for problem in graph.problems),
    )


def join(files: Mapping[int, Path], stage: Stage, task: Combining) -> ir.Model:
    """Each member keeps its own nodes, weights and types. `files` is by the stage's rows."""
    members = {row: ir.load(path) for row, path in files.items()}
    opset = max(member.opset_imports[""] for member in members.values())
    members = {row: _in_opset(member, opset, files[row]) for row, member in members.items()}
    inputs = {name: declared(name, tensor) for name, tensor in stage.inputs.items()}
    opsets = {name: v for member in members.values() for name, v in member.opset_imports.items()}
    graph = ir.Graph(list(inputs.values()), [], nodes=[], opset_imports=opsets, name="ensemble")
    nodes = Nodes(graph, task.outputs(stage))
    frames = list(task.frames(nodes, inputs[INPUT], stage))
    for row, member in members.items():
        # A task's own frames are floats, as TensorRT has uint8 only for an input.
        casts = all(use.op_type in ("Cast", "Shape") for use in member.graph.inputs[0].consumers())
        if not casts and frames[row] is not inputs[INPUT]:
            frames[row] = nodes.cast(frames[row], "u1")
    rows = {row: _move(m.graph, graph, frames[row], _prefix(row)) for row, m in members.items()}
    if stage.given is not None:
        rows[stage.given] = nodes("Flatten", inputs[FIRST_LOGITS])
    task.combine(nodes, [rows[row] for row in sorted(rows)], stage)
    graph.outputs.extend(nodes.outputs.values())
    return ir.Model(
        graph,
        ir_version=max(member.ir_version for member in members.values()),
        producer_name="ensdiv",
    )


def _prefix(row: int) -> str:
    return f"member{row}/"


def _in_opset(model: ir.Model, opset: int, path: Path) -> ir.Model:
    """Convert a member to the joined graph's opset. A user's own file may be in an older one."""
    if model.functions:
        InlinePass()(model)
    own = model.opset_imports[""]
    if own == opset:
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


def _move(member: ir.Graph, graph: ir.Graph, frames: ir.Value, prefix: str) -> ir.Value:
    """Move the nodes and weights of `member` into `graph`, under `prefix`. Return its output."""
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
    images.replace_all_uses_with(frames)
    for value in weights:
        graph.register_initializer(value)
    graph.extend(nodes)
    return logits


def _own_axis(axis: int | ir.SymbolicDim, prefix: str) -> int | str | None:
    if isinstance(axis, int):
        return axis
    return axis.value if axis.value in (None, BATCH) else f"{prefix}{axis.value}"
