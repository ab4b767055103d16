"""A detector, made to take the shared uint8 batch and to give its decoded candidates as one row."""

import json
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor, nn

from ensdiv.data.name_files import read_names
from ensdiv.errors import UserError
from ensdiv.formats.card import Card
from ensdiv.formats.frame import Frame, shrinks
from ensdiv.formats.head import Head, canvas
from ensdiv.formats.manifest import Source
from ensdiv.graph.box_sets import set_distance
from ensdiv.graph.half import FP32
from ensdiv.graph.layers import DECODING
from ensdiv.graph.operators import OPERATORS
from ensdiv.graph.probe import synthetic_images
from ensdiv.members.onnx_file import tidy
from ensdiv.members.own_onnx import OwnOnnx, plain_session
from ensdiv.members.trace import traced
from ensdiv.options.frame import Size, spell
from ensdiv.storage import digest, file_digest
from ensdiv.tasks.detection.members import forms, metadata
from ensdiv.tasks.detection.members.decoder import Decoder, as_row
from ensdiv.tasks.detection.members.forms import FORMS, Form, Misfit, Trial
from ensdiv.tasks.detection.members.own_nms import OwnNms, cannot_take_out, has_nms
from ensdiv.tasks.detection.members.placing import Centre, Stretch
from ensdiv.tasks.detection.members.rewiring import (
    add_graph,
    add_node,
    fill_other_inputs,
    join_outputs,
)
from ensdiv.tasks.detection.members.transformers_detr import as_preprocessed, detr_graph, find_detr

PAD = 114
"""The grey level of the bars, in every YOLO."""


class Detector(OwnOnnx):
    """A detector from an ONNX file or a DETR checkpoint."""

    def __init__(self, path: str, source: Source, form: Form) -> None:
        self._form, self._moves_photo = form, form.stretches or form.centres
        self._is_decoded = False
        self._pad = PAD if source.pad is None else source.pad
        self._nms_iou = form.nms_iou if source.nms_iou is None else source.nms_iou
        if not (0 <= self._pad <= 255 and 0 < self._nms_iou <= 1):
            raise UserError(f"Give {source.member} a --pad from 0 to 255, and --nms-iou up to 1.")
        super().__init__(path, source if source.is_onnx else as_preprocessed(source))

    def _open(self) -> tuple[ir.Model, list[Path]]:
        path, source, form = self._path, self._source, self._form
        if path.lower().endswith(".onnx"):
            model, files = super()._open()
        else:
            files = [*find_detr(path)]
            model = detr_graph(*files, source.size, digest(*map(file_digest, files))).clone()
        if source.form in FORMS:
            metadata.check_task(model, path)
        self._told_size = fill_other_inputs(model.graph, path)
        if has_nms(model.graph) and source.form not in FORMS:
            raise cannot_take_out(path)
        self._own_nms = OwnNms(model, path) if has_nms(model.graph) else None
        if self._own_nms and source.nms_iou is None:
            self._nms_iou = self._own_nms.iou
        varies = source.form in ("yolo26", "rtdetr")  # Models of these forms differ in their input.
        stated = metadata.stated_normalisation(model) if varies else None
        if stated:
            form = replace(form, mean=stated[0], std=stated[1])
        elif source.form == "rtdetr" and metadata.has_dino_backbone(model.graph):
            form = replace(form, mean=forms.IMAGENET_MEAN, std=forms.IMAGENET_STD)
        self._mean_assumed = varies and not (stated or source.mean)
        mean, std = source.mean or form.mean, source.std or form.std
        self._source = replace(source, mean=mean, std=std, bgr=source.bgr or form.bgr)
        return tidy(model), files

    def _take_the_head(self) -> None:
        graph, file = self._model.graph, self._source.class_names
        names = read_names(Path(file)) if file else metadata.stated_names(self._model)
        trial = self._trial(metadata.classes_of_top_k(graph) or (len(names) if names else None))
        self._decoder = decoder = self._decoder_for(trial)
        self._leave_out(decoder.unread(), trial)
        self.classes = decoder.classes
        self.class_names = self._fitted(names) if names else metadata.coco_names(self.classes)
        self._coco_assumed = bool(self.class_names and not names)
        self.head = Head(
            str(self._source.form).rpartition(":")[2],
            decoder.candidates,
            self.classes,
            self.class_names,
            self._pad,
            self._nms_iou,
            stretches=self._form.stretches,
            centres=self._form.centres,
            unordered=self._nms_iou == 1
            or self._form.stretches
            or metadata.has_operator(graph, "TopK"),
        )
        self.width = self.head.width
        join_outputs(graph, decoder.shapes)
        self._model = self._as_it_came = tidy(self._model)
        self._free_the_batch()
        self._is_decoded = True

    def _trial(self, classes: int | None) -> Trial:
        path, size = self._path, self.size
        if size is None:
            raise UserError(f"The sides of {path} are dynamic. Give its --input-size.")
        metadata.check_stride(self._model, path, size)
        images = np.concatenate([synthetic_images(2, size=size), np.zeros((1, *size, 3), "u1")])
        x = self._prepared(torch.from_numpy(images))
        try:
            session = plain_session(self._taking(self._model, x.dtype != np.uint8))
            runs = [session.run(None, {session.get_inputs()[0].name: image[None]}) for image in x]
            stacks = [
                torch.from_numpy(np.stack(output)).float() for output in zip(*runs, strict=True)
            ]
        except Exception as error:  # ONNX Runtime's exceptions share no base class
            raise UserError(
                f"{path} does not run on one image of {spell(size)}: {error}\nExport it with a "
                "dynamic batch, or a batch of 1."
            ) from error
        outputs = [x.squeeze(1) if x.ndim > 2 else x.reshape(len(x), -1) for x in stacks]
        return Trial(outputs, self._told_size or size, classes)

    def _decoder_for(self, trial: Trial) -> Decoder:
        try:
            if self._own_nms:
                blank = self._prepared(torch.zeros(1, *trial.size, 3, dtype=torch.uint8))
                return Decoder(self._own_nms.read(trial, blank), trial)
            return Decoder(self._form.read(trial), trial)
        except Misfit as misfit:
            form = self._source.form
            shapes = ", ".join(
                f"[batch, {', '.join(map(str, x.shape[1:]))}]" for x in trial.outputs
            )
            fits = " or ".join(name for name in forms.forms_that_fit(trial) if name != form)
            fix = f"It looks like --detector {fits}" if fits else "Name its own form"
            raise UserError(
                f"{self._path} gives {shapes}, which --detector {form} cannot read: {misfit}. "
                f"{fix}, or give a function of yours as MODULE:FUNCTION."
            ) from misfit

    def _leave_out(self, unread: list[int], trial: Trial) -> None:
        """Refuse outputs that would not be judged, unless the user chose them."""
        outputs = [str(value.name) for value in self._model.graph.outputs]
        self._left_out += [outputs[i] for i in unread]
        # YOLOv5 and v7 may also give the grids that their rows were decoded from.
        grids = [i for i in unread if trial.outputs[i].ndim == 5 and self._source.form == "yolov5"]
        if unread != grids and not self._source.options.get("output"):
            read = ",".join(name for name in outputs if name not in self._left_out)
            raise UserError(
                f"{self._path} also gives {', '.join(self._left_out)}, which --detector "
                f"{self._source.form} does not read, so that would not be judged. To judge the "
                f"boxes alone, choose their outputs, as in --output {read}."
            )

    def _fitted(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """The names, if they are as many as the classes. A DETR's config may lack the last."""
        file = self._source.class_names
        if not (file or self._source.is_onnx):
            return (*names, *["N/A"] * self.classes)[: self.classes]
        if len(names) != self.classes:
            raise UserError(
                f"{file or 'Its metadata'} names {len(names):,} classes, and {self._path} has "
                f"{self.classes:,} as --detector {self._source.form} reads it. Check the form, or "
                "give --class-names with one a line, in the order of its scores."
            )
        return names

    def _agree(self, together: Tensor, alone: Tensor) -> bool:
        if not self.head.unordered:
            return super()._agree(together, alone)
        ours, theirs = (as_row(*self._decoder(raw)).numpy() for raw in (together, alone))
        return set_distance(ours, theirs, theirs, self.head.candidates) < 0.1

    @property
    def card(self) -> Card:
        assumed = {
            "red first (--bgr)": self._channels == "RGB" and not self._form.mean,
            "its makers' normalisation (--mean, --std)": self._mean_assumed and not self._raw,
            "COCO's classes (--class-names)": self._coco_assumed,
            "the labels' order of classes (--class-names)": not self.class_names,
            "the bars' level (--pad)": self._source.pad is None and not self._form.mean,
        }
        head = f"a head of the form {self.head.form}"
        if self._own_nms:
            head = f"its own NMS done by ensdiv, at an IoU of {self._nms_iou:g}"
        return replace(
            super().card,
            weights=f"{self._name}, with {head}",
            assumed=(*filter(assumed.get, assumed),),
            head=self.head,
        )

    def digest(self) -> str:
        form, head = self._source.form, asdict(self.head)
        # Stored hashes have neither term. The first changes no output.
        del head["unordered"]
        if not self.head.centres:
            del head["centres"]
        code = form if form in FORMS else self._decoder.digest()
        return digest(super().digest(), self.size, code, head)

    def __call__(self, images: Tensor) -> Tensor:
        if not self._is_decoded:
            return super().__call__(images)
        frame = images.shape[1], images.shape[2]
        (below, right), placing = self._bars(frame), self._placing(frame)
        images = nn.functional.pad(images, (0, 0, 0, right, 0, below), value=self._pad)
        if not placing:
            return as_row(*self._decoder(super().__call__(images)))
        images, back = placing(images.float())
        boxes, scores = self._decoder(super().__call__(images))
        return as_row(OPERATORS[placing.operator](boxes, back), scores)

    def _prepare(self, graph: ir.Graph, x: ir.Value, floats: bool, before: Size) -> ir.Value:
        """As `__call__`. The boxes are taken back here too, and then joined with the scores."""
        (below, right), placing = self._bars(before), self._placing(before)
        size, (boxes, scores) = (before[0] + below, before[1] + right), graph.outputs
        if placing or below or right:
            x = add_node(graph, "Cast", "prepare_floats", x, to=int(FP32))
        if below or right:
            sides, level = np.array([0, 0, 0, 0, 0, below, right, 0]), np.array(self._pad, "f4")
            x = add_node(graph, "Pad", "prepare_canvas", x, sides, level)
        if placing:
            part = traced(placing, torch.zeros(2, *size, 3), self._path).graph
            x, back = add_graph(graph, part, x, f"{DECODING}placing/")
            boxes = add_node(graph, placing.operator, f"{DECODING}on_canvas", boxes, back)
            size = placing.size if isinstance(placing, Stretch) else size
        boxes = add_node(graph, "Flatten", f"{DECODING}flat_boxes", boxes)
        scores = add_node(graph, "Flatten", f"{DECODING}flat_scores", scores)
        graph.outputs[:] = [add_node(graph, "Concat", f"{DECODING}row", boxes, scores, axis=1)]
        return super()._prepare(graph, x, floats, size)

    def fit_to(self, frame: Frame) -> None:
        super().fit_to(frame)
        if frame.is_own:  # The user's function has put the photo where it belongs.
            self._form = replace(self._form, stretches=False, centres=False)
            self.head = replace(self.head, stretches=False, centres=False)

    def _placing(self, frame: Size) -> Centre | Stretch | None:
        assert self.size
        if not self._form.stretches:
            return Centre(self._pad) if self._form.centres else None
        # Stretching has no antialiasing, so shrinking is a later step.
        size = canvas(frame, self.size) if shrinks(frame, self.size) else self.size
        return Stretch(self._pad, size)

    def _bars(self, frame: Size) -> Size:
        """The padding below and to the right that brings a frame to this member's aspect ratio."""
        height, width = frame if self._form.stretches else canvas(frame, self.size or frame)
        return height - frame[0], width - frame[1]

    def _body(self, floats: bool) -> ir.Model:
        """The network, followed by the traced function that gives its boxes and its scores."""
        model = self._copy(floats, upgrade=True)
        name, outputs = f"--detector {self._source.form}", model.graph.outputs
        decoding = traced(self._decoder, torch.zeros(2, self._decoder.width), name)
        outputs[:] = add_graph(model.graph, decoding.graph, outputs[0], DECODING)
        return model

    def graph(self, frame: Frame) -> ir.Model:
        model = super().graph(frame)
        # The head decides the records too, so the graph's hash must cover it.
        model.metadata_props["ensdiv.head"] = json.dumps(asdict(self.head))
        return model
