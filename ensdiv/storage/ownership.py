"""ensdiv replaces or deletes only what it wrote.

Each folder has a journal of the names and hashes of the files that were written to it. A line is
added before its file takes its name, and none is taken out. So wherever a command is killed, the
old file and the new one are both on record, and a folder takes its record along when it moves.
"""

import json
import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from ensdiv.errors import UserError
from ensdiv.storage import signatures
from ensdiv.storage.hashes import file_digest

JOURNAL = ".ensdiv-files"


def is_ours(path: Path) -> bool:
    """Whether it is a file that ensdiv wrote, and not one that the user has put in its place."""
    return path.is_file() and (_is_recorded(path) or _is_recognised(path))


def claim(paths: Iterable[Path]) -> None:
    """Stop unless each of these is absent or ours. Those that the journal lacked are added."""
    recognised = []
    for path in filter(os.path.lexists, paths):
        if path.is_file() and _is_recorded(path):
            continue
        if not (path.is_file() and _is_recognised(path)):
            raise not_ours(path)
        recognised.append(path)
    for path in recognised:  # What vouches for it, such as a manifest, may be replaced first.
        record(path, path)


def not_ours(path: Path) -> UserError:
    return UserError(
        f"{path} is in the way: ensdiv did not write it, or it has changed since. Move or delete "
        "it, or have ensdiv write somewhere else."
    )


def record(path: Path, content: Path) -> None:
    """Note that `path` is about to hold what the file `content` does."""
    # One write in append mode, so that jobs side by side do not mix their lines.
    with (path.parent / JOURNAL).open("ab", buffering=0) as journal:
        journal.write(f"\n{file_digest(content)} {json.dumps(path.name)}".encode())


def remove(path: Path) -> None:
    """Delete it if it is ours."""
    if is_ours(path):
        path.unlink(missing_ok=True)


def move(source: Path, target: Path) -> None:
    """Rename a file of ours."""
    claim([target])
    target.parent.mkdir(parents=True, exist_ok=True)
    record(target, source)
    source.replace(target)


def prune(folder: Path) -> None:
    """Delete a folder that has nothing left in it but its journal."""
    with suppress(OSError):
        if all(file.name == JOURNAL for file in folder.iterdir()):
            (folder / JOURNAL).unlink(missing_ok=True)
            folder.rmdir()


def _is_recorded(path: Path) -> bool:
    journal, found = _journal(path.parent), file_digest(path)
    return found in journal.hashes(path.name) or found in journal.refreshed().hashes(path.name)


def _is_recognised(path: Path) -> bool:
    """A file that has changed since the journal listed it is the user's, whatever it looks like."""
    if signatures.is_document(path) or signatures.is_listed(path):
        return True
    if path.suffix == ".svg" and path.with_name(JOURNAL).exists():
        return False  # Figures are replaced all together, so this is a copy that the user keeps.
    return not _journal(path.parent).refreshed().hashes(path.name) and signatures.is_output(path)


class _Journal:
    """A cached journal. It is reread only on a miss, since it may list a million files."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._state: object = None
        self._hashes: dict[str, set[str]] = {}

    def hashes(self, name: str) -> set[str]:
        return self._hashes.get(json.dumps(name), set())

    def refreshed(self) -> "_Journal":
        stat = self._path.stat() if self._path.exists() else None
        state = stat and (stat.st_ino, stat.st_size, stat.st_mtime_ns)
        if state != self._state:
            hashes = defaultdict(set)
            for line in self._path.read_text("ascii", "replace").splitlines() if stat else ():
                found, _, name = line.partition(" ")
                hashes[name].add(found)
            self._hashes, self._state = hashes, state
        return self


@lru_cache(256)
def _journal(folder: Path) -> _Journal:
    return _Journal(folder / JOURNAL)
