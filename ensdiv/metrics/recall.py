"""Each class's recall and its change: the intervals of `estimate`, for all classes at once."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from math import nan

import numpy as np
from scipy.sparse import csr_array
from scipy.special import betainc

from ensdiv.metrics.estimate import PSEUDO_IMAGES, Paired, Spread
from ensdiv.metrics.groups import Groups
from ensdiv.metrics.metric import SHARE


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
        self._worst = 2 * PSEUDO_IMAGES * largest**2.0
        self.draws = self.images**2 / np.bincount(self._class_of_cell, self._cell_sizes**2)
        """By class: how many independent images its groups are worth (Kish's effective size)."""

    def recalls(self, hits: np.ndarray, reference: np.ndarray | None = None) -> "Recall":
        """One subject's recalls. `hits` is 1 for a right image, or a share of the conditions."""
        hits = hits.astype("f4")
        if reference is None:
            return Recall(self, self._mean(hits))
        changes = hits - reference
        value, change, churn = map(self._mean, (hits, changes, np.abs(changes)))
        return Recall(self, value, change, self._spread(changes, change), churn)

    def _mean(self, values: np.ndarray) -> np.ndarray:
        return (self._by_class @ values / self.images).astype("f4")

    def _spread(self, values: np.ndarray, mean: np.ndarray) -> Spread:
        influence = self._by_cell @ values - self._cell_sizes * mean[self._class_of_cell]
        squares = influence * influence
        sums = (self._cells_by_class @ powers for powers in (squares, squares * influence))
        observed, cubed = ((total / self.images).astype("f4") for total in sums)
        return Spread(observed, cubed, self._worst)


@dataclass(frozen=True)
class Recall:
    """One subject in one variant and condition. The arrays are by class."""

    classes: Classes
    value: np.ndarray
    change: np.ndarray | None = None
    change_spread: Spread | None = None
    churn: np.ndarray | None = None
    """The share of the answers that went from right to wrong, or back."""
    parts: tuple["Recall", ...] = ()
    """The same answers, divided by each column of slices and by the objects' size."""

    def change_at(self, z: float) -> np.ndarray:
        """The end of the change's interval at `z` standard errors, or the change itself at 0."""
        assert self.change is not None and self.change_spread is not None
        end = self.change + self.change_spread.arm(z, self.classes.images)
        return end.clip(self.change - self.value, self.change - self.value + 1)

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
        classes, unused = self.classes, Spread(nan, nan, nan)
        if label not in classes.labels or self.change is None or self.change_spread is None:
            return Paired(nan, nan, 1, unused, unused, unused, 0, z)
        i = np.searchsorted(classes.labels, label)
        spread = Spread(*(float(by_class[i]) for by_class in astuple(self.change_spread)))
        value, images, groups = float(self.value[i]), int(classes.images[i]), int(classes.groups[i])
        reference = round(value - float(self.change[i]), 7) + 0.0  # float32's own digits
        return Paired(
            round(value, 7), reference, images, unused, unused, spread, 0, z, groups, SHARE
        )


def harmless_churn(recalls: Sequence[Recall]) -> np.ndarray:
    """float[label]: twice a class's mean share of gained answers, which no loss can inflate."""
    labels = np.concatenate([recall.classes.labels for recall in recalls])
    twice_gained = np.concatenate([np.add(r.churn, r.change) for r in recalls])  # type: ignore[arg-type]
    return np.bincount(labels, twice_gained) / np.bincount(labels).clip(min=1)


def _adder(codes: np.ndarray) -> csr_array:
    """The matrix that adds up the values of each code."""
    shape = codes.max(initial=-1) + 1, len(codes)
    return csr_array((np.ones(len(codes), "f4"), (codes, np.arange(len(codes)))), shape)
