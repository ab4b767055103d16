"""Reduce logits to the four numbers an image that the metrics need."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pyarrow as pa

from ensdiv.native.library import call
from ensdiv.records.combiner import PLAIN_MEAN, Combiner

_SOFTMAX, _ENSEMBLE, _TERM = "u8,f8,u8,f8,i8", "i8,i8,i8,f8", "i8,f8"
"""The structures of scores.cpp."""


@dataclass(frozen=True)
class Scores:
    """Arrays of [subject, image]."""

    rank: np.ndarray
    """int32: how many classes beat the label, so 0 is right. A tie goes to the lower index."""
    log_p: np.ndarray
    """float32: the label's log-probability."""
    top: np.ndarray
    """int32: the predicted class."""
    p_top: np.ndarray
    """float32: the predicted class's probability."""

    @classmethod
    def from_table(cls, table: np.ndarray) -> "Scores":
        """Copy out of what `score_table` returned."""
        rank, log_p, top, p_top = table.swapaxes(0, 1)
        return cls(rank.astype("i4"), log_p.astype("f4"), top.astype("i4"), p_top.astype("f4"))

    @classmethod
    def from_columns(cls, table: pa.Table, subjects: int) -> "Scores":
        return cls(*(table[column.name].to_numpy().reshape(subjects, -1) for column in fields(cls)))

    def columns(self) -> dict[str, Any]:
        return {name: values.reshape(-1) for name, values in vars(self).items()}

    def broken(self) -> np.ndarray:
        """bool[subject, image]: where a logit was not finite."""
        return np.isnan(self.log_p)


def score(
    logits: np.ndarray,
    labels: np.ndarray,
    groups: Sequence[Sequence[int]],
    combiners: Sequence[Combiner] = (),
    names: Sequence[str] = (),
) -> Scores:
    """Score float[M, N, C] logits: each member, then each group of members as an ensemble."""
    return Scores.from_table(score_table(logits, labels, groups, combiners, names))


def score_table(
    logits: Sequence[np.ndarray] | np.ndarray,
    labels: np.ndarray,
    groups: Sequence[Sequence[int]],
    combiners: Sequence[Combiner] = (),
    names: Sequence[str] = (),
) -> np.ndarray:
    """`score` as one float64[subject, 4, image] array, in one call that releases the GIL.

    Unless all are plain means, `combiners` has one for each group, and `names` one for each member.
    `log_p` is NaN where any of an image's logits is not finite.
    """
    members = [np.ascontiguousarray(member, np.float32) for member in logits]
    labels, (images, classes) = np.ascontiguousarray(labels, np.int64), members[0].shape
    if any(member.shape != (len(labels), classes) for member in members):
        raise ValueError("Each member needs logits of [image, class], with a label for each image.")
    if images and not 0 <= labels.min() <= labels.max() < classes:
        raise ValueError(f"The labels must lie from 0 to {classes - 1}.")

    # A member's softmax at one temperature is computed once, for all ensembles that have it.
    places = {(member, 1.0): member for member in range(len(members))}
    ensembles, terms = [], list[tuple[int, float]]()
    names = names or [""] * len(members)
    for group, combiner in zip(groups, combiners or [PLAIN_MEAN] * len(groups), strict=True):
        named = [names[member] for member in group]
        keys = zip(group, combiner.temperatures_of(named), strict=True)
        own = [places.setdefault(key, len(places)) for key in keys]
        first = -1 if combiner.first is None else own[named.index(combiner.first)]
        ensembles.append((len(terms), len(terms) + len(own), first, combiner.threshold or 0))
        terms += zip(own, combiner.shares_of(named), strict=True)
    scratch = np.empty((len(places) + 1, classes))
    softmaxes = [
        (members[member].ctypes.data, temperature, scratch[place].ctypes.data, 0, 0)
        for (member, temperature), place in places.items()
    ]
    table = np.empty((len(members) + len(groups), 4, images))
    call(
        "score_logits",
        *(np.array(softmaxes, _SOFTMAX), len(softmaxes), len(members)),
        *(np.array(ensembles, _ENSEMBLE), len(ensembles), np.array(terms, _TERM)),
        *(labels, images, classes, scratch[-1], table),
    )
    return table
