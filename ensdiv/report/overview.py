"""The summary tables, as text that the terminal and the page both lay out."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from math import isnan
from string import ascii_uppercase

from ensdiv.analysis.comparison import Comparison
from ensdiv.conditions import CLEAN, spell
from ensdiv.metrics.averages import MEAN_ALL
from ensdiv.records import ensemble_name
from ensdiv.report import headline, misses, wording
from ensdiv.report.grid import Cell, Grid
from ensdiv.tasks.parts import WORST, Columns
from ensdiv.verdict import Case, Check, Judgement
from ensdiv.verdict.bounds import Bound
from ensdiv.verdict.judge import urgency
from ensdiv.verdict.latency import LatencyCheck

POTENTIAL = {
    "top-1 %": (MEAN_ALL, "top1", ".2f"),
    "some member is right %": (MEAN_ALL, "some_right_top1", ".2f"),
    "headroom realised %": (MEAN_ALL, "headroom_realised_top1", ".0f"),
    "κ within its range": (MEAN_ALL, "kappa_position_top1", ".2f"),
    "gain over best member, pt": (MEAN_ALL, "gain_top1", ".2f"),
}


CHECK_HEADINGS = ("check", "change or figure [95% interval]", "limit", "images")

MOST_LEADING = 6
"""Ensembles on the first screen, unless more fail."""


def lettered(members: Iterable[str]) -> dict[str, str]:
    return {m: ascii_uppercase[i % 26] + str(i // 26 or "") for i, m in enumerate(members)}


COLLAPSED = Cell("collapsed", detail="A member finds next to nothing. metrics.csv has the figure.")


def letters(comparison: Comparison) -> dict[str, str]:
    """`A` for the first member and `A+B` for an ensemble, as full names fit no table."""
    short = lettered(comparison.joined.families)
    for variant in comparison.joined.variants.values():
        for members in variant.roster.ensembles:
            short[ensemble_name(members)] = ensemble_name(short[member] for member in members)
    return short


def levels(comparison: Comparison, variant: str, columns: Columns | None = None) -> Grid:
    """Where each subject stands in one variant."""
    task = comparison.joined.task
    columns = columns or task.report.levels

    def cell(subject: str, condition: str, metric: str, spec: str) -> Cell:
        row = comparison.row(variant, subject, condition, metric)
        if not row:
            return Cell()
        if _is_hollow(comparison, variant, subject, metric):
            return COLLAPSED
        text = (
            "n/a"
            if isnan(row.value)
            else format(task.metrics.table[metric].scale * row.value, spec)
        )
        return Cell(text.removeprefix("-") if not text.strip("-0.") else text)

    short = letters(comparison)
    rows = (
        [Cell(short[subject], detail=subject), *(cell(subject, *c) for c in columns.values())]
        for subject in comparison.joined.variants[variant].roster.subjects
    )
    if columns is POTENTIAL:
        rows = (row for row in rows if row[0].detail not in comparison.joined.families)
    return Grid.of(wording.variant_name(comparison, variant), ["", *columns], rows)


def changes(comparison: Comparison, variant: str) -> Grid:
    """How far each subject moved, with the verdict of the check behind each figure."""
    short, reference = letters(comparison), comparison.joined.references[variant]
    judged = {j.case.subject: j for j in comparison.judgements if j.case.variant == variant}
    columns, rows = comparison.joined.task.report.changes, []
    for subject in dict.fromkeys((*comparison.joined.variants[variant].roster.subjects, *judged)):
        judgement = judged.get(subject)
        flips = comparison.row(variant, subject, MEAN_ALL, "flip_rate")
        rows.append(
            [
                Cell(short[subject], detail=subject),
                Cell(judgement.verdict, judgement.verdict) if judgement else Cell(),
                *(_change(comparison, variant, subject, judgement, *c) for c in columns.values()),
                Cell(f"{100 * flips.value:.1f}" if flips else ""),
            ]
        )
    title = f"{wording.variant_name(comparison, variant)}: change from {reference}"
    return Grid.of(title, ["", "verdict", *columns, "flips %"], rows)


def leading(comparison: Comparison) -> list[Judgement]:
    """Worst first: every one that fails, each variant's worst, and others while there is room."""
    worst = {j.case.variant: j for j in reversed(comparison.judgements)}
    return [
        judgement
        for place, judgement in enumerate(comparison.judgements)
        if judgement.verdict == "fail"
        or judgement is worst[judgement.case.variant]
        or place < MOST_LEADING
    ]


def left_out(comparison: Comparison) -> str:
    """What `leading` does not show, as a sentence. It is empty if that shows all."""
    rest = len(comparison.judgements) - len(leading(comparison))
    if not rest:
        return ""
    return f"This leaves out {wording.count(rest, 'other result')}, and no failure."


def results(comparison: Comparison) -> Grid:
    """The `leading` ensembles, each with the check that gave it its verdict."""
    short = letters(comparison)
    rows = (
        [
            Cell(j.verdict, j.verdict),
            Cell(f"{short[j.case.subject]} in {j.case.variant}", detail=j.case.subject),
            *_cells(headline.deciding(j)),
        ]
        for j in leading(comparison)
    )
    return Grid.of("Results, worst first", ["result", "", "worst check", *CHECK_HEADINGS[1:]], rows)


def own_limits(comparison: Comparison) -> Grid:
    """Each floor, ceiling and class limit of the user's, in each variant, at its worst."""
    short, worst = letters(comparison), dict[object, tuple[Case, Check]]()
    judgements = comparison.judgements or comparison.baselines
    checks = [(judgement.case, check) for judgement in judgements for check in judgement.checks]
    for case, check in sorted(checks, key=lambda pair: urgency(pair[1])):
        rule = check.rule
        is_own = isinstance(rule, Bound) or (rule.label is not None and not rule.is_guard)
        if is_own and not rule.requirement:
            worst.setdefault((case.variant, replace(rule, condition="")), (case, check))
    rows = (
        [
            Cell(check.verdict, check.verdict),
            Cell(f"{short[case.subject]} in {case.variant}", detail=case.subject),
            *_check_cells(check),
        ]
        for case, check in worst.values()
    )
    return Grid.of("Your own limits, each at its worst", ["result", "", *CHECK_HEADINGS], rows)


def side_by_side(comparison: Comparison) -> Grid:
    """The worst ensemble and its members in every variant, where it lost the most."""
    if not comparison.damage:
        return Grid("", (), ())
    case, condition = comparison.damage[0].case, str(comparison.damage[0].condition)
    short, variants = letters(comparison), comparison.joined.variants

    worst = comparison.row(case.variant, case.subject, condition, case.accuracy)

    def cell(variant: str, subject: str) -> Cell:
        """A variant that has other images than the worst one says how many."""
        judged = comparison.row(case.variant, subject, condition, case.accuracy)
        if variant == case.reference and judged and judged.paired:
            return Cell(f"{100 * judged.paired.reference:.1f}")
        row = comparison.row(variant, subject, condition, case.accuracy)
        if not row:
            return Cell()
        others = f" (of {row.images:,} images)" if worst and row.images != worst.images else ""
        return Cell(f"{100 * row.value:.1f}{others}")

    rows = (
        [Cell(short[subject], detail=subject), *(cell(variant, subject) for variant in variants)]
        for subject in dict.fromkeys((*case.members, case.subject))
    )
    return Grid.of(
        f"{wording.measure(comparison, True)} {wording.place(condition)}, %", ["", *variants], rows
    )


def main_checks(judgement: Judgement) -> Grid:
    """Every kind of check once: of those on single corrupted conditions, the worst."""
    kinds: dict[object, Check] = {}
    for check in judgement.checks:
        rule = check.rule
        one_of_many = rule.on_one_corruption or rule.is_guard
        kinds.setdefault(rule.moved_to("") if one_of_many else rule, check)
    checks: list[Check | LatencyCheck] = [*kinds.values(), *filter(None, [judgement.latency])]
    rows = ([Cell(_result(check), check.verdict), *_cells(check)] for check in checks)
    return Grid.of("", ("result", *CHECK_HEADINGS), rows)


def images(comparison: Comparison) -> Grid:
    """How many source images each figure rests on."""
    counts: dict[tuple[str, str], dict[int, dict[str, None]]] = {}
    metrics = comparison.joined.task.metrics
    others = "all but KL" if "kl" in metrics.table else "all"
    for key, row in comparison.table.items():
        if key.metric in (metrics.accuracy, "kl"):
            sizes = counts.setdefault((key.variant, key.metric), {})
            sizes.setdefault(row.images, {})[key.condition] = None

    conditions = comparison.joined.conditions

    def places(names: Collection[str]) -> str:
        single = [c for c in conditions if str(c) in names]
        spelled = "every condition" if len(single) == len(conditions) else spell(single)
        return "; ".join(filter(None, (spelled, "the means" if MEAN_ALL in names else "")))

    rows = (
        [
            Cell(variant),
            Cell("KL" if metric == "kl" else others),
            Cell(f"{size:,}"),
            Cell(places(names)),
        ]
        for (variant, metric), sizes in counts.items()
        for size, names in sorted(sizes.items(), reverse=True)
    )
    return Grid.of("", ("variant", "figures", "images", "in"), rows)


def _sample(images: int, groups: int | None, unit: str) -> str:
    if unit != "image":
        return wording.count(images, unit)
    return (
        f"{images:,}"
        if groups in (None, images)
        else f"{images:,} ({wording.count(groups or 0, 'group')})"
    )


def _result(check: Check | LatencyCheck) -> str:
    return wording.outlook(check) if isinstance(check, Check) else check.obstacle or check.verdict


def _cells(check: Check | LatencyCheck | None) -> list[Cell]:
    """A check's cells under `CHECK_HEADINGS`."""
    if check is None:
        return [Cell("see what is missing"), Cell(), Cell(), Cell()]
    return _check_cells(check) if isinstance(check, Check) else _latency_cells(check)


def _latency_cells(check: LatencyCheck) -> list[Cell]:
    timing = check.speed.timing if check.speed else None
    return [
        Cell("p99 latency"),
        Cell(
            f"{wording.ms(check.p99_ms)} ms, {timing.schedule}" if timing and check.p99_ms else ""
        ),
        Cell(f"{check.limit_ms:g} ms"),
        Cell(),
    ]


def _check_cells(check: Check) -> list[Cell]:
    return [
        Cell(wording.name(check.rule)),
        Cell(wording.measured(check), check=check),
        Cell(wording.limit(check.rule)),
        Cell(_sample(check.paired.images, check.paired.groups, check.rule.unit)),
    ]


def _is_hollow(comparison: Comparison, variant: str, subject: str, metric: str) -> bool:
    """Whether it is a figure of diversity that a member which finds nothing would flatter."""
    table = comparison.joined.task.metrics.table
    flattered = table[metric].is_diversity or metric == "shared_false_alarms"
    return flattered and bool(misses.collapsed(comparison, variant, subject))


def _change(
    comparison: Comparison,
    variant: str,
    subject: str,
    judgement: Judgement | None,
    condition: str,
    metric: str,
    relative: bool,
) -> Cell:
    places = [condition]
    if condition == WORST:
        conditions = comparison.joined.conditions
        places = [] if conditions == (CLEAN,) else list(map(str, conditions))
    rows = {place: comparison.row(variant, subject, place, metric) for place in places}
    found = {
        place: row.paired.relative() if relative else row.paired.difference()
        for place, row in rows.items()
        if row and row.paired
    }
    if not found:
        return Cell()
    if _is_hollow(comparison, variant, subject, metric):
        return COLLAPSED
    place = min(found, key=lambda place: found[place].estimate)
    checks = judgement.changes if judgement else ()
    own = (c for c in checks if c.rule.metric == metric and c.rule.label is None)
    behind = (check.verdict for check in own if check.rule.condition in rows)
    detail = (
        f"{wording.MEANS.get(place, place)}: {wording.interval(found[place], metric, relative)}"
    )
    return Cell(wording.number(found[place].estimate, metric, relative), next(behind, None), detail)
