"""KITTI's object labels: a text file for each image, with 15 values for each object."""

from dataclasses import replace
from pathlib import Path

from ensdiv.data.text import plain_name, read_lines
from ensdiv.errors import UserError
from ensdiv.tasks.detection.labels.annotations import Annotations, Entry, Thing, of_things

JUDGED = ("Car", "Pedestrian", "Cyclist")
OTHERS = ("Van", "Truck", "Person_sitting", "Tram", "Misc")

NEIGHBOURS = {"van": "Car", "person sitting": "Pedestrian"}
"""In KITTI's devkit, a box of the second class on an object of the first is not an error."""

VALUES = 15


def is_kitti(files: dict[str, Entry]) -> bool:
    """Whether the first object starts with a name, where YOLO's has a number."""
    lines = (line.split() for file in files for line in read_lines(Path(file)))
    words = next(filter(None, lines), [])
    return len(words) >= VALUES and words[0][0].isalpha()


def read_kitti(files: dict[str, Entry]) -> Annotations:
    things = []
    for file in files:
        for number, line in enumerate(read_lines(Path(file)), 1):
            if not line.strip():
                continue
            name, corners = _object(line, f"Line {number} of {file}")
            ignored = plain_name(name) == "dontcare"
            things.append(Thing(file, None if ignored else name, corners, crowd=ignored))
            if neighbour := NEIGHBOURS.get(plain_name(name)):
                things.append(Thing(file, neighbour, corners, crowd=True))
    return replace(of_things(files, things, JUDGED + OTHERS), optional=frozenset(OTHERS))


def _object(line: str, place: str) -> tuple[str, list[float]]:
    name, *words = line.split()
    try:
        values = list(map(float, words))
    except ValueError:
        values = []
    if len(values) not in (VALUES - 1, VALUES):  # A score may follow.
        raise UserError(
            f"{place} is not one of KITTI's objects. Write a class without spaces and 14 numbers, "
            "of which the fourth to seventh are the left, the top, the right and the bottom."
        )
    return name, values[3:7]
