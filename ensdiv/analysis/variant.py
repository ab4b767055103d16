"""One variant's results, gathered from one or more runs into one order of images."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ensdiv.conditions import Condition
from ensdiv.metrics.figures import Roster
from ensdiv.records import Execution, Logits, Records, Run


@dataclass(frozen=True)
class StoredVariant:
    """A variant as one run stores it."""

    run: Run
    stored_as: str
    places: np.ndarray
    """int[run's image]: where each image stands among the compared ones, or -1."""

    @cached_property
    def roster(self) -> Roster:
        info = self.run.info_of(self.stored_as)
        return Roster(tuple(info.members), info.ensembles, info.combiners)

    @property
    def executions(self) -> dict[str, Execution]:
        return self.run.info.variants[self.stored_as]

    def stop(self, condition: Condition) -> int:
        """How many of the run's images, from its first, a condition is meant to have."""
        stopping = self.run.info.stopping
        stops = stopping.stops if stopping and stopping.stops else {}
        return stops.get(str(condition), len(self.places))


@dataclass(frozen=True)
class Variant:
    """One variant across runs. Its sets of images are bool[image] masks over the compared ones."""

    name: str
    sources: tuple[StoredVariant, ...]
    """The runs that store it, all with the same subjects. Where they overlap, the first counts."""
    size: int
    """How many images are compared."""

    @property
    def roster(self) -> Roster:
        return self.sources[0].roster

    @property
    def executions(self) -> dict[str, Execution]:
        return self.sources[0].executions

    def is_simulated(self, members: Sequence[str]) -> bool:
        return any(ran.simulated for name, ran in self.executions.items() if name in members)

    @cached_property
    def finished(self) -> dict[Condition, np.ndarray]:
        """The images that have records, for each condition that has any."""
        return self._masks(lambda source, c: source.run.finished(source.stored_as, c))

    @cached_property
    def planned(self) -> dict[Condition, np.ndarray]:
        """The images that should have records: all, unless a sweep stopped once it had decided."""
        return self._masks(lambda source, _: np.arange(len(source.places)))

    def _masks(
        self, rows_of: Callable[[StoredVariant, Condition], np.ndarray]
    ) -> dict[Condition, np.ndarray]:
        masks: dict[Condition, np.ndarray] = {}
        for source in self.sources:
            for condition in source.run.info.conditions:
                rows = rows_of(source, condition)
                places = source.places[rows[rows < source.stop(condition)]]
                mask = masks.setdefault(condition, np.zeros(self.size, bool))
                mask[places[places >= 0]] = True
        return {condition: mask for condition, mask in masks.items() if mask.any()}

    @cached_property
    def kept(self) -> np.ndarray:
        """The images whose full logits every source keeps."""
        masks = (s.places[: s.run.info.keep_logits] for s in self.sources)
        return np.all([np.isin(np.arange(self.size), places) for places in masks], axis=0)

    def records(self, condition: Condition, subjects: tuple[str, ...] = ()) -> Iterator[Records]:
        """Each source's records, of these `subjects` or all, with `image` among the compared."""
        for source in self.sources:
            if stored := source.run.records(source.stored_as, condition):
                places = source.places[stored.image]
                rows = _rows(source.roster.subjects, subjects or self.roster.subjects)
                columns = [column[rows] for column in vars(stored.scores).values()]
                yield Records(places, stored.checksum, source.run.kind(*columns))

    def logits(self, condition: Condition, images: np.ndarray) -> np.ndarray | None:
        """float32[member, image, class], or None unless all of these images have them."""
        parts = []
        for source in self.sources:
            wanted = np.flatnonzero((source.places >= 0) & images[source.places])
            if stored := source.run.logits(source.stored_as, condition, wanted):
                rows = _rows(source.roster.members, self.roster.members)
                parts.append(Logits(source.places[stored.image], stored.values[rows]))
        places = [part.image for part in parts]
        if not parts or not np.isin(np.flatnonzero(images), np.hstack(places)).all():
            return None
        return _gather([part.values for part in parts], _columns(places, images))


def scores_of(parts: Sequence[Records], images: np.ndarray) -> Any:
    """The scores of these images, in the compared order, from parts that hold them all."""
    columns = _columns([part.image for part in parts], images)
    arrays = zip(*(vars(part.scores).values() for part in parts), strict=True)
    return type(parts[0].scores)(*(_gather(pieces, columns) for pieces in arrays))


def _rows(stored: tuple[str, ...], wanted: tuple[str, ...]) -> slice | list[int]:
    return slice(None) if stored == wanted else [stored.index(name) for name in wanted]


def _columns(places: Sequence[np.ndarray], images: np.ndarray) -> np.ndarray | None:
    """Where each image first occurs in the joined parts. None if they are already just so."""
    stored, wanted = np.concatenate(places), np.flatnonzero(images)
    if np.array_equal(stored, wanted):
        return None
    distinct, first = np.unique(stored, return_index=True)
    return first[np.searchsorted(distinct, wanted)]


def _gather(pieces: Sequence[np.ndarray], columns: np.ndarray | None) -> np.ndarray:
    joined = np.concatenate(pieces, axis=1) if len(pieces) > 1 else pieces[0]
    return joined if columns is None else joined.take(columns, axis=1)
