"""For photos without labels: the FP32 members' own clean boxes stand in."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from ensdiv.data.columns import Columns, without_label_file
from ensdiv.data.label_pairing import pair, photo_sizes, require_all
from ensdiv.data.labelled import LabelledPhotos
from ensdiv.data.photos import Photo, find_data
from ensdiv.errors import UserError
from ensdiv.formats.head import Head
from ensdiv.records import Images, Run
from ensdiv.records.boxes import OBJECT, Boxes, Truth, cells
from ensdiv.tasks.detection.labels.class_order import common_names

SURE = 0.3
"""The score from which a box stands for an object."""


def unlabelled(data: str | Path, heads: Mapping[str, Head], columns: Columns) -> LabelledPhotos:
    """The photos, without an object so far, in the classes that all members have."""
    photos, names = without_label_file(find_data(data).photos, columns), common_names(heads)
    if heads and not (names and len({bool(head.names) for head in heads.values()}) == 1):
        raise UserError(
            "Without labels, the members must name the classes that they share. Export each with "
            "--class-names."
        )
    sizes = np.array([size or (1, 1) for size in photo_sizes(photos)])
    none = cells(np.empty(0, OBJECT), np.empty(0, int), len(photos))
    note = f"The objects are FP32's own boxes on the clean photos, from a score of {SURE}."
    return _labelled(photos, Truth(none, sizes, np.arange(len(photos)), names), [note], True)


def labelled_by(images: Images, boxes: np.ndarray) -> Images:
    """With the sure ones of these [image] cells of `BOX` as their objects."""
    found = Boxes.of(boxes)
    found = found[found.score >= SURE]
    if not len(found.score):
        raise UserError(
            f"The FP32 members find no object with a score of {SURE} or more, so nothing can stand "
            "in for labels. Check how they were exported, or give --labels."
        )
    rows = np.zeros(len(found.score), OBJECT)
    rows["box"], rows["area"], rows["label"] = found.box, found.box[:, 2:].prod(1), found.label
    truth = replace(images.targets, objects=cells(rows, found.image, len(images)))
    return replace(images, labels=truth.checksums(), truth=truth)


def of_run(data: str | Path, folder: Path, columns: Columns) -> LabelledPhotos:
    """The objects that an earlier run holds."""
    run, notes, photos = Run.open(folder), list[str](), find_data(data).photos
    if not isinstance(run.images.targets, Truth):
        raise UserError(f"{folder} is not a run of detectors. Give these photos' own labels.")
    known = pair({id: id for id in run.images.ids}, photos, folder, columns, notes)
    require_all(len(photos) - len(known), f"photos are not in {folder}", columns, notes)
    truth = run.images.targets[[id in known for id in run.images.ids]]
    photos = without_label_file(list(known.values()), columns)
    return _labelled(photos, truth, notes, run.info.model_labelled)


def _labelled(
    photos: list[Photo], truth: Truth, notes: list[str], by_model: bool
) -> LabelledPhotos:
    labels = dict(zip((photo.id for photo in photos), truth.checksums().tolist(), strict=True))
    return LabelledPhotos(photos, labels, by_model, notes=tuple(notes), truth=truth)
