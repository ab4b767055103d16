"""The source images of a run, with their labels, as `images.parquet` holds them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from ensdiv.records.kinds import TRUTHS, Truth
from ensdiv.storage import digest

_SLICE = "slice:"


@dataclass(frozen=True)
class Images:
    """The source images of a run, in its order."""

    ids: list[str]
    """`<class folder>/<file name without extension>`: the same on every machine."""
    labels: np.ndarray
    groups: list[str] | None = None
    """The name of each image's group, such as a track. None if the user gave no groups."""
    slices: dict[str, list[str]] = field(default_factory=dict)
    """For each `--slice` column, each image's value."""
    truth: Truth | None = None
    """Where an image has more than one label. Its `labels` entry is then a checksum of this."""

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def targets(self) -> Any:
        """What the outputs are scored against, indexed by image."""
        return self.truth or self.labels

    @property
    def names(self) -> tuple[str, ...]:
        """The class names, indexed by label, if the run stores them."""
        return self.truth.names if self.truth else ()

    def units(self, among: np.ndarray | slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """The label of each thing to get right in these images, and the place of its image."""
        if self.truth:
            things, image = self.truth[among].counted
            return things["label"], image
        return self.labels[among], np.arange(len(self.labels[among]))

    @property
    def grouped(self) -> bool:
        """Whether the user gave groups. Without them, crops are still grouped by their photo."""
        pairs = zip(self.ids, self.groups or (), strict=False)
        return not all(f"/{id}".rpartition("@")[0].endswith(f"/{group}") for id, group in pairs)

    def digest(self, span: slice = slice(None)) -> str:
        """A hash of the ids and labels. It leaves out groups and slices, which change no logit."""
        return digest(self.ids[span], self.labels[span].tolist())

    def arranged(self, rows: Sequence[int]) -> "Images":
        """These images, in this order."""

        def taken(values: list[str]) -> list[str]:
            return [values[row] for row in rows]

        return Images(
            taken(self.ids),
            self.labels[list(rows)],
            None if self.groups is None else taken(self.groups),
            {name: taken(values) for name, values in self.slices.items()},
            self.truth and self.truth[list(rows)],
        )

    def table(self) -> pa.Table:
        """As `images.parquet` holds them."""
        groups = {} if self.groups is None else {"group": self.groups}
        slices = {_SLICE + name: values for name, values in self.slices.items()}
        table = pa.table({"id": self.ids, "label": self.labels.astype("i8"), **groups, **slices})
        return self.truth.added_to(table) if self.truth else table

    @classmethod
    def from_table(cls, table: pa.Table) -> "Images":
        kind = next((kind for kind in TRUTHS if kind.COLUMNS[0] in table.column_names), None)
        truth = kind.from_table(table) if kind else None
        columns = table.drop_columns(["label", *(kind.COLUMNS if kind else ())]).to_pydict()
        slices = {n.removeprefix(_SLICE): v for n, v in columns.items() if n.startswith(_SLICE)}
        return cls(columns["id"], table["label"].to_numpy(), columns.get("group"), slices, truth)
