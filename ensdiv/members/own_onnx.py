"""A user's own ONNX classifier, made to take the shared uint8 batch."""

import ast
import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
import torch
from onnx_ir.passes import common as passes
from timm.data import ImageNetInfo

from ensdiv.errors import UserError
from ensdiv.formats.card import Card
from ensdiv.formats.frame import IMAGENET_SIZE, Frame, shrinks
from ensdiv.formats.manifest import INPUT, OUTPUT, Source
from ensdiv.graph import layers
from ensdiv.graph.files import is_large
from ensdiv.graph.half import FP16, constant, operation
from ensdiv.graph.lint import INTEGER_OPERATORS
from ensdiv.graph.probe import synthetic_images
from ensdiv.graph.rebatch import rebatch
from ensdiv.graph.simplify import cast_first
from ensdiv.members.channels import LUMA, channels_of
from ensdiv.members.head import MULTI_LABEL, ONE_SCORE, as_rows, drop_squashing
from ensdiv.members.shrinking import SHRINKING, Shrink, taps
from ensdiv.members.trace import OPSET
from ensdiv.members.wrong_kind import AS_QUANTIZED, ONE_ROW
from ensdiv.options.frame import Size, parse_size, spell
from ensdiv.storage import digest, file_digest

FP32, UINT8 = ir.DataType.FLOAT, ir.DataType.UINT8

_QUANTIZING = re.compile("[Qq]uant|^QLinear|Integer|NBits|Bnb4|^QGemm|^QAttention")
_NARROW_TYPES = ("INT8", "INT4", "E4M3FN", "E5M2")

OLDEST_OPSET = 7
"""The oldest opset that ONNX Runtime runs."""


class OwnOnnx:
    """A user's ONNX model, which may take float32 or uint8 images, with channels first or last."""

    _stretches, _resampling = False, "bilinear"

    def __init__(self, path: str, source: Source) -> None:
        self._path, self._source = path, source
        self._left_out: list[str] = []
        model, self._files = self._open()
        self._had_sigmoid = self._one_score = False
        self._model, graph, images = model, model.graph, model.graph.inputs[0]
        self._channels_first, channels, self.size = _layout(path, model, source)
        """`size` is None where the file's sides are dynamic, and the user gave none."""
        fixed = _layout(path, model, Source(path))[2]
        self._sized_by_user = self.size != fixed
        self._channels, self._raw = channels_of(source, channels), images.dtype == UINT8
        if not self._raw and (images.dtype != FP32 or not source.mean):
            raise UserError(
                f"{path} must take uint8, or float32 with its normalisation given, as in "
                "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225."
            )
        precisions = {layers.precision_of(node) for node in layers.products(graph)}
        self.precision = next((p for p in ("int8", "fp8", "fp16") if p in precisions), "fp32")
        self.has_fp16_scales = any(
            node.op_type == "DequantizeLinear" and layers.operand(node, 1).dtype == FP16
            for node in graph
        )
        if self.precision == "fp16":
            raise UserError(f"{path} is FP16. Give the FP32 file, which FP16 is measured against.")

        self._mean, self._std = (v and v[:channels] for v in (source.mean, source.std))
        self._sessions: dict[bool, ort.InferenceSession] = {}
        self._as_it_came = model
        self._take_the_head()

    def _open(self) -> tuple[ir.Model, list[Path]]:
        """The model, and the files that it is made of."""
        path = self._path
        model, side_files = _load(path, as_reference=path == self._source.model)
        if chosen := self._source.options.get("output"):
            self._left_out = _choose_outputs(model.graph, path, chosen)
        return tidy(model), [Path(path), *side_files]

    def _take_the_head(self) -> None:
        path, outputs = self._path, [str(value.name) for value in self._model.graph.outputs]
        if len(outputs) > 1:
            raise UserError(
                f"{path} has {len(outputs)} outputs: {', '.join(outputs)}. Only one can be judged, "
                f"so choose it, as in --output {outputs[0]}. {ONE_ROW}"
            )
        squashing, logits = drop_squashing(self._model.graph, path) or (None, None)
        self._had_sigmoid = squashing == "Sigmoid"
        self._one_score = self._shape_the_head() == 1
        if self._had_sigmoid and not self._one_score:
            raise UserError(
                f"{path} ends in a Sigmoid, as a multi-label model does. {MULTI_LABEL} If each "
                f"image has exactly one class, judge the scores before it with --output {logits}."
            )
        output = self._free_the_batch()
        if not self._one_score and _add_up_to_one(output):
            raise UserError(f"{path} gives probabilities. Export it without its softmax.")
        is_unsaid = not (squashing or self._one_score or self._source.options.get("output"))
        if is_unsaid and output.min() >= 0 and output.max() <= 1:
            raise UserError(
                f"{path} gives scores from 0 to 1, as a multi-label model does. {MULTI_LABEL} If "
                f"they are the logits of one class an image, say so with --output {outputs[0]}."
            )
        self.classes: int = output.shape[1]
        self.width = self.classes
        self.class_names = default_names(self.classes)

    @property
    def card(self) -> Card:
        size, given = self.size or IMAGENET_SIZE, self._source.size
        imagenet = bool(self.class_names) and not given and size[0] == size[1]
        mean, std = (None, None) if self._raw else (self._mean, self._std)
        assumed = []
        if self._channels == "RGB":
            assumed.append("red first (--bgr)")
        if self._one_score:
            assumed.append(ONE_SCORE)
        name = self._name + (", without its final Sigmoid" if self._had_sigmoid else "")
        return Card(size, self._channels, mean, std, name, tuple(assumed), imagenet, not self.size)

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

    def _prepared(self, images: torch.Tensor) -> np.ndarray:
        """Preprocess in PyTorch, as `_prepare` does in the graph."""
        x, before = images, (images.shape[1], images.shape[2])
        size = self.size or before
        if self._channels == "grey":
            x = ((x * torch.tensor(LUMA)).sum(3, keepdim=True) + 0.5).floor()
        elif self._channels == "BGR":
            x = x.flip(3)
        if shrinks(before, size):
            x = Shrink(before, size, self._resampling)(x.float())
        if not self._raw:
            x = (x / 255 - torch.tensor(self._mean)) / torch.tensor(self._std)
        x = x.permute(0, 3, 1, 2)
        if x.shape[2:] != size:
            x = torch.nn.functional.interpolate(x.float(), size, mode="bilinear")
        return (x if self._channels_first else x.permute(0, 2, 3, 1)).contiguous().numpy()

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

    def _shape_the_head(self) -> int:
        """Make `_model` give [batch, classes]. Returns the number of scores that it had."""
        path, size = self._path, self.size or IMAGENET_SIZE
        try:
            given = self(torch.from_numpy(synthetic_images(3, size=size)))
        except UserError:
            raise
        except Exception as error:  # ONNX Runtime's exceptions share no base class
            and_size = "" if self.size else ", and give its --input-size"
            raise UserError(
                f"{path} does not run on one image of {spell(size)}: {error}\nExport it with a "
                f"dynamic batch, or a batch of 1{and_size}."
            ) from error
        if len(given) != 3 or given[0].squeeze().ndim > 1:
            raise UserError(
                f"{path} gives {list(given.shape)} for 3 images, not [3, classes], so it is "
                f"{'a segmenter' if given.ndim == 4 else 'no classifier'}. {ONE_ROW}"
            )
        scores = given[0].numel()
        if given.shape != (3, scores) or scores == 1:
            as_rows(self._model.graph, scores)
            self._model = self._as_it_came = tidy(self._model)
            self._sessions.clear()
        return scores

    def _free_the_batch(self) -> torch.Tensor:
        """Make sure that `_model` takes any batch. Returns the logits of three images."""
        path, size = self._path, self.size or IMAGENET_SIZE
        images = torch.from_numpy(synthetic_images(3, size=size))
        alone, x = self(images), self._prepared(images)
        model = self._taking(self._model, x.dtype != np.uint8)
        if _agrees(model, x, alone):
            return alone
        with suppress(Exception):  # Whatever stops it, the fix is the same.
            model = model.clone()
            rebatch(model, x[:1])
            model = tidy(model)
            if _agrees(model, x, alone):
                self._model = model
                return alone
        raise UserError(
            f"{path} runs only on one image at a time, in a way that ensdiv cannot rewrite. Export "
            "it with a dynamic batch."
        )

    def digest(self) -> str:
        files = list(map(file_digest, self._files))
        more: list[object] = []
        if self._channels == "BGR":
            more.append("BGR")
        if self._sized_by_user:
            more.append(self.size)
        if self._had_sigmoid or self._one_score:
            more.append("logits")
        if chosen := self._source.options.get("output"):
            more.append(chosen)
        return digest(files, None if self._raw else (self._source.mean, self._source.std), *more)

    def _body(self, floats: bool) -> ir.Model:
        return self._copy(floats, upgrade=self.precision == "fp32")  # FP16 Q/DQ needs opset 19

    def _copy(self, floats: bool, upgrade: bool) -> ir.Model:
        proto = ir.to_proto(self._taking(self._model, floats))
        if upgrade and self._model.opset_imports[""] < OPSET:
            proto = _upgraded(proto, self._path)
        return ir.from_proto(proto)

    def graph(self, frame: Frame) -> ir.Model:
        self.fit_to(frame)
        resized = self.size not in (None, frame.size)
        floats = not self._raw or resized or self._channels == "grey" or self._stretches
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

    def _prepare(self, graph: ir.Graph, x: ir.Value, floats: bool, before: Size) -> ir.Value:
        size = self.size or before
        enlarged = size != before and not shrinks(before, size)

        def then(
            op: str, *constants: np.ndarray, prefix: str = "prepare_", **attributes: object
        ) -> None:
            nonlocal x
            name = f"{prefix}{op}_{len(graph)}"
            inputs = [constant(graph, f"{name}_{i}", c) for i, c in enumerate(constants)]
            graph.append(operation(op, [x, *inputs], ir.val(name), **attributes))
            x = graph[-1].outputs[0]

        def sum_over(axis: int, prefix: str = "prepare_", **attributes: object) -> None:
            if graph.opset_imports[""] < 13:
                then("ReduceSum", prefix=prefix, axes=[axis], **attributes)
            else:
                then("ReduceSum", np.array([axis]), prefix=prefix, **attributes)

        if floats:
            then("Cast", to=int(FP32))
        if self._channels == "grey":
            then("Mul", np.array(LUMA, "f4"))
            sum_over(3)
            then("Add", np.array(0.5, "f4"))
            then("Floor")
        elif self._channels == "BGR":
            then("Gather", np.array([2, 1, 0]), axis=3)
        if shrinks(before, size):
            for axis in (1, 2):
                places, weights = taps(axis, before, size, self._resampling)
                then("Gather", places, prefix=SHRINKING, axis=axis)
                then("Mul", weights, prefix=SHRINKING)
                sum_over(axis + 1, SHRINKING, keepdims=0)
            then("Clip", np.array(0, "f4"), np.array(255, "f4"), prefix=SHRINKING)
        each_channel: tuple[int, ...] = (-1,)
        if self._channels_first or enlarged:  # First, as a CPU is slow on rows of three values.
            then("Transpose", perm=[0, 3, 1, 2])
            each_channel = (-1, 1, 1)
        if not self._raw:
            then("Sub", 255 * np.array(self._mean, "f4").reshape(each_channel))
            then("Div", 255 * np.array(self._std, "f4").reshape(each_channel))
        if enlarged:
            sizes = self._sizes(graph, x)
            graph.append(ir.node("Resize", [x, None, None, sizes], {"mode": "linear"}))
            x = graph[-1].outputs[0]
            if not self._channels_first:
                then("Transpose", perm=[0, 2, 3, 1])
        return x

    def _sizes(self, graph: ir.Graph, x: ir.Value) -> ir.Value:
        """The `sizes` input of a Resize: [batch, 3, height, width]."""
        shape = ir.node("Shape", [x])
        keep = ir.node(
            "Mul", [shape.outputs[0], constant(graph, "prepare_keep", np.array([1, 1, 0, 0]))]
        )
        sides = constant(graph, "prepare_sides", np.array([0, 0, *(self.size or ())]))
        graph.extend([shape, keep, ir.node("Add", [keep.outputs[0], sides])])
        return graph[-1].outputs[0]


def _layout(path: str, model: ir.Model, source: Source) -> tuple[bool, int, Size | None]:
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


def plain_session(model: ir.Model) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4  # Its errors are raised too.
    serialized = ir.to_proto(model).SerializeToString()
    return ort.InferenceSession(serialized, options, ["CPUExecutionProvider"])


def _run(session: ort.InferenceSession, x: np.ndarray) -> torch.Tensor:
    (output,) = session.run(None, {session.get_inputs()[0].name: x})
    return torch.from_numpy(np.atleast_1d(output)).float()


def _add_up_to_one(scores: torch.Tensor) -> bool:
    return bool(scores.min() >= 0 and (scores.sum(1) - 1).abs().max() < 0.05)


def _agrees(model: ir.Model, x: np.ndarray, alone: torch.Tensor) -> bool:
    """Whether a batch gives roughly the logits that its images give one at a time."""
    try:
        together = _run(plain_session(model), x)
    except Exception:  # ONNX Runtime's exceptions share no base class
        return False
    room = 0.1 * (alone - alone[0]).abs().max() + 1e-5 * alone.abs().max()
    return together.shape == alone.shape and not ((together - alone).abs() > room).any()


def _load(path: str, as_reference: bool) -> tuple[ir.Model, list[Path]]:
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
        model = ir.from_proto(_upgraded(ir.to_proto(model), path))
    model.ir_version = max(model.ir_version, 4)  # Before that, each weight had to be an input too.
    passes.RemoveInitializersFromInputsPass()(model)
    # A fixed batch size is often only declared. Whether it is more than that shows when it runs.
    shape = model.graph.inputs[0].shape
    if shape is not None:
        model.graph.inputs[0].shape = ir.Shape(["batch", *list(shape)[1:]])
    for node in model.graph:
        for value in node.outputs:
            value.shape = None
    return model, side_files


def _upgraded(proto: onnx.ModelProto, path: str) -> onnx.ModelProto:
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


def _choose_outputs(graph: ir.Graph, path: str, chosen: str) -> list[str]:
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


def default_names(classes: int) -> tuple[str, ...] | None:
    """A head of 1,000 classes that does not name them is taken to be ImageNet's."""
    return tuple(ImageNetInfo("imagenet-1k").label_names()) if classes == 1000 else None
