"""`shipment.json`: the graphs that `ensdiv ship` wrote, and all that `build` needs of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ensdiv.formats.frame import Shape
from ensdiv.formats.manifest import CLASSIFICATION, INPUT, Graph
from ensdiv.formats.targets import Target
from ensdiv.records.combiner import Combiner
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
    """What one graph computes: the weighted mean of its members' softened logits."""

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
    frame: Shape,
    classes: int,
    task: str = CLASSIFICATION,
) -> dict[str, Stage]:
    """Each stage by its file name, in running order. `models` are (member, precision) pairs."""
    members, precisions = zip(*models, strict=True)
    temperatures, weights = combiner.temperatures_of(members), combiner.shares_of(members)
    first = None if combiner.first is None else members.index(combiner.first)
    whole = Stage(
        members, precisions, temperatures, weights, frame, classes, given=first, task=task
    )
    if first is None:
        return {WHOLE: whole}
    own = slice(first, first + 1)
    alone = members[own], precisions[own], temperatures[own], (1.0,)
    return {FIRST: Stage(*alone, frame, classes, combiner.threshold, task=task), REST: whole}


@dataclass(frozen=True)
class Shipment:
    stages: dict[str, Stage]
    graphs: dict[str, Graph]
    """Both are by file name."""
    target: Target | None = None
    format: int = FORMAT
