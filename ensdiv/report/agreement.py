"""Tables of how often members disagree, or agree and are wrong: by ensemble, and by slice."""

from ensdiv.analysis.comparison import Comparison
from ensdiv.conditions import CLEAN
from ensdiv.metrics.averages import MEAN_CORRUPTED
from ensdiv.metrics.table import Row
from ensdiv.report import wording
from ensdiv.report.grid import Cell, Grid
from ensdiv.report.overview import letters

METRICS = {"disagreement": "disagree", "same_wrong": "agree and are wrong"}
PLACES = {str(CLEAN): "clean", MEAN_CORRUPTED: "corrupted"}


def by_ensemble(comparison: Comparison) -> Grid:
    short, variants = letters(comparison), comparison.joined.variants
    ensembles = dict.fromkeys(name for v in variants.values() for name in v.roster.groups)
    rows = (
        [
            Cell(short[subject], detail=subject),
            Cell(wording.variant_name(comparison, variant)),
            *(
                _level_and_change(comparison.row(variant, subject, place, metric))
                for metric in METRICS
                for place in PLACES
            ),
        ]
        for subject in ensembles
        for variant in variants
        if subject in variants[variant].roster.groups
    )
    headings = (f"{words}, {place}" for words in METRICS.values() for place in PLACES.values())
    return Grid.of("", ["", "variant", *headings], rows)


def by_slice(comparison: Comparison) -> list[Grid]:
    """One for each variant that has figures on a slice."""
    grids = (_slices(comparison, variant) for variant in comparison.joined.variants)
    return [grid for grid in grids if grid.rows]


def _slices(comparison: Comparison, variant: str) -> Grid:
    short, roster = letters(comparison), comparison.joined.variants[variant].roster
    metric = comparison.joined.task.metrics.accuracy
    verdicts = {
        (j.case.subject, check.rule.condition): check.verdict
        for j in comparison.judgements
        for check in reversed(j.changes)
        if j.case.variant == variant and check.rule.metric == metric and not check.rule.is_guard
    }
    rows = []
    for part in comparison.joined.slices:
        for subject in roster.subjects:
            top1 = comparison.row(variant, subject, part, metric)
            if not top1:
                continue
            cells = [
                Cell(part),
                Cell(short[subject], detail=subject),
                Cell(verdicts.get((subject, part), ""), verdicts.get((subject, part))),
                Cell(f"{top1.images:,}"),
                Cell(f"{top1.value:.1%}"),
                Cell(wording.interval(top1.change) if top1.change else ""),
                *(_level_and_change(comparison.row(variant, subject, part, m)) for m in METRICS),
            ]
            rows.append(cells)
    headings = "slice", "", "result", "images", wording.measure(comparison), "change [95% interval]"
    return Grid.of(wording.against(comparison, variant), [*headings, *METRICS.values()], rows)


def _level_and_change(row: Row | None) -> Cell:
    if row is None or row.change is None:
        return Cell(f"{row.value:.1%}" if row else "")
    change = wording.signed(100 * row.change.estimate, 1)
    return Cell(f"{row.value:.1%} ({change} pt)", detail=wording.interval(row.change))
