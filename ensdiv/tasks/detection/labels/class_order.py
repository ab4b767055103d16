"""Which of the labels' classes each of a detector's scores is for."""

from collections.abc import Mapping, Sequence

import numpy as np

from ensdiv.data.text import plain_name
from ensdiv.errors import UserError
from ensdiv.formats.head import Head
from ensdiv.records.boxes import Truth


def class_order(head: Head, names: Sequence[str]) -> np.ndarray:
    """int[the head's class]: its label among `names`, or -1 for one that is not labelled."""
    if head.names is None:
        return np.where(np.arange(head.classes) < len(names), np.arange(head.classes), -1)
    labels = {plain_name(name): label for label, name in enumerate(names)}
    return np.array([labels.get(plain_name(name), -1) for name in head.names])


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
            f"of {member}. {fix} If it truly lacks them, take them out of the labels."
        )
