"""`ensdiv compare` as a function."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ensdiv.compare import scope
from ensdiv.compare.claim import Claim, claims
from ensdiv.compare.compatible import describe
from ensdiv.compare.damage import Damage, damage
from ensdiv.compare.join import Joined, join
from ensdiv.compare.tabulate import tabulate
from ensdiv.conditions import Condition, parse_conditions
from ensdiv.metrics.table import Key, Row, Table
from ensdiv.report.files import write_metrics, write_verdict
from ensdiv.report.page import write_figures, write_page
from ensdiv.storage import exclusive
from ensdiv.verdict import Judgement, Limits, Verdict, judge, overall

EXIT_STATUS = {"pass": 0, "fail": 1, "inconclusive": 3}
DEFAULT_LIMITS = Limits()


@dataclass(frozen=True)
class Comparison:
    out: Path
    """The folder that holds `report.html`, `verdict.json` and `metrics.csv`."""
    verdict: Verdict
    limits: Limits
    missing: tuple[str, ...]
    """What should have been measured and was not. Any of it rules out a pass."""
    notes: tuple[str, ...]
    """What the verdict does not cover."""
    judgements: tuple[Judgement, ...] = field(repr=False)
    """One for each ensemble and variant, the worst first."""
    claims: tuple[Claim, ...] = field(repr=False)
    """Whether mixed-architecture pairs lead, where the families can tell."""
    damage: tuple[Damage, ...] = field(repr=False)
    """For each variant's worst ensemble."""
    table: Table = field(repr=False)
    joined: Joined = field(repr=False)

    @property
    def exit_status(self) -> int:
        return EXIT_STATUS[self.verdict]

    @property
    def corruptions(self) -> str:
        """Where the corrupted images came from, as a sentence."""
        return f"Corruptions are {describe(self.joined.corruptions)}."

    def row(self, variant: str, subject: str, condition: str, metric: str) -> Row | None:
        """A row of `metrics.csv`, or None if there is no such row."""
        return self.table.get(Key(variant, subject, condition, metric))


def compare(
    runs: str | Path | Sequence[str | Path],
    out: str | Path | None = None,
    *,
    limits: Limits = DEFAULT_LIMITS,
    reference: str | Path | None = None,
    conditions: str | Iterable[str | Condition] | None = None,
    shared_images: bool = False,
    svg: bool = False,
) -> Comparison:
    """Judge every variant against its reference, and write the results to `out` or the first run.

    `reference` is a variant (by default `fp32`), an earlier run's folder, or `variant@folder`.
    `conditions` narrows the comparison. `shared_images` lets the runs' images differ, and uses
    those that all have. `svg` also writes the figures, into `figures/`.
    """
    folders = [Path(runs)] if isinstance(runs, str | Path) else [Path(run) for run in runs]
    wanted = None if conditions is None else parse_conditions(conditions)
    joined = join(folders, reference, wanted, shared_images)
    out = joined.runs[0].folder if out is None else Path(out)
    with exclusive(out):
        comparison = _evaluate(joined, limits, out)
        write_metrics(comparison, out / "metrics.csv")
        write_page(comparison, out / "report.html")
        if svg:
            write_figures(comparison, out / "figures")
        write_verdict(comparison, out / "verdict.json")
    return comparison


def _evaluate(joined: Joined, limits: Limits, out: Path) -> Comparison:
    table, means = tabulate(joined)
    cases = list(scope.cases(joined, means))
    judgements = judge(table, cases, limits)
    missing = scope.missing(joined, cases)
    worst: dict[str, Judgement] = {}
    for judgement in judgements:
        if judgement.checks:
            worst.setdefault(judgement.case.variant, judgement)
    return Comparison(
        out=out,
        verdict=overall((judgement.verdict for judgement in judgements), complete=not missing),
        limits=limits,
        missing=missing,
        notes=tuple(scope.notes(joined, cases, table)),
        judgements=judgements,
        claims=tuple(
            claim
            for name, mean in means.items()
            for claim in claims(name, joined.variants[name].roster, joined.families, mean.own)
        ),
        damage=tuple(damage(joined, worst[name], means[name]) for name in worst),
        table=table,
        joined=joined,
    )
