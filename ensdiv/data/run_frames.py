"""Find a run's files again, and decode them as its sweep did."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ensdiv.conditions import CLEAN, Condition
from ensdiv.data.crops import find_again
from ensdiv.data.decode import Decoding, decode_cropped, decode_photo
from ensdiv.data.depth import FULL
from ensdiv.data.files import File
from ensdiv.data.imagenet_c import choose_conditions, find_files
from ensdiv.data.photos import Photo, files_of, find_data
from ensdiv.data.ready_frame import frame_as_swept
from ensdiv.options.corruptions import Given
from ensdiv.records import RunInfo
from ensdiv.records.info import keeps_size


def read_from(info: RunInfo, condition: Condition) -> Condition:
    """The condition whose files were read for this one. That is clean, if it was generated."""
    return condition if condition != CLEAN and info.made(condition).origin == "files" else CLEAN


def locate(root: str | Path, condition: Condition, ids: Sequence[str]) -> dict[str, File]:
    """By id. `root` is the run's `--data` for the clean photos, and else its `--imagenet-c`."""
    if condition != CLEAN:
        _, folders = choose_conditions(root, [str(condition)])
        files = next(find_files(folders.values(), [Photo(id, Path()) for id in ids]))
        return dict(zip(ids, files, strict=True))
    photos = zip(ids, find_again(ids, find_data(root).photos, root), strict=True)
    found = {id: photo for id, photo in photos if photo}
    return dict(zip(found, files_of(list(found.values())), strict=True))


def decoding_of(info: RunInfo) -> Decoding:
    return Decoding(info.options.get("bit_depth", FULL))


def with_fit(info: RunInfo, given: Given | None) -> RunInfo:
    """The description with the function that its frames need, if the user's own made them."""
    return replace(info, frame=frame_as_swept(info.frame, given, keeps_size(info.task)))


def decode_frame(info: RunInfo, condition: Condition, file: File, data: bytes) -> np.ndarray:
    """uint8[height, width, 3], from the `data` of a file that `locate` found."""
    pixels = np.empty(info.frame.shape, np.uint8)
    if condition == CLEAN or keeps_size(info.task):
        decode_photo(data, pixels, file, info.frame, decoding_of(info))
    else:
        decode_cropped(data, pixels, file, decoding_of(info))
    return pixels
