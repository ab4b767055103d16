"""Take a graph's own non-maximum suppression (NMS) out, so that ensdiv's does the same work.

Its shapes depend on the image, and exporters unroll it for one batch size, so it cannot be swept.
"""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor
from torchvision.ops import batched_nms

from ensdiv.errors import UserError
from ensdiv.graph.half import FP32
from ensdiv.graph.layers import attribute
from ensdiv.members.onnx_file import tidy
from ensdiv.members.own_onnx import plain_session
from ensdiv.options.frame import Size
from ensdiv.tasks.detection.members.box_heads import Candidates, Decode, corners
from ensdiv.tasks.detection.members.forms import Trial

_MADE_UP_BOXES = 40


def has_nms(graph: ir.Graph) -> bool:
    return any(map(_is_nms, graph.all_nodes()))


def cannot_take_out(path: str) -> UserError:
    return UserError(
        f"{path} suppresses its own boxes, in a way that ensdiv cannot reproduce. Export it with "
        "raw heads and without NMS, and give its IoU as --nms-iou."
    )


class OwnNms:
    """Cuts a model where its table of candidates is complete, and keeps the rest."""

    def __init__(self, model: ir.Model, path: str) -> None:
        self._path, graph = path, model.graph
        nms = next((node for node in graph if node.op_type == "NonMaxSuppression"), None)
        table = _last_table(graph)
        if nms is None or table is None:
            raise cannot_take_out(path)
        iou, lowest = (_number(nms, index) for index in (3, 4))
        filters = [_number(node, 1) for node in graph if node.op_type == "Greater"]
        self.iou, self._lowest = round(iou, 6), [lowest, *(x for x in filters if x > 0)]

        self._rest = model.clone()
        copy = ir.convenience.create_value_mapping(self._rest.graph)[str(table.name)]
        self._rest.graph.inputs.append(ir.val("made_up_table", FP32))
        copy.replace_all_uses_with(self._rest.graph.inputs[-1])
        graph.outputs[:] = [table]

    def read(self, trial: Trial, image: np.ndarray) -> Decode:
        """The way to read the table that keeps the same boxes as the graph, of made-up ones."""
        (real,) = trial.outputs
        if real.ndim != 3:
            raise cannot_take_out(self._path)
        by_column = real.shape[1] < real.shape[2]
        rows = _made_up(max(real.shape[1:]), min(real.shape[1:]), trial.size)
        table = rows.mT.contiguous() if by_column else rows
        try:
            session = plain_session(tidy(self._rest))
            given = zip(session.get_inputs(), (image, table.numpy()), strict=True)
            columns = [*_columns(session.run(None, {to.name: x for to, x in given}))]
        except Exception as error:  # ONNX Runtime's exceptions share no base class
            raise cannot_take_out(self._path) from error
        either = False, True
        for how in product(either, either, either, self._lowest):
            decode = partial(_decode, by_column, *how)
            (boxes,), (scores,) = decode([table], trial.size)
            place, label = scores.nonzero().T
            scores = scores[place, label]
            kept = scores[batched_nms(boxes[place], scores, label, self.iou)].numpy()
            if len(kept) and any(len(x) == len(kept) and np.allclose(x, kept) for x in columns):
                return decode
        raise cannot_take_out(self._path)


def _decode(
    by_column: bool,
    has_centres: bool,
    has_objectness: bool,
    best_class_only: bool,
    lowest: float,
    outputs: list[Tensor],
    size: Size,
) -> Candidates:
    rows = outputs[0].transpose(1, 2) if by_column else outputs[0]
    boxes = corners(rows[..., :2], rows[..., 2:4]) if has_centres else rows[..., :4]
    scores = rows[..., 4:5] * rows[..., 5:] if has_objectness else rows[..., 4:]
    counts = scores > lowest
    if best_class_only:
        counts = counts & (scores == scores.amax(2, True))
    return boxes, scores * counts.float()


def _made_up(count: int, columns: int, size: Size) -> Tensor:
    """[1, count, columns]: boxes that overlap, of which a few have three scores each."""
    random = torch.Generator().manual_seed(0)
    rows = torch.zeros(1, count, columns)
    starts, extents = torch.rand(2, count, 2, generator=random) * min(size) / 4
    rows[0, :, :4] = torch.cat([starts, starts + extents + min(size) / 4], 1)
    rows[0, :_MADE_UP_BOXES, 4:7].uniform_(generator=random)
    return rows


def _columns(outputs: list[np.ndarray]) -> Iterator[np.ndarray]:
    """The values above 0 of whatever may hold the scores, best first."""
    for output in map(np.atleast_1d, outputs):
        for column in (output, *np.moveaxis(output, -1, 0)):
            yield np.sort(column[column > 0])[::-1]


def _last_table(graph: ir.Graph) -> ir.Value | None:
    """The last tensor of three axes before NMS through which all that the pixels decide passes."""
    readers, found = {graph.inputs[0]: _readers(graph.inputs[0])}, None
    for node in graph:
        # Ultralytics fills up a dynamic batch to the size that it unrolls.
        fills_up = node.op_type == "Concat" and found in node.inputs and not attribute(node, "axis")
        if _is_nms(node) or node.op_type == "NonZero" or fills_up:
            break
        if any(node in waiting for waiting in readers.values()):
            readers |= {value: _readers(value) for value in node.outputs}
            readers = {value: rest - {node} for value, rest in readers.items() if rest - {node}}
            first = next(iter(readers), None)
            if len(readers) == 1 and first and len(first.shape or ()) == 3:
                found = first
    return found


def _readers(value: ir.Value) -> set[ir.Node]:
    return {node for node in value.consumers() if node.op_type != "Shape"}


def _number(node: ir.Node, index: int) -> float:
    """An input that is one constant, or else 0."""
    value = node.inputs[index] if index < len(node.inputs) else None
    tensor = None if value is None else value.const_value
    return float(tensor.numpy().item()) if tensor is not None and tensor.size == 1 else 0.0


def _is_nms(node: ir.Node) -> bool:
    return "NMS" in node.op_type or node.op_type == "NonMaxSuppression"
