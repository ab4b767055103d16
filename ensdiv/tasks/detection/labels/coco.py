"""COCO's JSON."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from ensdiv.errors import UserError
from ensdiv.records.boxes import OBJECT
from ensdiv.tasks.detection.labels.annotations import Annotations, Entry, id_of

FORM = "left, top, width and height in pixels"

_FOREIGN = re.compile(r"/|\.\./|\w+:/")
"""The start of a path that leads out of the data set: from the root, a drive, or an address."""


def read_coco(path: Path, document: Any, photos: Collection[str]) -> Annotations:
    """`photos` are the ids in `--data`."""
    try:
        images = {
            str(e["id"]): Entry(id_of(e["file_name"]), (int(e["height"]), int(e["width"])), e)
            for e in sorted(document["images"], key=lambda entry: entry["id"])
        }
        names = {int(kind["id"]): str(kind["name"]) for kind in document["categories"]}
        holders = [str(a["image_id"]) for a in document["annotations"]]
        rows = np.array(list(map(_object, document["annotations"])), OBJECT)
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise UserError(
            f"{path} is not a COCO label file: {cause}. It needs images (id, file_name, height, "
            "width), categories (id, name) and annotations (image_id, category_id, bbox)."
        ) from error
    if len({entry.id for entry in images.values()}) < len(document["images"]):
        raise UserError(f"{path} lists an image's id or file name twice. List each image once.")
    if len({(int(kind["id"]), kind["name"]) for kind in document["categories"]}) > len(names):
        raise UserError(f"{path} gives two categories one id. Give each its own.")
    if stray := set(holders) - images.keys():
        raise UserError(f"{path} has objects in image {min(stray)}, which it lacks. Add it.")
    if unlisted := set(rows["label"].tolist()) - names.keys():
        raise UserError(
            f"{path} has objects of category {min(unlisted)}, but its categories run from "
            f"{min(names, default=0)} to {max(names, default=0)} without it. Check whether the "
            "class ids are off by one."
        )
    ids = np.array(sorted(names), int)
    rows["label"] = np.searchsorted(ids, rows["label"])
    images = _brought_here(images, photos) if photos else images
    return Annotations(images, holders, rows, tuple(names[id] for id in ids), ids, FORM)


def _object(annotation: dict[str, Any]) -> tuple[Any, ...]:
    left, top, width, height = map(float, annotation["bbox"])
    area, crowd = annotation.get("area") or width * height, int(annotation.get("iscrowd") or 0)
    if (annotation.get("attributes") or {}).get("rotation"):
        raise ValueError("it has turned boxes, whose bbox is not their outline")
    return (left, top, width, height), area, annotation["category_id"], crowd


def _brought_here(images: dict[str, Entry], photos: Collection[str]) -> dict[str, Entry]:
    """Cut another machine's paths to their longest end that is a photo's id.

    Where there is none, and all lie in one folder, the file's name is left.
    """
    one_folder = len({entry.id.rpartition("/")[0] for entry in images.values()}) == 1

    def here(id: str) -> str:
        if not _FOREIGN.match(id):
            return id
        parts = id.split("/")
        ends = ("/".join(parts[start:]) for start in range(len(parts)))
        return next((end for end in ends if end in photos), parts[-1] if one_folder else id)

    ids = {key: here(entry.id) for key, entry in images.items()}
    if len(set(ids.values())) < len(ids):  # Two of them would be one photo.
        return images
    return {key: entry._replace(id=ids[key]) for key, entry in images.items()}
