"""Read what earlier releases stored. Format 1 is of 0.1.0, and 0.2.0 wrote formats 1 and 2.

A field that a release lacked needs no migration if its default describes that release.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ensdiv.storage.hashes import file_digest

FORMAT = 3
"""Stated by every file that is read back. Raise it whenever the last release could misread one."""

Fields = dict[str, Any]


def migrated(kind: str, fields: Fields) -> Fields:
    """The JSON of the dataclass that is named `kind`, in the current format."""
    if fields["format"] < FORMAT and kind in _MIGRATIONS:
        fields = _MIGRATIONS[kind](fields)
    return fields | {"format": FORMAT}


def _run(fields: Fields) -> Fields:
    """0.1.0 had only ImageNet's frame, and kept a change of its fit among the options."""
    options = fields.get("options", {})
    return {"frame": {key: options.get(key) for key in ("crop_pct", "interpolation")}} | fields


def _selection(fields: Fields) -> Fields:
    """The paths of timings were as the user typed them, and not relative to the run."""
    timings = fields.get("timings", {})
    return fields | {"timings": {str(Path(file).resolve()): timings[file] for file in timings}}


_MIGRATIONS: dict[str, Callable[[Fields], Fields]] = {"RunInfo": _run, "Selection": _selection}


def limits_in(file: Path, run: Path) -> Fields:
    """Before `limits.json`, a study's were in `run.json`, and those of flags in the verdict."""
    fields = json.loads(file.read_bytes())
    if "run_hashes" in fields and file_digest(run / "run.json") not in fields["run_hashes"]:
        return {}
    return dict(fields["limits"])


def run_hashes(verdict: Fields, own: str) -> list[str]:
    """A verdict of 0.1.0 has none. If it is of one run, that is the `own` run in its folder."""
    return list(verdict.get("run_hashes", [own] if len(verdict["runs"]) == 1 else []))
