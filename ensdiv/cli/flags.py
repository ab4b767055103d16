"""Flags made from the groups in `ensdiv.options`, and the few that only the command line has."""

from collections.abc import Callable, Iterable
from dataclasses import Field, fields
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Argument, Option

from ensdiv.errors import UserError
from ensdiv.options.declare import Options, flag_of

Given = dict[str, Any]
"""The options of one group that were typed. The library supplies the defaults."""

Export = Annotated[Path, Argument(help="A folder that export wrote.")]
Runs = Annotated[list[Path], Argument(help="Folders that sweep or import wrote.")]
Ensembles = Annotated[
    list[str] | None,
    Option(help="Members, as in a+b+c. Repeat for more.", show_default="every pair", metavar="A+B"),
]
Study = Annotated[
    str | None,
    Option(
        help="A study file to take ensembles, combiners, limits and exclude from.", metavar="FILE"
    ),
]
DATA = Option(
    help="Photos: <class>/<file>, a flat folder with --labels, or Parquet.", metavar="PATH"
)

_METAVARS = {Path: "FILE", str: "NAME", bool: "", int: "N", float: "NUMBER"}
"""What `--help` calls a value of each type. An option of several types takes the first here."""


def flags(**groups: type[Options]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command a flag for each option. Its parameter of a group's name receives them."""
    offered = {
        name: [entry for entry in fields(group) if entry.metadata["option"].flag != ""]
        for name, group in groups.items()
    }

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command, assigned=("__name__", "__doc__"))
        def call(*arguments: Any, **typed: Any) -> None:
            given = {name: _take(entries, typed) for name, entries in offered.items()}
            command(*arguments, **typed, **given)

        own = [p for p in signature(command).parameters.values() if p.name not in groups]
        # An option that two groups share is one flag, which the first of them receives.
        more = list({e.name: _parameter(e) for each in offered.values() for e in each}.values())
        call.__signature__ = signature(command).replace(parameters=own + more)  # type: ignore[attr-defined]
        return call

    return decorate


def _parameter(entry: Field) -> Parameter:
    declared, flag, kinds = entry.metadata["option"], flag_of(entry), get_args(entry.type)
    kind: Any = next((k for k in _METAVARS if k in (entry.type, *kinds)), str)
    metavar = declared.metavar or _METAVARS[kind]
    if entry.type == bool | None:
        flag += f"/--no-{flag[2:]}"
    shown = declared.shown
    if not shown and entry.default is not None and kind is not bool:
        shown = str(entry.default)
    how = Option(
        flag,
        help=declared.help,
        metavar=metavar,
        show_default=shown or False,
        rich_help_panel=declared.panel,
    )
    kind = list[str] if declared.repeated else str if declared.parse else kind
    annotation: Any = Annotated[kind | None, how]
    return Parameter(entry.name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _take(entries: Iterable[Field], typed: dict[str, Any]) -> Given:
    given = {}
    for entry in entries:
        value, parse = typed.pop(entry.name, None), entry.metadata["option"].parse
        if value is not None and not (value is False and entry.type is bool):
            given[entry.name] = parse(value, flag_of(entry)) if parse else value
    return given


def ensembles_from(names: list[str] | None, study: str | None, *keys: str) -> Given:
    """The ensembles that `--ensemble` gives, or those of `--study`, with these of its `keys`."""
    if study is None:
        return {"ensembles": [name.split("+") for name in names] if names else None}
    if names:
        raise UserError("--study names the ensembles. Leave --ensemble out.")

    from ensdiv.study import read_study

    return read_study(study).only("ensembles", "combiners", "plain_reference", *keys)


def assignments(texts: Iterable[str] | None, flag: str, example: str) -> dict[str, str]:
    """Read repeated KEY=VALUE options."""
    pairs = [text.rpartition("=") for text in texts or ()]
    if not all(key and value for key, _, value in pairs):
        raise UserError(f"{flag} needs a name and a value, as in {flag} {example}.")
    return {key.strip(): value.strip() for key, _, value in pairs}
