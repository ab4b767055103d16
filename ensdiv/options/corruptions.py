"""The user's own corruptions, by name. Nothing is imported until a command runs one."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ensdiv.conditions import own_name
from ensdiv.errors import UserError
from ensdiv.options.declare import Options, option

Given = str | Callable[..., Any]
"""`module:function`, `file.py:function`, or the function itself."""


def as_function(given: Given) -> Given | None:
    """Without stray spaces, or None if it names no module and function."""
    if callable(given):
        return given
    module, _, function = (part.strip() for part in str(given).rpartition(":"))
    spelled = module and all(map(str.isidentifier, function.split(".")))
    return f"{module}:{function}" if spelled else None


def _by_name(value: Mapping[str, Given] | Iterable[str] | str, flag: str) -> dict[str, Given]:
    example = f"as in {flag} flicker=my_module:function or {flag} flicker=my/file.py:function"
    if callable(value):
        raise UserError("A corruption needs a name, as in corruptions={'flicker': function}.")
    if isinstance(value, Mapping):
        pairs = list(value.items())
    else:
        texts = [value] if isinstance(value, str) else value
        pairs = [str(text).partition("=")[::2] for text in texts]
    named: dict[str, Given] = {}
    for text, given in pairs:
        function = as_function(given)
        if function is None:
            typed = f"{text}={given}" if given else text
            raise UserError(f"{flag} {typed} needs a name, a module and a function, {example}.")
        name = own_name(text)
        if name in named:
            raise UserError(f"{flag} names {name} twice. Give each function a name of its own.")
        named[name] = function
    return named


@dataclass(frozen=True, kw_only=True)
class OwnCorruptionOptions(Options):
    corruptions: dict[str, Given] | None = option(
        None,
        "Your own, as NAME=MODULE:FUNCTION or NAME=FILE.py:FUNCTION. Repeat for more.",
        _by_name,
        flag="--corruption",
        repeated=True,
        panel="Data",
        metavar="SPEC",
    )
