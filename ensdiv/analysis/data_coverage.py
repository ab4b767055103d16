"""What the test set covers: how much it has of each class, in each slice."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

import numpy as np

from ensdiv.analysis.class_names import class_names
from ensdiv.analysis.join import Joined
from ensdiv.metrics.estimate import unseen

ENOUGH = ceil(unseen() / 0.1)
"""Groups. Fewer cannot show that a recall is above 90%, even if every answer is right."""

ALL = "all"


@dataclass(frozen=True, slots=True)
class Covered:
    label: int
    name: str
    slice: str
    """Such as `weather=rain`, or `ALL`."""
    units: int
    """Its images, objects or regions."""
    images: int
    groups: int

    @property
    def is_thin(self) -> bool:
        return self.groups < ENOUGH


def data_coverage(joined: Joined) -> Iterator[Covered]:
    """Slice by slice, for every class that has a name, an output or an image."""
    names, (labels, holder) = class_names(joined.images), joined.images.units()
    count = max(len(names), joined.runs[0].info.classes or 0, labels.max(initial=0) + 1)
    for part, images in ({ALL: np.ones(len(joined.images), bool)} | joined.slices).items():
        own, rows = labels[images[holder]].astype("i8"), holder[images[holder]]
        distinct = (
            np.unique(each * count + own) % count
            for each in (rows, joined.groups.codes[rows].astype("i8"))
        )
        counts = (np.bincount(some, minlength=count).tolist() for some in (own, *distinct))
        for label, sizes in enumerate(zip(*counts, strict=True)):
            yield Covered(label, names.get(label, f"class {label}"), part, *sizes)
