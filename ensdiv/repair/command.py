"""`ensdiv repair` as a function."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ensdiv.analysis.comparison import EXIT_STATUS
from ensdiv.analysis.harm import harms
from ensdiv.analysis.losses import Loss, losses
from ensdiv.compare import Comparison, compare
from ensdiv.console import say
from ensdiv.data.run_frames import with_fit
from ensdiv.errors import UserError, unknown
from ensdiv.formats.manifest import Manifest
from ensdiv.options.declare import with_options
from ensdiv.options.repair import RepairOptions
from ensdiv.ranking import Ranker, source_at_hand
from ensdiv.records import Run, RunInfo
from ensdiv.repair.recalibration import add_repaired_variant
from ensdiv.repair.same_sweep import SameSweep
from ensdiv.report.repairs import harmful_layers
from ensdiv.report.wording import listed
from ensdiv.storage import exclusive
from ensdiv.verdict import Verdict, overall


@dataclass(frozen=True)
class Repaired:
    variant: str
    """The new variant's name."""
    verdict: Verdict
    """The new variant's. That of the `comparison` still includes the one that failed."""
    losses: tuple[Loss, ...]
    comparison: Comparison | None
    """None where the run is of another device, on which the new variant has yet to be swept."""

    @property
    def exit_status(self) -> int:
        return EXIT_STATUS[self.verdict]

    def __str__(self) -> str:
        said = f"{self.verdict.upper()} for {self.variant}."
        if self.comparison and self.comparison.verdict != self.verdict:
            said += f" The run's own verdict, {self.comparison.verdict}, is of its worst variant."
        return said


@with_options
def repair(runs: str | Path | Sequence[str | Path], *, options: RepairOptions) -> Repaired:
    """Add `<variant>-repaired` to the first run's export, sweep what it changes, and compare.

    Another of the `runs` may hold the reference. They say where to look harder, and what is
    learned comes from the calibration photos alone.
    """
    folders = [Path(runs)] if isinstance(runs, str | Path) else [Path(run) for run in runs]
    for first in folders[:1]:  # Its mistakes should not wait for `compare`, or cost its verdict.
        with_fit(_exported(Run.open(first)), options.fit)
    before = compare(folders, bench=options.bench, fit=options.fit)
    variant = _variant(before, options.variant)
    swept, lost = source_at_hand(before, variant).run, _losses(before, variant)
    again = SameSweep.of(swept, _export_of(swept), variant, options)
    rank = Ranker(options.corruptions, options.fit)
    for loss in lost:
        classes = f" By class, it lost most in {listed(loss.classes)}." if loss.classes else ""
        say(f"{loss.member} lost most in {listed(map(str, loss.conditions))}.{classes}")
        with exclusive(swept.folder):
            for harm in harms(before, [loss], rank):
                say(harmful_layers(harm))

    name = add_repaired_variant(swept.info, before, lost, again.inputs, options)
    if elsewhere := again.why_not_here(name):
        say(
            f"{name} is in {again.export}, and was not swept here, which would replace the run's "
            f"records: {elsewhere}. Copy the export there, repeat the sweep with {name} among its "
            f"variants, and then `ensdiv compare {shlex.join(map(str, folders))}`."
        )
        return Repaired(name, "inconclusive", tuple(lost), None)
    again.sweep(name)
    after = compare(folders, bench=options.bench, fit=options.fit, rank_layers=rank)
    return Repaired(name, _verdict_of(after, name), tuple(lost), after)


def _exported(run: Run) -> RunInfo:
    if not run.info.export:
        raise UserError(
            f"{run.folder} was imported, so it has no graphs to repair. Export the members, with "
            "your own INT8 graph as --quantized, and sweep them."
        )
    return run.info


def _export_of(run: Run) -> Manifest:
    folder = Path(str(run.info.export))
    if not (folder / "manifest.json").is_file():
        raise UserError(f"The export of {run.folder} is no longer at {folder}. Put it back there.")
    return Manifest.open(folder)


def _verdict_of(comparison: Comparison, variant: str) -> Verdict:
    return overall(j.verdict for j in comparison.judgements if j.case.variant == variant)


def _variant(comparison: Comparison, asked: str | None) -> str:
    first = comparison.joined.runs[0]
    judged = [name for name in first.info.variants if name in comparison.joined.references]
    if not judged:
        raise UserError(
            f"No variant of {first.folder} is judged. Name a run with a quantized variant first, "
            "and after it the run with its reference, if that is another."
        )
    if asked:
        if asked.strip().lower() not in judged:
            raise unknown("judged variant", asked, judged)
        return asked.strip().lower()
    lost = [variant for variant in judged if losses(comparison, variant)]
    if len(lost or judged) == 1:
        return (lost or judged)[0]
    if lost:
        raise UserError(f"Several variants lost: {listed(lost)}. Give one as --variant.")
    raise UserError(
        f"No quantized member of {listed(judged)} shows a probable loss, so there is nothing to "
        "repair."
    )


def _losses(comparison: Comparison, variant: str) -> list[Loss]:
    """What there is to repair. A try counts against later ones, so none is spent on nothing."""
    lost, verdict = losses(comparison, variant), _verdict_of(comparison, variant)
    if lost:
        return lost
    if verdict == "pass":
        raise UserError(f"{variant} passes, so there is nothing to repair.")
    state = "fails" if verdict == "fail" else "is undecided"
    raise UserError(
        f"{variant} {state}, but no quantized member of it shows a probable loss, so calibrating "
        f"again would not help. {comparison.out / 'report.html'} says what to try next."
    )
