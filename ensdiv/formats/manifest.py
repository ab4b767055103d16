"""`manifest.json`: what an export folder holds, and what made each file in it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from importlib import metadata
from itertools import combinations
from pathlib import Path
from platform import python_version
from typing import Any

from ensdiv import __version__
from ensdiv.errors import UserError, unknown
from ensdiv.formats.card import Card
from ensdiv.formats.frame import IMAGENET, Frame
from ensdiv.formats.hardware import Hardware
from ensdiv.formats.head import Head
from ensdiv.formats.repair import Repair
from ensdiv.formats.targets import Target
from ensdiv.options.frame import Size, parse_size
from ensdiv.options.recipe import Recipe
from ensdiv.storage import FORMAT, read_json, write_json
from ensdiv.storage.hashes import artefact_digest as artefact_digest

INPUT, OUTPUT = "images", "logits"
"""Every graph takes uint8[batch, height, width, 3] and gives float32[batch, classes].

A detector's or a segmenter's row is longer: see `Head` and `Grid`.
"""

TF32 = "tf32"
"""The FP32 graph, with its products on tensor cores. So every export has it, listed or not."""

PRECISIONS = ("fp32", TF32, "fp16", "int8", "fp8", "int8-plain", "fp8-plain")
"""`-plain` always means min-max calibration, so that it can stand beside the default recipe."""

CLASSIFICATION = "classification"
"""The task of whatever was stored without one."""
DETECTION, SEGMENTATION = "detection", "segmentation"


def number_format(precision: str) -> str:
    """`int8` for `int8-plain` and `int8-repaired` too."""
    return precision.partition("-")[0]


def is_quantized(precision: str) -> bool:
    return number_format(precision) in ("int8", "fp8")


@dataclass(frozen=True)
class Source:
    """Where a member's weights come from."""

    model: str
    """A timm name, a Hugging Face repository, a folder or an ONNX file."""
    checkpoint: str | None = None
    num_classes: int | None = None
    options: dict[str, Any] = field(default_factory=dict)
    """Further arguments of `timm.create_model`."""
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    """With `mean`, for pixels from 0 to 1 in the member's channel order. One number serves all."""
    quantized: str | None = None
    """An ONNX file that takes the place of our own INT8 or FP8 graph."""
    name: str | None = None
    family: str | None = None
    recipe: str | None = None
    """Overrides the export's recipe for this member."""
    input_size: Size | int | str | None = None
    """What it was trained at, as in 96 or `128x256`."""
    bgr: bool = False
    weights: str | None = None
    """Which of a checkpoint's to take: `ema`, `plain` or a key in it."""
    detector: str | None = None
    """Its head's form: `yolox`, `yolov8`, `detr`, or `module:function`."""
    class_names: str | None = None
    """A file of a detector's or a segmenter's classes, in the order of its scores."""
    pad: int | None = None
    nms_iou: float | None = None
    """With `pad`, as in `Head`. None leaves them to the form."""
    segmenter: bool = False
    """Whether it gives logits for each pixel."""

    def __post_init__(self) -> None:
        for name in ("mean", "std"):
            values = getattr(self, name)
            if values and len(values) == 1:
                object.__setattr__(self, name, (*values,) * 3)

    @classmethod
    def parse(cls, text: str) -> "Source":
        """Read `resnet50.a1_in1k` or `resnet50=mine.pth`."""
        model, _, checkpoint = (text, "", "") if Path(text).exists() else text.partition("=")
        return cls(model, checkpoint or None)

    @property
    def size(self) -> Size | None:
        """What the user gave, as `input_size` or as timm's `img_size`."""
        given = {"--input-size": self.input_size, "img_size": self.options.get("img_size")}
        sizes = {parse_size(value, key) for key, value in given.items() if value is not None}
        if len(sizes) > 1:
            raise UserError(f"The input size and img_size of {self.member} differ. Give only one.")
        return next(iter(sizes), None)

    @property
    def form(self) -> str | None:
        """`detector`, which a DETR from the hub need not be given. None for a classifier."""
        is_detr = not (self.is_onnx or self.checkpoint) and "detr-" in Path(self.model).name
        return self.detector or ("detr" if is_detr else None)

    @property
    def is_onnx(self) -> bool:
        return self.model.lower().endswith(".onnx")

    @property
    def is_local(self) -> bool:
        """Whether `model` is a path. A folder that only shares a timm name is not."""
        path = Path(self.model)
        return path.is_file() or (path / "config.json").is_file()

    @property
    def is_timms(self) -> bool:
        """Whether it is timm's own pretrained model, by name."""
        return not (self.checkpoint or self.is_onnx or self.is_local or "/" in self.model)

    @property
    def member(self) -> str:
        """The member's name: as it was typed, or a file's or folder's stem."""
        path = Path(self.checkpoint or self.model)
        if self.name:
            return self.name
        if self.checkpoint or path.is_file():
            return path.stem
        return path.resolve().name if self.is_local else self.model


@dataclass(frozen=True)
class Engine:
    file: str
    sha256: str
    tensorrt: str
    gpu: str
    max_batch: int
    mac_shares: dict[str, float]
    """The share of the MACs that the engine's own layers compute in each precision."""
    layers: int
    reformats: int
    error: float | None
    """Distance from its graph's logits (see `graph.probe`). None if no GPU could run it."""
    tuned_batch: int | None = None
    """What its kernels were chosen for, where that is not `max_batch`."""
    workspace_megabytes: int | None = None
    hardware: Hardware | None = None
    """What it was built on, where that was recorded."""


@dataclass(frozen=True)
class Graph:
    file: str
    sha256: str
    made_from: str
    """A hash of the weights, the calibration photos and the options."""
    error: float
    """Distance from its source's logits (see `ensdiv.graph.probe`)."""
    mac_shares: dict[str, float]
    """The share of the MACs that the graph asks for in each precision."""
    macs: dict[str, int]
    """For each convolution and matrix product, by node name, on one image."""
    problems: tuple[str, ...] = ()
    """What TensorRT would reject in it, or run in float."""
    too_large: tuple[str, ...] = ()
    """Tensors that stay FP32 because they would overflow FP16."""
    engine: Engine | None = None
    revision: int = 0
    """The `ensdiv.export.graphs.REVISION` that wrote it."""


@dataclass(frozen=True)
class Exported:
    source: Source
    family: str
    weights: str
    """SHA-256 of the FP32 weights, the architecture, the normalisation and the frame's size."""
    graphs: dict[str, Graph]
    """By precision."""
    card: Card | None = None
    """None in an export of the first release."""


@dataclass(frozen=True)
class Manifest:
    members: dict[str, Exported]
    variants: dict[str, dict[str, str]]
    """Each member's precision in each variant."""
    classes: int
    versions: dict[str, str]
    class_names: tuple[str, ...] | None
    """The folder name of each output, such as ImageNet's wnids. None means sorted folders."""
    calibration: dict[str, int] = field(default_factory=dict)
    """The size in bytes of each calibration photo, by its SHA-256."""
    calib: str | None = None
    """The folder of calibration photos, on the machine that made the export."""
    recipe: Recipe = field(default_factory=Recipe)
    target: Target | None = None
    finished: bool = True
    format: int = FORMAT
    scales: str = "fp16"
    """The type of the Q/DQ nodes in the graphs that ensdiv quantized: `fp16` or `fp32`."""
    task: str = CLASSIFICATION
    frame: Frame = IMAGENET
    """What every graph takes. Calibration photos were fitted so, and a sweep's are by default."""
    corruptions: dict[str, str | None] = field(default_factory=dict)
    """Where the function of each of the user's own in the recipe was. It is never imported."""
    calib_labels: str | None = None
    """The label file that chose among the photos in `calib`, or gave their boxes."""
    patterns: tuple[str, ...] = ()
    """A coarse pattern of each calibration photo, by which a sweep knows a re-encoded copy."""
    repairs: tuple[Repair, ...] = ()
    """Every repair that was tried, in order, whether or not its variant is still there."""

    @classmethod
    def open(cls, folder: Path) -> "Manifest":
        if not (folder / "manifest.json").is_file():
            raise UserError(
                f"{folder} has no manifest.json. Give the --out folder of `ensdiv export`."
            )
        manifest = read_json(folder / "manifest.json", cls)
        if not manifest.finished:
            raise UserError(f"The export in {folder} was cut short. Repeat it: it will resume.")
        return manifest

    def save(self, folder: Path) -> None:
        write_json(folder / "manifest.json", self)

    def with_graph(self, name: str, precision: str, graph: Graph) -> "Manifest":
        member = self.members[name]
        member = replace(member, graphs={**member.graphs, precision: graph})
        return replace(self, members={**self.members, name: member}).with_repaired_variants()

    def with_repaired_variants(self) -> "Manifest":
        """With just those whose graphs are still the repair's, so that none goes uncounted."""
        names = {repair.variant for repair in self.repairs}
        variants = {name: mix for name, mix in self.variants.items() if name not in names}
        for repair in self.repairs:
            graphs = {
                name: member.graphs[repair.precisions[name]].sha256
                for name, member in self.members.items()
                if repair.precisions.get(name) in member.graphs
            }
            if graphs == repair.graphs and len(graphs) == len(self.members):
                variants[repair.variant] = repair.precisions
        return replace(self, variants=variants)

    def graph(self, name: str, precision: str) -> Graph:
        graphs = self.members[name].graphs
        if precision != TF32:
            return graphs[precision]
        built, exact = graphs.get(TF32), graphs["fp32"]  # Only the engine is its own.
        engine = built.engine if built and built.sha256 == exact.sha256 else None
        return replace(exact, engine=engine)

    def precisions(self, variant: str) -> dict[str, str]:
        """Each member's precision in this variant."""
        if variant != TF32:
            return self.variants[variant]
        return {name: TF32 if p == "fp32" else p for name, p in self.variants["fp32"].items()}

    @property
    def heads(self) -> dict[str, Head]:
        """Each detector's head, by member. Classifiers have none."""
        return {n: m.card.head for n, m in self.members.items() if m.card and m.card.head}

    @property
    def widths(self) -> dict[str, int]:
        """How many numbers each member gives for an image."""
        classes = {name: self.classes for members in self.variants.values() for name in members}
        cards = {name: member.card for name, member in self.members.items() if member.card}
        rows = {name: card.head or card.grid for name, card in cards.items()}
        return classes | {name: row.width for name, row in rows.items() if row}

    def choose(self, variants: str | Iterable[str] | None) -> list[str]:
        """The variants that `fp32,int8` names, or all of them."""
        asked = variants.split(",") if isinstance(variants, str) else variants or self.variants
        names = list(dict.fromkeys(name.strip().lower() for name in asked))
        if stray := [name for name in names if name not in (*self.variants, TF32)]:
            raise UserError(
                f"The variant {stray[0]!r} was not exported. Export it, or choose from: "
                f"{', '.join(self.variants)}."
            )
        return names

    def used(self, variants: str | Iterable[str] | None = None) -> list[tuple[str, str]]:
        """Each (member, precision) that these variants need, once."""
        pairs = (pair for name in self.choose(variants) for pair in self.precisions(name).items())
        return list(dict.fromkeys(pairs))


def ensembles_of(
    members: Iterable[str], chosen: Iterable[Iterable[str]] | None = None
) -> tuple[tuple[str, ...], ...]:
    """The chosen ensembles, sorted and checked, or else every pair."""
    members = sorted(members)
    if chosen is None:
        return tuple(combinations(members, 2))
    ensembles = [tuple(sorted(ensemble)) for ensemble in chosen]
    for ensemble in ensembles:
        if stray := [name for name in ensemble if name not in members]:
            raise unknown("member", stray[0], members)
        if len(ensemble) < 2 or len(set(ensemble)) < len(ensemble):
            raise UserError(
                f"The ensemble {'+'.join(ensemble)} needs two or more distinct members."
            )
    return tuple(dict.fromkeys(ensembles))


def verified(folder: Path, artefact: Graph | Engine) -> Path:
    path = folder / artefact.file
    if artefact_digest(path) != artefact.sha256:
        made, step = ("exported", "export") if isinstance(artefact, Graph) else ("built", "build")
        raise UserError(
            f"{path} is missing, or is not the file that was {made}. Move or delete what is there, "
            f"and repeat `ensdiv {step}`."
        )
    return path


def versions() -> dict[str, str]:
    """The installed versions of everything that can change a number."""
    found = {"ensdiv": __version__, "python": python_version()}
    for name in (
        *("torch", "timm", "onnx", "onnxscript", "onnxruntime", "onnxruntime-gpu"),
        *("tensorrt", "tensorrt-rtx", "cuda-bindings", "numpy", "pillow", "simplejpeg"),
    ):
        for distribution in metadata.distributions(name=name):
            found.setdefault(name, distribution.version)
    return found
