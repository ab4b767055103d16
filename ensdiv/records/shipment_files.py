"""Replace the shipment in a folder, and lose neither it nor a file of the user's."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ensdiv.errors import UserError
from ensdiv.records.shipment import CARD_JSON, CARD_MARKDOWN, FILE, FIRST, REST, WHOLE
from ensdiv.storage import exclusive, replacing
from ensdiv.storage.ownership import claim, record

NEW, PREVIOUS = ".shipping", ".previous-shipment"
"""Folders within a shipment. While PREVIOUS exists, the files beside it may be old or new."""

_ENDINGS = (".onnx", ".onnx.data", ".probe.npz", ".engine", ".engine.log", ".engine.layers.json")
NAMES = (
    *(CARD_JSON, CARD_MARKDOWN, FILE),
    *(Path(graph).stem + ending for graph in (WHOLE, FIRST, REST) for ending in _ENDINGS),
)
"""Removed in this order and installed in the reverse, so a card implies all the others."""


def require_replaceable(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise UserError(f"--out {folder} is a file. Give a folder, such as ship.")
    for name in () if (folder / FILE).is_file() else ("manifest.json", "run.json"):
        if (folder / name).exists():
            raise UserError(f"{folder} holds {name}. Give --out a folder of its own.")
    claim(folder / name for name in NAMES)


@contextmanager
def swapping(folder: Path) -> Iterator[Path]:
    """Yield an empty folder, whose shipment replaces that in `folder` if the block succeeds."""
    new = folder / NEW
    with exclusive(folder):
        _roll_back(folder)
        try:
            yield new
            claim(folder / name for name in NAMES)
            _install(folder, new / PREVIOUS)
            (new / PREVIOUS).rename(folder / PREVIOUS)
            _install(new, folder)
            (folder / PREVIOUS).rename(new / PREVIOUS)
        finally:
            _roll_back(folder)


def engines_on_card(folder: Path) -> list[str]:
    """The names of the engines on whose verdict the card rests."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        files = json.loads((folder / CARD_JSON).read_bytes())["basis"]["files"]
        return [name for name in files if name.endswith(".engine")]
    return []


def recover(folder: Path) -> None:
    """Put the previous shipment back, if `ship` was killed while it replaced that."""
    if (folder / PREVIOUS).is_dir():
        with exclusive(folder):
            _roll_back(folder)


def _roll_back(folder: Path) -> None:
    previous, new = folder / PREVIOUS, folder / NEW
    if previous.is_dir():
        _install(previous, folder)
        new.mkdir(exist_ok=True)
        previous.rename(new / PREVIOUS)  # In one step, so that it is never there in part.
    shutil.rmtree(new, ignore_errors=True)


def _install(source: Path, folder: Path) -> None:
    """Replace the shipment in `folder` with links to that in `source`, which stays whole."""
    folder.mkdir(exist_ok=True)
    claim(folder / name for name in NAMES)
    for name in NAMES:
        (folder / name).unlink(missing_ok=True)
    for name in reversed(NAMES):
        if (source / name).exists():
            record(folder / name, source / name)
            try:
                os.link(source / name, folder / name)
            except OSError:  # A file system such as exFAT has no links.
                with replacing(folder / name) as scratch:
                    shutil.copyfile(source / name, scratch)
