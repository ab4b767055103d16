"""A floor or a ceiling: a limit on a figure itself, whatever the reference scores."""

from dataclasses import dataclass
from math import isfinite

from ensdiv.metrics.averages import MEAN_MAIN
from ensdiv.metrics.estimate import Paired
from ensdiv.metrics.rule import RECALL, Rule
from ensdiv.metrics.table import Key

Levels = dict[Key, Paired]
"""Figures as changes from zero, so that a `Bound` is decided like any other rule."""


@dataclass(frozen=True)
class Bound(Rule):
    name: str = ""
    """As the run keeps it, such as `floors.recall:stop@night`. It may be on several conditions."""
    taken_for: int | None = None
    taken_for_name: str | None = None
    """With `taken_for`: the figure is the share of the class that is taken for this other one."""

    @property
    def is_mean(self) -> bool:
        return super().is_mean or self.condition == MEAN_MAIN

    @property
    def is_floor(self) -> bool:
        return isfinite(self.low)

    @property
    def counts_a_class(self) -> bool:
        """Whether it is a recall or a confusion, which rest on one class's images or objects."""
        return self.label is not None and self.metric == RECALL

    @property
    def figure(self) -> str:
        """What stands for its metric in `Levels`. A task may have its own, such as `iou:road`."""
        if self.counts_a_class:
            return f"{self.label} as {self.taken_for}"
        return f"{self.metric}:{self.class_name}" if self.class_name else self.metric

    def key(self, variant: str, subject: str) -> Key:
        return Key(variant, subject, self.condition, self.figure)
