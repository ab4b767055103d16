"""Find the same photos in two places, of which one may have no class folders, or other ones."""

from collections import Counter
from collections.abc import Collection, Sequence

from ensdiv.data.text import WNID
from ensdiv.errors import UserError

_VALIDATION = "ILSVRC2012_val_"


def counterparts(ids: Sequence[str], others: Collection[str], where: object) -> list[str | None]:
    """For each id the same id among `others`, or else the only one that can be the same photo."""
    if all(id in others for id in ids):
        return list(ids)
    ours, theirs = Counter(map(_stem, ids)), Counter(map(_stem, others))
    by_stem = {_stem(id): id for id in others if ours[_stem(id)] == theirs[_stem(id)] == 1}
    by_case = Counter(map(_folded, others))
    by_id = {_folded(id): id for id in others if by_case[_folded(id)] == 1}
    folders = set(map(_class, others))

    def find(id: str) -> str | None:
        if id in others:
            return id
        if _folded(id) in by_id:
            return by_id[_folded(id)]
        other = by_stem.get(_stem(id))
        if other is None:
            return None
        classes = _class(id), _class(other)
        if "" in classes:
            return other
        if classes[0] in folders or all(map(WNID.fullmatch, classes)):
            raise UserError(
                f"{_stem(id)} is labelled {classes[0]}, but {where} has it in {classes[1]}. Either "
                "these are other photos, or the labels are in another order or count from 1."
            )
        # `cat/001` and `dog/001` are two photos, but a number may stand for any name.
        numbered = classes[0].isdecimal() != classes[1].isdecimal()
        return other if numbered or _stem(id).startswith(_VALIDATION) else None

    return list(map(find, ids))


def _stem(id: str) -> str:
    return id.rpartition("/")[2]


def _class(id: str) -> str:
    return id.partition("/")[0].lower() if "/" in id else ""


def _folded(id: str) -> str:
    return _class(id) + id[id.index("/") :] if "/" in id else id
