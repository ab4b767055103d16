"""A group of options is a frozen dataclass, which gives keyword arguments, flags and study keys."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import Field, dataclass, field, fields, replace
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import Any, TypeVar

from ensdiv.errors import UserError, unknown

FilePath = str | Path | None
"""In a study, it is relative to the study's file."""

Check = Callable[[Any, str], Any]
"""Takes a value other than None, and its flag. It raises, or returns the value normalised."""

T = TypeVar("T")


@dataclass(frozen=True)
class Option:
    help: str
    check: Check | None = None
    shown: str | None = None
    """What `--help` gives as the default, where the value itself would not say."""
    metavar: str | None = None
    """What `--help` calls its value, where the type's word, such as FILE for a path, is wrong."""
    parse: Check | None = None
    """Reads a flag's text, where the option is neither text, a path nor a number."""
    flag: str | None = None
    """The flag, where it is not the option's name. An empty one keeps it off the command line."""
    panel: str | None = None
    repeated: bool = False
    """Its flag may be given many times, and its check gets the list of their texts."""


def option(default: Any, help: str, check: Check | None = None, **more: Any) -> Any:
    return field(default=default, metadata={"option": Option(help, check, **more)})


def flag_of(entry: Field) -> str:
    return entry.metadata["option"].flag or f"--{entry.name.replace('_', '-')}"


@dataclass(frozen=True)
class Options:
    def __post_init__(self) -> None:
        for entry in fields(self):
            value, declared = getattr(self, entry.name), entry.metadata.get("option")
            if value is not None and declared and declared.check:
                object.__setattr__(self, entry.name, declared.check(value, flag_of(entry)))

    def part(self, group: type["Options"]) -> dict[str, Any]:
        """The values of one of the groups that this one includes, as keyword arguments."""
        return {entry.name: getattr(self, entry.name) for entry in fields(group)}

    def paths(self) -> dict[str, Path]:
        names = (entry.name for entry in fields(self) if entry.type == FilePath)
        given = {name: getattr(self, name) for name in names}
        return {name: Path(path) for name, path in given.items() if path}


def changed(options: T, changes: Mapping[str, Any]) -> T:
    known = [entry.name for entry in fields(options)]  # type: ignore[arg-type]
    stray = changes.keys() - set(known)
    if stray:
        raise unknown("option", min(stray), known)
    return replace(options, **changes)  # type: ignore[type-var]


def with_options(function: Callable[..., T]) -> Callable[..., T]:
    """Callers give each field of the function's `options` as a keyword argument of its own."""
    own = dict(signature(function).parameters)
    group = own.pop("options").annotation

    @wraps(function)
    def call(*arguments: Any, **given: Any) -> T:
        named = {name: given.pop(name) for name in own if name in given}
        return function(*arguments, **named, options=changed(group(), given))

    keywords = (
        Parameter(entry.name, Parameter.KEYWORD_ONLY, default=entry.default, annotation=entry.type)
        for entry in fields(group)
    )
    call.__signature__ = signature(function).replace(parameters=[*own.values(), *keywords])  # type: ignore[attr-defined]
    return call


def within(low: float, high: float) -> Check:
    def check(value: float, flag: str) -> float:
        if not low <= value <= high:
            raise UserError(f"{flag} is {value:,}, but it must be from {low:,} to {high:,}.")
        return value

    return check


def one_of(kind: str, *names: str) -> Check:
    def check(value: str, flag: str) -> str:
        name = value.strip().lower()
        if name not in names:
            raise unknown(kind, name, names)
        return name

    return check


def text_or_tuple(value: str | Iterable[Any], flag: str) -> str | tuple[Any, ...]:
    return value if isinstance(value, str) else tuple(value)
