"""A detector, made to take the shared uint8 batch and to give its decoded candidates as one row."""

import ast
import json
from contextlib import suppress
from dataclasses import asdict, replace
from math import prod
from pathlib import Path

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import make_fx

from ensdiv.errors import UserError
from ensdiv.formats.card import Card
from ensdiv.formats.frame import Frame, shrinks
from ensdiv.formats.head import Head, canvas
from ensdiv.formats.manifest import Source
from ensdiv.graph.half import constant, operation
from ensdiv.graph.layers import DECODING
from ensdiv.graph.probe import synthetic_images
from ensdiv.members.onnx_file import tidy
from ensdiv.members.own_onnx import FP32, OwnOnnx, plain_session
from ensdiv.members.trace import traced
from ensdiv.options.frame import Size, spell
from ensdiv.storage import digest, file_digest
from ensdiv.tasks.detection.labels.objects import read_names
from ensdiv.tasks.detection.members.box_heads import FORMS, Decode, Form
from ensdiv.tasks.detection.members.stretching import Stretch
from ensdiv.tasks.detection.members.transformers_detr import as_preprocessed, detr_graph, find_detr


class Decoder(nn.Module):
    """From a network's raw outputs, as one row, to the row that `Head` describes."""

    def __init__(self, decode: Decode, shapes: list[tuple[int, ...]], size: Size) -> None:
        super().__init__()
        self.decode, self.shapes, self.size = decode, shapes, size
        self.eval()

    def candidates(self, raw: Tensor) -> tuple[Tensor, Tensor]:
        parts = zip(raw.split([prod(shape) for shape in self.shapes], 1), self.shapes, strict=True)
        return self.decode([part.unflatten(1, shape) for part, shape in parts], self.size)

    def unread(self, raw: Tensor) -> list[int]:
        """The indices of the outputs that have no effect on any box or score."""
        expected, found = self(raw.clone()), []
        for i in range(len(self.shapes)):
            parts = raw.clone().split([prod(shape) for shape in self.shapes], 1)
            parts[i].uniform_(generator=torch.Generator().manual_seed(0))
            if torch.equal(self(torch.cat(parts, 1)), expected):
                found.append(i)
        return found

    def digest(self) -> str:
        """Of the operators and constants that `decode` runs. Its outputs would differ by CPU."""
        try:
            trace = make_fx(self)(torch.zeros(2, sum(map(prod, self.shapes))))
        except RuntimeError as error:
            raise UserError(
                f"The --detector function cannot be traced: {str(error).splitlines()[0]}\nUse only "
                "tensor operations in it, with no branch on their values."
            ) from error
        constants = (node.target for node in trace.graph.nodes if node.op == "get_attr")
        return digest(trace.code, [getattr(trace, name).tolist() for name in constants])

    def forward(self, raw: Tensor) -> Tensor:
        boxes, scores = self.candidates(raw)
        shares = boxes / torch.tensor([self.size[1], self.size[0]] * 2, dtype=torch.float32)
        return torch.cat([shares.flatten(1), scores.flatten(1)], 1)


class Detector(OwnOnnx):
    """A detector from an ONNX file or a DETR checkpoint."""

    def __init__(self, path: str, source: Source, form: Form) -> None:
        self._form = form
        self._decoder: Decoder | None = None
        if Path(source.model).is_dir():
            source = as_preprocessed(source)
        source = replace(
            source,
            mean=source.mean or form.mean,
            std=source.std or form.std,
            bgr=source.bgr or form.bgr,
        )
        self._stretches = form.stretches
        self._pad = form.pad if source.pad is None else source.pad
        self._nms_iou = form.nms_iou if source.nms_iou is None else source.nms_iou
        if not (0 <= self._pad <= 255 and 0 < self._nms_iou <= 1):
            raise UserError(f"Give {source.member} a --pad from 0 to 255, and --nms-iou up to 1.")
        super().__init__(path, source)

    def _open(self) -> tuple[ir.Model, list[Path]]:
        if self._path.lower().endswith(".onnx"):
            return super()._open()
        files, size = find_detr(self._path), self._source.size or self._form.size
        return tidy(detr_graph(*files, size, digest(*map(file_digest, files))).clone()), [*files]

    def _take_the_head(self) -> None:
        size = self.size
        if size is None:
            raise UserError(f"The sides of {self._path} are dynamic. Give its --input-size.")
        outputs = [str(value.name) for value in self._model.graph.outputs]
        shapes = self._join_the_outputs(size)
        raw, decoder = self._free_the_batch(), Decoder(self._form.decode, shapes, size)
        count = self._form.outputs
        if count and len(outputs) > count:
            raise self._not_judged(outputs, outputs[count:])
        candidates, self.classes = self._tried(decoder, raw)
        if unread := [outputs[i] for i in decoder.unread(raw)]:
            if not self._source.options.get("output"):
                raise self._not_judged(outputs, unread)
            self._left_out += unread
        self._decoder, self.width = decoder, candidates * (4 + self.classes)
        self.class_names, self._coco_assumed = self._names()
        form = str(self._source.form).rpartition(":")[2]
        self.head = Head(
            form,
            candidates,
            self.classes,
            self.class_names,
            self._pad,
            self._nms_iou,
            self._stretches,
        )

    def _not_judged(self, outputs: list[str], unread: list[str]) -> UserError:
        read = ",".join(name for name in outputs if name not in unread)
        return UserError(
            f"{self._path} also gives {', '.join(unread)}, which --detector {self._source.form} "
            "does not read, so that would not be judged. To judge the boxes alone, choose their "
            f"outputs, as in --output {read}."
        )

    def _join_the_outputs(self, size: Size) -> list[tuple[int, ...]]:
        """Make `_model` give one row for each image. Return each output's shape for one image."""
        graph = self._model.graph
        x = self._prepared(torch.from_numpy(synthetic_images(1, size=size)))
        ends = [n.op_type for n in graph if "NMS" in n.op_type or n.op_type == "NonMaxSuppression"]
        if ends or any(output.dtype != FP32 for output in graph.outputs):
            raise UserError(
                f"{self._path} suppresses its own boxes, or has an output that is not float32. "
                "Export it with raw heads, and without NMS."
            )
        try:
            session = plain_session(self._taking(self._model, x.dtype != np.uint8))
            outputs = session.run(None, {session.get_inputs()[0].name: x})
        except Exception as error:  # ONNX Runtime's exceptions share no base class
            raise UserError(
                f"{self._path} does not run on one image of {spell(size)}: {error}\nExport it with "
                "a dynamic batch, or a batch of 1."
            ) from error
        rows = []
        for i, (value, output) in enumerate(zip(graph.outputs, outputs, strict=True)):
            shape = constant(graph, f"raw_shape_{i}", np.array([-1, output.size]))
            rows.append(ir.val(f"raw_{i}", FP32))
            graph.append(operation("Reshape", [value, shape], rows[-1]))
        joined = ir.val("raw_outputs", FP32)
        graph.append(operation("Concat", rows, joined, axis=1))
        graph.outputs[:] = [joined]
        self._model = self._as_it_came = tidy(self._model)
        return [output.shape[1:] if len(output) == 1 else output.shape for output in outputs]

    def _tried(self, decoder: Decoder, raw: Tensor) -> tuple[int, int]:
        """Validate the decoder on real outputs. Return the numbers of candidates and of classes."""
        shapes = ", ".join(str(["batch", *shape]) for shape in decoder.shapes).replace("'", "")
        wrong = f"{self._path} gives {shapes}, which --detector {self._source.form} cannot read"
        fix = "Name its own form, or give a function of yours as MODULE:FUNCTION."
        try:
            boxes, scores = decoder.candidates(raw)
            fits = scores.ndim == 3 and boxes.shape == (len(raw), scores.shape[1], 4)
        except (Exception, SystemExit) as error:
            raise UserError(f"{wrong}: {type(error).__name__}: {error}. {fix}") from error
        if not (fits and len(scores) == len(raw) and scores.numel() and torch.is_tensor(scores)):
            raise UserError(
                f"{wrong}: it must return tensors of [batch, candidate, 4] and [batch, candidate, "
                f"class]. {fix}"
            )
        if not (boxes.abs().max() < 1e3 * max(decoder.size) and (scores - 0.5).abs().max() < 0.51):
            raise UserError(
                f"{wrong}: the scores are not from 0 to 1, or the boxes lie far off the image, as "
                f"when the graph has decoded them already. {fix}"
            )
        return scores.shape[1], scores.shape[2]

    def _names(self) -> tuple[tuple[str, ...] | None, bool]:
        """The class names (the user's, else the graph's, else COCO's), and if they are COCO's."""
        file = self._source.class_names
        if file:
            names = read_names(Path(file))
            if len(names) != self.classes:
                raise UserError(
                    f"{file} names {len(names):,} classes, and {self._path} has {self.classes:,}. "
                    "Write one a line, in the order of its scores."
                )
            return names, False
        with suppress(LookupError, ValueError, SyntaxError, AttributeError):
            own = ast.literal_eval(self._model.metadata_props["names"])  # as Ultralytics writes it
            by_number = {int(number): str(name) for number, name in own.items()}
            return tuple(by_number.get(i, "N/A") for i in range(self.classes)), False
        from torchvision.models.detection import RetinaNet_ResNet50_FPN_Weights as Coco

        by_id = Coco.COCO_V1.meta["categories"]
        orders = {91: tuple(by_id), 80: tuple(name for name in by_id[1:] if name != "N/A")}
        return orders.get(self.classes), self.classes in orders

    @property
    def card(self) -> Card:
        assumed = {
            "red first (--bgr)": self._channels == "RGB" and not self._form.mean,
            "COCO's classes (--class-names)": self._coco_assumed,
            "the labels' order of classes (--class-names)": not self.class_names,
            "the bars' level (--pad)": self._source.pad is None and not self._form.mean,
        }
        mean, std = (None, None) if self._raw else (self._mean, self._std)
        name = f"{self._name}, with a head of the form {self.head.form}"
        assert self.size
        return Card(
            self.size,
            self._channels,
            mean,
            std,
            name,
            (*filter(assumed.get, assumed),),
            head=self.head,
        )

    def digest(self) -> str:
        assert self._decoder
        form = self._source.form
        code = form if form in FORMS else self._decoder.digest()
        return digest(super().digest(), self.size, code, asdict(self.head))

    def __call__(self, images: Tensor) -> Tensor:
        if not self._decoder:
            return super().__call__(images)
        stretch = Stretch(self.head, self._stretched((images.shape[1], images.shape[2])))
        images, factors = stretch(images.float()) if self._stretches else (images, 1)
        return self._decoder(super().__call__(images)) * factors

    def _prepared(self, images: Tensor) -> np.ndarray:
        below, right = self._bars((images.shape[1], images.shape[2]))
        return super()._prepared(
            nn.functional.pad(images, (0, 0, 0, right, 0, below), value=self._pad)
        )

    def _prepare(self, graph: ir.Graph, x: ir.Value, floats: bool, before: Size) -> ir.Value:
        below, right = self._bars(before)
        if self._stretches or below or right:
            cast = ir.val("prepare_floats")
            graph.append(operation("Cast", [x], cast, to=int(FP32)))
            x = cast
        if self._stretches:
            size = self._stretched(before)
            stretch = traced(Stretch(self.head, size), torch.zeros(2, *before, 3), self._path)
            x, factors = _appended(graph, stretch.graph, x, f"{DECODING}stretch/")
            graph.append(operation("Mul", [graph.outputs[0], factors], ir.val(f"{DECODING}row")))
            graph.outputs[0], before = graph[-1].outputs[0], size
        elif below or right:
            sides = constant(graph, "prepare_bars", np.array([0, 0, 0, 0, 0, below, right, 0]))
            level = constant(graph, "prepare_level", np.array(self._pad, "f4"))
            padded = ir.val("prepare_canvas")
            graph.append(operation("Pad", [x, sides, level], padded))
            x = padded
        return super()._prepare(graph, x, floats, (before[0] + below, before[1] + right))

    def _stretched(self, frame: Size) -> Size:
        """The size to stretch to. Stretching has no antialiasing, so shrinking is a later step."""
        assert self.size
        return canvas(frame, self.size) if shrinks(frame, self.size) else self.size

    def _bars(self, frame: Size) -> Size:
        """The padding below and to the right that brings a frame to this member's aspect ratio."""
        height, width = frame if self._stretches else canvas(frame, self.size or frame)
        return height - frame[0], width - frame[1]

    def _body(self, floats: bool) -> ir.Model:
        """The network, followed by the traced function that decodes its head."""
        assert self._decoder
        model, width = self._copy(floats, upgrade=True), sum(map(prod, self._decoder.shapes))
        name, outputs = f"--detector {self._source.form}", model.graph.outputs
        decoding = traced(self._decoder, torch.zeros(2, width), name)
        outputs[:] = _appended(model.graph, decoding.graph, outputs[0], DECODING)
        return model

    def graph(self, frame: Frame) -> ir.Model:
        model = super().graph(frame)
        # The head decides the records too, so the graph's hash must cover it.
        model.metadata_props["ensdiv.head"] = json.dumps(asdict(self.head))
        return model


def _appended(graph: ir.Graph, part: ir.Graph, x: ir.Value, prefix: str) -> list[ir.Value]:
    """Move a `part` of one input into a graph, to work on `x`. Returns its outputs."""
    results, nodes = list(part.outputs), list(part)
    part.inputs[0].replace_all_uses_with(x)
    part.outputs.clear()
    part.remove(nodes)
    for name in list(part.initializers):
        value = part.initializers.pop(name)
        value.name = prefix + name
        graph.register_initializer(value)
    for node in nodes:
        node.name = f"{prefix}{node.name}"
        for value in node.outputs:
            value.name = f"{prefix}{value.name}"
    graph.extend(nodes)
    return results
