"""BDD100K's JSON: one list of frames, or the older file for each image."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ensdiv.data.text import plain_name
from ensdiv.errors import UserError
from ensdiv.tasks.detection.labels.annotations import Annotations, Entry, Thing, id_of, of_things

CLASSES = (
    *("pedestrian", "rider", "car", "truck", "bus", "train", "motorcycle", "bicycle"),
    *("traffic light", "traffic sign"),
)

RENAMED = {
    "person": "pedestrian",
    "bike": "bicycle",
    "motor": "motorcycle",
    "van": "car",
    "caravan": "car",
}
IGNORED = {"other person": "pedestrian", "other vehicle": "car", "trailer": "truck"}
"""As in BDD100K's toolkit: other names of a class, and regions in which it is not judged."""

SLICES = ("weather", "timeofday")


def frames_in(document: Any) -> list[Any] | None:
    """None if it is not of this format."""
    if isinstance(document, dict) and "frames" in document:
        return [document] if "name" in document else document["frames"]
    is_list = isinstance(document, list) and document and isinstance(document[0], dict)
    return document if is_list and "name" in document[0] else None


def read_bdd100k(path: Path, frames: Iterable[Any]) -> Annotations:
    images, things = {}, list[Thing]()
    try:
        for frame in frames:
            video = frame.get("videoName")
            id = id_of(frame["name"])
            if id in images:
                raise UserError(f"{path} lists {id} twice. List each image once.")
            fields = (frame.get("attributes") or {}) | ({"videoName": video} if video else {})
            images[id] = Entry(id, None, fields)
            labels = frame["frames"][0]["objects"] if "frames" in frame else frame.get("labels")
            things += _things(id, labels or ())
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise UserError(
            f"{path} does not hold BDD100K's labels: {cause}. Each frame needs a name, and labels "
            "with a category and a box2d."
        ) from error
    slices = tuple(name for name in SLICES if any(name in e.fields for e in images.values()))
    return replace(of_things(images, things, CLASSES), slices=slices)


def _things(id: str, labels: Iterable[Any]) -> Iterator[Thing]:
    """Both ends belong to a box. Lanes and drivable areas have none."""
    for label in labels:
        if box := label.get("box2d"):
            name, marks = plain_name(label["category"]), label.get("attributes") or {}
            name = RENAMED.get(name, name)
            crowd = name in IGNORED or any(marks.get(k) for k in ("crowd", "Crowd", "ignored"))
            left, top, right, bottom = (float(box[side]) for side in ("x1", "y1", "x2", "y2"))
            yield Thing(id, IGNORED.get(name, name), (left, top, right + 1, bottom + 1), crowd)
