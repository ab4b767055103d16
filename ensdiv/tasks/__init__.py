"""What the members are for. The stages ask a run's task for all that is particular to it."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ensdiv.conditions import Condition
from ensdiv.data.labelled import LabelledPhotos
from ensdiv.errors import UserError
from ensdiv.formats.manifest import CLASSIFICATION, DETECTION, Manifest
from ensdiv.metrics.figures import Figures, Roster
from ensdiv.metrics.rule import Rule
from ensdiv.native.program import Program
from ensdiv.options.data import DataOptions
from ensdiv.options.limits import Limits
from ensdiv.records import Images, Run, RunInfo
from ensdiv.tasks import classification, detection


class Task(Protocol):
    """A module of this package is one.

    Its *scores* are what a run stores, as arrays of [subject, image]. Its *answers* are those,
    read against the truth. A *unit* is what can be right or wrong: an image, or an object.
    """

    ACCURACY: str
    """The metric that says how good a subject is."""
    UNIT: str
    HAS_LOGITS: bool
    """Whether the outputs are logits, which can be kept."""

    def targets(
        self, data: str | Path, export: Manifest | None, options: DataOptions
    ) -> LabelledPhotos:
        """The photos, each with its right answer. Without an `export`, those are not checked."""

    def reductions(self, export: Manifest, images: Images | None) -> dict[str, Program]:
        """For each member whose outputs are too long to read back, what shortens them."""

    def score(self, info: RunInfo, outputs: Sequence[np.ndarray], targets: Any) -> np.ndarray:
        """Reduce each member's outputs on a batch to a table of [subject, column, image]."""

    def thresholds(self, scores: Any, images: Images, among: np.ndarray) -> list[float]:
        """Each subject's, from the scores of the images `among` all: their rows, or a mask."""

    def answers(
        self,
        roster: Roster,
        scores: Any,
        images: Images,
        among: np.ndarray,
        threshold: Callable[[str], float],
    ) -> Any: ...

    def units(self, images: Images, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each one's label, and the place of its image among those."""

    def measure(self, roster: Roster, answers: Any, clean: Any, judged_only: bool) -> Figures:
        """One condition's figures. `clean` is of the same images, uncorrupted, or None."""

    def hits(self, answers: Any) -> np.ndarray:
        """bool[subject, unit]: the right answers, which a class's recall counts."""

    def sureness(self, answers: Any) -> np.ndarray:
        """float[subject, unit]"""

    def instead(self, answers: Any, subject: int, units: np.ndarray) -> Any:
        """What the page shows of a subject's wrong answers to these units of one image."""

    def drift(self, own: tuple[Roster, Any], reference: tuple[Roster, Any]) -> Figures:
        """How far the answers are from the reference's."""

    def check_limits(self, limits: Limits) -> None:
        """Refuse a limit that is another task's, and so would check nothing."""

    def rules(
        self, limits: Limits, conditions: Sequence[Condition], is_ensemble: bool
    ) -> Iterator[Rule]:
        """The checks that these conditions allow."""

    def guesses(self, scores: Any, targets: np.ndarray, classes: int | None) -> np.ndarray:
        """bool[subject]: those that surely do not work, and do no better than chance."""

    def doubt(self, run: Run, variant: str, conditions: Sequence[Condition]) -> str | None:
        """Cause and fix, if the records so far say that the targets cannot be the members'."""

    def hashes(self, scores: Any) -> Iterator[int | None]:
        """Of each subject's scores, unless it answers alike to every image."""


TASKS: dict[str, Task] = {CLASSIFICATION: classification, DETECTION: detection}


def task_of(stored: Manifest | RunInfo | None) -> Task:
    if (name := stored.task if stored else CLASSIFICATION) not in TASKS:
        raise UserError(f"These members are for {name}, which is new to this ensdiv. Upgrade it.")
    return TASKS[name]
