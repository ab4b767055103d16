"""Test the paper's claim: pairs of two architectures are more diverse and more accurate."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from ensdiv.metrics.estimate import Z95, Interval, Paired, average
from ensdiv.metrics.figures import Figures, Roster
from ensdiv.metrics.groups import Groups
from ensdiv.records.info import UNKNOWN
from ensdiv.tasks import metric_named

CLAIM_KS = (1, 10)
"""The verdict's k, and the paper's."""

METRICS = [f"{name}top{k}" for k in CLAIM_KS for name in ("diversity01_", "kappa_", "")]


@dataclass(frozen=True)
class Claim:
    """The mean of two families' mixed pairs, less the mean of the pairs within either family."""

    variant: str
    families: tuple[str, ...]
    rivals: tuple[str, ...]
    """Which of the two families have a pair of their own."""
    k: int
    diversity: Interval
    kappa: Interval
    accuracy: Interval

    @property
    def outcome(self) -> Literal["holds", "does not hold", "undecided"]:
        if self.diversity.low > 0 and self.accuracy.low > 0:
            return "holds"
        return "does not hold" if min(self.diversity.high, self.accuracy.high) < 0 else "undecided"


def claims(
    variant: str,
    roster: Roster,
    families: Mapping[str, str],
    means: Figures,
    z: float = Z95,
    groups: Groups | None = None,
) -> Iterator[Claim]:
    kinds = roster.pairs_by(families)
    for kind, mixed in kinds.items():
        rivals = tuple(family for family in kind if (family, family) in kinds)
        if kind[0] == kind[1] or UNKNOWN in kind or not rivals:
            continue
        pure = [pair for family in rivals for pair in kinds[family, family]]
        for k in CLAIM_KS:
            metrics = f"diversity01_top{k}", f"kappa_top{k}", f"top{k}"
            leads = (_lead(means, metric, mixed, pure, z, groups) for metric in metrics)
            yield Claim(variant, kind, rivals, k, *leads)


def _lead(
    means: Figures, metric: str, mixed: list[str], pure: list[str], z: float, groups: Groups | None
) -> Interval:
    ours, theirs = (average(means[pair, metric] for pair in pairs) for pairs in (mixed, pure))
    return Paired.of(ours, theirs, z, groups, metric_named(metric).range).difference()
