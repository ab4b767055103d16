"""The paths in `run.json` are relative to the run, so that it can move with its data."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ensdiv.records.info import RunInfo
from ensdiv.storage import paths

_FIELDS = ("data", "imagenet_c", "export")
_OPTIONS = (
    *_FIELDS,
    *("labels", "class_map", "exclude", "calib", "calib_labels", "train", "train_labels"),
)


def as_stored(info: RunInfo, folder: Path) -> RunInfo:
    return _changed(info, folder, paths.relative)


def as_opened(info: RunInfo, folder: Path) -> RunInfo:
    """With absolute paths, which earlier releases stored."""
    return _changed(info, folder, paths.located)


def with_paths_at_hand(info: RunInfo, others: Sequence[RunInfo]) -> RunInfo:
    """With another run's path for each that leads nowhere, as a board's may at home."""

    def at_hand(own: dict[str, Any], theirs: list[dict[str, Any]]) -> dict[str, Any]:
        found = {}
        for key in filter(own.get, _OPTIONS):
            known = (table[key] for table in (own, *theirs) if table.get(key))
            found[key] = next((path for path in known if Path(path).exists()), own[key])
        return found

    options = info.options | at_hand(info.options, [other.options for other in others])
    return replace(info, **at_hand(vars(info), list(map(vars, others))), options=options)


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
