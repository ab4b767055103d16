"""Spare the members that a variant has in common with one that is stored.

A member or an ensemble that ran just so in a stored unit keeps its scores. An ensemble that has
changed needs the outputs of all its members, and takes those that the unit still holds.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ensdiv.conditions import Condition
from ensdiv.errors import UserError
from ensdiv.records import Records, Run, RunInfo, ensemble_name
from ensdiv.runners import ModelId
from ensdiv.sweep.setup import Sweep


class Place(NamedTuple):
    """Where a subject's scores are stored."""

    is_earlier: bool
    """Whether the variant is one of `Sweep.earlier`, and not of `Sweep.run`."""
    variant: str
    row: int


@dataclass(frozen=True)
class Reuse:
    """What one shard in one condition takes from stored units."""

    places: Mapping[str, Mapping[str, Place]]
    """By the variant to be written, and then by subject."""
    starts: Mapping[ModelId, int]
    """The models that must still run, each with the first image that it is needed for."""

    def holds(self, sweep: Sweep, model: ModelId) -> bool:
        """Whether the model's own scores are stored."""
        return any(model[0] in self.places[v] and model in sweep.models([v]) for v in self.places)


def with_stored_variants(run: Run) -> Run | None:
    """The run with the variants that its folder holds, before `save` replaces their description.

    All else is the new run's, so a unit counts as done only if it is of the same pixels and labels.
    """
    try:
        stored = Run.open(run.folder).info
    except UserError:
        return None
    fields = ("members", "ensembles", "variants", "combiners", "plain_reference")
    return replace(run, info=replace(run.info, **{name: getattr(stored, name) for name in fields}))


class Finder:
    """Finds the stored units that have a subject in common with those that a sweep lacks."""

    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep
        alike: dict[Hashable, list[Place]] = defaultdict(list)
        for is_earlier, run in ((False, sweep.run), (True, sweep.earlier)):
            for variant in run.info.variants if run else ():
                for row, identity in enumerate(_identities(_run(sweep, is_earlier), variant)):
                    alike[identity].append(Place(is_earlier, variant, row))
        self._candidates = {
            variant: [alike[identity] for identity in _identities(sweep.run, variant)]
            for variant in sweep.run.info.variants
        }

    def __call__(
        self, lacking: Collection[str], condition: Condition, shard: int, stamp: str
    ) -> Reuse | None:
        sweep, run = self._sweep, self._sweep.run

        @cache
        def is_stored(is_earlier: bool, variant: str) -> bool:
            if not is_earlier:
                return variant not in lacking
            return _run(sweep, is_earlier).is_done(variant, condition, shard, stamp)

        places: dict[str, dict[str, Place]] = {variant: {} for variant in lacking}
        for variant in lacking:
            for subject, candidates in zip(
                run.info.subjects, self._candidates[variant], strict=True
            ):
                stored = (p for p in candidates if is_stored(p.is_earlier, p.variant))
                if place := next(stored, None):
                    places[variant][subject] = place
        if not any(places.values()):
            return None
        size = run.shards[shard].stop - run.shards[shard].start
        held = size if sweep.task.scores.stored_outputs else run.kept(shard)
        starts = {
            model: held if model[0] in found else 0
            for variant, found in places.items()
            for model in sweep.models([variant])
            if model[0] in to_score(run.info_of(variant), found).members
        }
        return Reuse(places, {model: start for model, start in starts.items() if start < size})


def to_score(info: RunInfo, stored: Collection[str]) -> RunInfo:
    """`info` with only the subjects that are not stored, and the members of those."""
    ensembles = tuple(e for e in info.ensembles if ensemble_name(e) not in stored)
    members = {
        name: member
        for name, member in info.members.items()
        if name not in stored or any(name in ensemble for ensemble in ensembles)
    }
    return replace(info, members=members, ensembles=ensembles)


class Stored:
    """What a `Reuse` points to. It is read at once, as the step may then replace those units."""

    def __init__(self, sweep: Sweep, reuse: Reuse, condition: Condition, shard: int) -> None:
        self._sweep, self._places = sweep, reuse.places
        self._records: dict[tuple[bool, str], Records] = {}
        self._outputs: dict[tuple[bool, str], Any] = {}
        around = np.array([sweep.run.shards[shard].start])
        stored_outputs = sweep.task.scores.stored_outputs
        for unit in {place[:2] for found in reuse.places.values() for place in found.values()}:
            run, variant = _run(sweep, unit[0]), unit[1]
            records = run.records(variant, condition, around)
            logits = run.logits(variant, condition, around) if run.kept(shard) else None
            if records is None or (run.kept(shard) and logits is None):
                raise UserError(f"Files of {variant} in {run.folder} are gone. Repeat the sweep.")
            self._records[unit] = records
            if stored_outputs:
                self._outputs[unit] = stored_outputs(records.scores)
            elif logits:
                self._outputs[unit] = logits.values

    @property
    def checksum(self) -> np.ndarray:
        return next(iter(self._records.values())).checksum

    def outputs(self, computed: Mapping[ModelId, np.ndarray]) -> dict[ModelId, np.ndarray]:
        """Each model's stored outputs, followed by those that were computed."""
        outputs = dict(computed)
        for variant, found in self._places.items():
            for model in self._sweep.models([variant]):
                place = found.get(model[0])
                if place and place[:2] in self._outputs:
                    first = self._outputs[place[:2]][place.row]
                    rest = [computed[model][len(first) :]] if model in computed else []
                    outputs[model] = np.concatenate([first, *rest])
        return outputs

    def scores(self, variant: str, new_subjects: tuple[str, ...], new: Any) -> Any:
        """All of a variant's scores: the stored ones, and the `new` ones of the other subjects."""
        run, rows = self._sweep.run, []
        for subject in run.info.subjects:
            if place := self._places[variant].get(subject):
                scores, row = self._records[place[:2]].scores, place.row
            else:
                scores, row = new, new_subjects.index(subject)
            rows.append([column[row] for column in vars(scores).values()])
        return run.kind(*map(np.stack, zip(*rows, strict=True)))


def _run(sweep: Sweep, is_earlier: bool) -> Run:
    return sweep.earlier if is_earlier and sweep.earlier else sweep.run


def _identities(run: Run, variant: str) -> Iterator[Hashable]:
    """For each subject, all that decides its scores on given pixels: back end and device too."""
    info, ran = run.info_of(variant), run.info.variants[variant]
    members = {name: (name, member.weights, ran[name]) for name, member in info.members.items()}
    yield from members.values()
    for ensemble, combiner in zip(info.ensembles, info.group_combiners, strict=True):
        yield tuple(members[name] for name in ensemble), repr(combiner.terms(ensemble))
