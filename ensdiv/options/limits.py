"""How much change is acceptable. Each name carries its unit, so that 1 is never read as 100%."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from math import isnan
from typing import Any

from ensdiv.errors import UserError, unknown
from ensdiv.options.declare import Check, Options, option
from ensdiv.options.durations import milliseconds
from ensdiv.options.requirements import LATENCY, Requirement
from ensdiv.options.targets import PERCENT, POINTS, Target, metric_name, number

OF_DETECTORS = ("recall_points", "false_alarm_percent", "score_threshold")

BOUNDS = ("floors", "ceilings", "confusions")
"""The tables of limits on a figure itself."""


def _amount(ceiling: float, example: float, units: str) -> Check:
    def check(value: Any, flag: str) -> float:
        amount = number(value, units)
        if not 0 < amount <= ceiling:
            raise UserError(
                f"The limit {flag.removeprefix('--').replace('-', '_')} is {value!r}. Give a "
                f"number above 0 and at most {ceiling}, such as {example:g}."
            )
        return amount

    return check


def _limit(default: float | None, help: str, ceiling: float = 100, units: str = POINTS) -> Any:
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
        limits[name] = _amount(100, 0.5, POINTS)(points, f"on {name}")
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
            (first, second, where), amount = _split(str(key)), number(value, POINTS)
            if not first or isnan(amount) or (of_two_classes and not second):
                typed = f"{key}={value}" if key else value
                raise UserError(f"{flag} cannot read {typed!r}. Write it as in {flag} {example}.")
            what = first if of_two_classes else metric_name(first)
            what += f":{second}" if second else ""
            limits[what if where in ("", "clean") else f"{what}@{where}"] = amount
        return limits or None

    return option(None, help, check, flag=flag, repeated=True, panel="Limits", metavar="LIMIT")


def _latency_ms(text: str) -> float:
    return milliseconds(text, f"The limit {LATENCY}")


def _class_list(given: Any, flag: str) -> list[str] | None:
    """From one class, or from a list. A list is also what a run's JSON gives back."""
    classes = given if isinstance(given, list | tuple | set) else [given]
    if not all(type(name) in (str, int) and str(name).strip() for name in classes):
        raise UserError(f"{flag} needs the name of a class, as in {flag} stop.")
    return sorted({str(name).strip() for name in classes}) or None


def _requirements(given: Any, flag: str) -> list[Requirement] | None:
    found: dict[str, Requirement] = {}
    for table in given if isinstance(given, list | tuple) else [given]:
        requirement = Requirement.read(table)
        if requirement.id in found:
            raise UserError(f"Two requirements have the ID {requirement.id}. Rename one.")
        try:
            found[requirement.id] = replace(requirement, limit=_to_prove(requirement.limit))
        except UserError as error:
            raise UserError(f"In the requirement {requirement.id}: {error}") from error
    return list(found.values()) or None


def _to_prove(given: Mapping[str, Any]) -> dict[str, Any]:
    """Validate the limits on a change, or on latency, that a requirement names."""
    if "guard_points" in given:
        raise UserError("A guard that passes proves nothing. Give a class_limit or another limit.")
    others = (*BOUNDS, "classes", "exclude_classes", "requirements", "score_threshold")
    known = [entry.name for entry in fields(Limits) if entry.name not in (*others, "guard_points")]
    for name in sorted(given.keys() - known):
        raise unknown("limit", name, known)
    limits = Limits(**given)
    return {name: getattr(limits, name) for name in given}


@dataclass(frozen=True)
class Limits(Options):
    """For each ensemble, on top-1 or AP. A point is 0.01 of it; a percent is of the reference.

    Joint error, error consistency and diversity are averaged over the conditions.
    """

    clean_loss_percent: float = _limit(
        1.0, "Relative loss on clean images. 1 is MLPerf's rule.", units=PERCENT
    )
    mean_drop_points: float = _limit(1.0, "Drop averaged over the corrupted conditions.")
    worst_drop_points: float = _limit(3.0, "Drop in any one corrupted condition.")
    joint_error_points: float = _limit(1.0, "Rise in the share that every member gets wrong.")
    kappa_shift: float = _limit(0.05, "Change in error consistency, either way.", 1, units="")
    diversity_percent: float = _limit(
        15.0, "Relative change in 0/1 and in CE diversity.", 1000, PERCENT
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
    flip_percent: float | None = _limit(None, "The share of answers that change.", units=PERCENT)
    calibration_points: float | None = _limit(None, "Change in calibration error and confidence.")
    same_wrong_points: float | None = _limit(
        None, "Rise in the share where all members agree and are wrong, in any one condition."
    )

    recall_points: float = _limit(1.0, "Drop in the recall of objects or regions.")
    false_alarm_percent: float = _limit(10.0, "Rise in detectors' false alarms.", 1000, PERCENT)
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
    requirements: list[Requirement] | None = option(
        None,
        "A study, or any TOML file, that gives limits an ID and a sentence.",
        _requirements,
        shown="none",
        panel="Limits",
        metavar="FILE",
    )

    @property
    def latency(self) -> str | None:
        """The tightest of `max_latency` and those of the requirements."""
        given = [self.max_latency, *(r.limit.get(LATENCY) for r in self.requirements or ())]
        return min((str(text) for text in given if text is not None), key=_latency_ms, default=None)

    @property
    def max_latency_ms(self) -> float | None:
        return None if self.latency is None else _latency_ms(self.latency)

    @property
    def wording(self) -> list[str]:
        """The requirements' IDs and sentences."""
        return [text for r in self.requirements or () for text in (r.id, r.text)]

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
