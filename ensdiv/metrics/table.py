"""Every figure with its change from the reference: the rows of `metrics.csv`."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from ensdiv.metrics.estimate import Z95, Interval, Paired, from_zero
from ensdiv.metrics.figures import Figures
from ensdiv.metrics.groups import Groups


class Key(NamedTuple):
    variant: str
    subject: str
    condition: str
    metric: str


@dataclass(frozen=True, slots=True)
class Row:
    value: float
    images: int
    change: Interval | None = None
    """From the reference, with its 95% interval. None without a reference."""
    paired: Paired | None = None
    """For the change at other levels of confidence, or relative to the reference."""
    groups: int | None = None
    """How many the images form."""


Table = dict[Key, Row]


def rows(
    variant: str,
    condition: str,
    figures: Figures,
    reference: Figures,
    z: float = Z95,
    groups: Groups | None = None,
) -> Table:
    """`reference` is on the same images, and may lack any figure."""
    table: Table = {}
    count = groups.count if groups else None
    for (subject, metric), estimate in figures.items():
        key = Key(variant, subject, condition, metric)
        value, images = estimate.value, len(estimate.influence)
        if metric in DRIFT_METRICS:
            paired = from_zero(estimate, z, groups)
            change = replace(paired.difference(), low=max(paired.difference().low, 0.0))
            table[key] = Row(value, images, change, paired, count)
        elif (subject, metric) in reference:
            paired = Paired.of(estimate, reference[subject, metric], z, groups)
            table[key] = Row(value, images, paired.difference(), paired, count)
            if metric in ("top1", "ap"):
                loss = paired.relative().scaled(-1)
                table[key._replace(metric=f"relative_loss_{metric}")] = Row(
                    loss.estimate, images, loss, groups=count
                )
        else:
            table[key] = Row(value, images, groups=count)
    return table


DRIFT_METRICS = ("flip_rate", "kl", "objects_lost", "objects_gained")
"""Zero for the reference itself, so that their value is also their change."""
