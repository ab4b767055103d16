"""Every figure with its change from the reference: the rows of `metrics.csv`."""

from dataclasses import dataclass
from typing import NamedTuple

from ensdiv.metrics.drift import DRIFT_METRICS
from ensdiv.metrics.estimate import Z95, Interval, Paired, level
from ensdiv.metrics.measure import Figures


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


Table = dict[Key, Row]


def rows(
    variant: str, condition: str, figures: Figures, reference: Figures, z: float = Z95
) -> Table:
    """`reference` is on the same images, and may lack any figure."""
    table: Table = {}
    for (subject, metric), estimate in figures.items():
        key = Key(variant, subject, condition, metric)
        value, images = estimate.value, len(estimate.influence)
        if metric in DRIFT_METRICS:
            change = level(estimate, z)
            table[key] = Row(value, images, Interval(value, max(change.low, 0.0), change.high))
        elif (subject, metric) in reference:
            paired = Paired.of(estimate, reference[subject, metric], z)
            table[key] = Row(value, images, paired.difference(), paired)
            if metric == "top1":
                loss = paired.relative().scaled(-1)
                table[key._replace(metric="relative_loss_top1")] = Row(loss.estimate, images, loss)
        else:
            table[key] = Row(value, images)
    return table
