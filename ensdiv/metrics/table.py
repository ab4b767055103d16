"""Every figure with its change from the reference: the rows of `metrics.csv`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ensdiv.metrics.estimate import Z95, Interval, Paired, from_zero
from ensdiv.metrics.figures import Figures
from ensdiv.metrics.groups import Groups
from ensdiv.metrics.metric import ANY, Metric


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
    """The change from the reference, with its 95% interval. None without a reference."""
    paired: Paired | None = None
    """For the change at other levels of confidence, or relative to the reference."""
    groups: int | None = None
    """How many groups the images form."""


Table = dict[Key, Row]


def rows(
    variant: str,
    condition: str,
    figures: Figures,
    reference: Figures,
    z: float = Z95,
    groups: Groups | None = None,
    declared: Mapping[str, Metric] | None = None,
) -> Table:
    """`reference` is on the same images, and may lack any figure.

    `declared` is the task's table, with each range, what is a drift and what has a relative loss.
    """
    declared = declared or {}
    table: Table = {}
    count = groups.count if groups else None
    for (subject, metric), estimate in figures.items():
        key = Key(variant, subject, condition, metric)
        value, images = estimate.value, len(estimate.influence)
        bounds = declared[metric].range if metric in declared else ANY
        if metric in declared and declared[metric].is_drift:
            paired = from_zero(estimate, z, groups, bounds)
            table[key] = Row(value, images, paired.difference(), paired, count)
        elif (subject, metric) in reference:
            paired = Paired.of(estimate, reference[subject, metric], z, groups, bounds)
            table[key] = Row(value, images, paired.difference(), paired, count)
            if f"relative_loss_{metric}" in declared:
                loss = paired.relative().scaled(-1)
                table[key._replace(metric=f"relative_loss_{metric}")] = Row(
                    loss.estimate, images, loss, groups=count
                )
        else:
            table[key] = Row(value, images, groups=count)
    return table
