"""Find damaged images before a sweep reaches them."""

import math
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ensdiv.data.decode import (
    JPEG_END,
    JPEG_START,
    MAX_PIXELS,
    SHAPE,
    SIZE,
    decode_cropped,
    decode_photo,
    is_cropped_jpeg,
    jpeg_size,
    open_header,
)
from ensdiv.data.feed import CHUNK, cores
from ensdiv.data.files import File, Unreadable, read
from ensdiv.errors import UserError

_PNG_END = b"IEND\xae\x42\x60\x82"


def screen(files: Sequence[File], cropped: bool, deadline: float = math.inf) -> None:
    """Raise for a file that is empty, cut short or of the wrong size. Only suspects are decoded.

    Files that are not reached by `deadline`, a `time.monotonic()`, are left to the decoder.
    """
    suspects = []
    for file in files:
        whole = None if isinstance(file, str) else file.whole
        if whole is None:
            whole = time.monotonic() > deadline or _looks_whole(file, cropped)
        if not whole:
            suspects.append(file)
    for _, error in unreadable(suspects, cropped):
        raise UserError(f"{error} Or give --skip-unreadable, to leave such photos out.") from error


def unreadable(files: Sequence[File], cropped: bool) -> Iterator[tuple[int, Unreadable]]:
    """Decode every file, on all cores, and yield the place and the fault of those that fail."""
    decoder = decode_cropped if cropped else decode_photo

    def faults(start: int) -> list[tuple[int, Unreadable]]:
        pixels, found = np.empty(SHAPE, np.uint8), []
        for row, file in enumerate(files[start : start + CHUNK], start):
            try:
                decoder(read(file), pixels, str(file))
            except Unreadable as error:
                found.append((row, Unreadable(str(error))))  # without the frames that hold pixels
        return found

    pool = ThreadPoolExecutor(cores())
    try:
        for found in pool.map(faults, range(0, len(files), CHUNK)):
            yield from found
    finally:
        pool.shutdown(cancel_futures=True)


def _looks_whole(file: File, cropped: bool) -> bool:
    try:
        data = read(file)
        if data.startswith(JPEG_START):
            if not data.endswith(JPEG_END):
                return False
            if cropped:
                return is_cropped_jpeg(data)
            return math.prod(jpeg_size(data) or [math.inf]) <= MAX_PIXELS
        image = open_header(data, "")
    except Unreadable:
        return False
    if cropped and image.size != (SIZE, SIZE):
        return False
    if image.format == "PNG":
        return data.endswith(_PNG_END)
    # Uncompressed pixels fill their file. What is smaller is compressed or cut, and is decoded.
    return len(data) >= image.width * image.height * len(image.getbands()) or image.format == "WEBP"
