"""Atomic writes and folder locks. A file of the user's is never replaced."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from itertools import filterfalse
from pathlib import Path
from typing import TypeVar
from zipfile import BadZipFile

from filelock import BaseFileLock, FileLock, Timeout
from pydantic import TypeAdapter, ValidationError

from ensdiv.errors import UserError
from ensdiv.storage.hashes import digest as digest
from ensdiv.storage.hashes import file_digest as file_digest
from ensdiv.storage.migrations import FORMAT as FORMAT
from ensdiv.storage.migrations import migrated
from ensdiv.storage.ownership import claim, not_ours, record

NPZ_ERRORS = (OSError, ValueError, KeyError, EOFError, BadZipFile)
"""What reading an absent or damaged `.npz` raises."""

T = TypeVar("T")

_adapter: Callable[[type], TypeAdapter] = cache(TypeAdapter)
"""Making one takes far longer than using it."""


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path`, if that is ours, once the block has succeeded."""
    claim([path])
    with replacing(path) as scratch:
        yield scratch
        claim([path])  # The block may have taken an hour.
        record(path, scratch)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """As `atomic`, for a file that needs no journal, as its caller can tell whose it is."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.part")
    try:
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Be the only command that writes to `folder`. A lock dies with its process."""
    with _held(folder / ".lock"):
        if _jobs_at_work(folder):
            raise _busy(folder)
        yield


@contextmanager
def shared(folder: Path, index: int, count: int, starting: ExitStack) -> Iterator[bool]:
    """Write to `folder` as one of `count` jobs. Yields whether others of them are at work.

    Jobs start one at a time: the next waits until `starting` is closed.
    """
    starting.enter_context(_lock(folder / ".starting"))
    starting.enter_context(_held(folder / ".lock"))
    others = _jobs_at_work(folder)
    if any(not name.endswith(f"-of-{count}") for name in others):
        raise _busy(folder)
    with _held(folder / f".lock-{index}-of-{count}"):
        yield bool(others)


def _lock(path: Path) -> BaseFileLock:
    """Taking a lock empties its file, so one that holds anything is the user's."""
    if _has_content(path):
        raise not_ours(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(path)


def _has_content(path: Path) -> bool:
    try:
        return path.stat().st_size > 0 or path.is_dir()
    except FileNotFoundError:
        return False


def _held(lock: Path) -> AbstractContextManager[object]:
    try:
        return _lock(lock).acquire(timeout=0)
    except Timeout:
        raise _busy(lock.parent) from None


def _jobs_at_work(folder: Path) -> list[str]:
    names = []
    for lock in filterfalse(_has_content, folder.glob(".lock-*-of-*")):
        try:
            with FileLock(lock, timeout=0):
                pass
        except Timeout:
            names.append(lock.name)
    return names


def _busy(folder: Path) -> UserError:
    return UserError(
        f"Another ensdiv command is writing to {folder}. Wait for it, or use another folder."
    )


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, "utf-8")


def write_json(path: Path, value: object) -> None:
    """Store a dataclass."""
    with atomic(path) as scratch:
        scratch.write_bytes(_adapter(type(value)).dump_json(value, indent=2) + b"\n")


def read_json(path: Path, kind: type[T], content: str | bytes | None = None) -> T:
    """Load a dataclass that has a `format` field. Give the `content` of a file inside a tar."""
    try:
        fields = json.loads(content or path.read_bytes())
        if fields["format"] > FORMAT:
            raise UserError(
                f"{path} is in format {fields['format']}, and this ensdiv reads up to format "
                f"{FORMAT}. Upgrade ensdiv."
            )
        return _adapter(kind).validate_python(migrated(kind.__name__, fields))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = first_problem(error) if isinstance(error, ValidationError) else error
        raise UserError(
            f"{path} is damaged ({cause}). Restore it, or delete it and repeat the command that "
            "made it."
        ) from error


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    return f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}"
