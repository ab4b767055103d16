"""Labelled objects and detectors' boxes, as a run stores them.

An image has any number of either. So each has a *cell*, a structured array of its own, and an
array of cells can be sliced and joined like any other array of images.
"""

import json
import zlib
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

OBJECT = np.dtype([("box", "f8", 4), ("area", "f8"), ("label", "i4"), ("crowd", "u1")])
"""A box is the left, the top, the width and the height, in the photo's own pixels."""

BOX = np.dtype(
    [
        ("box", "f4", 4),
        ("score", "f4"),
        ("label", "i4"),
        ("object", "i4"),  # Its match at IoU 0.5 among the image's objects, crowds apart, or -1.
        ("matched", "u2"),  # Bit i: it matched an object at IoU 0.5 + 0.05 i.
        ("ignored", "u2"),  # The same for a crowd, on which a box is neither right nor wrong.
    ]
)

MOST_BOXES = 100
"""The most boxes that a swept member or an ensemble answers with, for one image."""


@dataclass(frozen=True)
class Boxes:
    """One subject's boxes on some images, before they are matched, as arrays of [box]."""

    image: np.ndarray
    box: np.ndarray
    score: np.ndarray
    label: np.ndarray

    def __getitem__(self, rows: Any) -> "Boxes":
        return Boxes(*(column[rows] for column in vars(self).values()))

    @classmethod
    def of(cls, cells: np.ndarray) -> "Boxes":
        """From one subject's [image] cells of `BOX`."""
        rows, image = flat(cells, BOX)
        return cls(image, rows["box"], rows["score"], rows["label"])

    @classmethod
    def joined(cls, parts: list["Boxes"]) -> "Boxes":
        return cls(*map(np.concatenate, zip(*(vars(p).values() for p in parts), strict=True)))


@dataclass(frozen=True)
class Truth:
    """The ground truth: the labelled objects in each image."""

    COLUMNS: ClassVar[tuple[str, ...]] = ("objects", "height", "width", "order")

    objects: np.ndarray
    """[image] cells of `OBJECT`."""
    sizes: np.ndarray
    """int[image, 2]: the photo's height and width."""
    order: np.ndarray
    """int[image]: its place by COCO's image id, which settles ties between scores."""
    names: tuple[str, ...]
    """The name of each class, by label."""

    def __len__(self) -> int:
        return len(self.objects)

    def __getitem__(self, rows: Any) -> "Truth":
        return Truth(self.objects[rows], self.sizes[rows], self.order[rows], self.names)

    @cached_property
    def counted(self) -> tuple[np.ndarray, np.ndarray]:
        """The objects that are to be found, which crowds are not, and the image of each."""
        objects, image = flat(self.objects, OBJECT)
        return objects[objects["crowd"] == 0], image[objects["crowd"] == 0]

    def checksums(self) -> np.ndarray:
        """int64[image]: equal where the size, the objects and the classes are."""
        names = zlib.crc32(json.dumps(self.names).encode())
        cells = zip(self.sizes.astype("<i8"), self.objects, strict=True)
        return np.array([zlib.crc32(s.tobytes() + o.tobytes(), names) for s, o in cells], "i8")

    def added_to(self, table: pa.Table) -> pa.Table:
        objects = to_arrow(self.objects, OBJECT)
        for name, column in zip(self.COLUMNS, (objects, *self.sizes.T, self.order), strict=True):
            table = table.append_column(name, pa.array(column))
        return table.replace_schema_metadata({b"classes": json.dumps(self.names)})

    @classmethod
    def from_table(cls, table: pa.Table) -> "Truth":
        sizes = np.stack([table[side].to_numpy() for side in ("height", "width")], 1)
        names = tuple(json.loads(table.schema.metadata[b"classes"]))
        return cls(from_arrow(table["objects"], OBJECT), sizes, table["order"].to_numpy(), names)


@dataclass(frozen=True)
class Detections:
    """The records of detectors, as `Scores` are the records of classifiers."""

    boxes: np.ndarray
    """[subject, image] cells of `BOX`, the highest score first."""

    @classmethod
    def from_table(cls, table: np.ndarray) -> "Detections":
        return cls(table[:, 0])

    @classmethod
    def from_columns(cls, table: pa.Table, subjects: int) -> "Detections":
        return cls(from_arrow(table["boxes"], BOX).reshape(subjects, -1))

    def columns(self) -> dict[str, Any]:
        return {"boxes": to_arrow(self.boxes.reshape(-1), BOX)}

    def broken(self) -> np.ndarray:
        """bool[subject, image]: where an output was not finite, which leaves no cell."""
        return np.array([[cell is None for cell in row] for row in self.boxes])


def cells(rows: np.ndarray, image: np.ndarray, images: int) -> np.ndarray:
    """Cut structured `rows`, whose `image` ascends, into a cell for each image."""
    ends = np.searchsorted(image, np.arange(images + 1)).tolist()
    return np.fromiter((rows[start:stop] for start, stop in pairwise(ends)), object, images)


def flat(cells: np.ndarray | list[np.ndarray], kind: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The rows of all cells, and the image of each."""
    rows = np.frombuffer(b"".join([cell.tobytes() for cell in cells]), kind)
    return rows, np.repeat(np.arange(len(cells)), [len(cell) for cell in cells])


def to_arrow(cells: np.ndarray, kind: np.dtype) -> pa.Array:
    rows, image = flat(cells, _spelled_out(kind))
    names = list(rows.dtype.names or ())
    values = pa.StructArray.from_arrays([np.ascontiguousarray(rows[n]) for n in names], names)
    ends = np.searchsorted(image, np.arange(len(cells) + 1)).astype("i4")
    return pa.ListArray.from_arrays(ends, values)


def from_arrow(column: pa.ChunkedArray, kind: np.dtype) -> np.ndarray:
    lists = column.combine_chunks()
    values = lists.flatten()
    rows = np.empty(len(values), _spelled_out(kind))
    for name in rows.dtype.names or ():
        rows[name] = values.field(name).to_numpy()
    return cells(rows.view(kind), lists.value_parent_indices().to_numpy(), len(lists))


def _spelled_out(kind: np.dtype) -> np.dtype:
    """The same bytes, with a field for each number of the box."""
    sides = [(name, kind["box"].base) for name in ("left", "top", "width", "height")]
    return np.dtype(sides + kind.descr[1:])
