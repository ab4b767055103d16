"""What a metric is. Each task declares its own, once, in a table of these."""

from dataclasses import dataclass
from math import inf
from typing import Literal

Unit = Literal["share", "kappa", "variance", "per image", "number"]
"""A share is shown in percent, and its change in points."""

SHARE, SIGNED, POSITIVE, UP_TO_ONE, ANY = (0, 1), (-1, 1), (0, inf), (-inf, 1), (-inf, inf)
"""The usual ranges."""


@dataclass(frozen=True)
class Metric:
    name: str
    """As in `metrics.csv` and `verdict.json`."""
    words: str
    """As in a sentence."""
    unit: Unit
    range: tuple[float, float]
    better: Literal["higher", "lower"] | None
    """None where a change either way matters, or neither does."""
    is_drift: bool = False
    """It is zero for the reference itself, so that its value is also its change."""
    is_by_class: bool = False
    """It has a row for each class, named as in `iou:car`, and none of its own."""
    ratio_of: tuple[str, str] | None = None
    """Two metrics, the ratio of whose means is its mean. A mean of ratios would be all outliers."""

    @property
    def is_diversity(self) -> bool:
        return self.unit in ("kappa", "variance")

    @property
    def scale(self) -> int:
        """From its value to the number in a table."""
        return 100 if self.unit == "share" else 1

    def allowed(self, limit: float) -> tuple[float, float]:
        """The least and the greatest change that are no worse than `limit`."""
        return -inf if self.better == "lower" else -limit, inf if self.better == "higher" else limit


def by_name(*metrics: Metric) -> dict[str, Metric]:
    return {metric.name: metric for metric in metrics}
