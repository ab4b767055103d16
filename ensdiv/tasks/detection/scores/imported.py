"""Read and check `<variant>/<member>/<condition>.json`: COCO result files of any program."""

from pathlib import Path
from typing import Any

import numpy as np

from ensdiv.conditions import Condition
from ensdiv.data.arrays import PARQUET, read_arrays
from ensdiv.data.columns import Columns
from ensdiv.data.photos import Photo, images_of, stratified_sample
from ensdiv.errors import UserError
from ensdiv.options.sweep import ImportOptions
from ensdiv.records import Run
from ensdiv.records.boxes import Boxes, Detections, Truth
from ensdiv.tasks.detection.labels.annotations import read_json
from ensdiv.tasks.detection.labels.class_order import merged
from ensdiv.tasks.detection.labels.objects import LabelledObjects, label_objects
from ensdiv.tasks.detection.scores.format_check import misreading
from ensdiv.tasks.detection.scores.matching import score_boxes

FORM = "Write a list of objects with image_id, category_id, bbox and score."
_FIELDS = ("image_id", "category_id", "bbox", "score")

MOST_UNANSWERED = 0.1
"""Of the images with objects, the share that may have no box in any file."""


class Results:
    """COCO result files. All are validated first, so that nothing is written if one is bad."""

    def __init__(self, paths: list[Path], options: ImportOptions) -> None:
        found = label_objects(options.data, options.labels, options.class_map, Columns.of(options))
        self._partial, self._categories = options.partial_labels, found.category_ids
        self.classes, self._notes = len(self._categories), {note: note for note in found.notes}
        self._keys = dict(zip(found.labels, map(_key, found.image_ids), strict=True))
        if len(set(self._keys.values())) < len(self._keys):
            raise UserError(
                "Two photos have one file name, which is all that a result's image_id gives. "
                "Rename them, or give the labels as COCO JSON."
            )
        self._take(found, found.photos)
        answered = np.zeros(len(self.images), bool)
        for path in paths:
            answered[self._checked(path).image] = True
        self._require_answers(found, answered)
        self.notes = tuple(self._notes.values())

    def _take(self, found: LabelledObjects, photos: list[Photo]) -> None:
        self.images = images_of(stratified_sample(photos), found.labels, found.truth)
        self.missed = found.missed_by(photos)
        self._truth: Truth = self.images.targets
        self._rows = {self._keys[id]: row for row, id in enumerate(self.images.ids)}

    def _require_answers(self, found: LabelledObjects, answered: np.ndarray) -> None:
        """Images that were never run count as missed in every variant, which dilutes any loss."""
        holders = np.unique(self._truth.counted[1])
        count = np.count_nonzero(~answered[holders])
        if count <= MOST_UNANSWERED * len(holders):
            return
        fact = f"No file has a box in {count:,} of the {len(holders):,} images that hold objects"
        if not self._partial or count == len(holders):
            raise UserError(
                f"{fact}. If the detectors ran on only some, give --partial-labels to leave the "
                "others out. If they ran on all, write their boxes down to a score of 0.01."
            )
        kept = {self.images.ids[row] for row in np.flatnonzero(answered)}
        self._take(found, [photo for photo in found.photos if photo.id in kept])
        self._notes["unanswered"] = f"{fact}. All images without a box are left out."

    def write(self, run: Run, variant: str, condition: Condition, paths: list[Path]) -> None:
        members = [self._labelled(self._read(path)) for path in paths]
        for shard, span in enumerate(run.shards):
            own = [b[(span.start <= b.image) & (b.image < span.stop)] for b in members]
            own = [Boxes(b.image - span.start, b.box, b.score, b.label) for b in own]
            cells = score_boxes(own, run.info_of(variant), self._truth[span])
            run.write(
                variant, condition, shard, Detections(cells), np.zeros(cells.shape[1], "u4"), None
            )

    def _read(self, path: Path) -> Boxes:
        """The boxes in a file. Their labels are still COCO category ids."""
        results = _rows_of(path) if path.suffix.lower() == PARQUET else read_json(path)
        try:
            keys = [_key(result["image_id"]) for result in results]
            values = np.array([(*r["bbox"], r["score"], r["category_id"]) for r in results], "f8")
            values = values.reshape(len(keys), 6)
        except (LookupError, TypeError, ValueError) as error:
            cause = f"a box lacks {error}" if isinstance(error, KeyError) else error
            raise UserError(f"{path} is not a COCO result file: {cause}. {FORM}") from error
        if not np.isfinite(values).all():
            raise UserError(f"{path} has numbers that are NaN or infinite. Mend that detector.")
        image = np.array([self._rows.get(key, -1) for key in keys], int)
        if (image < 0).any() and (not self._partial or (image < 0).all()):
            raise UserError(
                f"{path} has boxes in image {keys[image.argmin()]}, which the labels lack: theirs "
                f"are such as {next(iter(self._rows))}. Give the same ids, or --partial-labels to "
                "leave other images out."
            )
        if dropped := np.count_nonzero(image < 0):
            self._notes["images"] = (
                f"Boxes in images that the labels lack are left out, such as {dropped:,} in {path}."
            )
        return Boxes(image, values[:, :4], values[:, 4], values[:, 5].astype(int))[image >= 0]

    def _checked(self, path: Path) -> Boxes:
        boxes = self._read(path)
        if ((boxes.score < 0) | (boxes.score > 1)).any():
            raise UserError(f"{path} has scores outside 0 to 1. Write probabilities.")
        if slip := misreading(boxes, self._truth, self._categories):
            raise UserError(
                f"In {path}, {slip}. Write [left, top, width, height] in the photo's pixels, and "
                "the labels' own category ids."
            )
        if (boxes.box[:, 2:] < 0).any():
            raise UserError(
                f"{path} has a box of a negative size. Write [left, top, width, height]."
            )
        stray = np.setdiff1d(boxes.label, self._categories)
        if len(stray):
            self._notes["categories"] = (
                f"Boxes of categories that the labels lack are left out, such as {stray[0]} in "
                f"{path}."
            )
        return boxes

    def _labelled(self, boxes: Boxes) -> Boxes:
        boxes = boxes[np.isin(boxes.label, self._categories)]
        labels = merged(self._truth.names)[np.searchsorted(self._categories, boxes.label)]
        return Boxes(boxes.image, boxes.box, boxes.score, labels)


def _rows_of(path: Path) -> list[dict[str, Any]]:
    """A table with a row for each box, as the objects of a result file."""
    columns = read_arrays(path, lambda name: name in _FIELDS)
    if absent := [name for name in _FIELDS if name not in columns]:
        raise UserError(f"{path} has no column {absent[0]}. It needs {', '.join(_FIELDS)}.")
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _key(image_id: object) -> str:
    """An image id as text, without the leading zeros of a number."""
    text = str(image_id)
    if text.isdecimal():
        return text.lstrip("0") or "0"
    return text
