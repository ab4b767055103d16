"""Decode shards of images on all cores, straight into reused buffers, ahead of the members.

Threads are enough, as each decodes a whole chunk of JPEGs in one call that releases the GIL.
Unlike processes, they can write into pinned memory, and no pixel is pickled or copied on its way.
"""

from collections import deque
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import cycle
from typing import Generic, Protocol, TypeVar

import numpy as np

from ensdiv.data.decode import Decoding, decode_cropped, decode_photo
from ensdiv.data.files import File, Unreadable, checksum, read, whole
from ensdiv.data.jpegs import decode_jpegs
from ensdiv.formats.frame import Frame

CHUNK = 64
"""The most images in a task: enough to hide its cost, and few enough for Ctrl-C to be prompt."""


class Files(Protocol):
    @property
    def paths(self) -> Sequence[File]: ...
    @property
    def fit_to(self) -> Frame | None:
        """None if the files are frames already, as those of ImageNet-C are."""

    @property
    def decoding(self) -> Decoding: ...


F = TypeVar("F", bound=Files)


@dataclass(frozen=True)
class Shard(Generic[F]):
    """Images that are being decoded, in order. `pixels` is valid until the next shard is taken."""

    files: F
    pixels: np.ndarray
    """uint8[N, height, width, 3]"""
    checksum: np.ndarray
    """uint32[N]: each file's `checksum`."""
    step: int
    """The number of images in each chunk."""
    chunks: list[Future[None]]

    def wait_for(self, rows: slice) -> None:
        try:
            for chunk in self.chunks[rows.start // self.step : -(-rows.stop // self.step)]:
                chunk.result()
        except Unreadable as error:
            raise error.with_way_out() from error


def feed(
    work: Iterable[F], buffers: Sequence[np.ndarray], workers: int
) -> Generator[Shard[F], None, None]:
    """Yield each item's images while those of the next are decoded into the other buffers.

    `work` is read and handed out on a thread of its own, so the members never wait for that.
    """
    items = iter(work)
    dealer = ThreadPoolExecutor(1, thread_name_prefix="deal")
    pool = ThreadPoolExecutor(workers, thread_name_prefix="decode")

    def start(buffer: np.ndarray) -> Shard[F] | None:
        files = next(items, None)
        if files is None:
            return None
        count = len(files.paths)
        step = min(CHUNK, -(-count // (2 * workers)))  # All cores share even a short shard.
        shard = Shard(files, buffer[:count], np.empty(count, "u4"), step, [])
        shard.chunks.extend(pool.submit(_decode, shard, i) for i in range(0, count, step))
        return shard

    try:
        ahead = deque(dealer.submit(start, buffer) for buffer in buffers)
        for buffer in cycle(buffers):
            shard = ahead.popleft().result()
            if shard is None:
                return
            yield shard
            ahead.append(dealer.submit(start, buffer))
    finally:
        dealer.shutdown(cancel_futures=True)
        pool.shutdown(cancel_futures=True)


def _decode(shard: Shard[F], start: int) -> None:
    rows = slice(start, start + shard.step)
    fit_to, decoding = shard.files.fit_to, shard.files.decoding
    files, pixels, checksums = shard.files.paths[rows], shard.pixels[rows], shard.checksum[rows]
    last, data = None, b""
    for row in decode_jpegs(files, pixels, checksums, fit_to):
        file = files[row]
        if whole(file) != last:  # The crops of a photo follow one another.
            last, data = whole(file), read(file)
        checksums[row] = checksum(file, data)
        if fit_to:
            decode_photo(data, pixels[row], file, fit_to, decoding)
        else:
            decode_cropped(data, pixels[row], file, decoding)
