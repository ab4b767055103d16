"""What a comparison judges, what it lacks, and what it leaves unsaid."""

from collections.abc import Collection, Iterator
from itertools import combinations

from ensdiv.analysis.class_names import class_names
from ensdiv.analysis.compatible import different_combiners
from ensdiv.analysis.join import FP32, Joined
from ensdiv.analysis.validation import Doubt
from ensdiv.conditions import CLEAN, spell
from ensdiv.console import first_few
from ensdiv.formats.repair import ancestors, number_of
from ensdiv.metrics.averages import MEAN_CORRUPTED
from ensdiv.metrics.table import Key, Table
from ensdiv.records import Images, ensemble_name
from ensdiv.records.info import CALIBRATED_ON, TF32, UNKNOWN
from ensdiv.verdict import Case

MOST_NAMED = 10
"""The most photos, classes or slices that one sentence names."""

LARGE_DRIFTS = {
    "flip_rate": (
        0.1,
        "{2:.0%} of the answers of {0} changed. --flip-percent sets a limit on that.",
    ),
    "ece": (
        0.05,
        "the calibration error of {0} went from {1:.2f} to {2:.2f}, so thresholds on its "
        "probabilities may no longer hold. --calibration-points sets a limit on that.",
    ),
    "confidence": (0.05, "the mean top probability of {0} went from {1:.2f} to {2:.2f}."),
}
"""The change from which there is a note, and its text."""


def cases(
    joined: Joined, averaged: Collection[str], doubts: Collection[Doubt] = ()
) -> Iterator[Case]:
    """Every ensemble that a variant or its reference has. `averaged` names those with means."""
    empty = _without_objects(joined)
    missed = {part for run in joined.runs for part in run.info.missed_slices}
    missed |= _unshared_classes(joined)
    wanted = missed | _held_slices(joined) if CLEAN in joined.conditions else missed
    for name, reference in joined.references.items():
        sides = joined.variants[name], joined.variants[reference]
        rosters = [side.roster for side in sides[: 1 if joined.is_shipped(name) else 2]]
        groups = [tuple(sorted(group)) for roster in rosters for group in roster.ensembles]
        alone = [(member,) for roster in rosters for member in roster.members]
        conditions = tuple(joined.paired_images(name))
        gaps = [gap for side in sides for gap in _unfinished(joined, side.name)]
        ruled_out = [d.text for d in doubts if d.headline and d.variant in (None, name)]
        clean = joined.paired_images(name).get(CLEAN, False)
        slices = tuple(part for part, images in joined.slices.items() if (images & clean).any())
        if lacking := sorted(wanted - {*slices}):
            gaps.append(
                f"{name} has no clean image of {first_few(lacking, MOST_NAMED)} to be judged on. "
                "Sweep more images, or leave those rows out of the label file."
            )
        if conditions and name not in averaged:
            gaps.append(f"{name} and {reference} have no image that all their conditions share.")
        for members in dict.fromkeys(groups or alone):
            subject = ensemble_name(members)
            absent = [
                f"{side.name} lacks {_lacking(members, side.roster.members)}."
                for side in sides
                if subject not in side.roster.subjects
            ]
            judged = slices if name in averaged and not absent else ()
            stored_as, ran = sides[0].sources[0].stored_as, sides[0].executions
            graphs = {member: ran[member].graph for member in members if member in ran}
            yield Case(
                name,
                reference,
                members,
                conditions if name in averaged and not absent else (),
                simulated=any(side.is_simulated(members) for side in sides),
                missing=(*ruled_out, *absent, *gaps),
                has_every_condition=conditions == joined.conditions,
                slices=tuple(part for part in judged if part not in empty),
                empty_slices=tuple(part for part in judged if part in empty),
                metrics=joined.task.metrics,
                retrained=joined.is_retrained(name, members),
                repair=number_of(stored_as, graphs, joined.repairs),
                repaired_from=tuple(r.of for r in ancestors(stored_as, joined.repairs)),
            )


def baselines(joined: Joined) -> Iterator[Case]:
    """Each subject of the variants that have no reference, which only floors and ceilings judge."""
    for name, variant in joined.variants.items():
        if name not in joined.references and not joined.is_released(name):
            whole = tuple(joined.paired_images(name)) == joined.conditions
            for members in map(variant.roster.members_of, variant.roster.subjects):
                metrics = joined.task.metrics
                yield Case(
                    name, name, tuple(members), (), has_every_condition=whole, metrics=metrics
                )


def is_unfinished(joined: Joined) -> bool:
    return any(any(_unfinished(joined, name)) for name in joined.variants)


def _without_objects(joined: Joined) -> list[str]:
    """Slices, such as empty roads, that have no AP."""
    holders = joined.images.units()[1]
    return [s for s, images in joined.slices.items() if images.any() and not images[holders].any()]


def _held_slices(joined: Joined) -> set[str]:
    """Every slice of any run, including those that the join left without an image."""
    columns = (column for run in joined.runs for column in run.images.slices.items())
    return {f"{name}={value}" for name, values in columns for value in set(values)}


def _unshared_classes(joined: Joined) -> set[str]:
    """The classes that the join left without an image, such as `class=stop`."""

    def labels(images: Images) -> set[int]:
        return set(images.units()[0].tolist())

    lost = set()
    for images in (run.images for run in joined.runs if len(run.images) > len(joined.images)):
        names = class_names(images)
        lost |= {f"class={names.get(i, i)}" for i in labels(images) - labels(joined.images)}
    return lost


def missing(joined: Joined, judged: Collection[Case]) -> tuple[str, ...]:
    """Everything that should have been measured and was not. Any of it rules out a pass."""
    gaps = [gap for name in joined.variants for gap in _unfinished(joined, name)]
    gaps += [gap for case in judged for gap in case.missing]
    for name, reference in joined.references.items():
        own = joined.variants[name].roster.members
        absent = [m for m in joined.variants[reference].roster.members if m not in own]
        gaps += [f"{name} lacks the member {m}." for m in absent if not joined.is_shipped(name)]
    gaps += [f"The {name} was not judged, nor is it a reference." for name in joined.unjudged]
    return tuple(dict.fromkeys(gaps))


def notes(joined: Joined, judged: Collection[Case], table: Table) -> Iterator[str]:
    """What a reader could wrongly take the verdict to cover."""
    base = joined.runs[0].info.reference
    if not joined.references:
        yield (
            f"Nothing was judged: {base} is the only variant."
            if base in joined.variants
            else f"Nothing was judged: there is no {FP32} variant, and no --reference was named."
        )
    if CLEAN not in joined.conditions:
        yield "Clean accuracy was not judged, nor retention measured: there is no clean condition."
        if joined.slices:
            yield "The slices were only guarded, as their limit is on the clean images."
    if "score_threshold" in joined.task.metrics.table and not any(
        run.info.reference in run.info.variants and CLEAN in run.info.conditions
        for run in joined.runs
    ):
        yield (
            f"There are no clean {base} records to fix the score thresholds on. Unless "
            "--score-threshold gives one, they are of the reference's first condition."
        )
    rosters = {name: variant.roster for name, variant in joined.variants.items()}
    yield from joined.task.metrics.notes(rosters, joined.conditions, table)
    if joined.conditions == (CLEAN,):
        yield "Robustness was not judged: there is no corrupted condition."
    in_ensembles = {m for v in joined.variants.values() for e in v.roster.ensembles for m in e}
    if not in_ensembles:
        yield "Diversity and joint error were not judged: there is no ensemble."
    elif alone := [member for member in joined.families if member not in in_ensembles]:
        yield f"Measured but not judged, being in no ensemble: {', '.join(alone)}."

    for name, reference in joined.references.items():
        own, other = (joined.variants[v].sources[0].stored_as for v in (name, reference))
        # The audit says so of TF32.
        if not {own, other} & {FP32, TF32} and name not in joined.repeats:
            yield f"{name} was not judged against {FP32} here, only against {reference}."
    yield from _large_drifts([case for case in judged if not case.retrained], table)

    without_kl = (
        case.variant
        for case in judged
        for condition in case.conditions
        if not case.retrained
        and Key(case.variant, case.subject, str(condition), "kl") not in table
        and "kl" in joined.task.metrics.table
    )
    if names := dict.fromkeys(without_kl):
        yield f"KL was not measured in full for {', '.join(names)}: logits are not at hand."

    measured = {condition for run in joined.runs for condition in run.info.conditions}
    left_out = measured - set(joined.conditions)
    if left_out:
        yield f"Measured but not judged, being outside --conditions: {spell(left_out)}."
    for name, variant in joined.variants.items():
        count = len(joined.paired_images(name))
        if 0 < count < len(joined.conditions):
            yield f"The means of {name} cover only {count} of the conditions, and decide nothing."
        for first, later in combinations((source.run for source in variant.sources), 2):
            if set(first.info.conditions) & set(later.info.conditions):
                yield f"Where {first.folder} and {later.folder} both have {name}, the first counts."
    yield from (note for note in provisos(joined) if CALIBRATED_ON not in note)  # It is a doubt.
    for first, later in combinations(joined.runs, 2):
        yield from different_combiners(first, later)
    yield from dict.fromkeys(_combiners(joined))
    yield from _early_stops(joined)
    for run in joined.runs:
        total = len(run.images)
        if total > len(joined.images):
            yield f"Only {len(joined.images):,} of the {total:,} images of {run.folder} were used."
        if len(joined.runs) > 1 and run.info.preprocessing == UNKNOWN:
            yield f"Weights and preprocessing were not checked for {run.folder}: it was imported."
    for name, variant in joined.variants.items():
        source = variant.sources[0]
        if joined.is_shipped(name):
            yield f"{name} is the shipment of {source.roster.subjects[-1]}, and of nothing else."
        elif name not in (source.stored_as, *joined.repeats, *joined.references.values()):
            yield f"{name} is the {source.stored_as} of {source.run.folder}, which ran differently."


def _combiners(joined: Joined) -> Iterator[str]:
    for info in (run.info for run in joined.runs):
        for name, combiner in info.combiners.items():
            note = f"{name} is not the plain mean: {combiner}."
            if info.plain_reference:
                note += f" Its reference, {info.reference}, is the plain mean."
            yield note


def provisos(joined: Joined) -> Iterator[str]:
    """The caveats that apply to every figure from these runs."""
    if joined.model_labelled:
        yield (
            "Every figure is model-labelled agreement, not accuracy: an answer counts as right if "
            "it is the FP32 ensemble's on the clean photo, which may itself be wrong."
        )
    if skipped := joined.skipped:
        yield f"Left out everywhere as unreadable: {first_few(skipped, MOST_NAMED)}."
    yield from dict.fromkeys(note for run in joined.runs for note in run.info.notes)


def _large_drifts(judged: Collection[Case], table: Table) -> Iterator[str]:
    """The largest of each kind in each variant, whether or not it has a limit."""
    for variant in dict.fromkeys(case.variant for case in judged):
        for metric, (large, text) in LARGE_DRIFTS.items():
            rows = {
                (case.subject, where): table.get(Key(variant, case.subject, condition, metric))
                for case in judged
                for condition, where in (
                    (str(CLEAN), "on clean images"),
                    (MEAN_CORRUPTED, "under corruption"),
                )
                if case.variant == variant
            }
            sure = {
                key: row
                for key, row in rows.items()
                if row and row.change and (row.change.low > 0 or row.change.high < 0)
            }
            sizes = {key: abs(row.change.estimate) for key, row in sure.items() if row.change}
            worst = max(sizes, key=sizes.__getitem__, default=None)
            if worst and sizes[worst] >= large:
                row, (subject, where) = sure[worst], worst
                before = row.paired.reference if row.paired else 0
                yield f"In {variant} {where}, " + text.format(subject, before, row.value)


def _early_stops(joined: Joined) -> Iterator[str]:
    for run in joined.runs:
        stopping = run.info.stopping
        if stopping and stopping.stops and len(stopping.looks) > 1:
            share = sum(stopping.stops.values()) / (len(stopping.stops) * len(run.images))
            yield (
                f"{run.folder} was swept until decided, and uses {share:.1%} of the full sweep. "
                f"Intervals are widened for {joined.looks} looks."
            )


def _unfinished(joined: Joined, name: str) -> Iterator[str]:
    variant = joined.variants[name]
    finished, planned = variant.finished, variant.planned
    for run in (source.run for source in variant.sources):
        if run.info.stopping and not run.info.stopping.stops:
            yield f"The --until-decided sweep of {run.folder} was cut short."
    if absent := [condition for condition in joined.conditions if condition not in finished]:
        yield f"{name} has no results for {spell(absent)}."
    counts = {c: (finished[c].sum(), planned[c].sum()) for c in joined.conditions if c in finished}
    short = {c: (count, total) for c, (count, total) in counts.items() if count < total}
    if short:
        count, total = min(short.values())
        yield (
            f"{name} is unfinished in {spell(short)}, with as few as {count:,} of {total:,} images."
        )


def _lacking(members: tuple[str, ...], present: tuple[str, ...]) -> str:
    absent = [member for member in members if member not in present]
    return f"the member {absent[0]}" if absent else f"the ensemble {ensemble_name(members)}"
