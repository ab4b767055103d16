"""Paths as they are written down: none is absolute, so that files can move and be handed on."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

_START = re.compile(r"""(?<![^\s'"`(\[@])/(?=[^\s/])""")
"""A slash that begins a word."""

_FOLDERS = re.compile(r"(?:[^\s/]+/+(?=\S))*")

_VERBATIM = ContextVar("verbatim", default=frozenset[str]())


def relative(path: str, folder: Path) -> str:
    """A path relative to `folder`, to store in a file there. `located` undoes it."""
    return os.path.relpath(path, folder.resolve())


def located(path: str, folder: Path) -> str:
    return os.path.normpath(folder.resolve() / path)


def shown(value: Any, folder: Path = Path(), known: Collection[str] = ()) -> Any:
    """Shorten the absolute paths in a text, or in the values of dicts and lists.

    An absolute path below `folder` becomes relative to it. Any other keeps only its last name, as
    `../../home/me` would tell as much. `known` are paths that may not exist on this machine.
    """
    if isinstance(value, dict):
        return {key: shown(entry, folder, known) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [shown(entry, folder, known) for entry in value]
    if not isinstance(value, str) or "/" not in value:
        return value
    for start in reversed([found.start() for found in _START.finditer(value)]):
        if _word_at(value, start) not in _VERBATIM.get():
            value = value[:start] + _shortened(value[start:], folder, known)
    return value


@contextmanager
def verbatim(texts: Iterable[str]) -> Iterator[None]:
    """Keep `shown` off the words that a user wrote, such as the topic `/camera/front/raw`."""
    words = (_word_at(text, found.start()) for text in texts for found in _START.finditer(text))
    before = _VERBATIM.set(frozenset(words))
    try:
        yield
    finally:
        _VERBATIM.reset(before)


def _word_at(text: str, start: int) -> str:
    return text[start:].split(None, 1)[0].rstrip(".,:;'\"`)]")


def _shortened(text: str, folder: Path, known: Collection[str]) -> str:
    """Shorten the path that `text` starts with. It may hold spaces, and other words may follow."""
    base = f"{folder.resolve()}/"
    if text.startswith(base):
        return text.removeprefix(base)
    prefixes = (text[: slash.end()] for slash in re.finditer(r"/(?=\S)", text))
    real = [prefix for prefix in prefixes if _is_folder(prefix, known)]
    rest = _FOLDERS.sub("", text.removeprefix(real[-1]), count=1)
    is_name = real == ["/"] and text.removesuffix(rest).count("/") <= 2  # as /m/01g317 is
    return text if is_name else rest


def _is_folder(text: str, known: Collection[str]) -> bool:
    with suppress(OSError):  # It may be a sentence, and too long for a name.
        return any(path.startswith(text) for path in known) or Path(text).is_dir()
    return False
