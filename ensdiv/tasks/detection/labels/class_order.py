"""Which of the labels' classes each of a detector's scores is for."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from ensdiv.console import first_few
from ensdiv.data.name_files import read_names
from ensdiv.data.text import plain_name
from ensdiv.errors import UserError
from ensdiv.formats.head import Head
from ensdiv.records.boxes import Truth
from ensdiv.tasks.detection.labels.annotations import Annotations

SYNONYMS = {
    "pedestrian": "person",
    "aeroplane": "airplane",
    "motorbike": "motorcycle",
    "motor": "motorcycle",
    "bike": "bicycle",
    "sofa": "couch",
    "tvmonitor": "tv",
    "diningtable": "dining table",
    "pottedplant": "potted plant",
}
"""COCO's name for a class of KITTI, BDD100K or Pascal VOC."""


def class_order(head: Head, names: Sequence[str]) -> np.ndarray:
    """int[the head's class]: its label among `names`, or -1 for one that is not labelled."""
    if head.names is None:
        return np.where(np.arange(head.classes) < len(names), np.arange(head.classes), -1)
    labels = {plain_name(name): label for label, name in enumerate(names)}
    own = list(map(plain_name, head.names))
    # A synonym serves only where neither side has the other's own name.
    others = {SYNONYMS.get(name, name): label for name, label in labels.items() if name not in own}
    return np.array([labels.get(name, others.get(SYNONYMS.get(name, name), -1)) for name in own])


def merged(names: Sequence[str]) -> np.ndarray:
    """int[label]: the label that it counts as. A class that is named twice is the last of them."""
    last = {plain_name(name): label for label, name in enumerate(names)}
    return np.array([last[plain_name(name)] for name in names], int)


def common_names(heads: Mapping[str, Head], among: Sequence[str] = ()) -> tuple[str, ...]:
    """The classes that every member has, `among` these or among the first member's."""
    if not heads:
        return ()
    first = next(iter(heads.values()))
    names = among or first.names or tuple(map(str, range(first.classes)))
    orders = [class_order(head, names) for head in heads.values()]
    return tuple(name for label, name in enumerate(names) if all(label in own for own in orders))


def judged_classes(
    found: Annotations, path: Path, class_map: Path | None, heads: Mapping[str, Head]
) -> Annotations:
    """Only the classes that `class_map` lists. Without it, all but optional ones a member lacks."""
    names, rows, notes = found.names, found.rows.copy(), list(found.notes)
    rows["label"] = merged(names)[rows["label"]]
    held = np.unique(found.rows["label"])
    if len(np.unique(rows["label"])) < len(held):
        twice = names[held[merged(names)[held] != held][0]]
        notes.append(f"{path} names the class {twice} twice, and the two count as one.")
    if class_map:
        wanted = set(map(plain_name, read_names(class_map)))
        if stray := wanted - set(map(plain_name, names)):
            raise UserError(
                f"{class_map} lists {min(stray)!r}, which is no class of {path}. For labels that "
                "name their classes, --class-map lists those of them that are to be judged."
            )
    else:
        named = {member: head for member, head in heads.items() if head.names}
        wanted = set(map(plain_name, {*names} - (found.optional - {*common_names(named, names)})))
    kept = np.array([plain_name(name) in wanted for name in names], bool)
    judged = kept[rows["label"]]
    if left_out := [names[i] for i in np.unique(rows["label"][~judged & (rows["crowd"] == 0)])]:
        notes.append(f"These classes of {path} are not judged: {first_few(left_out, 20)}.")
    rows["label"] = (np.cumsum(kept) - 1)[rows["label"]]
    return replace(
        found,
        holders=list(compress(found.holders, judged)),
        rows=rows[judged],
        names=tuple(compress(names, kept)),
        category_ids=found.category_ids[kept],
        notes=notes,
    )


def shared_names(heads: Mapping[str, Head]) -> tuple[str, ...] | None:
    """What numbered labels are taken to mean, where all members have their classes in one order."""
    orders = {h.names or tuple(map(str, range(h.classes))) for h in heads.values()}
    return orders.pop() if len(orders) == 1 else None


def check_classes(heads: Mapping[str, Head], truth: Truth) -> None:
    """A class that a member cannot give would count as missed, in every precision alike."""
    for member, head in heads.items():
        fix = f"Export it with --class-names {member}=FILE, spelled as in the labels."
        if head.names is None and head.classes != len(truth.names):
            raise UserError(
                f"{member} has {head.classes:,} classes without names, and the labels have "
                f"{len(truth.names):,}. {fix}"
            )
        absent = np.setdiff1d(truth.counted[0]["label"], class_order(head, truth.names))
        if not len(absent):
            continue
        name = truth.names[absent[0]]
        if name.isdecimal():
            raise UserError(
                f"The labels' classes are only numbers, and those of {member} have names. Give "
                "the labels' names, in their order, as --class-map."
            )
        raise UserError(
            f"{len(absent):,} of the labelled classes, such as {name!r}, are not among those "
            f"of {member}. {fix} If it truly lacks them, take them out of the labels, or list "
            "the classes to judge as --class-map, which labels in YOLO's format do not allow."
        )
