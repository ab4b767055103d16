"""`shipment.json`: the graphs that `ensdiv ship` wrote, and what a board needs of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from ensdiv.errors import UserError
from ensdiv.formats.card import Card
from ensdiv.formats.frame import Frame, Shape
from ensdiv.formats.manifest import CLASSIFICATION, INPUT, Engine, Graph, Manifest, artefact_digest
from ensdiv.formats.targets import Target
from ensdiv.records.combiner import Combiner
from ensdiv.records.training import TrainingCheck
from ensdiv.storage import FORMAT

FILE, CARD_JSON, CARD_MARKDOWN = "shipment.json", "card.json", "card.md"

WHOLE, FIRST, REST = "ensemble.onnx", "first.onnx", "rest.onnx"
"""An ensemble's one graph, and a cascade's two."""

PROBABILITIES, CLASSES, AGREE, LOGITS = "probabilities", "member_classes", "agree", "member_logits"
SURE, FIRST_LOGITS = "sure", "first_logits"


class Tensor(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    """The shape for one image. The batch is a further axis in front."""


@dataclass(frozen=True)
class Stage:
    """What one graph computes: its members, and how their outputs are joined."""

    members: tuple[str, ...]
    """The members, in the order of the outputs' rows."""
    precisions: tuple[str, ...]
    temperatures: tuple[float, ...]
    weights: tuple[float, ...]
    """They sum to 1."""
    frame: Shape
    classes: int
    threshold: float | None = None
    """In a cascade's first graph: the top probability from which it is sure."""
    given: int | None = None
    """In a cascade's second graph: the row whose logits come from the first graph."""
    task: str = CLASSIFICATION
    cards: tuple[Card | None, ...] = ()
    fit: Frame | None = None
    """How a photo becomes a frame. The shipments of earlier releases lack this and `cards`."""
    class_names: tuple[str, ...] = ()
    """The labels' classes, if the run that judged it stores them."""
    raw: bool = False
    """Whether it ends before it picks among its members' outputs."""

    @property
    def computed(self) -> dict[int, tuple[str, str]]:
        """The member and precision of each row that the graph runs itself."""
        rows = enumerate(zip(self.members, self.precisions, strict=True))
        return {row: model for row, model in rows if row != self.given}

    @property
    def inputs(self) -> dict[str, Tensor]:
        tensors = {INPUT: Tensor("uint8", self.frame)}
        if self.given is not None:
            tensors[FIRST_LOGITS] = Tensor("float32", (1, self.classes))
        return tensors


def stages_of(
    models: Sequence[tuple[str, str]],
    combiner: Combiner,
    manifest: Manifest,
    fit: Frame | None = None,
    class_names: tuple[str, ...] = (),
    raw: bool = False,
) -> dict[str, Stage]:
    """Each stage by its file name, in running order. `models` are (member, precision) pairs."""

    def stage(models: Sequence[tuple[str, str]]) -> Stage:
        members, precisions = zip(*models, strict=True)
        return Stage(
            members,
            precisions,
            combiner.temperatures_of(members),
            combiner.shares_of(members),
            manifest.frame.shape,
            manifest.classes,
            task=manifest.task,
            cards=tuple(manifest.members[member].card for member in members),
            fit=fit or manifest.frame,
            class_names=class_names,
            raw=raw,
        )

    whole = stage(models)
    if combiner.first is None:
        return {WHOLE: whole}
    first = whole.members.index(combiner.first)
    return {
        FIRST: replace(stage([models[first]]), threshold=combiner.threshold),
        REST: replace(whole, given=first),
    }


@dataclass(frozen=True)
class Origin:
    """What a shipment was made from, as far as a sweep of it needs to know. It holds no path."""

    export: Manifest
    """With only the shipped members and variant. Each member keeps its FP32 graph's entry too."""
    combiners: dict[str, Combiner] = field(default_factory=dict)
    plain_reference: bool = False
    """With `combiners`, as in the run."""
    options: dict[str, Any] = field(default_factory=dict)
    """Those that chose the run's images and conditions, apart from files and functions."""
    flags: tuple[str, ...] = ()
    """The flags that gave the run its files and functions, such as `--labels`."""
    training: TrainingCheck | None = None
    """The run's, so that a board needs no copy of the training set."""

    @property
    def variant(self) -> str:
        return next(iter(self.export.variants))

    @property
    def members(self) -> tuple[str, ...]:
        return tuple(self.export.members)


@dataclass(frozen=True)
class Shipment:
    stages: dict[str, Stage]
    graphs: dict[str, Graph]
    """Both are by file name."""
    target: Target | None = None
    format: int = FORMAT
    origin: Origin | None = None
    """None in the shipments of earlier releases."""

    def made_from(self, folder: Path) -> Origin:
        if not self.origin:
            raise UserError(
                f"An earlier ensdiv wrote {folder}, and left out what it was made from. Repeat "
                "`ensdiv ship`."
            )
        return self.origin


def as_shipped(folder: Path, artefact: Graph | Engine) -> Path:
    """The path of a graph or an engine, which must be the file that `shipment.json` describes."""
    path = folder / artefact.file
    if artefact_digest(path) != artefact.sha256:
        is_graph = isinstance(artefact, Graph)
        what, step = ("graph that was shipped", "ship") if is_graph else ("built engine", "build")
        raise UserError(
            f"{path} is missing, or is not the {what}. Copy the whole folder again, or repeat "
            f"`ensdiv {step}`."
        )
    return path
