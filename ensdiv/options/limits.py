"""How much change is acceptable. Each name carries its unit, so that 1 is never read as 100%."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from math import isnan, nan
from typing import Any

from ensdiv.errors import UserError
from ensdiv.options.declare import Check, Options, option
from ensdiv.options.durations import milliseconds

_POINTS, _PERCENT = "%|pts?|pp|points?", "%|percent"

OF_DETECTORS = ("recall_points", "false_alarm_percent", "score_threshold")

BOUNDS = ("floors", "ceilings", "confusions")
"""The tables of limits on a figure itself."""


@dataclass(frozen=True)
class Target:
    """What one entry of `BOUNDS` asks for, in the user's own words and units."""

    name: str
    metric: str
    value: float
    is_floor: bool
    where: str = ""
    """Conditions as `--conditions` takes them, a mean or a slice. Empty for the clean images."""
    class_name: str | None = None
    taken_for: str | None = None


def _number(value: Any, units: str) -> float:
    """NaN unless it is a number, with or without one of these units."""
    typed = re.fullmatch(
        rf"(-?(?:\d+\.?\d*|\.\d+|\d+[.,]\d\d?))(e-?\d+)? *({units})?", str(value).strip().lower()
    )
    return float(typed[1].replace(",", ".") + (typed[2] or "")) if typed else nan


def _amount(ceiling: float, example: float, units: str) -> Check:
    def check(value: Any, flag: str) -> float:
        number = _number(value, units)
        if not 0 < number <= ceiling:
            raise UserError(
                f"The limit {flag.removeprefix('--').replace('-', '_')} is {value!r}. Give a "
                f"number above 0 and at most {ceiling}, such as {example:g}."
            )
        return number

    return check


def _limit(default: float | None, help: str, ceiling: float = 100, units: str = _POINTS) -> Any:
    check = _amount(ceiling, default or min(5, ceiling / 2), units)
    shown = f"{default:g}" if default else "none"
    return option(default, help, check, parse=lambda text, flag: text, shown=shown, panel="Limits")


def _pairs(given: Any) -> Iterable[tuple[Any, Any]]:
    """From a table, or from the texts of a repeated flag."""
    texts = [given] if isinstance(given, str) else given
    return given.items() if isinstance(given, Mapping) else (t.rpartition("=")[::2] for t in texts)


def _by_class(given: Any, flag: str) -> dict[str, float]:
    limits = {}
    for name, points in _pairs(given):
        name = str(name).strip()
        if not name:
            raise UserError(f"{flag} needs a class and its points, as in {flag} stop=0.5.")
        limits[name] = _amount(100, 0.5, _POINTS)(points, f"on {name}")
    return limits


def _split(key: str) -> tuple[str, str, str]:
    """The three parts of `recall:stop@night`."""
    what, _, where = key.rpartition("@") if "@" in key else (key, "", "")
    first, _, second = what.partition(":")
    return first.strip(), second.strip(), where.strip()


def _bounds(flag: str, help: str, example: str, of_two_classes: bool = False) -> Any:
    def check(given: Any, _: str) -> dict[str, float] | None:
        limits = {}
        for key, value in _pairs(given):
            (first, second, where), number = _split(str(key)), _number(value, _POINTS)
            if not first or isnan(number) or (of_two_classes and not second):
                typed = f"{key}={value}" if key else value
                raise UserError(f"{flag} cannot read {typed!r}. Write it as in {flag} {example}.")
            what = first if of_two_classes else first.lower().replace("top-", "top")
            what += f":{second}" if second else ""
            limits[what if where in ("", "clean") else f"{what}@{where}"] = number
        return limits or None

    return option(None, help, check, flag=flag, repeated=True, panel="Limits", metavar="LIMIT")


def _class_list(given: Any, flag: str) -> list[str] | None:
    """From one class, or from a list. A list is also what a run's JSON gives back."""
    classes = given if isinstance(given, list | tuple | set) else [given]
    if not all(type(name) in (str, int) and str(name).strip() for name in classes):
        raise UserError(f"{flag} needs the name of a class, as in {flag} stop.")
    return sorted({str(name).strip() for name in classes}) or None


@dataclass(frozen=True)
class Limits(Options):
    """For each ensemble, on top-1 or AP. A point is 0.01 of it; a percent is of the reference.

    Joint error, error consistency and diversity are averaged over the conditions.
    """

    clean_loss_percent: float = _limit(
        1.0, "Relative loss on clean images. 1 is MLPerf's rule.", units=_PERCENT
    )
    mean_drop_points: float = _limit(1.0, "Drop averaged over the corrupted conditions.")
    worst_drop_points: float = _limit(3.0, "Drop in any one corrupted condition.")
    joint_error_points: float = _limit(1.0, "Rise in the share that every member gets wrong.")
    kappa_shift: float = _limit(0.05, "Change in error consistency, either way.", 1, units="")
    diversity_percent: float = _limit(
        15.0, "Relative change in 0/1 and in CE diversity.", 1000, _PERCENT
    )
    max_latency: str | None = option(
        None, "End-to-end p99 at batch 1, as in 12ms.", shown="none", panel="Limits", metavar="TIME"
    )
    guard_points: float = _limit(10.0, "What a class, slice, size of object or member may lose.")
    classes: dict[str, float] | None = option(
        None,
        "CLASS=POINTS: a drop in recall that must be ruled out. Repeat for more.",
        _by_class,
        flag="--class-limit",
        repeated=True,
        panel="Limits",
        metavar="LIMIT",
    )
    floors: dict[str, float] | None = _bounds(
        "--floor",
        "The least that a figure may be, as in top1=90 or recall:stop@night=95. Repeat for more.",
        "top1=90",
    )
    ceilings: dict[str, float] | None = _bounds(
        "--ceiling", "The most that a figure may be, as in joint_error_top1=2.", "same_wrong=2"
    )
    confusions: dict[str, float] | None = _bounds(
        "--confusion-limit",
        "CLASS:OTHER=PERCENT: the most of a class that may be taken for another.",
        "stop:yield=0.5",
        of_two_classes=True,
    )
    flip_percent: float | None = _limit(None, "The share of answers that change.", units=_PERCENT)
    calibration_points: float | None = _limit(None, "Change in calibration error and confidence.")
    same_wrong_points: float | None = _limit(
        None, "Rise in the share where all members agree and are wrong, in any one condition."
    )

    recall_points: float = _limit(1.0, "Drop in the recall of objects or regions.")
    false_alarm_percent: float = _limit(10.0, "Rise in detectors' false alarms.", 1000, _PERCENT)
    score_threshold: float | None = _limit(
        None, "The score from which a box counts, in place of one that is fixed on fp32.", 1, ""
    )
    exclude_classes: list[str] | None = option(
        None,
        "A class that the reference need not get right. Repeat for more.",
        _class_list,
        flag="--exclude-class",
        repeated=True,
        panel="Limits",
        metavar="CLASS",
    )

    @property
    def max_latency_ms(self) -> float | None:
        if self.max_latency is None:
            return None
        return milliseconds(self.max_latency, "The limit max_latency")

    def targets(self) -> Iterator[Target]:
        for table in BOUNDS:
            for key, value in (getattr(self, table) or {}).items():
                name, (first, second, where) = f"{table}.{key}", _split(key)
                if table == "confusions":
                    yield Target(name, "recall", value, False, where, first, second)
                else:
                    yield Target(name, first, value, table == "floors", where, second or None)

    def refuse(self, members: str, *names: str) -> None:
        for name in names:
            if getattr(self, name) != getattr(Limits, name):
                raise UserError(f"The limit {name} does not apply to {members}. Leave it out.")

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.max_latency_ms  # refuses a duration without its unit
