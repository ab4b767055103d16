"""Find some images of a finished run again, in whatever form its data is."""

from collections.abc import Sequence
from pathlib import Path

from ensdiv.conditions import CLEAN, Condition
from ensdiv.data.files import File
from ensdiv.data.imagenet_c import choose_conditions, find_files
from ensdiv.data.pairing import counterparts
from ensdiv.data.photos import Photo, files_of, find_data


def locate(root: str | Path, condition: Condition, ids: Sequence[str]) -> dict[str, File]:
    """By id. `root` is the run's `--data` for the clean photos, and else its `--imagenet-c`."""
    if condition != CLEAN:
        _, folders = choose_conditions(root, [str(condition)])
        files = next(find_files(folders.values(), [Photo(id, Path()) for id in ids]))
        return dict(zip(ids, files, strict=True))
    photos = {photo.id: photo for photo in find_data(root).photos}
    names = zip(ids, counterparts(ids, photos, root), strict=True)
    found = {id: photos[name] for id, name in names if name}
    return dict(zip(found, files_of(list(found.values())), strict=True))
