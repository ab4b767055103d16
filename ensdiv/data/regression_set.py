"""`newly-wrong.csv` as `--labels`: only the images that a comparison found newly wrong."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from ensdiv.data.columns import slice_of
from ensdiv.data.crops import find_again
from ensdiv.data.labelled import LabelledPhotos
from ensdiv.data.photos import find_data
from ensdiv.data.text import SEPARATORS, cells, read_lines, whole_number
from ensdiv.errors import UserError
from ensdiv.storage.paths import located

FILE = "newly-wrong.csv"

ID, WHERE, GROUP, SLICE = "id", "newly_wrong_in", "group", "slice:"
LABEL, MODEL_LABEL, LABELS = "label", "model_label", "labels"
"""Its headings. It has one of these three: each image's class, or the path of all the labels."""

Found = TypeVar("Found", bound=LabelledPhotos)


@dataclass(frozen=True)
class RegressionSet:
    path: Path
    rows: dict[str, dict[str, str]]
    """Each image's cells by their heading, by its id."""

    @classmethod
    def at(cls, labels: str | Path | None) -> "RegressionSet | None":
        """None for any other labels. The file is known by its header, under any name."""
        if not (labels and _is_one(Path(labels))):
            return None
        path, lines = Path(labels), read_lines(Path(labels))
        start = next(i for i, line in enumerate(lines) if WHERE in line.lower())
        mark = max(SEPARATORS, key=lines[start].count)
        header = [heading.lower() for heading in cells(lines[start], mark)]
        found = (
            dict(zip(header, map(_plain, cells(line, mark)), strict=False))
            for line in lines[start + 1 :]
            if line != lines[start]  # Two files that were joined have two headers.
        )
        rows = {row[ID]: row for row in found if row.get(ID)}
        if not rows:
            raise UserError(f"{path} lists no image, so there is nothing to sweep.")
        return cls(path, rows)

    def labels(self, data: str | Path) -> Path | None:
        """Where objects or pixels are labelled. None if that was found beside the photos."""
        written = next(iter(self.rows.values())).get(LABELS)
        if not written:
            return None
        labels = Path(located(written, root_of(data)))
        if not labels.exists() or _is_one(labels):
            raise UserError(
                f"{self.path} takes its labels from {written}, which has none. Correct that path "
                f"in its column `{LABELS}`, starting from --data."
            )
        return labels

    def among(self, found: Found) -> Found:
        """Keep the listed ones of photos that were read with `labels`."""
        photos = [photo for photo in found.photos if photo.id in self.rows]
        self._require(self.rows.keys() - {photo.id for photo in photos})
        return replace(found, photos=photos, notes=(*found.notes, self._note))

    def classified(
        self, data: str | Path, classes: int | None, slices: Collection[str]
    ) -> LabelledPhotos:
        """With the ids that they had, so that a generated corruption gives the same pixels."""
        found = dict(
            zip(self.rows, find_again([*self.rows], find_data(data).photos, "--data"), strict=True)
        )
        self._require([id for id, photo in found.items() if photo is None])
        photos, labels = [], {}
        heading = MODEL_LABEL if MODEL_LABEL in next(iter(self.rows.values())) else LABEL
        for id, photo in sorted(found.items()):
            assert photo is not None
            row, label = self.rows[id], whole_number(self.rows[id].get(heading, ""))
            if label is None or not 0 <= label < (classes or label + 1):
                raise UserError(f"{self.path} gives {id} no `{heading}` that is an output's index.")
            if lacking := [name for name in slices if SLICE + name.lower() not in row]:
                raise UserError(f"{self.path} has no slice {lacking[0]}. Leave that --slice out.")
            own = tuple(slice_of(name, row[SLICE + name.lower()]) for name in slices)
            group = (row.get(GROUP) or id) if GROUP in row else None
            photos.append(replace(photo, id=id, listed_as=photo.id, group=group, slices=own))
            labels[id] = label
        return LabelledPhotos(photos, labels, heading == MODEL_LABEL, notes=(self._note,))

    @property
    def _note(self) -> str:
        return (
            f"These are only the {len(self.rows):,} images of the regression set {self.path.name}. "
            "They were chosen by their errors, so no figure here holds for other images."
        )

    def _require(self, lacking: Collection[str]) -> None:
        if lacking:
            raise UserError(
                f"--data lacks {len(lacking):,} of the {len(self.rows):,} images of {self.path}, "
                f"such as {min(lacking)}. Give the photos that were swept, or delete those rows."
            )


def root_of(data: str | Path) -> Path:
    """What its paths start from, so that the file can be kept anywhere."""
    return Path(data).parent if Path(data).is_file() else Path(data)


def _is_one(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return WHERE.encode() in file.read(4096).lower()


def _plain(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running a name as a formula."""
    return cell[1:] if cell.startswith(("'=", "'+", "'-", "'@")) else cell
