"""Read a segmenter, and give its graph from frames to a grid of logits."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from math import log
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor

from ensdiv.data.name_files import read_names
from ensdiv.data.text import plain_name
from ensdiv.errors import UserError
from ensdiv.formats.card import Card
from ensdiv.formats.frame import Frame
from ensdiv.formats.grid import COORDINATES, Grid
from ensdiv.formats.manifest import Source
from ensdiv.graph.half import constant, operation
from ensdiv.graph.layers import operand
from ensdiv.graph.probe import synthetic_images
from ensdiv.members.onnx_file import tidy
from ensdiv.members.own_onnx import OwnOnnx, plain_session
from ensdiv.options.frame import FitOptions, Size, spell
from ensdiv.quantize.distance import Distance
from ensdiv.records.masks import IGNORED
from ensdiv.tasks import parts
from ensdiv.tasks.segmentation.labels import check_fit

_DECIDING = ("ArgMax", "Softmax", "LogSoftmax", "Sigmoid")
_RESIZING = ("Resize", "Upsample")
_PASSING = (
    *("Cast", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Greater"),
    *("QuantizeLinear", "DequantizeLinear"),
)

PAD = 114


class Segmenter(OwnOnnx):
    def _take_the_head(self) -> None:
        graph, source = self._model.graph, self._source
        if self.size is None:
            raise UserError(f"The sides of {self._path} are dynamic. Give its --input-size.")
        if len(graph.outputs) > 1:
            names = [str(value.name) for value in graph.outputs]
            raise UserError(
                f"{self._path} has {len(names)} outputs: {', '.join(names)}. Choose the one to "
                f"judge, as in --output {names[0]}."
            )
        self.class_names = read_names(Path(source.class_names)) if source.class_names else None
        deciding = [node for node in _ending(graph.outputs[0]) if node.op_type in _DECIDING]
        self._cut = [deciding[-1].op_type] if deciding else []
        logits = operand(deciding[-1], 0) if deciding else graph.outputs[0]
        logits, first, grid = self._coarsest(logits)
        if grid.classes > 1 and "Sigmoid" in self._cut:
            raise UserError(
                f"{self._path} ends in a Sigmoid, as a multi-label model does. If each pixel has "
                "exactly one class, export it without that."
            )
        self.classes, pad = max(grid.classes, 2), PAD if source.pad is None else source.pad
        self._check_classes()
        if not 0 <= pad <= 255:
            raise UserError(f"Give {source.member} a --pad from 0 to 255.")
        self.grid = replace(grid, classes=self.classes, pad=pad)
        self.width = self.grid.width
        self._end_in_rows(logits, first, grid.classes == 1)
        rows = self._free_the_batch()
        if rows.min() >= 0 and rows.max() <= 1:
            raise UserError(f"{self._path} gives probabilities. Export it without its softmax.")

    def _coarsest(self, logits: ir.Value) -> tuple[ir.Value, bool, Grid]:
        """The logits before a last bilinear enlargement, which the kernels can do without memory.

        Also whether their classes come first, and their grid.
        """
        resize = next((node for node in _ending(logits) if node.op_type in _RESIZING), None)
        around = [operand(resize, 0), resize.outputs[0]] if resize else []
        given, *ends = self._computed([logits, *around])
        first = self._classes_first(given)
        given = given if first else given.transpose(2, 0, 1)
        for order in ((0, 1, 2), (2, 0, 1)) if ends and ends[0].ndim == 3 else ():
            small, large = (end.transpose(order) for end in ends)
            grid = _enlarged(small, large) if large.shape == given.shape else None
            if grid and _is_rounded(large, given):
                self._cut.append("Resize")
                return around[0], order[0] == 0, grid
        return logits, first, Grid(len(given), given.shape[1:])

    def _computed(self, values: list[ir.Value]) -> list[np.ndarray]:
        """These tensors for one image, without the batch's axis."""
        assert self.size
        self._model.graph.outputs[:] = dict.fromkeys(values)
        x = self._prepared(torch.from_numpy(synthetic_images(1, size=self.size)))
        try:
            session = plain_session(self._taking(self._model, x.dtype != np.uint8))
            found = session.run([v.name for v in values], {session.get_inputs()[0].name: x})
        except Exception as error:  # ONNX Runtime's exceptions share no base class
            raise UserError(
                f"{self._path} does not run on one image of {spell(self.size)}: {error}\nExport it "
                "with a dynamic batch, or a batch of 1."
            ) from error
        if found[0].ndim != 4 or len(found[0]) != 1 or found[0].dtype.kind != "f":
            raise UserError(
                f"{self._path} gives {found[0].dtype}{list(found[0].shape)} for one image, and a "
                "segmenter gives logits as [1, classes, height, width], or with the classes last. "
                "Choose that tensor with --output, or leave out --segmenter."
            )
        return [array[0] for array in found]

    def _classes_first(self, logits: np.ndarray) -> bool:
        """By the number of names, then by which sides have the input's shape, then as the input."""
        assert self.size
        aspect, count = self.size[0] / self.size[1], len(self.class_names or ())

        def misfit(first: bool) -> tuple[bool, float, bool]:
            classes, height, width = np.roll(logits.shape, 0 if first else 1)
            skew = abs(log(height / width / aspect))
            return max(classes, 2) != count, skew, first != self._channels_first

        return min((True, False), key=misfit)

    def _check_classes(self) -> None:
        names, file = self.class_names or (), self._source.class_names
        if self.classes > IGNORED:
            raise UserError(
                f"{self._path} has {self.classes:,} classes, and a mask holds at most {IGNORED}. "
                "If that tensor is not its logits, choose them with --output."
            )
        if names and not len(names) == len(set(map(plain_name, names))) == self.classes:
            raise UserError(
                f"{file} names {len(set(map(plain_name, names)))} different classes, and "
                f"{self._path} has {self.classes}. Write one a line, in the order of its logits."
            )

    def _end_in_rows(self, x: ir.Value, classes_first: bool, one_score: bool) -> None:
        """One score z becomes (0, z), whose softmax has its sigmoid."""
        graph = self._model.graph

        def then(op: str, *arrays: np.ndarray, **attributes: Any) -> ir.Value:
            inputs = [x, *(constant(graph, f"grid_{op}_with", array) for array in arrays)]
            graph.append(operation(op, inputs, ir.val(f"grid_{op}"), **attributes))
            return graph[-1].outputs[0]

        if not classes_first:
            x = then("Transpose", perm=[0, 3, 1, 2])
        if one_score:
            x = then("Mul", np.array([0, 1], "f4").reshape(2, 1, 1))
        graph.outputs[:] = [then("Reshape", np.array([-1, self.width]))]
        self._model = self._as_it_came = tidy(self._model)

    @property
    def card(self) -> Card:
        card = super().card
        cut = f", cut before its {' and '.join(reversed(self._cut))}" if self._cut else ""
        order = () if self.class_names else ("the masks' order of classes (--class-names)",)
        assumed = (*card.assumed, *order)
        return replace(card, weights=card.weights + cut, assumed=assumed, grid=self.grid)

    def _changes(self) -> list[object]:
        return [asdict(self.grid)]

    def graph(self, frame: Frame) -> ir.Model:
        model = super().graph(frame)
        # The grid decides the records too, so the graph's hash must cover it.
        model.metadata_props["ensdiv.grid"] = json.dumps(asdict(self.grid))
        return model


def _ending(value: ir.Value) -> Iterator[ir.Node]:
    """The nodes that lead to a tensor, the last first, back to the last layer."""
    node = value.producer()
    while node and node.op_type in (*_DECIDING, *_RESIZING, *_PASSING):
        yield node
        node = operand(node, 0).producer()


def _enlarged(small: np.ndarray, large: np.ndarray) -> Grid | None:
    """The grid of `small`, if a bilinear enlargement gives `large`. Both have classes first."""
    if len(small) != len(large) or not np.less(small.shape[1:], large.shape[1:]).all():
        return None
    for coordinates in COORDINATES:
        grid = Grid(len(small), small.shape[1:], large.shape[1:], coordinates)
        ours = grid.down.weights() @ small[0] @ grid.across.weights().T
        if np.allclose(ours, large[0], rtol=0, atol=np.ptp(small[0]) / 5000):
            return grid
    return None


def _is_rounded(logits: np.ndarray, given: np.ndarray) -> bool:
    """Whether `given` has these logits in their places, as it does after Q/DQ nodes."""
    ours, theirs = ((x - x.mean((1, 2), keepdims=True)).reshape(-1) for x in (logits, given))
    return bool(ours @ theirs >= 0.9 * np.linalg.norm(ours) * np.linalg.norm(theirs))


def pixel_distance(grid: Grid, reference: Sequence[Tensor], outputs: Sequence[Tensor]) -> Tensor:
    """The pixels' KL divergence, averaged so that a small class counts, as it does in mIoU.

    Each class of FP32's answer weighs as the square root of its area.
    """
    p, q = (
        rows.unflatten(1, (grid.classes, -1)).log_softmax(1) for (rows,) in (reference, outputs)
    )
    shares = p.detach().exp()
    weights = (shares * (shares.sum(2, keepdim=True) + 1).rsqrt()).sum(1)
    return (weights * (p.exp() * (p - q)).sum(1)).sum(1) / weights.sum(1)


class Members(parts.Members):
    def load_graph(self, path: str, source: Source) -> OwnOnnx:
        if not source.is_onnx or source.form or source.nms_iou is not None:
            raise UserError(
                f"A segmenter is an ONNX file, without a --detector or --nms-iou, and "
                f"{source.model} is not. Export it with torch.onnx.export, and give that file."
            )
        member = Segmenter(path, source)
        if path != source.model and member.grid != Segmenter(source.model, source).grid:
            raise UserError(
                f"{path} does not end as {source.model} does: their logits differ in shape, or are "
                "resized in another way. Give a quantized graph of that member."
            )
        return member

    def frame(self, largest: Size, cards: Iterable[Card], options: FitOptions) -> Frame:
        check_fit(options.fit, options.crop_pct)
        return Frame(largest, "squash", top_left=True).overridden(options)

    def distance(self, card: Card) -> Distance:
        assert card.grid
        return partial(pixel_distance, card.grid)
