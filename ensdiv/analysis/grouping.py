"""Group the joined images that are not independent: the user's groups, and copies of one file."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ensdiv.analysis.variant import Variant
from ensdiv.conditions import CLEAN, Condition
from ensdiv.data.crops import box_in
from ensdiv.metrics.groups import Groups
from ensdiv.records import Images

Marks = tuple[np.ndarray, np.ndarray]
"""Places among the joined images, and a mark for each. Those with equal marks belong together."""


def find_groups(images: Images, variants: Iterable[Variant]) -> Groups:
    first, *_ = variants = list(variants)
    marks = [*_named(variants)]
    # Crops go together if their photos are copies, whatever their boxes and their classes.
    boxes = np.array([box.checksum if box else 0 for box in map(box_in, images.ids)], "u4")
    labels = np.where(boxes, -1, images.labels)
    # Random corruptions tell copies apart, so without clean images every condition is asked.
    for condition in [CLEAN] if CLEAN in first.finished else first.finished:
        marks += _copies(first, condition, labels, boxes)
    return Groups(_connected(len(images), marks))


def _named(variants: Sequence[Variant]) -> Iterator[Marks]:
    for source in {s.run.folder: s for variant in variants for s in variant.sources}.values():
        if source.run.images.groups is not None:
            used = source.places >= 0
            yield source.places[used], np.array(source.run.images.groups)[used]


def _copies(
    variant: Variant, condition: Condition, labels: np.ndarray, boxes: np.ndarray
) -> Iterator[Marks]:
    """Mark the copies of one file by its checksum, which imported images lack."""
    for part in variant.records(condition):
        used = (part.checksum != 0) & (part.image >= 0)
        rows = np.column_stack([part.checksum ^ boxes[part.image], labels[part.image]])[used]
        yield part.image[used], rows.view(f"V{rows.itemsize * rows.shape[1]}").ravel()


def _connected(count: int, marks: Iterable[Marks]) -> np.ndarray:
    links = [np.empty((2, 0), int)]
    for places, values in marks:
        _, first, kind = np.unique(values, return_index=True, return_inverse=True)
        links.append(np.stack([places, places[first[kind]]]))
    ends = np.hstack(links)
    graph = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), (count, count))
    return connected_components(graph, directed=False)[1]
