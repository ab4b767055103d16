"""A list of photos to leave out, such as those that `select` fitted a choice on."""

import json
from collections.abc import Collection, Sequence
from pathlib import Path

from ensdiv.data.listing import image_id
from ensdiv.data.photos import Photo
from ensdiv.errors import UserError


def read_ids(path: Path) -> set[str]:
    try:
        ids = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not JSON"
        raise _unreadable(path, str(cause)) from error
    if not (isinstance(ids, list) and all(isinstance(id, str) for id in ids)):
        raise _unreadable(path, "it is not a list of ids")
    return {*ids, *(image_id("", id) or id for id in ids)}  # A path with its extension will do.


def without(photos: Sequence[Photo], ids: Collection[str], cause: object) -> list[Photo]:
    """Drop the listed photos and the rest of their groups, which are much like them."""
    groups = {photo.group for photo in photos if photo.id in ids} - {None}
    if kept := [photo for photo in photos if photo.id not in ids and photo.group not in groups]:
        return kept
    raise UserError(f"{cause} leaves out all {len(photos):,} photos. Give other --data.")


def _unreadable(path: Path, cause: str) -> UserError:
    return UserError(
        f"The photos to leave out cannot be read from {path}: {cause}. Give a JSON list of ids, "
        'such as ["red/0117"], or repeat the `ensdiv select` that wrote it.'
    )
