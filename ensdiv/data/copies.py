"""Find near-copies among photos: the same picture, though resized, re-encoded or mirrored.

A photo's signature is the coarse pattern of its thumbnail, without brightness and contrast.
"""

import base64
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ensdiv.data.decode import AS_STORED, Decoding, decode_photo
from ensdiv.data.files import File, Unreadable, checksum, read
from ensdiv.data.jpegs import decode_jpegs
from ensdiv.data.photos import Photo, files_of
from ensdiv.device.cpu import cores
from ensdiv.formats.frame import Frame

SIDE, OF_LUMA, OF_CHROMA = 32, 8, 4
"""The thumbnail's side, and how many of its lowest frequencies are kept along each axis."""

LEAST_RADIUS, MOST_RADIUS = 0.05, 0.25
"""Of the distance within which two signatures are near-copies. Unrelated photos are 1.4 apart."""

SHARE_OF_NEIGHBOURS = 0.25
"""A near-copy is within this share of the distance to the most alike 5% of the other photos.

Photos from one fixed camera all look alike, and a fixed radius would take them for copies.
"""

_THUMBNAIL = Frame((SIDE, SIDE), "squash")
_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]], "f4")
_CHUNK, _NEIGHBOURS = 256, 1000


@dataclass(frozen=True)
class Signatures:
    patterns: np.ndarray
    """float32[photo, 96], each of length 1. It is 0 for a photo that is blank or unreadable."""
    files: np.ndarray
    """uint64[photo]: checksums of the bytes and of the thumbnail. 0 for an unreadable photo."""

    @classmethod
    def of(cls, photos: Sequence[Photo], decoding: Decoding = AS_STORED) -> "Signatures":
        parts = [*in_chunks(photos, decoding)] or [_signatures([], decoding)]
        return cls(np.vstack([p.patterns for p in parts]), np.hstack([p.files for p in parts]))


def in_chunks(photos: Sequence[Photo], decoding: Decoding) -> Iterator[Signatures]:
    files = files_of(photos)
    chunks = (files[start : start + _CHUNK] for start in range(0, len(files), _CHUNK))
    pool = ThreadPoolExecutor(cores(), thread_name_prefix="copies")
    try:
        yield from pool.map(partial(_signatures, decoding=decoding), chunks)
    finally:
        pool.shutdown(cancel_futures=True)


def with_wholes(photos: Sequence[Photo]) -> tuple[list[Photo], np.ndarray]:
    """The photos, and then those that crops were cut from. Also each one's whole, by position."""
    every, wholes, places = list(photos), np.arange(len(photos)), dict[object, int]()
    for row, photo in enumerate(photos):
        if photo.box:
            wholes[row] = places.setdefault((photo.location, photo.row), len(every))
            if wholes[row] == len(every):
                every.append(replace(photo, id=photo.id.rpartition("@")[0], box=None))
    return every, wholes


def radii(patterns: np.ndarray) -> np.ndarray:
    """float[photo]: how near a near-copy of each must be, given how alike they all are."""
    others = patterns[:: max(len(patterns) // _NEIGHBOURS, 1)]
    rank, found = len(others) // 20, np.empty(len(patterns), "f4")
    for start in range(0, len(patterns), _CHUNK):
        distances = _distance(patterns[start : start + _CHUNK] @ others.T)
        distances[distances < 0.01] = 2  # Itself, or a duplicate.
        found[start : start + _CHUNK] = np.partition(distances, rank)[:, rank]
    return np.minimum(SHARE_OF_NEIGHBOURS * found, MOST_RADIUS)


def nearest(patterns: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pattern's distance to the nearest of `others`, mirrored or not, and that one's row."""
    both = np.vstack([others, others * _weights()[1]])
    distances, rows = np.empty(len(patterns), "f4"), np.empty(len(patterns), int)
    for start in range(0, len(patterns), 4096):
        some = slice(start, start + 4096)
        alike = patterns[some] @ both.T
        rows[some] = alike.argmax(1)
        distances[some] = _distance(alike[np.arange(len(alike)), rows[some]])
    return distances, rows % len(others)


def packed(pattern: np.ndarray) -> str:
    """A pattern as 128 characters, to be stored."""
    steps = np.rint(127 * pattern / max(abs(pattern).max(), 1e-9))
    return base64.b64encode(steps.astype("i1").tobytes()).decode()


def unpacked(texts: Sequence[str]) -> np.ndarray:
    steps = [np.frombuffer(base64.b64decode(text), "i1") for text in texts]
    return _of_length_1(np.array(steps, "f4"))


def _signatures(files: Sequence[File], decoding: Decoding) -> Signatures:
    pixels, checksums = np.zeros((len(files), SIDE, SIDE, 3), "u1"), np.zeros(len(files), "u4")
    for row in decode_jpegs(files, pixels, checksums, _THUMBNAIL) if files else ():
        pixels[row] = 0
        with suppress(Unreadable):
            data = read(files[row])
            decode_photo(data, pixels[row], files[row], _THUMBNAIL, decoding)
            checksums[row] = checksum(files[row], data)
    of_pixels = np.fromiter((zlib.crc32(each.data) for each in pixels), "u8", len(files))
    keys = np.where(checksums, of_pixels << np.uint64(32) | checksums, np.uint64(0))
    return Signatures(_patterns(pixels), keys)


def _patterns(pixels: np.ndarray) -> np.ndarray:
    """The lowest frequencies of the cosine transform, each weighted by its frequency.

    A photo's amplitudes fall as frequency rises. Unweighted, any sky above any road would match.
    """
    angles = np.pi / SIDE * np.outer(np.arange(OF_LUMA), np.arange(SIDE) + 0.5)
    basis = np.cos(angles).astype("f4")
    basis[0] /= np.sqrt(2)
    planes = np.moveaxis(pixels.astype("f4") @ _YCBCR.T, -1, 1)
    return _of_length_1(_kept(basis @ planes @ basis.T) * _weights()[0])


def _weights() -> np.ndarray:
    """float32[2, 96]: each frequency, and the sign that mirroring gives it."""
    down, across = np.mgrid[:OF_LUMA, :OF_LUMA]
    both = np.array([np.hypot(down, across), (-1) ** across], "f4")
    return _kept(both[:, None].repeat(3, 1))


def _kept(spectra: np.ndarray) -> np.ndarray:
    luma, chroma = spectra[:, 0], spectra[:, 1:, :OF_CHROMA, :OF_CHROMA]
    return np.hstack([luma.reshape(-1, OF_LUMA**2), chroma.reshape(-1, 2 * OF_CHROMA**2)])


def _of_length_1(patterns: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(patterns, axis=1, keepdims=True)
    return np.where(lengths > 10, patterns / np.maximum(lengths, 10), 0)  # Less is rounding.


def _distance(correlation: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(2 - 2 * correlation, 0))
