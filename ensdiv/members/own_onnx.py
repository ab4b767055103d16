"""A user's own ONNX model, made to take the shared uint8 batch. Each task reads its own head."""

from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx_ir as ir
import onnxruntime as ort
import torch

from ensdiv.errors import UserError
from ensdiv.formats.card import Card
from ensdiv.formats.frame import IMAGENET_SIZE, Frame
from ensdiv.formats.manifest import INPUT, OUTPUT, Source
from ensdiv.graph import layers
from ensdiv.graph.half import FP16
from ensdiv.graph.probe import synthetic_images
from ensdiv.graph.rebatch import rebatch
from ensdiv.graph.simplify import cast_first
from ensdiv.members.channels import channels_of
from ensdiv.members.onnx_file import choose_outputs, layout, load, tidy, upgraded
from ensdiv.members.preprocessing import Preprocessing
from ensdiv.members.trace import OPSET
from ensdiv.options.frame import Size
from ensdiv.storage import digest, file_digest

FP32, UINT8 = ir.DataType.FLOAT, ir.DataType.UINT8


class OwnOnnx(ABC):
    """A user's ONNX model, which may take float32 or uint8 images, with channels first or last."""

    classes: int
    class_names: tuple[str, ...] | None
    width: int
    """The length of an image's row of outputs."""

    _moves_photo = False
    """Whether `_prepare` computes on the pixels, whatever their size and channels."""
    _resampling = "bilinear"

    def __init__(self, path: str, source: Source) -> None:
        self._path, self._source = path, source
        self._left_out: list[str] = []
        model, self._files = self._open()
        source = self._source  # `_open` may add what the file says.
        self._model, graph, images = model, model.graph, model.graph.inputs[0]
        self._channels_first, channels, self.size = layout(path, model, source)
        """`size` is None where the file's sides are dynamic, and the user gave none."""
        fixed = layout(path, model, Source(path))[2]
        self._sized_by_user = self.size != fixed
        self._channels, self._raw = channels_of(source, channels), images.dtype == UINT8
        precisions = {layers.precision_of(node) for node in layers.products(graph)}
        self.precision = next((p for p in ("int8", "fp8", "fp16") if p in precisions), "fp32")
        self.has_fp16_scales = any(
            node.op_type == "DequantizeLinear" and layers.operand(node, 1).dtype == FP16
            for node in graph
        )
        if self.precision == "fp16" or (images.dtype == FP16 and self.precision == "fp32"):
            raise UserError(f"{path} is FP16. Give the FP32 file, which FP16 is measured against.")
        if not self._raw and (images.dtype != FP32 or not source.mean):
            raise UserError(
                f"{path} must take uint8, or float32 with its normalisation given, as in "
                "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225."
            )

        given = (None, None) if self._raw else (source.mean, source.std)
        self._mean, self._std = (values and values[:channels] for values in given)
        self._sessions: dict[bool, ort.InferenceSession] = {}
        self._as_it_came = model
        self._take_the_head()

    def _open(self) -> tuple[ir.Model, list[Path]]:
        """The model, and the files that it is made of."""
        path = self._path
        model, side_files = load(path, as_reference=path == self._source.model)
        if path == self._source.quantized:  # A harmful layer must be found in the user's file.
            for node in model.graph:
                node.name = node.name or node.outputs[0].name
        if chosen := self._source.options.get("output"):
            self._left_out = choose_outputs(model.graph, path, chosen)
        return tidy(model), [Path(path), *side_files]

    @abstractmethod
    def _take_the_head(self) -> None:
        """Make `_model` give a row for each image of any batch, and set the fields above."""

    @property
    def card(self) -> Card:
        size, assumed = self.size or IMAGENET_SIZE, ("red first (--bgr)",)
        return Card(
            size,
            self._channels,
            self._mean,
            self._std,
            self._name,
            assumed if self._channels == "RGB" else (),
            size_assumed=not self.size,
        )

    @property
    def _name(self) -> str:
        left_out = f", leaving out {', '.join(self._left_out)}" if self._left_out else ""
        return f"{Path(self._path).name}{left_out}"

    def fit_to(self, frame: Frame) -> None:
        self._resampling = frame.resampling

    def __call__(self, images: torch.Tensor) -> torch.Tensor:
        """Run the user's original graph, one image at a time. The export is checked against it."""
        x = self._prepared(images)
        floats = x.dtype != np.uint8
        if floats not in self._sessions:
            self._sessions[floats] = plain_session(self._taking(self._as_it_came, floats))
        return torch.cat([_run(self._sessions[floats], image[None]) for image in x])

    @property
    def _preprocessing(self) -> Preprocessing:
        return Preprocessing(
            self.size, self._channels, self._channels_first, self._mean, self._std, self._resampling
        )

    def _prepared(self, images: torch.Tensor) -> np.ndarray:
        return self._preprocessing(images)

    def _prepare(self, graph: ir.Graph, x: ir.Value, floats: bool, before: Size) -> ir.Value:
        return self._preprocessing.add_to(graph, x, floats, before)

    def _taking(self, model: ir.Model, floats: bool) -> ir.Model:
        """The model with a float input if `floats`, since TensorRT cannot cast back to uint8."""
        if not (self._raw and floats):
            return model
        model = model.clone()
        cast_first(model)
        if any(node.op_type != "Cast" for node in model.graph.inputs[0].consumers()):
            raise UserError(
                f"{self._path} computes in uint8, so its pixels cannot be resized or made grey "
                "first. Export it with a Cast to float as its first node."
            )
        model.graph.inputs[0].type = ir.TensorType(FP32)
        return model

    def _free_the_batch(self) -> torch.Tensor:
        """Make sure that `_model` takes any batch. Returns the logits of three images."""
        path, size = self._path, self.size or IMAGENET_SIZE
        images = torch.from_numpy(synthetic_images(3, size=size))
        alone, x = self(images), self._prepared(images)
        model = self._taking(self._model, x.dtype != np.uint8)
        if self._takes_batch(model, x, alone):
            return alone
        with suppress(Exception):  # Whatever stops it, the fix is the same.
            model = model.clone()
            rebatch(model, x[:1])
            model = tidy(model)
            if self._takes_batch(model, x, alone):
                self._model = model
                return alone
        raise UserError(
            f"{path} runs only on one image at a time, in a way that ensdiv cannot rewrite. Export "
            "it with a dynamic batch."
        )

    def _takes_batch(self, model: ir.Model, x: np.ndarray, alone: torch.Tensor) -> bool:
        try:
            together = _run(plain_session(model), x)
        except Exception:  # ONNX Runtime's exceptions share no base class
            return False
        return together.shape == alone.shape and self._agree(together, alone)

    def _agree(self, together: torch.Tensor, alone: torch.Tensor) -> bool:
        """Whether a batch gave roughly the outputs that its images give one at a time."""
        room = 0.1 * (alone - alone[0]).abs().max() + 1e-5 * alone.abs().max()
        return not ((together - alone).abs() > room).any()

    def digest(self) -> str:
        files = list(map(file_digest, self._files))
        more: list[object] = []
        if self._channels == "BGR":
            more.append("BGR")
        if self._sized_by_user:
            more.append(self.size)
        more += self._changes()
        if chosen := self._source.options.get("output"):
            more.append(chosen)
        return digest(files, None if self._raw else (self._source.mean, self._source.std), *more)

    def _changes(self) -> list[object]:
        """How `_take_the_head` changed what the file computes, for `digest`."""
        return []

    def _body(self, floats: bool) -> ir.Model:
        return self._copy(floats, upgrade=self.precision == "fp32")  # FP16 Q/DQ needs opset 19

    def _copy(self, floats: bool, upgrade: bool) -> ir.Model:
        proto = ir.to_proto(self._taking(self._model, floats))
        if upgrade and self._model.opset_imports[""] < OPSET:
            proto = upgraded(proto, self._path)
        return ir.from_proto(proto)

    def graph(self, frame: Frame) -> ir.Model:
        self.fit_to(frame)
        resized = self.size not in (None, frame.size)
        floats = not self._raw or resized or self._channels == "grey" or self._moves_photo
        model = tidy(self._body(floats))
        graph = model.graph
        for value in (*graph.inputs, *(v for node in graph for v in node.outputs)):
            if value.name in (INPUT, OUTPUT):
                value.name = f"own_{value.name}"
        old, images = graph.inputs[0], ir.val(INPUT, UINT8, ["batch", *frame.shape])
        users = list(old.uses())
        prepared = self._prepare(graph, images, floats, frame.size)
        for node, index in users:
            node.replace_input_with(index, prepared)
        graph.inputs[0] = images
        logits = ir.val(OUTPUT, FP32, ["batch", self.width])
        graph.append(ir.node("Cast", [graph.outputs[0]], {"to": int(FP32)}, outputs=[logits]))
        graph.outputs[0] = logits
        graph.sort()
        model = tidy(model)
        cast_first(model)
        return model


def plain_session(model: ir.Model) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4  # Its errors are raised too.
    serialized = ir.to_proto(model).SerializeToString()
    return ort.InferenceSession(serialized, options, ["CPUExecutionProvider"])


def _run(session: ort.InferenceSession, x: np.ndarray) -> torch.Tensor:
    (output,) = session.run(None, {session.get_inputs()[0].name: x})
    return torch.from_numpy(np.atleast_1d(output)).float()
