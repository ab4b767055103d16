"""The parts of a task, by who calls them. A task's folder has a subclass of each.

What a run stores are a task's *scores*, as arrays of [subject, image]. Its *answers* are scores
that were matched with the labels. A *unit* is what can be right or wrong: an image, or an object.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from ensdiv.errors import UserError
from ensdiv.formats.frame import Frame
from ensdiv.metrics.rule import accuracy_rules
from ensdiv.records.shipment import LOGITS

if TYPE_CHECKING:
    import onnx_ir as ir
    import torch
    from PIL.Image import Image

    from ensdiv.conditions import Condition
    from ensdiv.data.labelled import LabelledPhotos
    from ensdiv.formats.card import Card
    from ensdiv.formats.manifest import Manifest, Source
    from ensdiv.graph.ensemble_probe import Tensors
    from ensdiv.graph.nodes import Nodes
    from ensdiv.members.own_onnx import OwnOnnx
    from ensdiv.metrics.figures import Figures, Roster
    from ensdiv.metrics.metric import Metric
    from ensdiv.metrics.rule import Rule
    from ensdiv.metrics.table import Table
    from ensdiv.native.program import Program
    from ensdiv.options.data import DataOptions
    from ensdiv.options.frame import FitOptions, Size
    from ensdiv.options.limits import Limits
    from ensdiv.options.sweep import ImportOptions
    from ensdiv.quantize.distance import Distance
    from ensdiv.records import Images, Records, Run, RunInfo
    from ensdiv.records.shipment import Stage, Tensor


class Member(Protocol):
    """An `OwnOnnx`, or a PyTorch module to trace. It gives a row of floats for each frame."""

    @property
    def card(self) -> Card: ...

    @property
    def classes(self) -> int: ...

    @property
    def class_names(self) -> tuple[str, ...] | None: ...

    def digest(self) -> str: ...

    def fit_to(self, frame: Frame) -> None: ...

    def __call__(self, images: torch.Tensor) -> torch.Tensor: ...


Classes = tuple[int, tuple[str, ...] | None]
"""A member's number of classes, and their names."""


class Members(ABC):
    """Loads a task's models for `export`. Only this part may import torch."""

    def recognised(self, source: Source) -> Source:
        """The `source`, which no task claims, made this task's if its files say that it is."""
        return source

    @abstractmethod
    def load_graph(self, path: str, source: Source) -> OwnOnnx:
        """`path` is the source's model, or its quantized graph."""

    def load(self, source: Source) -> Member:
        return self.load_graph(source.model, source)

    def check_classes(self, classes: Mapping[str, Classes]) -> None:
        """Refuse members that cannot form an ensemble."""
        (first, ours), *others = classes.items()
        for name, theirs in others:
            if theirs != ours:
                same_count = theirs[0] == ours[0]
                how = "other class names or order" if same_count else f"{theirs[0]:,} classes"
                raise UserError(
                    f"{first} has {ours[0]:,} classes, and {name} has {how}. The members of an "
                    "ensemble must share their classes: choose checkpoints tuned on one data set."
                )

    def frame(self, largest: Size, cards: Iterable[Card], options: FitOptions) -> Frame:
        """The input frame that these members share."""
        return Frame(largest, "squash").overridden(options)

    @abstractmethod
    def distance(self, card: Card) -> Distance:
        """The distance from FP32's outputs that the search for an INT8 plan has to limit."""


class Labels(ABC):
    """Reads a task's labels for `sweep` and `doctor`, and names them for `compare`."""

    unit = "image"
    order_flag = "--class-map"
    """The flag that corrects the order of a member's classes."""

    @abstractmethod
    def read(
        self, data: str | Path, export: Manifest | None, options: DataOptions
    ) -> LabelledPhotos:
        """The photos with their labels, which are checked against the `export` if there is one."""

    def from_answers(self, images: Images, scores: Any, rows: list[int]) -> Images:
        """For a task that reads `--unlabelled`: labelled by these rows of FP32's clean scores."""
        raise NotImplementedError

    def describe(self, found: LabelledPhotos, export: Manifest | None) -> str:
        detail = f"{len({photo.class_name for photo in found.photos}):,} classes"
        return f"{detail} of the members' {export.classes:,}" if export else detail

    def kinds(self, images: Images, among: np.ndarray) -> list[np.ndarray]:
        """Each further way to divide the units that is guarded, such as by size: str[unit]."""
        return []


class Importer(Protocol):
    """Another program's outputs, all checked."""

    @property
    def images(self) -> Images: ...

    @property
    def classes(self) -> int: ...

    @property
    def notes(self) -> tuple[str, ...]: ...

    @property
    def missed(self) -> tuple[str, ...]: ...

    def write(self, run: Run, variant: str, condition: Condition, paths: list[Path]) -> None: ...


class Counter(Protocol):
    """Scores a variant's subjects in kernels, so that its members' outputs stay on their device."""

    @property
    def program(self) -> Program:
        """From an image's int32 target and each member's outputs to int32 counts."""

    def fill(self, image: int, target: np.ndarray) -> None:
        """Write the target of one of the run's images. It is the same for every variant."""

    def table(self, counts: np.ndarray, images: slice) -> np.ndarray:
        """What `Scores.score` would give for these images."""


class Joining(NamedTuple):
    """Kernels from a `target` and each member's outputs on one frame to the ensemble's answer."""

    program: Program
    target: np.ndarray


class Scores(ABC):
    """Reduces outputs to scores for `sweep`, `bench` and `import`, and validates stored scores."""

    outputs = "outputs"
    """What messages call the members' outputs."""
    keeps_outputs = False
    """Whether `--keep-logits` stores the outputs."""
    gives_logits = False
    """Whether an ensemble is a mean of softmaxes, so that `select` works from the kept outputs."""
    recombines = False
    """Whether `rescore` can join any members. Otherwise `select` takes the swept ensembles."""
    row_bytes = 16
    """About what one subject's compressed scores take for one image."""
    suffix = ".npz"
    """The suffix of the files that `import` reads."""
    stored_outputs: Callable[[Any], np.ndarray] | None = None
    """From stored scores, [subject, image] of what `score` can take in place of the outputs."""
    counter: Callable[[RunInfo, Any], Counter] | None = None
    """From the subjects and all the run's targets, where a sweep is to score on the device."""

    @abstractmethod
    def score(self, info: RunInfo, outputs: Sequence[np.ndarray], targets: Any) -> np.ndarray:
        """Reduce each member's outputs on a batch to a table of [subject, column, image]."""

    def reductions(self, export: Manifest, images: Images | None) -> dict[str, Program]:
        """For each member whose outputs are too long to read back, what shortens them."""
        return {}

    def answer(self, export: Manifest, members: Sequence[str]) -> Callable[..., Any] | None:
        """What `bench` times on one frame's reduced outputs. None for the run's combiner."""
        return None

    def joining(
        self, export: Manifest, members: Sequence[str], shares: Sequence[float]
    ) -> Joining | None:
        """What `bench` times on the device, in place of `reductions` and `answer`."""
        return None

    def weighings(self, members: int) -> Sequence[Sequence[float]]:
        """The shares, other than equal ones, that `select` tries for so many members."""
        return ()

    def rescore(self, members: Any, swept: Any, shares: Sequence[float], targets: Any) -> Any:
        """One ensemble's scores for `select`, from its members' and from its own, or None."""
        return swept

    def importer(self, paths: list[Path], options: ImportOptions) -> Importer:
        raise UserError("`ensdiv import` does not read such outputs. Export and sweep the members.")

    @abstractmethod
    def hashes(self, scores: Any) -> Iterator[int | None]:
        """A hash of each subject's scores, or None if it gives every image the same answer."""

    def guesses(self, scores: Any, targets: np.ndarray, classes: int | None) -> Iterable[bool]:
        """For each subject, whether it surely does no better than chance."""
        return ()

    def doubt(self, run: Run, variant: str, conditions: Sequence[Condition]) -> str | None:
        """Cause and fix, if the records so far say that the labels cannot be the members'."""
        return None


class Metrics(ABC):
    """Computes a task's metrics and lists its checks, for `compare`."""

    table: Mapping[str, Metric]
    """Every metric that the task has, by name."""
    accuracy: str
    """The name of the task's main accuracy metric."""
    hit_rate: str
    """The name of the metric that is the share of `hits`."""
    kappa: str | None = None
    """The error consistency that the verdict limits."""
    foreign_limits: tuple[str, ...]
    """The limits that belong to other tasks. They are refused, as they would check nothing."""

    def thresholds(self, scores: Any, images: Images, among: np.ndarray) -> Sequence[float]:
        """The score from which each subject's answers count. `among` are rows, or a mask."""
        return ()

    def answers(
        self,
        roster: Roster,
        scores: Any,
        images: Images,
        among: np.ndarray,
        threshold: Callable[[str], float],
    ) -> Any:
        return scores

    @abstractmethod
    def measure(self, roster: Roster, answers: Any, clean: Any, judged_only: bool) -> Figures:
        """One condition's figures. `clean` is of the same images, uncorrupted, or None."""

    def drift(self, own: tuple[Roster, Any], reference: tuple[Roster, Any]) -> Figures:
        """How far the answers are from the reference's."""
        return {}

    def main_figures(self, condition: Condition, figures: Figures) -> Figures:
        """The figures to average over the 15 main corruptions, as a benchmark defines them."""
        return {}

    def has_main_mean(self, images: Images, model_labelled: bool) -> bool:
        return True

    @abstractmethod
    def hits(self, answers: Any) -> np.ndarray:
        """bool[subject, unit]: the right answers, which a class's recall counts."""

    def predicted(self, answers: Any) -> Sequence[np.ndarray]:
        """For each subject, the class that it gave each unit, or -1."""
        return ()

    def sureness(self, answers: Any) -> np.ndarray:
        """float[subject, unit]. The page shows the lost units that the reference was surest of."""
        return self.hits(answers).astype("f4")

    def instead(self, answers: Any, subject: int, units: np.ndarray) -> Any:
        """What `Report` is given of a subject's wrong answers to these units of one image."""
        return None

    def rules(
        self, limits: Limits, conditions: Sequence[Condition], is_ensemble: bool
    ) -> Iterator[Rule]:
        """The checks that these conditions allow."""
        return accuracy_rules(self.table[self.accuracy], limits, conditions)

    def empty_slice_rules(
        self, limits: Limits, part: str, reference: Callable[[str, str], float]
    ) -> Iterable[Rule]:
        """The checks on a slice without units. `reference` takes a condition and a metric."""
        return ()

    def notes(
        self, rosters: Mapping[str, Roster], conditions: Sequence[Condition], table: Table
    ) -> Iterable[str]:
        """What a reader of these figures must be told. `rosters` is by variant."""
        return ()


Columns = Mapping[str, tuple[str, str, str]]
"""By heading: a condition, a metric and a format."""

OUTLINED_SIZE = 280
"""The side of an outlined photo on the page."""

WORST = "worst"
"""In place of a condition: the one in which a figure fell most, which may be the clean one."""


@dataclass(frozen=True)
class Section:
    """A part of the page that has a table for each variant."""

    id: str
    title: str
    hint: str
    """The section's explanation, in HTML."""
    columns: Columns
    leads: bool = False
    """Whether it follows the checks at once."""


@dataclass(frozen=True)
class Quantity:
    """How a grid of the page shows a metric."""

    title: str
    short: str
    """What the grid of its changes is of."""
    scale: int
    digits: int
    full_colour: float
    """The change, as shown, that gets the deepest blue. It is fixed, so that noise stays pale."""


class Report(ABC):
    """The task's words and tables, for the page and the terminal."""

    levels: Columns
    changes: Mapping[str, tuple[str, str, bool]]
    """By heading: a condition, a metric, and whether the change is relative."""
    quantities: Mapping[str, Quantity]
    """By metric, in which `{k}` stands for each of `ks`."""
    heat_map: Sequence[str]
    """The quantities that are shown by corruption and severity, accuracy first."""
    ks: Sequence[int] = (1,)

    introduction: str
    """HTML that defines an ensemble and its accuracy, without its last full stop."""
    legend: str
    """The legend of the terminal's tables."""
    drift_legend = ""
    benchmark: str | None = None
    """The published set of corrupted images, if it has this task's labels."""
    mistakes = "wrong images"

    outline: Callable[[Image, Any], Image] | None = None
    """Marks on a photo what `Metrics.instead` gave. Without it, the page shows the frame."""

    def definitions(self, model_labelled: bool) -> str:
        """HTML that defines the columns of `levels` and `changes`."""
        return ""

    def sections(self, limits: Limits, reference: str) -> list[Section]:
        return []

    def tally(self, variant: str, wrong: str, right: str) -> str:
        """A clause on the units that became wrong, as in `3 images`, and right, as in `2`."""
        return f"{wrong} became wrong and {right} became right"

    def caption(self, label: int, instead: Any, name: Callable[[int], str]) -> tuple[str, str]:
        """The caption of a newly wrong image: its plain text, and then its bold text."""
        return name(label), ""

    def without_main_mean(self, applies: bool, model_labelled: bool, lacking: str) -> str | None:
        """What to list as not measured. `lacking` names the variants that have no such mean."""
        return None


class Answers(NamedTuple):
    """A shipped graph's answers, beside those that a run recorded. Arrays of [image]."""

    same: np.ndarray
    lead: np.ndarray
    """How far the given answer is from the recorded one."""
    allowed: np.ndarray
    """The lead that rounding explains."""


class Ship(ABC):
    """For `ship`, and for `build` and `sweep` of a shipment, which have no ONNX."""

    figures: Mapping[str, str]
    """The card's heading for each share that it lists. `Metrics.hit_rate` comes first."""
    answer: str
    scale: str
    """What the card calls an answer, and what a lead is measured in."""
    picks = False
    """Whether the graph picks among candidates, which `--raw` leaves to the user."""
    bars: int | None = None
    """The grey level of a shipped frame's bars, where it is not the members' own."""

    @abstractmethod
    def outputs(self, stage: Stage) -> dict[str, Tensor]:
        """The graph's outputs, the ensemble's first."""

    def frames(self, nodes: Nodes, images: ir.Value, stage: Stage) -> Sequence[ir.Value]:
        """Each member's input: the `images`, or float32 of that shape."""
        return [images] * len(stage.members)

    @abstractmethod
    def combine(self, nodes: Nodes, rows: Sequence[ir.Value], stage: Stage) -> None:
        """Add the nodes from each member's row, [batch, width], to the outputs."""

    def of_member(self, stage: Stage, outputs: Tensors, row: int) -> np.ndarray:
        """float[batch, n]: what the graph's outputs show of a member. All have the same n."""
        return outputs[LOGITS][:, row]

    def of_rows(self, stage: Stage, row: int, rows: np.ndarray) -> np.ndarray:
        """The same, from the rows of that member's own graph. The two have to agree."""
        return rows

    @abstractmethod
    def miscombined(self, stage: Stage, inputs: Tensors, outputs: Tensors) -> Iterator[str]:
        """The outputs that are not what NumPy makes of the members'."""

    def fed(self, stage: Stage, frames: np.ndarray, targets: Any) -> np.ndarray:
        """A run's frames, as the graph takes them."""
        return frames

    def rounding(self, stage: Stage, run: Run, condition: Condition, records: Records) -> float:
        """How large a lead another back end's rounding can overturn."""
        return 0.0

    @abstractmethod
    def answers(
        self,
        stages: Sequence[Stage],
        outputs: Sequence[Tensors],
        scores: Any,
        targets: Any,
        rounding: float,
    ) -> Answers:
        """From each stage's outputs on a batch. `scores` has the members, and then the ensemble."""

    def score(
        self, stages: Sequence[Stage], outputs: Sequence[Tensors], info: RunInfo, targets: Any
    ) -> np.ndarray:
        """As `Scores.score`, from each stage's outputs. The last subject is the graph's answer."""
        raise UserError("Such a shipment cannot be swept. Sweep its export.")

    def unscored_faults(self, stage: Stage, inputs: Tensors, outputs: Tensors) -> Iterator[str]:
        """Those of `miscombined` that `score` would not show. `inputs` lacks the frames."""
        return self.miscombined(stage, inputs, outputs)

    def class_names(self, stage: Stage) -> tuple[str, ...]:
        """The names of the graph's classes, where the stage settles them."""
        return stage.class_names

    def instructions(self, stage: Stage, threshold: float | None) -> Iterable[str]:
        """The card's sentences on feeding and reading the graph, with the judged `threshold`."""
        return ()

    def chance(self, classes: int) -> float:
        """The hit rate of a guess."""
        return 0.0
