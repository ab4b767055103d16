"""How each task's scores and labels are stored."""

from typing import Any, ClassVar, Protocol

import numpy as np
import pyarrow as pa

from ensdiv.formats.manifest import CLASSIFICATION, DETECTION, SEGMENTATION
from ensdiv.records import boxes, masks
from ensdiv.records.scores import Scores


class Truth(Protocol):
    """The labels of images that each hold any number of units, such as objects."""

    COLUMNS: ClassVar[tuple[str, ...]]
    """Its columns in `images.parquet`. No other kind of truth has the first."""

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each class, by label."""

    @property
    def sizes(self) -> np.ndarray:
        """int[image, 2]: the photo's height and width."""

    @property
    def counted(self) -> tuple[np.ndarray, np.ndarray]:
        """The units, as rows that have a `label`, and the image of each."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Any) -> "Truth": ...

    def added_to(self, table: pa.Table) -> pa.Table: ...

    @classmethod
    def from_table(cls, table: pa.Table) -> "Truth": ...


KINDS: dict[str, Any] = {
    CLASSIFICATION: Scores,
    DETECTION: boxes.Detections,
    SEGMENTATION: masks.Counts,
}
"""The class of each task's records."""

TRUTHS: list[type[Truth]] = [boxes.Truth, masks.Masks]
"""The classes of the labels that are more than one integer an image."""
