"""The score from which a subject's answers count. All variants, conditions and slices share it."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ensdiv.analysis.join import FP32, Joined
from ensdiv.conditions import CLEAN, Condition
from ensdiv.metrics.figures import Roster
from ensdiv.records import Run


@dataclass(frozen=True)
class Thresholds:
    joined: Joined
    given: float | None = None
    """The user's, for all subjects."""
    _known: dict[object, dict[str, float]] = field(default_factory=dict)

    def answers(self, variant: str, roster: Roster, scores: Any, images: np.ndarray) -> Any:
        """The task's `answers` from a variant's scores on these images."""
        metrics, threshold = self.joined.task.metrics, partial(self._fixed, variant)
        return metrics.answers(roster, scores, self.joined.images, images, threshold)

    def _fixed(self, name: str, subject: str) -> float:
        """A subject's threshold, from its reference's run, whatever is compared of that.

        It is FP32's on the clean images, and else that of the nearest thing that the run has.
        """
        if self.given:
            return self.given
        variants, reference = self.joined.variants, self.joined.references.get(name, name)
        for sources in (variants[reference].sources, variants[name].sources):
            stored = [
                (variant != FP32, condition != CLEAN, i, variant, condition, source.run)
                for source in sources
                for variant in {FP32, source.stored_as} & source.run.info.variants.keys()
                for i, condition in enumerate(source.run.info.conditions)
                if subject in source.run.info_of(variant).subjects
            ]
            for *_, variant, condition, run in sorted(stored, key=lambda entry: entry[:3]):
                key = (run.folder, variant, condition)
                if key not in self._known:
                    self._known[key] = self._of(run, variant, condition)
                if self._known[key]:
                    return self._known[key][subject]
        raise AssertionError("The subject's own records are among those.")

    def _of(self, run: Run, variant: str, condition: Condition) -> dict[str, float]:
        records = run.records(variant, condition)
        if not records:
            return {}
        found = self.joined.task.metrics.thresholds(records.scores, run.images, records.image)
        return dict(zip(run.info_of(variant).subjects, found, strict=True))
