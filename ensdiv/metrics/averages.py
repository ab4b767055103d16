"""Figures averaged over conditions, as the conditions stream past."""

from collections.abc import Callable, Mapping

import numpy as np

from ensdiv.conditions import CLEAN, MAIN_CORRUPTIONS, SEVERITIES, Condition
from ensdiv.metrics.estimate import Estimate
from ensdiv.metrics.figures import Figures
from ensdiv.metrics.metric import Metric

MEAN_ALL, MEAN_CORRUPTED, MEAN_MAIN = "mean_all", "mean_corrupted", "mean_main"
"""What stands in place of a condition for a mean over all, the corrupted, or the main 15 x 5."""


MAIN_GRID = len(MAIN_CORRUPTIONS) * len(SEVERITIES)


class Averages:
    """Add each condition's figures, on the same images in the same order.

    A figure that some condition lacks gets no mean, and one that is undefined in some condition
    has an undefined mean: a mean never covers less than its name says.
    """

    def __init__(
        self,
        main_figures: Callable[[Condition, Figures], Figures] | None = None,
        declared: Mapping[str, Metric] | None = None,
    ) -> None:
        """`main_figures` gives those that `MEAN_MAIN` is of. `declared` is the task's table."""
        self._main_figures = main_figures
        self._ratios = {name: m.ratio_of for name, m in (declared or {}).items() if m.ratio_of}
        self._clean: Figures | None = None
        self._corrupted = _Sum()
        self._main = _Sum()

    def add(self, condition: Condition, figures: Figures) -> None:
        if condition == CLEAN:
            self._clean = figures
            return
        self._corrupted.add(figures)
        if self._main_figures and condition.corruption in MAIN_CORRUPTIONS:
            self._main.add(self._main_figures(condition, figures))

    def means(self) -> dict[str, Figures]:
        corrupted = self._corrupted.mean()
        everything = self._clean or corrupted
        if self._clean and corrupted:
            share = 1 / (self._corrupted.count + 1)
            everything = {
                key: clean * share + corrupted[key] * (1 - share)
                for key, clean in self._clean.items()
                if key in corrupted
            }
        main = self._main.mean() if self._main.count == MAIN_GRID else {}
        means = {MEAN_ALL: everything, MEAN_CORRUPTED: corrupted, MEAN_MAIN: main}
        return {name: self._pooled(mean) for name, mean in means.items()}

    def _pooled(self, means: Figures) -> Figures:
        pooled = dict(means)
        for subject, metric in means:
            if metric in self._ratios:
                above, below = self._ratios[metric]
                pooled[subject, metric] = means[subject, above] / means[subject, below]
        return pooled


class _Sum:
    def __init__(self) -> None:
        self.count = 0
        self._totals: Figures = {}

    def add(self, figures: Figures) -> None:
        if self.count:
            self._totals = {
                key: _add_in_place(total, figures[key])
                for key, total in self._totals.items()
                if key in figures
            }
        else:
            self._totals = {key: estimate * 1 for key, estimate in figures.items()}  # copies
        self.count += 1

    def mean(self) -> Figures:
        return {key: total * (1 / self.count) for key, total in self._totals.items()}


def _add_in_place(total: Estimate, term: Estimate) -> Estimate:
    influence = np.add(total.influence, term.influence, out=total.influence)
    value = total.value + term.value
    return Estimate(value, influence, total.reach + term.reach, total.slack + term.slack)
