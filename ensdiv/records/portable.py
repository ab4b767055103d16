"""The paths in `run.json` are relative to the run, so that it can move with its data."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ensdiv.records.info import RunInfo
from ensdiv.storage import paths

_FIELDS = ("data", "imagenet_c", "export")
_OPTIONS = (*_FIELDS, "labels", "class_map", "exclude", "calib", "calib_labels")


def as_stored(info: RunInfo, folder: Path) -> RunInfo:
    return _changed(info, folder, paths.relative)


def as_opened(info: RunInfo, folder: Path) -> RunInfo:
    """With absolute paths, which earlier releases stored."""
    return _changed(info, folder, paths.located)


def with_paths(options: dict[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
    """The keys of a study, with each path among them changed."""
    changed: dict[str, Any] = {key: change(options[key]) for key in _OPTIONS if options.get(key)}
    if functions := options.get("corruptions"):  # Each is `file.py:function` or `module:function`.
        files = {name: change(at) for name, at in functions.items() if at and ".py:" in at}
        changed["corruptions"] = functions | files
    if ".py:" in options.get("own_fit", ""):
        changed["own_fit"] = change(options["own_fit"])
    return options | changed


def _changed(info: RunInfo, folder: Path, convert: Callable[[str, Path], str]) -> RunInfo:
    known = []

    def change(path: str) -> str:
        known.append(path)
        return convert(path, folder)

    fields = with_paths({name: getattr(info, name) for name in _FIELDS}, change)
    options = with_paths(info.options, change)
    notes = tuple(paths.shown(info.notes, folder, known))
    return replace(info, **fields, options=options, notes=notes)
