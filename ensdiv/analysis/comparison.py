"""Everything that `compare` found, which the report only lays out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ensdiv.analysis import coverage, mixed_pairs, validation
from ensdiv.analysis.audit import audit
from ensdiv.analysis.class_names import by_label, class_names, labels_of
from ensdiv.analysis.compatible import describe_all
from ensdiv.analysis.confusions import Confusions, confusions
from ensdiv.analysis.covered import bounded
from ensdiv.analysis.data_coverage import Covered, data_coverage
from ensdiv.analysis.early_stopping import stopped_too_soon
from ensdiv.analysis.join import FP32, Joined
from ensdiv.analysis.mixed_pairs import Claim, claims
from ensdiv.analysis.outcomes import Outcome, outcomes
from ensdiv.analysis.regressions import Damage, LostAnswers, damage
from ensdiv.analysis.selection import Selection, stored_selection
from ensdiv.analysis.speeds import Speeds
from ensdiv.analysis.speedup import no_faster
from ensdiv.analysis.tabulate import Leads, Tables, tabulate
from ensdiv.analysis.validation import Doubt
from ensdiv.metrics.estimate import z95
from ensdiv.metrics.table import Key, Row, Table
from ensdiv.records.harm import Harm
from ensdiv.verdict import Case, Judgement, Limits, Verdict, judge, overall
from ensdiv.verdict.bounds import Levels
from ensdiv.verdict.classes import ByClass

EXIT_STATUS = {"pass": 0, "fail": 1, "inconclusive": 3}


@dataclass(frozen=True)
class Comparison:
    out: Path
    """The folder that holds `report.html`, `verdict.json` and `metrics.csv`."""
    verdict: Verdict
    limits: Limits
    limits_from: str
    """Where the limits came from, as a sentence."""
    at_chance: tuple[str, ...]
    """That part of `missing` which says that the labels cannot be right."""
    missing: tuple[str, ...]
    """What should have been measured and was not. Any of it rules out a pass."""
    notes: tuple[str, ...]
    """What the verdict does not cover."""
    judgements: tuple[Judgement, ...] = field(repr=False)
    """One for each ensemble and variant, the worst first."""
    claims: tuple[Claim, ...] = field(repr=False)
    """Whether pairs of two architectures beat pairs of one, where the families can tell."""
    damage: tuple[Damage, ...] = field(repr=False)
    """Where each variant's worst ensemble lost accuracy."""
    speeds: Speeds = field(repr=False)
    selection: Selection | None = field(repr=False)
    """What `select` stored in the first run."""
    table: Table = field(repr=False)
    joined: Joined = field(repr=False)
    by_class: ByClass = field(default_factory=ByClass, repr=False)
    """Each class's recall: the rows of `classes.csv`."""
    doubts: tuple[Doubt, ...] = ()
    """That part of `missing` which says that the records are not what they claim to be."""
    levels: Levels = field(default_factory=dict, repr=False)
    leads: Leads = field(default_factory=dict, repr=False)
    confusions: tuple[Confusions, ...] = field(default=(), repr=False)
    baselines: tuple[Judgement, ...] = field(default=(), repr=False)
    """The references against the floors and ceilings. They bear on `ship`, not on the verdict."""
    harms: tuple[Harm, ...] = field(default=(), repr=False)
    """The layers that do the most harm in the members that failed."""
    outcomes: tuple[Outcome, ...] = field(default=(), repr=False)
    """Each requirement's result, for each ensemble and variant."""
    coverage: tuple[Covered, ...] = field(default=(), repr=False)
    """The rows of `coverage.csv`."""
    lost: LostAnswers = field(default_factory=dict, repr=False)

    @property
    def exit_status(self) -> int:
        return EXIT_STATUS[self.verdict]

    @property
    def corruptions(self) -> str:
        """Where the corrupted images came from, as a sentence."""
        return describe_all(self.joined.runs, self.joined.conditions)

    def row(self, variant: str, subject: str, condition: str, metric: str) -> Row | None:
        """A row of `metrics.csv`, or None if there is no such row."""
        return self.table.get(Key(variant, subject, condition, metric))


def doubted(joined: Joined, tables: Tables, limits: Limits, independent: bool) -> list[Doubt]:
    """Every validation finding but the audit's. Accuracy at chance explains most others."""
    found = [Doubt(text, validation.NEAR_CHANCE) for text in validation.at_chance(joined)]
    by_class = _by_class(joined, tables, limits)
    found = found or list(validation.doubts(joined, tables.evidence, tables.table, by_class))
    if joined.model_labelled and tables.bounds:
        fix = "Sweep labelled photos, or take the floors, ceilings and confusion limits back."
        text = f"A model's own answers stand in for labels, so they prove no floor. {fix}"
        found.append(Doubt(text, "A floor needs true labels."))
    return [*found, *validation.described(joined), *validation.dependence(joined, independent)]


def judged(
    joined: Joined, tables: Tables, limits: Limits, found: Sequence[Doubt], timed: Speeds | None
) -> tuple[ByClass, list[Case], tuple[Judgement, ...]]:
    """Without `timed`, latency is not judged."""
    by_class = _by_class(joined, tables, limits)
    cases = [
        bounded(c, tables, c.variant in joined.repeats) if c.conditions else c
        for c in coverage.cases(joined, tables.means, found)
    ]
    how = limits, joined.looks, timed.found if timed else None, by_class, tables.levels
    judgements = judge(tables.table, cases, *how)
    passed = [judgement.case for judgement in judgements if judgement.verdict == "pass"]
    too_soon = tuple(
        f"The --until-decided sweep of {run.folder} stopped on too few images of some class or "
        "slice for a pass. Repeat it, or sweep without that flag."
        for run in joined.runs
        if passed and stopped_too_soon(run)
    )
    if too_soon:
        cases = [replace(case, missing=too_soon) if case in passed else case for case in cases]
        judgements = judge(tables.table, cases, *how)
    return by_class, cases, judgements


def _by_class(joined: Joined, tables: Tables, limits: Limits) -> ByClass:
    names, named = class_names(joined.images), by_label(limits.classes, joined.images)
    excluded = labels_of(limits.exclude_classes, joined.images)
    unit, hit_rate = joined.task.labels.unit, joined.task.metrics.hit_rate
    return ByClass(tables.recalls, names, named, unit, excluded, hit_rate)


def _baselines(joined: Joined, tables: Tables, limits: Limits) -> tuple[Judgement, ...]:
    if not (tables.bounds or limits.requirements):
        return ()
    cases = [bounded(case, tables) for case in coverage.baselines(joined)]
    return judge(tables.table, cases, Limits(), joined.looks, levels=tables.levels)


def _judged_alone(joined: Joined, limits: Limits) -> tuple[Table, tuple[Judgement, ...]]:
    tables = tabulate(joined, limits=limits)
    return tables.table, judged(joined, tables, limits, (), None)[2]


def evaluate(
    joined: Joined, limits: Limits, limits_from: str, timed: Speeds, out: Path, independent: bool
) -> Comparison:
    joined.task.check_limits(limits)
    _by_class(joined, Tables(), limits)  # A typo should not take minutes to show.
    selection, set_aside = stored_selection(joined, timed.named)
    tables = tabulate(joined, keep=mixed_pairs.METRICS, limits=limits)
    table, found = tables.table, doubted(joined, tables, limits, independent)
    at_chance = tuple(doubt.text for doubt in found if doubt.headline == validation.NEAR_CHANCE)
    audited = audit(joined, limits, _judged_alone)
    found += audited.doubts
    by_class, cases, judgements = judged(joined, tables, limits, found, timed)
    ruled_out = tuple(doubt for doubt in found if doubt.headline)
    remarks = [doubt.text for doubt in found if not doubt.headline]
    missing = tuple(dict.fromkeys((*(d.text for d in ruled_out), *coverage.missing(joined, cases))))

    def claims_in(name: str) -> Iterator[Claim]:
        groups = joined.groups.among(np.all([*joined.paired_images(name).values()], 0))
        roster, means = joined.variants[name].roster, tables.means[name]
        return claims(name, roster, joined.families, means, z95(joined.looks), groups)

    slow = no_faster(joined, timed)
    worst: dict[str, Judgement] = {}
    for judgement in judgements:
        if judgement.checks:
            worst.setdefault(judgement.case.variant, judgement)
    damages = tuple(damage(tables.lost, judgement, by_class) for judgement in worst.values())
    baselines = _baselines(joined, tables, limits)
    return Comparison(
        out=out,
        verdict=overall((judgement.verdict for judgement in judgements), complete=not missing),
        limits=limits,
        limits_from=limits_from,
        at_chance=at_chance,
        missing=missing,
        notes=(*remarks, *coverage.notes(joined, cases, table), *timed.notes, *slow, *set_aside),
        judgements=judgements,
        claims=tuple(
            claim for name, kept in tables.means.items() if kept for claim in claims_in(name)
        ),
        damage=damages,
        speeds=timed,
        selection=selection,
        table=table if FP32 in joined.variants else table | audited.table,
        joined=joined,
        by_class=by_class,
        doubts=ruled_out,
        levels=tables.levels,
        leads=tables.leads,
        confusions=tuple(confusions(joined, damages, limits.score_threshold)),
        baselines=baselines,
        coverage=tuple(data_coverage(joined)),
        lost=tables.lost,
        outcomes=tuple(outcomes(limits, judgements, baselines, missing, timed)),
    )
