"""When a run's first images can stand in for all, so that a sweep may stop there."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from ensdiv.data import order
from ensdiv.records import Images, Run

OF_EACH, OF_A_RARE_ONE = 8, 20
"""The images or groups that a guard needs to detect the loss of a whole class, or of half."""


def stands_for_all(images: Images, end: int) -> bool:
    """Whether the first `end` have the mix of classes that all have, and every class and slice."""
    units, classes = images.groups or images.ids, order.dealt_to(images.ids, images.groups)
    dealt = list(zip(units, classes, strict=True))
    mix, whole = (Counter(dict(some).values()) for some in (dealt[:end], dealt))
    has_each = all(first.keys() == every.keys() for first, every in _counts(images, end))
    return has_each and order.in_proportion(mix, whole)


def can_be_guarded(images: Images, end: int) -> bool:
    """Whether the first `end` hold enough of each class and slice for its guard to be raised."""
    for first, every in _counts(images, end):
        rare = every.total() / len(every) / 2
        for part, size in every.items():
            if first[part] < min(size, OF_A_RARE_ONE if size < rare else OF_EACH):
                return False
    return True


def stopped_too_soon(run: Run) -> bool:
    """Whether the run stopped too early for a pass. A proven failure needs no guard."""
    if not (run.info.stopping and run.info.stopping.stops):
        return False
    end = min(run.info.stopping.stops.values())
    return not (stands_for_all(run.images, end) and can_be_guarded(run.images, end))


def _counts(images: Images, end: int) -> Iterator[tuple[Counter, Counter]]:
    """For the classes and each column of slices: the groups of each, before `end` and in all."""
    rows, units = np.arange(len(images)), images.groups or images.ids
    labels, holders = images.units()
    columns = [(labels.tolist(), holders), *((v, rows) for v in images.slices.values())]
    for parts, places in columns:
        held = list(zip(parts, places.tolist(), strict=True))
        first = {(part, units[row]) for part, row in held if row < end}
        every = {(part, units[row]) for part, row in held}
        yield Counter(part for part, _ in first), Counter(part for part, _ in every)
