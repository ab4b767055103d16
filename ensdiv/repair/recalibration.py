"""Give each member that lost a new graph, and list the result in the export as a variant."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from ensdiv.analysis.comparison import Comparison
from ensdiv.analysis.losses import Loss
from ensdiv.analysis.speedup import LEAST_SAVING, saving
from ensdiv.conditions import CLEAN, Condition, own_names_in
from ensdiv.console import say
from ensdiv.corruptions.generate import MIN_SIDE
from ensdiv.data.calibration_copies import SAMPLE, TOLERATED, near_copies, patterns_of
from ensdiv.data.imagenet_c import find_files
from ensdiv.data.photos import calibration_overlap
from ensdiv.data.run_frames import with_fit
from ensdiv.errors import UserError
from ensdiv.export.calibration import Calibration, gather
from ensdiv.export.command import export_member, files_of
from ensdiv.export.graphs import MemberExport
from ensdiv.formats.manifest import Manifest, number_format, verified
from ensdiv.formats.repair import Repair, ancestors, merged, repaired_name
from ensdiv.graph.probe import probe_file
from ensdiv.options.export import ExportOptions
from ensdiv.options.recipe import Recipe
from ensdiv.options.repair import RepairOptions
from ensdiv.records.info import FP32, RunInfo
from ensdiv.storage import exclusive
from ensdiv.storage.ownership import claim
from ensdiv.sweep.inputs import Inputs

TIGHTER = 0.5


class _FromTheExport(MemberExport):
    """Starts from the FP32 graph and its probe, so that neither weights nor code are loaded."""

    @cached_property
    def _probe(self) -> np.ndarray:
        return self._stored("images")

    @cached_property
    def _expected(self) -> np.ndarray:
        return self._stored("reference")

    def _stored(self, name: str) -> np.ndarray:
        assert self.before
        with np.load(probe_file(self.folder / self.before.graphs[FP32].file)) as arrays:
            return arrays[name]


def add_repaired_variant(
    info: RunInfo,
    comparison: Comparison,
    lost: Sequence[Loss],
    tested: Inputs,
    options: RepairOptions,
) -> str:
    """Returns the new variant's name. Its graphs are reused if they are up to date."""
    variant, folder = lost[0].variant, Path(str(info.export))
    name, recipes = repaired_name(variant), dict[str, Recipe | None]()
    with exclusive(folder):
        manifest = Manifest.open(folder)
        before = manifest.variants[variant]
        precisions, jobs = dict(before), []
        for loss in lost:
            calibration = _calibration(manifest, info, _recipe(manifest, loss, options), options)
            jobs.append(_job(folder, manifest, loss.member, calibration))
        patterns = patterns_of(calibration.photos, calibration.decoding)  # All have these photos.
        _refuse_test_images(calibration, patterns, tested)
        manifest = replace(manifest, patterns=tuple(dict.fromkeys(manifest.patterns + patterns)))
        for job in jobs:
            member = job.source.member
            manifest, precision = _repaired(job, manifest, comparison, variant)
            precisions[member] = precision
            recipes[member] = None if precision == "fp16" else job.calibration.recipe
        graphs = {member: manifest.graph(member, p).sha256 for member, p in precisions.items()}
        if all(graphs[m] == manifest.graph(m, p).sha256 for m, p in before.items()):
            raise UserError(
                f"The new graphs are those of {variant}, which were within the tighter budget "
                "already, so no try is counted. Give a --max-kl below the figures above, "
                "--learning-steps, or more --calib photos."
            )
        made = Repair(name, variant, precisions, graphs, recipes)
        repairs = merged(comparison.joined.repairs, (*manifest.repairs, made))
        manifest = replace(
            manifest, repairs=repairs, variants=manifest.variants | {name: precisions}
        )
        manifest.save(folder)
    return name


def _repaired(
    job: MemberExport, manifest: Manifest, comparison: Comparison, variant: str
) -> tuple[Manifest, str]:
    """Write the member's new graph, unless FP16 is about as fast. Returns its precision too."""
    member = job.source.member
    before = manifest.variants[variant][member]
    low, saved = number_format(before), saving(comparison.speeds.found.get((variant, member)))
    is_named = variant.partition("-")[0] == low
    precision = repaired_name(variant if is_named else f"{low}-mix-{variant}")

    def with_graph(precision: str) -> Manifest:
        claim(files_of(job.folder, {member: [precision]}))
        seen = manifest.calibration | job.calibration.seen
        written = export_member(job, [precision], replace(manifest, calibration=seen))
        exported = replace(manifest.members[member], graphs=written.members[member].graphs)
        return replace(written, members=written.members | {member: exported})

    def pays(saved: float) -> bool:
        return saved >= LEAST_SAVING or _is_too_slow_in_fp16(comparison, variant, member, saved)

    say(member)
    if saved is None or pays(saved):
        manifest = with_graph(precision)
        if saved is None:
            return manifest, precision
        new, old = (manifest.graph(member, p).mac_shares[low] for p in (precision, before))
        saved *= min(new / old, 1)
        if pays(saved):
            return manifest, precision
    say(f"  By its timings, {low} would save {saved:.0%} of its time, so it goes to fp16.")
    return (manifest if "fp16" in manifest.members[member].graphs else with_graph("fp16")), "fp16"


def _is_too_slow_in_fp16(comparison: Comparison, variant: str, member: str, saved: float) -> bool:
    """Whether an ensemble would then be over its latency limit, so that any saving counts."""
    timing = comparison.speeds.found[variant, member].timing
    more = saved * timing.end_to_end.mean_ms * (timing.speed_over_fp16 or 1)
    cases = (j for j in comparison.judgements if j.case.variant == variant)
    checks = (j.latency for j in cases if j.latency and member in j.case.members)
    return more > 0 and any(c.p99_ms and c.p99_ms + more > c.limit_ms for c in checks)


def _recipe(manifest: Manifest, loss: Loss, options: RepairOptions) -> Recipe:
    """The member's last recipe with a tighter budget, and its focus on where it lost."""
    earlier = (r.recipes.get(loss.member) for r in ancestors(loss.variant, manifest.repairs))
    last = next(filter(None, earlier), manifest.recipe)
    functions, fits = options.corruptions or {}, min(manifest.frame.size) >= MIN_SIDE

    def can_be_made(condition: Condition) -> bool:
        return condition.corruption in functions if condition.is_own else fits or condition == CLEAN

    for condition in (c for c in loss.conditions if not can_be_made(c)):
        say(
            f"Warning: {condition} cannot be generated. Put such frames among the --calib photos, "
            "of other scenes than the test images."
        )
    focus = (*last.focus, *(str(c) for c in loss.conditions if can_be_made(c)))
    searched = options.conditions or last.conditions
    conditions = [c for c in searched if fits or c == str(CLEAN) or own_names_in([c])]
    factor = options.max_kl / last.max_kl if options.max_kl else TIGHTER
    return replace(
        last,
        name="robust",
        conditions=tuple(conditions),
        focus=tuple(dict.fromkeys(focus)),
        max_kl=factor * last.max_kl,
        max_worst_kl=factor * last.max_worst_kl,
        steps=last.steps if options.steps is None else options.steps,
    )


def _calibration(
    manifest: Manifest, info: RunInfo, recipe: Recipe, options: RepairOptions
) -> Calibration:
    folder = options.calib or manifest.calib
    if not (folder and Path(folder).exists()):
        where = f"no longer at {folder}" if manifest.calib and not options.calib else "needed"
        raise UserError(
            f"Calibration photos are {where}. Pass --calib DIR, with 32 or more photos like those "
            "the members will see, but not those they are evaluated on. They need no labels."
        )
    labels = None if options.calib else manifest.calib_labels
    searched = own_names_in(recipe.conditions)
    photos = ExportOptions(
        calib=folder,
        calib_labels=labels,
        box=info.options.get("box") if labels else None,
        bit_depth=info.options.get("bit_depth"),
        corruptions={n: f for n, f in (options.corruptions or {}).items() if n in searched},
    )
    frame = with_fit(info, options.fit).frame if info.frame.is_own else manifest.frame
    return gather(photos, recipe, ()).in_frame(frame)


def _job(folder: Path, manifest: Manifest, member: str, calibration: Calibration) -> MemberExport:
    exported = manifest.members[member]
    if exported.card is None:
        raise UserError(f"An earlier ensdiv exported {member}. Repeat `ensdiv export` first.")
    verified(folder, exported.graphs[FP32])
    source, card = replace(exported.source, recipe=None, family=exported.family), exported.card
    return _FromTheExport(
        source, exported.weights, card, folder, calibration, exported, None, manifest.scales
    )


def _refuse_test_images(calibration: Calibration, patterns: Sequence[str], tested: Inputs) -> None:
    corrupted = find_files(tested.folders.values(), tested.photos)
    overlap = calibration_overlap(tested.photos, calibration.sizes, corrupted)
    how = "clean or corrupted"
    if not overlap:
        first, how = tested.photos[:SAMPLE], "resized or re-encoded"
        alike = near_copies(first, patterns, tested.decoding)
        overlap = alike if len(alike) > TOLERATED * len(first) else []
    if overlap:
        raise UserError(
            f"{len(overlap):,} of the test images, such as {overlap[0]}, are calibration photos, "
            f"{how}, and a repair never learns from those. Give --calib a folder without them."
        )
