"""`ensdiv compare` as a function."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ensdiv.compare import scope
from ensdiv.compare.claim import Claim, claims
from ensdiv.compare.compatible import describe
from ensdiv.compare.damage import Damage, damage
from ensdiv.compare.join import Joined, join
from ensdiv.compare.selection import Selection, stored_selection
from ensdiv.compare.speeds import Speeds, speeds
from ensdiv.compare.tabulate import tabulate
from ensdiv.conditions import Condition, parse_conditions
from ensdiv.errors import unknown
from ensdiv.metrics.estimate import z95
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
    limits_from: str
    """Whose they are, as a sentence."""
    at_chance: tuple[str, ...]
    """That part of `missing` which says that the labels cannot be right."""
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
    speeds: Speeds = field(repr=False)
    selection: Selection | None = field(repr=False)
    """What `select` stored in the first run."""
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
    limits: Limits | Mapping[str, Any] | None = None,
    reference: str | Path | None = None,
    conditions: str | Iterable[str | Condition] | None = None,
    shared_images: bool = False,
    svg: bool = False,
    bench: str | Path | None = None,
) -> Comparison:
    """Judge every variant against its reference, and write the results to `out` or the first run.

    `reference` is a variant (by default `fp32`), an earlier run's folder, or `variant@folder`.
    `conditions` narrows the comparison. `shared_images` lets the runs' images differ, and uses
    those that all have. `svg` also writes the figures, into `figures/`.

    The limits are those that the first run's sweep recorded, or else the defaults. A mapping in
    `limits` changes some of them, and a `Limits` replaces all. `bench` is a file of timings.
    """
    folders = [Path(runs)] if isinstance(runs, str | Path) else [Path(run) for run in runs]
    wanted = None if conditions is None else parse_conditions(conditions)
    joined = join(folders, reference, wanted, shared_images)
    out = joined.runs[0].folder if out is None else Path(out)
    chosen, timed = _limits(joined, limits), speeds(joined, bench)
    with exclusive(out):
        comparison = _evaluate(joined, *chosen, timed, out)
        write_metrics(comparison, out / "metrics.csv")
        write_page(comparison, out / "report.html")
        if svg:
            write_figures(comparison, out / "figures")
        write_verdict(comparison, out / "verdict.json")
    return comparison


def _limits(joined: Joined, given: Limits | Mapping[str, Any] | None) -> tuple[Limits, str]:
    first, defaults = joined.runs[0], asdict(DEFAULT_LIMITS)
    recorded = defaults | first.info.limits
    values = asdict(given) if isinstance(given, Limits) else recorded | dict(given or {})
    if stray := values.keys() - defaults.keys():
        raise unknown("limit", min(stray), defaults)
    origin = f"recorded in {first.folder}" if recorded != defaults else "the defaults"
    changed = [name for name in values if values[name] != recorded.get(name)]
    others = [
        str(r.folder)
        for r in joined.runs[1:]
        if defaults | r.info.limits not in (recorded, defaults, values)
    ]
    return Limits(**values), (
        f"Limits: {origin}"
        + (f", apart from {', '.join(changed)}" if changed else "")
        + (f", and not those recorded in {', '.join(others)}." if others else ".")
    )


def _evaluate(
    joined: Joined, limits: Limits, limits_from: str, timed: Speeds, out: Path
) -> Comparison:
    selection, set_aside = stored_selection(joined, timed.named)
    table, means = tabulate(joined)
    at_chance = scope.at_chance(joined)
    cases = list(scope.cases(joined, means, at_chance))
    judgements = judge(table, cases, limits, joined.looks, timed.found)
    missing = tuple(dict.fromkeys((*at_chance, *scope.missing(joined, cases))))
    worst: dict[str, Judgement] = {}
    for judgement in judgements:
        if judgement.checks:
            worst.setdefault(judgement.case.variant, judgement)
    return Comparison(
        out=out,
        verdict=overall((judgement.verdict for judgement in judgements), complete=not missing),
        limits=limits,
        limits_from=limits_from,
        at_chance=at_chance,
        missing=missing,
        notes=(*scope.notes(joined, cases, table), *timed.notes, *set_aside),
        judgements=judgements,
        claims=tuple(
            claim
            for name, mean in means.items()
            for claim in claims(
                name, joined.variants[name].roster, joined.families, mean.own, z95(joined.looks)
            )
        ),
        damage=tuple(damage(joined, worst[name], means[name]) for name in worst),
        speeds=timed,
        selection=selection,
        table=table,
        joined=joined,
    )
