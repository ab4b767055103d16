"""One limit on one figure, in the user's own words and units."""

import re
from dataclasses import dataclass
from math import nan
from typing import Any

POINTS, PERCENT = "%|pts?|pp|points?", "%|percent"


@dataclass(frozen=True)
class Target:
    """What a floor, a ceiling or a confusion limit asks for."""

    name: str
    metric: str
    value: float
    is_floor: bool
    where: str = ""
    """Conditions as `--conditions` takes them, a mean or a slice. Empty for the clean images."""
    class_name: str | None = None
    taken_for: str | None = None


def number(value: Any, units: str) -> float:
    """NaN unless it is a number, with or without one of these units."""
    typed = re.fullmatch(
        rf"(-?(?:\d+\.?\d*|\.\d+|\d+[.,]\d\d?))(e-?\d+)? *({units})?", str(value).strip().lower()
    )
    return float(typed[1].replace(",", ".") + (typed[2] or "")) if typed else nan


def metric_name(typed: str) -> str:
    return typed.strip().lower().replace("top-", "top")
