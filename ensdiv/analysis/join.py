"""Join runs by image, and settle which variant is judged against which."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from math import prod
from pathlib import Path

import numpy as np

from ensdiv.analysis.compatible import (
    common_corruptions,
    common_images,
    own_corruptions,
    require_same_combiners,
    require_same_inputs,
    require_same_weights,
)
from ensdiv.analysis.grouping import find_groups
from ensdiv.analysis.variant import StoredVariant, Variant
from ensdiv.conditions import CLEAN, Condition, in_order, parse_conditions
from ensdiv.errors import UserError
from ensdiv.formats.repair import Repair, merged
from ensdiv.metrics.groups import Groups
from ensdiv.records import Corruptions, Images, Run
from ensdiv.records.info import FP32, TF32, UNKNOWN, OwnCorruption
from ensdiv.tasks import Task, task_of


@dataclass(frozen=True)
class Joined:
    runs: tuple[Run, ...]
    images: Images
    conditions: tuple[Condition, ...]
    """The conditions that every variant should have, clean first."""
    variants: dict[str, Variant]
    """The variants by name, references first."""
    references: dict[str, str]
    """The reference of each variant that is judged."""
    unjudged: tuple[str, ...] = ()
    """Variants of the reference run that the user may take to be covered, and that are not."""
    release: Run | None = None
    """The earlier run that holds references. It is the last of `runs`."""
    repeats: tuple[str, ...] = ()
    """Second names, as in `int8@v2`, for variants that have a reference in their own run too."""

    @cached_property
    def families(self) -> dict[str, str]:
        """Every member, with the family that the first run to know one gives it."""
        families: dict[str, str] = {}
        for run in self.runs:
            for name, member in run.info.members.items():
                if families.get(name, UNKNOWN) == UNKNOWN:
                    families[name] = member.family
        return families

    @cached_property
    def groups(self) -> Groups:
        return find_groups(self.images, self.variants.values())

    @cached_property
    def slices(self) -> dict[str, np.ndarray]:
        """Each slice's images as bool[image], by a name such as `weather=rain`."""
        columns: dict[str, np.ndarray] = {}
        for run in self.runs:
            rows = {id: row for row, id in enumerate(run.images.ids)} if run.images.slices else {}
            for column, values in run.images.slices.items():
                own = np.array([values[rows[id]] for id in self.images.ids])
                for row in np.flatnonzero(columns.setdefault(column, own) != own)[:1]:
                    raise UserError(
                        f"The slices differ: {self.images.ids[row]} has {column}={own[row]} in "
                        f"{run.folder}, and {columns[column][row]} in another run. Make the runs "
                        "from one label file."
                    )
        return {f"{name}={v}": of == v for name, of in columns.items() for v in np.unique(of)}

    @property
    def task(self) -> Task:
        return task_of(self.runs[0].info)

    @property
    def corruptions(self) -> Corruptions:
        return common_corruptions(self.runs, self.conditions)

    @property
    def own_corruptions(self) -> dict[str, OwnCorruption]:
        return own_corruptions(self.runs, self.conditions)

    @property
    def model_labelled(self) -> bool:
        return self.runs[0].info.model_labelled

    @property
    def skipped(self) -> list[str]:
        return list(dict.fromkeys(id for run in self.runs for id in run.info.skipped))

    @property
    def looks(self) -> int:
        """How many sample sizes a sweep could have stopped at. It is 1 without early stopping."""
        infos = (run.info for run in self.runs)
        orders = {(info.image_list, info.stopping.looks) for info in infos if info.stopping}
        return prod(len(looks) for _, looks in orders)

    @cached_property
    def repairs(self) -> tuple[Repair, ...]:
        """Those that were tried on the judged runs."""
        return reduce(merged, (r.info.repairs for r in self.runs if r is not self.release), ())

    def is_released(self, name: str) -> bool:
        return self.variants[name].sources[0].run is self.release

    def is_shipped(self, name: str) -> bool:
        return self.variants[name].sources[0].run.info.of_shipment

    def is_retrained(self, name: str, members: Iterable[str]) -> bool:
        """Whether its reference is an earlier release, not known to have the same weights."""
        if not (self.release and self.is_released(self.references[name])):
            return False
        now, before = self.variants[name].sources[0].run.info.members, self.release.info.members
        return any(
            m in now
            and m in before
            and not (now[m].weights and now[m].weights == before[m].weights)
            for m in members
        )

    def is_from_photos(self, condition: Condition) -> bool:
        """Whether its records carry the clean photos' checksums."""
        infos = (run.info for run in self.runs if condition in run.info.conditions)
        return condition == CLEAN or any(i.made(condition).origin == "generated" for i in infos)

    def paired_images(self, name: str) -> dict[Condition, np.ndarray]:
        """For each condition, the images that a variant and its reference, if any, both have."""
        own = self.variants[name].finished
        other = self.variants[self.references.get(name, name)].finished
        both = {c: own[c] & other[c] for c in self.conditions if c in own and c in other}
        return {condition: images for condition, images in both.items() if images.any()}


def join(
    folders: Sequence[Path | Run],
    reference: str | Path | None = None,
    conditions: str | Iterable[str | Condition] | None = None,
    shared_images: bool = False,
) -> Joined:
    """Join runs. `reference` is a variant, an earlier run's folder, or `variant@folder`."""
    opened = (run if isinstance(run, Run) else Run.open(run) for run in folders)
    runs = list({(run.folder.resolve(), *run.info.variants): run for run in opened}.values())
    if not runs:
        raise UserError("No run was given. Name the --out folder of a sweep.")
    chosen, release = _parse_reference(reference, runs)
    listed = release and any(run.folder.samefile(release.folder) for run in runs)
    if release:
        runs = [run for run in runs if not run.folder.samefile(release.folder)]
        if not runs:
            raise UserError(
                f"{release.folder} is its own reference. Name a variant or another run."
            )
    everything = [*runs, release] if release else runs

    stored = [condition for run in everything for condition in run.info.conditions]
    ordered = in_order(stored if conditions is None else parse_conditions(conditions, stored))
    require_same_weights(runs)
    require_same_combiners(runs)
    require_same_inputs(everything, ordered)
    images = common_images(everything, shared_images)

    variants: dict[str, Variant] = {}
    for run in sorted(runs, key=lambda run: run.info.of_shipment):
        for source in _sources(run, images):
            _admit(variants, source, len(images))
    unjudged: tuple[str, ...] = ()
    repeats: list[str] = []
    audited = FP32 not in variants and any(run.info.audited for run in runs)
    base = chosen if chosen and not release else TF32 if audited else FP32
    references = {name: base for name in variants if name != base and base in variants}
    if release:
        earlier = _admit_release(variants, _sources(release, images), chosen, len(images))
        for name, against in earlier.items():
            if name in references:  # Each name has one reference.
                variant = variants[name]
                name = _qualified(variant.sources[0], variants)
                variants[name] = replace(variant, name=name)
                repeats.append(name)
            references[name] = against
        used = {variants[name].sources[0].stored_as for name in earlier.values()}
        used.add(release.info.reference)
        if listed or not chosen:
            unjudged = tuple(
                f"{v} of {release.folder}" for v in release.info.variants if v not in used
            )
    elif chosen and chosen not in variants:
        raise UserError(
            f"The reference {chosen!r} is neither a run's folder nor a variant. "
            f"The variants are: {', '.join(variants)}."
        )

    if not any(c in variant.finished for variant in variants.values() for c in ordered):
        raise UserError(
            f"{runs[0].folder} has no results{' in these conditions' if conditions else ''}. "
            "Repeat its sweep: it does only what is missing."
        )
    variants = dict(sorted(variants.items(), key=lambda item: item[0] in references))
    return Joined(
        tuple(everything), images, ordered, variants, references, unjudged, release, tuple(repeats)
    )


def _parse_reference(
    reference: str | Path | None, runs: Sequence[Run]
) -> tuple[str | None, Run | None]:
    if reference is None:
        return None, None
    if isinstance(reference, Path):
        return None, Run.open(reference)
    if any(reference in run.info.variants for run in runs):
        return reference, None
    if reference and Path(reference).is_dir():
        return None, Run.open(reference)
    variant, _, folder = reference.partition("@")
    if folder and Path(folder).is_dir():
        return variant, Run.open(folder)
    if not reference:
        raise UserError("The reference is empty. Name a variant or a run, or leave it out.")
    return reference, None


def _sources(run: Run, images: Images) -> list[StoredVariant]:
    place = {id: index for index, id in enumerate(images.ids)}
    places = np.array([place.get(id, -1) for id in run.images.ids])
    return [StoredVariant(run, name, places) for name in run.info.variants]


def _admit(variants: dict[str, Variant], source: StoredVariant, size: int) -> None:
    """Add `source` to the variant that it continues, or else under a name of its own."""
    for name, variant in variants.items():
        if all(_continues(source, earlier) for earlier in variant.sources):
            variants[name] = replace(variant, sources=(*variant.sources, source))
            return
    # Beside a run of members, a shipment is judged, and one in FP32 is not their reference.
    has_members = not all(v.sources[0].run.info.of_shipment for v in variants.values())
    is_taken = source.stored_as in variants or (source.run.info.of_shipment and has_members)
    name = _qualified(source, variants) if is_taken else source.stored_as
    variants[name] = Variant(name, (source,), size)


def _continues(source: StoredVariant, earlier: StoredVariant) -> bool:
    if source.stored_as != earlier.stored_as:
        return False
    if set(source.roster.subjects) != set(earlier.roster.subjects):
        return False
    # An import's artefact is its files, so imports of different conditions never share one.
    imported = all(e.device == UNKNOWN for s in (source, earlier) for e in s.executions.values())
    apart = set(source.run.info.conditions).isdisjoint(earlier.run.info.conditions)
    return source.executions == earlier.executions or (imported and apart)


def _admit_release(
    variants: dict[str, Variant], sources: Sequence[StoredVariant], chosen: str | None, size: int
) -> dict[str, str]:
    """Give each variant the `chosen` one of an earlier run, or its namesake or reference."""
    available = {source.stored_as: source for source in sources}
    names = {stored: _qualified(source, variants) for stored, source in available.items()}
    references = {}
    for name, variant in list(variants.items()):
        namesake = variant.sources[0].stored_as
        stored = chosen or (namesake if namesake in available else sources[0].run.info.reference)
        if stored not in available:
            raise UserError(
                f"{sources[0].run.folder} has no variant {chosen or namesake!r} to judge {name} "
                f"against. Choose one of {', '.join(available)}, as in --reference "
                f"{sources[0].stored_as}@{sources[0].run.folder}."
            )
        references[name] = names[stored]
        variants.setdefault(names[stored], Variant(names[stored], (available[stored],), size))
    return references


def _qualified(source: StoredVariant, taken: dict[str, Variant]) -> str:
    """`int8@orin` for the int8 of runs/orin."""
    folder = source.run.folder.resolve()
    name = f"{source.stored_as}@{folder.name}"
    if name in taken:
        name = f"{source.stored_as}@{folder}"
    return f"{name}/" if name in taken else name
