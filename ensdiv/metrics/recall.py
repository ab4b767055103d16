"""Each class's recall and its change: the intervals of `estimate`, for all classes at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import nan

import numpy as np
from scipy.sparse import csr_array
from scipy.special import betainc

from ensdiv.metrics.estimate import PSEUDO_IMAGES, Paired, Spread
from ensdiv.metrics.groups import Groups


class Classes:
    """The classes among some images. A cell is the images that a class and a group share.

    Any division of the images will do for `labels`, such as the names of their slices.
    """

    def __init__(self, labels: np.ndarray, groups: Groups, photos: int | None = None) -> None:
        """Objects may stand in for images, each in its image's group, from so many `photos`."""
        self.photos = photos or len(labels)
        self.labels, place, self.images = np.unique(labels, return_inverse=True, return_counts=True)
        span = int(groups.codes.max(initial=0)) + 1
        keys, cell, self._cell_sizes = np.unique(
            place.astype("i8") * span + groups.codes, return_inverse=True, return_counts=True
        )
        self._class_of_cell = keys // span
        self._by_class, self._by_cell = _adder(place), _adder(cell)
        self._cells_by_class = _adder(self._class_of_cell)
        self.groups = np.bincount(self._class_of_cell)
        largest = np.maximum.reduceat(self._cell_sizes, np.cumsum(self.groups) - self.groups)
        self.worst = 2.0 * PSEUDO_IMAGES * largest**2
        """By class: as `Spread.worst`."""
        self.draws = self.images**2 / np.bincount(self._class_of_cell, self._cell_sizes**2)
        """By class: how many independent images its groups are worth (Kish's effective size)."""

    def recalls(self, hits: np.ndarray, reference: np.ndarray | None = None) -> "Recall":
        """One subject's recalls. `hits` is 1 for a right image, or a share of the conditions."""
        value = self._by_class @ hits.astype("f4") / self.images
        if reference is None:
            return Recall(self, value.astype("f4"))
        changes = hits.astype("f4") - reference
        change = self._by_class @ changes / self.images
        influence = self._by_cell @ changes - self._cell_sizes * change[self._class_of_cell]
        observed = self._cells_by_class @ influence**2 / self.images
        churn = self._by_class @ np.abs(changes) / self.images
        value, change, observed, churn = (x.astype("f4") for x in (value, change, observed, churn))
        return Recall(self, value, change, observed, churn)


@dataclass(frozen=True)
class Recall:
    """One subject in one variant and condition. The arrays are by class."""

    classes: Classes
    value: np.ndarray
    change: np.ndarray | None = None
    observed: np.ndarray | None = None
    """As `Spread.observed`, of the change."""
    churn: np.ndarray | None = None
    """The share of the answers that went from right to wrong, or back."""
    parts: tuple["Recall", ...] = ()
    """The same answers, divided by each column of slices and by the objects' size."""

    def change_at(self, z: float) -> np.ndarray:
        """The change, plus `z` standard errors."""
        assert self.change is not None and self.observed is not None
        images = self.classes.images
        return self.change + z * np.sqrt(self.observed / images + self.classes.worst / images**2)

    def luck(self, among: np.ndarray, own_churn: np.ndarray | float) -> np.ndarray:
        """The p-value of each class's loss where `among` is true, and 1 for the other classes.

        It supposes that a class's answers change as often as those of the other classes, or as its
        `own_churn` if that is more, and that every change is a loss. Only about half are.
        """
        assert self.change is not None and self.churn is not None
        draws, chance = self.classes.draws, np.ones(len(among))
        changed = self.churn * draws
        others = (changed.sum() - changed + 1) / (draws.sum() - draws + 2)  # Laplace's rule
        rate, lost = np.clip(own_churn, others, 1)[among], -self.change[among] * draws[among]
        chance[among] = betainc(lost, draws[among] - lost + 1, rate)  # a binomial's tail
        return chance

    def paired(self, label: int | str, z: float) -> Paired:
        """Undefined for a class that has no image here."""
        classes, unused = self.classes, Spread(nan, nan)
        if label not in classes.labels or self.change is None or self.observed is None:
            return Paired(nan, nan, 1, unused, unused, unused, 0, z)
        i = np.searchsorted(classes.labels, label)
        value, spread = float(self.value[i]), Spread(float(self.observed[i]), classes.worst[i])
        images, groups = int(classes.images[i]), int(classes.groups[i])
        reference = round(value - float(self.change[i]), 7) + 0.0  # float32's own digits
        return Paired(round(value, 7), reference, images, unused, unused, spread, 0, z, groups)


def harmless_churn(recalls: Sequence[Recall]) -> np.ndarray:
    """float[label]: twice a class's mean share of gained answers, which no loss can inflate."""
    labels = np.concatenate([recall.classes.labels for recall in recalls])
    twice_gained = np.concatenate([np.add(r.churn, r.change) for r in recalls])  # type: ignore[arg-type]
    return np.bincount(labels, twice_gained) / np.bincount(labels).clip(min=1)


def _adder(codes: np.ndarray) -> csr_array:
    """The matrix that adds up the values of each code."""
    shape = codes.max(initial=-1) + 1, len(codes)
    return csr_array((np.ones(len(codes), "f4"), (codes, np.arange(len(codes)))), shape)
