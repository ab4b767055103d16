"""Map labels to the indices of a head's outputs. An ambiguous label is an error."""

import re
from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from types import MappingProxyType

from ensdiv.data.photos import as_folder
from ensdiv.data.text import WNID
from ensdiv.errors import UserError

IMAGENET = 1000
_CLASS_MAP = "give --class-map, a file that lists all the head's classes in order"

Places = Mapping[str, str]
"""The line of a label file where each label first appears, the commonest label first."""
NOWHERE: Places = MappingProxyType({})


def by_name(
    labels: Collection[str], classes: int, names: Sequence[str] | None, where: Places = NOWHERE
) -> dict[str, tuple[str, int]]:
    """Each label's spelling and index: by the head's `names`, or in sorted order."""
    ordered = sorted(labels)
    wnids = all(WNID.fullmatch(label) for label in ordered)
    if names is None and len(where) > classes:
        *usual, rarest = where
        raise UserError(
            f"The members have {classes:,} classes, but the labels name {len(where):,}. "
            f"{where[rarest]} has the rarest, {rarest!r}.{_nearest(rarest, usual)} Correct it, or "
            f"{_CLASS_MAP}."
        )
    if len(ordered) != classes and (names is None or (wnids and classes > IMAGENET)):
        raise UserError(
            f"The members have {classes:,} classes, but the photos are in {len(ordered):,}. "
            f"{_about_head(classes)}, or {_CLASS_MAP}."
        )
    if names is not None:
        return look_up(ordered, [(name, i) for i, name in enumerate(names)], "the members'", where)
    if ordered != sorted(ordered, key=_natural):
        raise UserError(
            "torchvision and timm sort these class names differently, so their labels are "
            f"ambiguous. Put each class's zero-padded index first, as in 02_car, or {_CLASS_MAP}."
        )
    return {name: (name, i) for i, name in enumerate(ordered)}


def look_up(
    labels: Collection[str], known: Sequence[tuple[str, int]], whose: str, where: Places = NOWHERE
) -> dict[str, tuple[str, int]]:
    """Each label's entry in `known`, in any letter case."""
    entries: dict[str, list[tuple[str, int]]] = {}
    for name, index in known:
        entries.setdefault(as_folder(name).lower(), []).append((as_folder(name), index))
    found = {}
    for label in sorted(labels):
        alike = entries.get(as_folder(label).lower(), [])
        alike = [entry for entry in alike if entry[0] == label] or alike
        if not alike:
            cause = (
                f"is not one of {whose} {len({index for _, index in known}):,} classes, such as "
                f"{known[0][0]}.{_nearest(label, [name for name, _ in known])}"
            )
            raise UserError(
                f"{where[label]} has the class {label!r}, which {cause} Correct it, or "
                f"{_CLASS_MAP}."
                if label in where
                else f"The class {label!r} {cause} Give the folder that directly holds the class "
                f"folders, correct the name, or {_CLASS_MAP}."
            )
        if len(alike) > 1:
            raise UserError(
                f"{label!r} names both class {alike[0][1]} and class {alike[1][1]}. Give "
                "--class-map, with a name of its own for each."
            )
        found[label] = alike[0]
    return found


def check_numbers(
    numbers: Collection[int], classes: int, vouched: bool, where: object
) -> list[str]:
    """Refuse numbers that cannot be this head's indices, and warn of those that may not be.

    `vouched` says that the head's classes are known by name, so that a subset of them will do.
    """
    low, high = min(numbers), max(numbers)
    span = f"The labels in {where} run from {low} to {high}"
    if low >= 1 and high == classes:
        raise UserError(
            f"{span}, but the members' classes count from 0. Subtract 1, unless they are the "
            "ILSVRC2012_IDs of ImageNet's devkit, whose order differs too: then use wnids."
        )
    if low < 0 or high >= classes:
        raise UserError(
            f"{span}, but the members have {classes:,} classes, from 0. Check that these labels "
            "are for these members."
        )
    if len(numbers) == classes:
        return []
    if not vouched:
        raise UserError(
            f"The members have {classes:,} classes, but {where} has {len(numbers):,}, from {low} "
            f"to {high}. {_about_head(classes)}, or {_CLASS_MAP}."
        )
    if high - low + 1 == len(numbers) and low <= 1:
        return [
            f"{span} without a gap, and were taken as indices of the members' {classes:,} classes. "
            "If they count only a subset's classes, or from 1, every accuracy is wrong: use names."
        ]
    return []


def check_imagenet_order(classes: Mapping[str, str], where: object) -> None:
    """Refuse labels in the ImageNet devkit's class order. `classes` has each file's wnid."""
    first, wnid = "ILSVRC2012_val_00000001", "n01751748"
    for name, found in classes.items():
        if first in name and WNID.fullmatch(found) and found != wnid:
            raise UserError(
                f"{where} makes {first} a {found}, but it shows a {wnid}, class 65. The numbers "
                "are in another order, such as that of the devkit's ILSVRC2012_IDs. Use wnids, as "
                "in LOC_val_solution.csv."
            )


def _nearest(label: str, names: Sequence[str]) -> str:
    close = [] if WNID.fullmatch(label) else get_close_matches(label.lower(), names, n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def _about_head(classes: int) -> str:
    if classes == IMAGENET + 1:
        return "Such a head has a background class, often the first. Use an ImageNet-1k head"
    if classes > 10 * IMAGENET:
        return "Such a head is ImageNet-21k's. Use weights that were fine-tuned on ImageNet-1k"
    return "Give photos of each class"


def _natural(name: str) -> list[int | str]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name.lower())]
