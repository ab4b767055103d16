"""Pair photos with the entries or files that label their objects or pixels."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from ensdiv.data.columns import Columns
from ensdiv.data.decode import photo_size
from ensdiv.data.files import File, Unreadable
from ensdiv.data.photos import Photo, files_of
from ensdiv.errors import UserError


def pair(
    ids: dict[str, str], photos: list[Photo], where: Path, columns: Columns, notes: list[str]
) -> dict[str, Photo]:
    """The photo of each entry that has one: by its path, or else by a file name that is unique."""
    by_id, stems = {p.id: p for p in photos}, {k: id.rpartition("/")[2] for k, id in ids.items()}
    theirs, ours = Counter(stems.values()), Counter(photo.stem for photo in photos)
    by_stem = {p.stem: p for p in photos if ours[p.stem] == theirs[p.stem] == 1}
    matches = {k: by_id.get(id) or by_stem.get(stems[k]) for k, id in ids.items()}
    found = {k: p for k, p in matches.items() if p and _one_ends_the_other(ids[k], p.id)}
    if not found:
        raise UserError(f"{where} labels none of the photos in --data. Give their own labels.")
    example = next((id for key, id in ids.items() if key not in found), "")
    lacking = f"images of {where}, such as {example}, are not among the photos"
    if columns.needs_photos and len(found) < len(ids):
        raise UserError(f"{len(ids) - len(found):,} {lacking}. Add them.")
    require_all(len(ids) - len(found), lacking, columns, notes)
    return found


def _one_ends_the_other(*paths: str) -> bool:
    """`left/1` may be `day/left/1` or `1`, but is not `right/1`."""
    short, long = sorted(paths, key=len)
    return f"/{long}".endswith(f"/{short}")


def require_all(count: int, fact: str, columns: Columns, notes: list[str]) -> None:
    if count > 0 and not columns.partial:
        raise UserError(f"{count:,} {fact}. Add them, or give --partial-labels to leave them out.")
    if count > 0:
        notes.append(f"{count:,} {fact}, and are left out.")


def photo_sizes(photos: Sequence[Photo], upright: bool = False) -> list[Any]:
    """Each photo's size, or None if it is unreadable. A sweep refuses or skips those itself."""

    def size(file: File) -> tuple[int, int] | None:
        try:
            return photo_size(file, upright)
        except Unreadable:
            return None

    with ThreadPoolExecutor() as pool:
        return list(pool.map(size, files_of(photos)))
