"""`imported.json`: the files that a run was imported from, so that more can be added to them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from ensdiv.conditions import Condition
from ensdiv.data.arrays import companions
from ensdiv.errors import UserError
from ensdiv.importing.layout import Slot
from ensdiv.storage import FORMAT, digest, file_digest, read_json, write_json
from ensdiv.storage.paths import located, relative

FILE = "imported.json"


@dataclass(frozen=True)
class Source:
    path: str
    sha256: str
    made_by: tuple[str, ...] = ()
    """SHA-256 of the graphs or engines that gave these outputs, as the user stated."""

    @classmethod
    def of(cls, path: Path, made_by: tuple[str, ...]) -> "Source":
        own, others = file_digest(path), list(map(file_digest, companions(path)))
        return cls(str(path), digest(own, others) if others else own, made_by)


@dataclass(frozen=True)
class _Stored:
    imported_from: list[tuple[str, str, Condition, Source]]
    format: int = FORMAT


def stated_hashes(given: Iterable[str]) -> tuple[str, ...]:
    """Each of `given` is a SHA-256, or a file of those as `sha256sum` writes it."""
    hashes = []
    for entry in given:
        text = entry
        if Path(entry).is_file() and Path(entry).stat().st_size < 10_000:
            text = Path(entry).read_bytes().replace(b"\0", b"").decode("ascii", "replace")
        found = re.findall(r"\b[0-9a-f]{64}\b", text.lower())
        if not found:
            raise UserError(
                f"--sha256 {entry} is neither a SHA-256 nor a list of those. Give what `sha256sum` "
                "printed for the graph or the engine, on the machine that ran it."
            )
        hashes += found
    return tuple(sorted(set(hashes)))


def added_to(run: Path, new: Mapping[Slot, Source]) -> dict[Slot, Source]:
    """The run's earlier files with the `new` ones, which replace any in the same place."""
    if not (run / FILE).is_file():
        if (run / "run.json").exists():
            raise UserError(
                f"{run} does not say which files it came from, so nothing can be added to it. "
                "Repeat its import first, or choose another --out."
            )
        return dict(new)
    earlier = {}
    for variant, member, condition, source in read_json(run / FILE, _Stored).imported_from:
        slot, path = Slot(variant, member, condition), Path(located(source.path, run))
        if slot in new:
            continue
        now = Source.of(path, source.made_by) if path.is_file() else None
        if not now or now.sha256 != source.sha256:
            raise UserError(
                f"{path} is gone or has changed since it was imported as {member} in {variant}. "
                "Each addition reads the earlier files again: put it back, or import that anew."
            )
        earlier[slot] = now
    return dict(sorted((earlier | dict(new)).items(), key=lambda item: item[0][:2]))


def store(run: Path, sources: Mapping[Slot, Source]) -> None:
    rows = [
        (*slot, Source(relative(str(Path(s.path).resolve()), run), s.sha256, s.made_by))
        for slot, s in sources.items()
    ]
    write_json(run / FILE, _Stored(rows))
