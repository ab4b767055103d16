"""Find damaged images before a sweep reaches them."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import compress
from pathlib import Path
from typing import cast

import numpy as np

from ensdiv.data.decode import (
    AS_STORED,
    JPEG_END,
    JPEG_START,
    MAX_PIXELS,
    Decoding,
    check_box,
    decode_cropped,
    decode_photo,
    is_cropped_jpeg,
    jpeg_size,
    open_header,
    photo_size,
)
from ensdiv.data.feed import CHUNK
from ensdiv.data.files import Crop, File, Packed, Unreadable, read
from ensdiv.data.imagenet_c import find_files
from ensdiv.data.jpegs import whole_jpeg_sizes
from ensdiv.data.photos import Photo, files_of
from ensdiv.device.cpu import cores
from ensdiv.errors import UserError
from ensdiv.formats.frame import IMAGENET, Frame
from ensdiv.options.frame import Size

LISTED = 20
"""How many unreadable images are named on the terminal."""
OPENED = 10_000
"""Unpacked ImageNet-C files that a sweep opens beforehand. All 4.75 million would take too long."""
_BLOCK = 512
"""A copy that was cut off nearly always ends at a multiple of this many bytes, or is empty."""
_PNG_END = b"IEND\xae\x42\x60\x82"


def refuse_damaged_photos(files: Sequence[File]) -> None:
    """Raise for a clean photo that is empty, cut short or too large. Only suspects are decoded."""
    _refuse(_suspects(files, None), IMAGENET, cropped=False)


def refuse_damaged_cropped(
    files: Sequence[File], sizes: Sequence[int], opened: int, frame: Frame
) -> None:
    """Raise for a damaged ImageNet-C file. Past the first `opened`, loose files go by size."""
    if isinstance(files[0], Packed):
        unsure = [f for f in files if not (frame.size == IMAGENET.size and cast(Packed, f).whole)]
    else:
        unsure = [f for row, f in enumerate(files) if row < opened or sizes[row] % _BLOCK == 0]
    _refuse(_suspects(unsure, frame.size), frame, cropped=True)


def refuse_unlike_photos(files: Sequence[File], sizes: np.ndarray) -> None:
    """Raise for a corrupted file that is damaged, or lacks its photo's height and width."""
    for file, size, found in zip(files, sizes.tolist(), whole_jpeg_sizes(files), strict=True):
        if found.tolist() == size:
            continue
        refuse_damaged_photos([file])
        height, width = photo_size(file)
        if [height, width] != size:
            raise UserError(
                f"{file} is {width} wide and {height} high, and its photo {size[1]} and {size[0]}, "
                "so the labels do not fit it. Use corrupted photos of their own size, which "
                "`ensdiv corrupt --keep-size` writes, or leave out --imagenet-c."
            )


def faults(
    photos: Sequence[Photo],
    folders: Sequence[Path],
    frame: Frame,
    decoding: Decoding = AS_STORED,
    cropped: bool = True,
) -> Iterator[tuple[Photo, Unreadable]]:
    """Decode the photos, and their copies in these folders. Yield each failure."""
    for row, fault in _unreadable(files_of(photos), frame, cropped=False, decoding=decoding):
        yield photos[row], fault
    for files in find_files(folders, photos):
        for row, fault in _unreadable(files, frame, cropped, decoding):
            yield photos[row], fault


def _unreadable(
    files: Sequence[File], frame: Frame, cropped: bool, decoding: Decoding = AS_STORED
) -> Iterator[tuple[int, Unreadable]]:
    """Decode every file, on all cores, and yield the index and the error of each that fails."""
    decoder = decode_cropped if cropped else partial(decode_photo, frame=frame)

    def chunk(start: int) -> list[tuple[int, Unreadable]]:
        pixels, found = np.empty(frame.shape, np.uint8), []
        for row, file in enumerate(files[start : start + CHUNK], start):
            try:
                decoder(read(file), pixels, file, decoding=decoding)
            except Unreadable as error:
                found.append((row, Unreadable(str(error))))  # without the frames that hold pixels
        return found

    pool = ThreadPoolExecutor(cores())
    try:
        for found in pool.map(chunk, range(0, len(files), CHUNK)):
            yield from found
    finally:
        pool.shutdown(cancel_futures=True)


def _refuse(suspects: Sequence[File], frame: Frame, cropped: bool) -> None:
    for _, error in _unreadable(suspects, frame, cropped) if suspects else ():
        raise error.with_way_out()


def _suspects(files: Sequence[File], size: Size | None) -> list[File]:
    """The files that look incomplete, or that do not have `size` where one is required."""
    sizes = whole_jpeg_sizes(files)
    pixels = sizes.prod(1)
    fine = (sizes == size).all(1) if size else (pixels > 0) & (pixels <= MAX_PIXELS)
    return [file for file in compress(files, ~fine) if not _looks_whole(file, size)]


def _looks_whole(file: File, size: Size | None) -> bool:
    try:
        data = read(file)
        if isinstance(file, Crop):
            check_box(file, jpeg_size(data) or open_header(data, "").size[::-1])
        if data.startswith(JPEG_START):
            if not data.endswith(JPEG_END):
                return False
            if size:
                return is_cropped_jpeg(data, size)
            return math.prod(jpeg_size(data) or [math.inf]) <= MAX_PIXELS
        image = open_header(data, "")
    except Unreadable:
        return False
    if size and (image.height, image.width) != size:
        return False
    return image.format == "PNG" and data.endswith(_PNG_END)
