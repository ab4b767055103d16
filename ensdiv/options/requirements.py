"""A written requirement: limits under an ID and a sentence, and the images that they are about."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from itertools import product
from math import isnan
from typing import Any

from ensdiv.errors import UserError, unknown
from ensdiv.options.durations import milliseconds
from ensdiv.options.targets import POINTS, Target, metric_name, number

LATENCY = "max_latency"

_SPELLINGS = {
    "class": "classes",
    "condition": "conditions",
    "slice": "slices",
    "floors": "floor",
    "ceilings": "ceiling",
    "confusions": "confusion",
    "limits": "limit",
}
"""A key may be singular or plural."""


@dataclass(frozen=True)
class Requirement:
    """Each limit holds for each of the classes, in each of the conditions, on each of the slices.

    The fields are lists and dicts, so that they equal what JSON gives back.
    """

    id: str
    text: str = ""
    floor: dict[str, float] = field(default_factory=dict)
    ceiling: dict[str, float] = field(default_factory=dict)
    confusion: dict[str, float] = field(default_factory=dict)
    """By the class that `classes` may be taken for."""
    limit: dict[str, float | str] = field(default_factory=dict)
    """By a field of `Limits`."""
    class_limit: float | None = None
    classes: list[str] = field(default_factory=list)
    conditions: list[str] = field(default_factory=list)
    slices: list[str] = field(default_factory=list)
    """Each is one slice, as in `weather=rain`, or a column, which stands for all of its slices."""

    @classmethod
    def read(cls, given: Any) -> "Requirement":
        """From a table as a person wrote it. `Limits` checks what is in its `limit`."""
        table = vars(given) if isinstance(given, cls) else given
        id = table.get("id") if isinstance(table, Mapping) else None
        if type(id) not in (str, int) or not str(id).strip():
            raise UserError(
                'Each requirement is a [[requirements]] table with an ID, as in id = "PER-041".'
            )
        try:
            return cls(**_fields(table))._checked()
        except UserError as error:
            raise UserError(f"In the requirement {id}: {error}") from error

    def targets(self) -> Iterator[Target]:
        """Its floors, ceilings and confusion limits, for each class, and not yet for each place."""
        name = f"requirements.{self.id}"
        for class_name in self.classes or [""]:
            for is_floor, table in ((True, self.floor), (False, self.ceiling)):
                for metric, value in table.items():
                    yield Target(name, metric, value, is_floor, class_name=class_name or None)
            for other, value in self.confusion.items():
                yield Target(name, "recall", value, False, class_name=class_name, taken_for=other)

    def clauses(self) -> dict[str, float]:
        """Each thing that it asks, named like a run's other limits. These tell a looser edit."""
        asked: dict[str, float] = {}
        scopes = product(self.conditions or [""], self.slices or [""])
        places = [" with ".join(filter(None, scope)) for scope in scopes]
        for class_name, place in product(self.classes or [""], places):
            whose = f":{class_name}" if class_name else ""
            own = {f"floors.{metric}{whose}": v for metric, v in self.floor.items()}
            own |= {f"ceilings.{metric}{whose}": v for metric, v in self.ceiling.items()}
            own |= {f"confusions.{class_name}:{other}": v for other, v in self.confusion.items()}
            own |= {f"classes.{class_name}": self.class_limit} if self.class_limit else {}
            for name, value in self.limit.items():
                own[name] = milliseconds(value, name) if name == LATENCY else float(value)
            where = f"@{place}" if place else ""
            asked |= {f"{name}{where} ({self.id})": value for name, value in own.items()}
        return asked

    def _checked(self) -> "Requirement":
        if not (self.floor or self.ceiling or self.confusion or self.limit or self.class_limit):
            raise UserError(
                "It asks for nothing. Give it a floor, ceiling, confusion, limit or class_limit, "
                "as in floor = { recall = 95 }."
            )
        if (self.confusion or self.class_limit) and not self.classes:
            raise UserError('A confusion or a class_limit needs a class, as in class = "stop".')
        if self.limit and self.classes:
            raise UserError(
                f"The limit {min(self.limit)} is not on one class. For the drop in a class's "
                "recall, give its points, as in class_limit = 0.5."
            )
        if LATENCY in self.limit and (self.conditions or self.slices):
            raise UserError(f"{LATENCY} has no conditions or slices. Leave those out.")
        if self.slices and any("=" in c or c.startswith("mean_") for c in self.conditions):
            raise UserError(
                "Its slices are judged within each of its conditions, so those can be neither "
                "means nor slices. Write two requirements."
            )
        return self


def _fields(table: Mapping[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in table.items():
        name = _SPELLINGS.get(key, key)
        if name not in _READERS:
            raise unknown("key", key, ["class", *(entry.name for entry in fields(Requirement))])
        if name in found:
            raise UserError(f"It has {name} twice, once as a singular and once as a plural.")
        if value is not None:
            found[name] = _READERS[name](value, key)
    return found


def _line(value: Any, key: str) -> str:
    if type(value) not in (str, int):
        raise UserError(f'{key} is {value!r}. Give a text in "quotes".')
    return " ".join(str(value).split())


def _names(value: Any, key: str) -> list[str]:
    names = [_line(name, key) for name in (value if isinstance(value, list | tuple) else [value])]
    if not all(names):
        raise UserError(f"{key} has an empty name. Give one, or leave the key out.")
    return list(dict.fromkeys(names))


def _table(value: Any, key: str, example: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise UserError(f"{key} is {value!r}. Write it as in {key} = {{ {example} }}.")
    return dict(value)


def _amount(value: Any, key: str) -> float:
    amount = number(value, POINTS)
    if isnan(amount):
        raise UserError(f"{key} is {value!r}. Give a number, which for a share is in percent.")
    return amount


def _figures(example: str, spelt: Callable[[str], str]) -> Callable[[Any, str], dict[str, float]]:
    def read(value: Any, key: str) -> dict[str, float]:
        table = _table(value, key, example)
        return {spelt(str(name)): _amount(v, f"{key}.{name}") for name, v in table.items()}

    return read


def _points(value: Any, key: str) -> float:
    if not 0 < number(value, POINTS) <= 100:
        raise UserError(f"{key} is {value!r}. Give points above 0 and at most 100, such as 0.5.")
    return number(value, POINTS)


_READERS: dict[str, Callable[[Any, str], Any]] = {
    "id": _line,
    "text": _line,
    "floor": _figures("recall = 95", metric_name),
    "ceiling": _figures("same_wrong = 2", metric_name),
    "confusion": _figures("yield = 0.5", str.strip),
    "limit": lambda value, key: _table(value, key, "worst_drop_points = 2"),
    "class_limit": _points,
    "classes": _names,
    "conditions": _names,
    "slices": _names,
}
