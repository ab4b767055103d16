"""YOLO's text files: a line for each object, in shares of the photo's sides."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ensdiv.data.name_files import YAML, find_names, read_names, read_yaml
from ensdiv.data.text import read_lines
from ensdiv.errors import UserError
from ensdiv.records.boxes import OBJECT
from ensdiv.tasks.detection.labels.annotations import Annotations, Entry

FORM = "centre x, centre y, width and height"


def read_yolo(
    folder: Path, files: dict[str, Entry], named: Path | None, members: Sequence[str] | None
) -> Annotations:
    """The boxes are still shares. Where no file names the classes, they are the `members`'."""
    notes = []
    if not named:
        named = find_names(folder)
        if named and named.parent != folder.absolute():
            notes.append(f"The classes of {folder} are those of {named}.")
    names = read_names(named) if named else members
    if names and not named:
        notes.append(
            f"No file names the classes of {folder}, so they are taken to be the members', "
            f"in that order: 0 is {names[0]}. --class-map gives their own."
        )
    has_keypoints = bool(named and named.suffix.lower() in YAML and "kpt_shape" in read_yaml(named))
    lines = [(file, *line) for file in files for line in _lines(Path(file), has_keypoints)]
    _refuse_keypoints(folder, [values for *_, values in lines if len(values) > 5])
    if scored := [file for file, _, values in lines if len(values) == 5]:
        notes.append(
            f"{len(scored):,} labels, such as in {scored[0]}, end in a score, which is not used. "
            "If a model wrote them, the figures are of agreement with it."
        )
    objects = list(dict.fromkeys((file, label, _box(values)) for file, label, values in lines))
    if repeated := len(lines) - len(objects):
        notes.append(f"Repeated rows of {folder} count once, as in Ultralytics: {repeated:,} go.")
    rows = np.array([(box, 0, label, 0) for _, label, box in objects], OBJECT)
    count = int(rows["label"].max(initial=0)) + 1
    if names and count > len(names):
        raise UserError(
            f"{folder} has objects of class {count - 1}, but the {len(names)} classes count from "
            "0. Check whether the class ids are off by one, or give their names as --class-map."
        )
    names, holders = tuple(names or map(str, range(count))), [file for file, *_ in objects]
    return Annotations(files, holders, rows, names, np.arange(len(names)), FORM, notes=notes)


def _lines(path: Path, has_keypoints: bool) -> Iterator[tuple[int, list[float]]]:
    """Each object's class, and its box, its box and a score, or its polygon."""
    for number, line in enumerate(read_lines(path), 1):
        words = re.findall(r"[^\s,;]+", line)
        if not words:
            continue
        try:
            label, *values = map(float, words)
        except ValueError:
            label, values = -1, []
        values = values[:4] if has_keypoints else values
        is_box = len(values) == 4 or (len(values) == 5 and 0 <= values[4] <= 1)
        is_polygon = len(values) > 5 and len(values) % 2 == 0
        # Decimal commas would split four numbers into a polygon's eight.
        has_commas = re.search(r"\d,\d", line) and "." not in line
        if has_commas or not ((is_box or is_polygon) and 0 <= label < 1e5 and label.is_integer()):
            raise UserError(
                f"Line {number} of {path} is not an object. Write its class's number and then its "
                f"{FORM}, with decimal points: 0 0.5 0.5 0.2 0.1. A polygon's points may take the "
                "box's place. Keypoints need a data.yaml with kpt_shape."
            )
        if max(values) > 1.5:
            raise UserError(
                f"Line {number} of {path} looks like pixels. Divide them by the photo's sides. "
                "If it holds keypoints, give a data.yaml with kpt_shape as --class-map."
            )
        yield int(label), values


def _box(values: Sequence[float]) -> tuple[float, ...]:
    """The left, the top, the width and the height. A turned box's corners may leave the photo."""
    if len(values) <= 5:
        x, y, width, height = values[:4]
        return x - width / 2, y - height / 2, width, height
    points = np.reshape(values, (-1, 2)).clip(0, 1)
    return *points.min(0).tolist(), *np.ptp(points, axis=0).tolist()


def _refuse_keypoints(folder: Path, polygons: Sequence[Sequence[float]]) -> None:
    """A box and its keypoints can be as many numbers as a polygon. Eight are a box's corners."""

    def is_pose(values: Sequence[float]) -> bool:
        centre, size, *points = np.reshape(values, (-1, 2))
        on_the_photo = (abs(centre - 0.5) + size / 2 <= 0.55).all()
        hold = all((abs(p - centre) <= 0.55 * size).all() or not p.any() for p in points)
        return len(values) > 8 and bool(on_the_photo) and hold

    if len(set(map(len, polygons))) == 1 and np.mean(list(map(is_pose, polygons[:200]))) > 0.9:
        raise UserError(
            f"The labels in {folder} look like boxes with keypoints, and not like polygons. Give "
            "their data.yaml, with kpt_shape, as --class-map, or write only the boxes."
        )
