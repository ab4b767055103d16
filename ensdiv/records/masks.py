"""Labelled masks and segmenters' counts of pixels, as a run stores them."""

import json
import zlib
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

IGNORED = 255
"""The label of a pixel that is not judged. So there are at most 255 classes."""

REGION = np.dtype([("label", "i4"), ("area", "i4")])

WHOLE = 200
"""A region's score where all of it is right."""


@dataclass(frozen=True)
class Masks:
    """The ground truth, as arrays of [image]. A run holds it whole, and never reads a mask file."""

    COLUMNS: ClassVar[tuple[str, ...]] = ("mask", "size", "regions", "areas", "interior", "runs")

    packed: np.ndarray
    """Each mask as zlib's bytes of uint8[height, width]."""
    sizes: np.ndarray
    """int[image, 2]: its height and width, which are the photo's."""
    regions: np.ndarray
    """An int32 array for each image: a label and an area for each region, flat."""
    areas: np.ndarray
    """int[image, class]: the pixels of each class."""
    interior: np.ndarray
    """The pixels that are away from boundaries."""
    runs: np.ndarray
    """The number of runs in which the kernels take the mask."""
    names: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.packed)

    def __getitem__(self, rows: Any) -> "Masks":
        return Masks(*(column[rows] for column in self._columns), self.names)  # type: ignore[call-arg]

    @property
    def _columns(self) -> list[Any]:
        return [getattr(self, column.name) for column in fields(self)[:-1]]

    def mask(self, image: int) -> np.ndarray:
        return np.frombuffer(zlib.decompress(self.packed[image]), "u1").reshape(self.sizes[image])

    @cached_property
    def counted(self) -> tuple[np.ndarray, np.ndarray]:
        """All `REGION`s, and the image of each."""
        regions = np.concatenate([*self.regions, np.empty(0, "i4")]).view(REGION)
        return regions, np.repeat(np.arange(len(self)), [len(own) // 2 for own in self.regions])

    def added_to(self, table: pa.Table) -> pa.Table:
        for name, column in zip(self.COLUMNS, self._columns, strict=True):
            table = table.append_column(name, pa.array(list(column)))
        return table.replace_schema_metadata({b"classes": json.dumps(self.names)})

    @classmethod
    def from_table(cls, table: pa.Table) -> "Masks":
        packed, sizes, regions, areas, interior, runs = (table[c].to_numpy() for c in cls.COLUMNS)
        names = tuple(json.loads(table.schema.metadata[b"classes"]))
        return cls(packed, np.stack(sizes), regions, np.stack(areas), interior, runs, names)


@dataclass(frozen=True)
class Counts:
    """The records of segmenters. Each field is [subject, image], and holds an array for each."""

    right: np.ndarray
    predicted: np.ndarray
    """With `right`, by class: the judged pixels that were given it, and those rightly so."""
    regions: np.ndarray
    """By region: the share of it that is right, out of `WHOLE`, rounded down."""
    taken_for: np.ndarray
    """By region: the class that it was given most."""
    interior: np.ndarray
    """Away from boundaries: the pixels that are wrong, those on which every member is, and the
    sum over pixels of the pairs of members of which one is."""
    weighed: np.ndarray
    """Of an ensemble: `right` and `predicted` for each of the other weights that `select` tries."""

    @classmethod
    def from_table(cls, table: np.ndarray) -> "Counts":
        return cls(*table.swapaxes(0, 1))

    @classmethod
    def from_columns(cls, table: pa.Table, subjects: int) -> "Counts":
        return cls(*(table[f.name].to_numpy().reshape(subjects, -1) for f in fields(cls)))

    def columns(self) -> dict[str, Any]:
        return {name: pa.array(list(cells.flat)) for name, cells in vars(self).items()}

    def broken(self) -> np.ndarray:
        """bool[subject, image]: where a logit was not finite, which leaves no counts."""
        return np.array([[cell is None for cell in row] for row in self.right])
