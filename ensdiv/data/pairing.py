"""Find the same photos in two places, of which one may have no class folders, or other ones."""

from collections import Counter
from collections.abc import Collection, Sequence

from ensdiv.errors import UserError


def counterparts(ids: Sequence[str], others: Collection[str], where: object) -> list[str | None]:
    """For each id the same id among `others`, or else the only one with the same file name."""
    if all(id in others for id in ids):
        return list(ids)
    stems = Counter(map(_stem, ids))
    by_stem: dict[str, str | None] = {}
    for other in others:
        by_stem[_stem(other)] = None if _stem(other) in by_stem else other
    found = [
        id if id in others else by_stem.get(_stem(id)) if stems[_stem(id)] == 1 else None
        for id in ids
    ]
    # Two places may spell the classes differently, but must not put a photo in different ones.
    folders = set(map(_class, others)) - {""}
    for id, other in zip(ids, found, strict=True):
        if other and _class(id) in folders and _class(other) not in ("", _class(id)):
            raise UserError(
                f"{_stem(id)} is labelled {_class(id)}, but {where} has it in {_class(other)}. "
                "Either these are other photos, or the labels are in another order or count from 1."
            )
    return found


def _stem(id: str) -> str:
    return id.rpartition("/")[2]


def _class(id: str) -> str:
    return id.partition("/")[0] if "/" in id else ""
