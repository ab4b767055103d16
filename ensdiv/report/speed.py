"""Timings beside what they buy: latency against top-1 under corruption."""

from collections.abc import Iterator

from ensdiv.analysis.comparison import Comparison
from ensdiv.conditions import CLEAN
from ensdiv.metrics.averages import MEAN_CORRUPTED
from ensdiv.records.timings import Paced, Speed
from ensdiv.report import wording
from ensdiv.report.grid import Cell, Grid
from ensdiv.report.overview import lettered, letters
from ensdiv.report.scatter import Panel, Point, Scatter


def table(comparison: Comparison) -> Grid:
    short, judged = letters(comparison), comparison.judgements
    checks = {(j.case.variant, j.case.subject): j.latency.verdict for j in judged if j.latency}
    rows = []
    for variant, subject, speed, top1 in _timed(comparison):
        timing, paced = speed.timing, speed.timing.paced
        fastest = max((batch.images_per_second for batch in timing.throughput), default=None)
        is_ensemble, one = subject not in comparison.joined.families, speed.one_engine
        rows.append(
            [
                Cell(f"{variant} (simulated)" if timing.simulated else variant),
                Cell(short[subject], detail=subject),
                Cell(timing.schedule if is_ensemble else ""),
                Cell(wording.ms(speed.ms("mean"))),
                Cell(wording.ms(speed.ms("p50"))),
                Cell(wording.ms(speed.ms("p99")), checks.get((variant, subject))),
                Cell(wording.ms(one.end_to_end.mean_ms) if one else ""),
                Cell(f"{timing.end_to_end.samples:,}"),
                Cell(_missed(paced) if paced else ""),
                Cell("" if fastest is None else f"{fastest:,.1f}"),
                Cell("" if top1 is None else f"{100 * top1:.2f}"),
            ]
        )
    headings = (
        *("variant", "", "members run", "mean ms", "p50 ms", "p99 ms", "one engine, mean ms"),
        *(
            "samples",
            "deadlines missed",
            "most images/s",
            f"{_top1_condition(comparison)[1]} {wording.measure(comparison)} %",
        ),
    )
    return Grid.of("", headings, rows)


def plot(comparison: Comparison) -> Scatter | None:
    short, statistic = letters(comparison), comparison.speeds.statistic
    points = []
    for variant, subject, speed, top1 in _timed(comparison):
        ms = speed.ms(statistic)
        if top1 is not None and ms is not None:
            detail = f"{subject} in {variant}: {wording.ms(ms)} ms, {top1:.2%}"
            hollow = speed.timing.simulated
            points.append(
                Point(
                    ms,
                    100 * top1,
                    f"{variant} (simulated)" if hollow else variant,
                    detail,
                    short[subject],
                    hollow,
                )
            )
    if not points:
        return None
    limit = comparison.limits.max_latency_ms if statistic == "p99" else None
    y_title = f"{_top1_condition(comparison)[1].capitalize()} {wording.measure(comparison)}, %"
    panel = Panel.of(f"{statistic} latency, ms", y_title, points, limit, is_latency=True)
    keys = {
        "Hollow: simulated, which says nothing of real speed.": any(p.hollow for p in points),
        "Dashed: the limit.": limit is not None,
    }
    simulated = ", with simulated precisions" if any(point.hollow for point in points) else ""
    return Scatter(
        f"Latency on {comparison.speeds.timed_on}{simulated}",
        [panel],
        " ".join(filter(keys.get, keys)),
        comparison.joined.model_labelled,
        lettered(comparison.joined.families),
    )


def _missed(paced: Paced) -> str:
    return (
        f"{paced.missed:,} of {paced.latency.samples:,}, at {paced.rate_hz:g} frames/s with "
        f"{paced.deadline_ms:.3g} ms allowed"
    )


def _top1_condition(comparison: Comparison) -> tuple[str, str]:
    """The condition whose top-1 is shown, and a word for it."""
    corrupted = any(condition != CLEAN for condition in comparison.joined.conditions)
    return (MEAN_CORRUPTED, "corrupted") if corrupted else ("clean", "clean")


def _timed(comparison: Comparison) -> Iterator[tuple[str, str, Speed, float | None]]:
    for name, variant in comparison.joined.variants.items():
        for subject in variant.roster.subjects:
            if speed := comparison.speeds.found.get((name, subject)):
                row = comparison.row(
                    name,
                    subject,
                    _top1_condition(comparison)[0],
                    comparison.joined.task.metrics.accuracy,
                )
                yield name, subject, speed, row.value if row else None
