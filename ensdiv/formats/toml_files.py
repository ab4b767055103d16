"""TOML files that people write: studies and target profiles."""

import json
import sys
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from ensdiv.errors import UserError, unknown
from ensdiv.storage import first_problem

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_PACKAGE = Path(__file__).parents[1]

T = TypeVar("T")


def find(name: str | Path, kind: str, folder: str) -> Path:
    """A file, or by name one of the ready ones in the checkout's `folder`, which a wheel copies."""
    home = _PACKAGE / "ready" if (_PACKAGE / "ready").is_dir() else _PACKAGE.parent
    ready = {path.stem: path for path in (home / folder).glob("*.toml")}
    path = Path(name) if Path(name).is_file() else ready.get(str(name).lower())
    if path is None:
        raise UserError(
            f"There is no {kind} file {name}. The ready ones: {', '.join(sorted(ready))}."
        )
    return path


def read_table(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise UserError(
            f"{path} is not TOML in UTF-8: {error}. Save it as plain text in UTF-8, and put a "
            "Windows path in 'single quotes'."
        ) from error


def refuse_unknown_keys(table: object, kind: Any, path: Path, *more: str) -> None:
    known = [*(entry.name for entry in fields(kind)), *more]
    for key in table if isinstance(table, dict) else ():
        if key not in known:
            raise UserError(f"In {path}: {unknown('key', key, known)}")


def parsed(table: dict[str, Any], kind: type[T], path: Path, manual: str) -> T:
    """Validate a table as the dataclass `kind`, whose name defaults to the file's."""
    refuse_unknown_keys(table, kind, path)
    try:
        # Strictly, or `limit = 50.000` would be 50. Only as JSON may a list stand for a tuple.
        text = json.dumps({"name": path.stem, **table}, default=str)
        return TypeAdapter(kind).validate_json(text, strict=True)
    except ValidationError as error:
        raise UserError(f"In {path}, {first_problem(error)}. See {manual}.") from error
