"""`ensdiv compare` as a function."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ensdiv.analysis.comparison import evaluate
from ensdiv.analysis.failures import still_failed
from ensdiv.analysis.harm import RankLayers, harms_of_failures
from ensdiv.analysis.join import Joined, join
from ensdiv.analysis.run_limits import (
    INDEPENDENT,
    RunLimits,
    entries_of,
    names_held,
    stated,
    together,
)
from ensdiv.analysis.speeds import speeds
from ensdiv.compare.result import Comparison
from ensdiv.data import regression_set
from ensdiv.errors import UserError
from ensdiv.formats.report_files import claim_figures, folder_of, forget_withdrawn, withdraw
from ensdiv.options.analysis import CompareOptions
from ensdiv.options.declare import with_options
from ensdiv.records import Run
from ensdiv.report.files import write_classes, write_coverage, write_metrics, write_verdict
from ensdiv.report.junit import write_junit
from ensdiv.report.markdown import write_summary
from ensdiv.report.page import write_figures, write_page
from ensdiv.report.photos import frame_with
from ensdiv.report.tables import write_newly_wrong
from ensdiv.storage import exclusive
from ensdiv.storage.paths import verbatim
from ensdiv.verdict import Limits


@with_options
def compare(
    runs: str | Path | Sequence[str | Path | Run],
    out: str | Path | None = None,
    *,
    limits: Limits | Mapping[str, Any] | None = None,
    reset_limits: Iterable[str] = (),
    rank_layers: RankLayers | None = None,
    options: CompareOptions,
) -> Comparison:
    """Judge every variant against its reference, and write the results to `out` or the first run.

    The limits are those that the runs hold, or else the defaults. A mapping in `limits` changes
    some of them, a `Limits` replaces all, and `reset_limits` names those to take back first. Each
    judged run keeps these changes. `rank_layers`, such as `ensdiv.ranking.Ranker()`, is called for
    the members that failed and have no stored ranking.
    """
    given = [runs] if isinstance(runs, str | Path) else runs
    opened = [run if isinstance(run, Run) else Path(run) for run in given]
    folders = [run.folder if isinstance(run, Run) else run for run in opened]
    if target := folder_of(folders, out, options.reference):
        withdraw(target)
        if options.svg:
            claim_figures(target)
    joined = join(opened, options.reference, options.conditions, options.shared_images)
    fitted = frame_with(options.fit, joined) if options.fit else None
    out = joined.runs[0].folder if out is None else Path(out)
    timed = speeds(joined, options.bench)
    held, origin = _keep_limits(joined, limits, list(reset_limits), options.independent)
    withdraw(out)
    with exclusive(out), verbatim(held.limits.wording):
        found = evaluate(joined, held.limits, origin, timed, out, held.independent)
        comparison = Comparison(**vars(found))
        _keep_failures(comparison)
        comparison = replace(comparison, harms=harms_of_failures(comparison, rank_layers))
        write_newly_wrong(comparison, out / regression_set.FILE)
        write_coverage(comparison, out / "coverage.csv")
        write_classes(comparison, out / "classes.csv")
        write_metrics(comparison, out / "metrics.csv")
        write_page(comparison, out / "report.html", options.embed_photos, fitted)
        if options.svg:
            write_figures(comparison, out / "figures")
        write_junit(comparison, out / "junit.xml")
        write_summary(comparison, out / "summary.md")
        write_verdict(comparison, out / "verdict.json")
        forget_withdrawn(out)
    return comparison


def _keep_limits(
    joined: Joined,
    given: Limits | Mapping[str, Any] | None,
    reset: list[str],
    independent: bool,
) -> tuple[RunLimits, str]:
    """Store the limits in each judged run. Return those that hold for all, and their origin."""
    before = {folder: RunLimits.of(folder) for folder in _judged_runs(joined)}
    if INDEPENDENT in reset and any(run.info.options.get(INDEPENDENT) for run in joined.runs):
        raise UserError("--independent was given to the sweep or import. Repeat that without it.")
    entries = stated(given) if isinstance(given, Limits) else entries_of(given or {})
    reset = [*reset, *vars(given)] if isinstance(given, Limits) else reset
    dropped = dict.fromkeys(names_held(reset, before.values()))
    changes = dropped | entries | ({INDEPENDENT: True} if independent else {})
    after, named = {}, RunLimits(entries).limits
    for folder, limits in before.items():
        replaced = limits.updated(dropped).respelt(named, joined.images)
        after[folder] = limits.updated(dict.fromkeys(replaced) | changes)
    held = together(list(after.values()))
    held.checked(joined.task, joined.images)
    for folder, limits in after.items():
        limits.save(folder)

    holders = [folder.resolve().name for folder, limits in before.items() if limits.given]
    origin = f"those of {', '.join(holders)}" if holders else "the defaults"
    changed = f", apart from {', '.join(changes)}" if changes else ""
    return held, " ".join((f"Limits: {origin}{changed}.", *held.loosened()))


def _keep_failures(comparison: Comparison) -> None:
    joined = comparison.joined
    for folder in _judged_runs(joined) if joined.runs[1:] else ():
        held = RunLimits.of(folder)
        failures = still_failed(held.failures, joined, comparison.judgements)
        replace(held, failures=failures).save(folder)


def _judged_runs(joined: Joined) -> list[Path]:
    """The runs' folders, without that of an earlier run which is only the reference."""
    judged = {
        source.run.folder
        for name, variant in joined.variants.items()
        for source in variant.sources
        if name in joined.references or name == source.stored_as
    }
    return [run.folder for run in joined.runs if run.folder in judged]
