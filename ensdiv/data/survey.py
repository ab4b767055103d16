"""Inspect a sample of the photos for a bit depth or EXIF orientation that would skew results."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from ensdiv.data.decode import Decoding, open_header, open_photo
from ensdiv.data.depth import FULL, is_deep
from ensdiv.data.feed import CHUNK
from ensdiv.data.files import File, Unreadable, read
from ensdiv.data.orientation import orientation
from ensdiv.data.photos import Photo, files_of
from ensdiv.device.cpu import cores
from ensdiv.errors import UserError

STRETCHES, STRETCH = 32, 16
"""The sample is 32 runs of 16 neighbours, since neighbours in a Parquet file are read together."""
_NEAR_BLACK = 16

T = TypeVar("T")


class Glance(NamedTuple):
    photo: Photo
    brightest: int | None
    """For a 16-bit file, its largest value as the members get it, from 0 to 255."""
    turned: bool
    """Whether it has an EXIF orientation."""
    tiff: bool


@dataclass(frozen=True)
class Survey:
    decoding: Decoding
    notes: tuple[str, ...]


def survey(photos: Sequence[Photo], bit_depth: int | None, every_header: bool = False) -> Survey:
    """Inspect the photos, and raise if `bit_depth` does not fit. `damaged.py` looks for damage.

    All photos' headers are read if one that was examined is turned or is a TIFF, and otherwise
    only those of the files that are named as TIFFs.
    """
    glances = _glance_at(_spread(photos), bit_depth)
    notes = _depth_notes(glances, bit_depth)
    if not (every_header or any(glance.turned or glance.tiff for glance in glances)):
        suspects = [p for p in photos if str(p.location)[-4:].lower() in (".tif", "tiff")]
    else:
        suspects = list(photos)
    formats = zip(suspects, _on_all_cores(_format_if_turned, files_of(suspects)), strict=True)
    turned = {(p.location, p.row): (p.id, format) for p, format in formats if format}
    if turned:
        notes.append(
            f"{len(turned):,} of the photos, such as {min(turned.values())[0]}, have an EXIF "
            "orientation, so a viewer shows them turned or mirrored. The members get the pixels "
            "as stored. If they were trained on upright photos, save these upright."
        )
    tiffs = any(format == "TIFF" for _, format in turned.values())
    return Survey(Decoding(bit_depth or FULL, turned_tiffs=tiffs), tuple(notes))


def _spread(photos: Sequence[Photo]) -> list[Photo]:
    """Evenly spread runs of neighbours: by class and name, or by row in Parquet files."""
    in_rows = bool(photos) and photos[0].row is not None
    ordered = sorted(photos, key=lambda p: (str(p.location), p.row) if in_rows else p.id)
    if len(ordered) <= STRETCHES * STRETCH:
        return ordered
    starts = (i * len(ordered) // STRETCHES for i in range(STRETCHES))
    return [photo for start in starts for photo in ordered[start : start + STRETCH]]


def _glance_at(photos: Sequence[Photo], bit_depth: int | None) -> list[Glance]:
    """Read the header of each readable photo. Only 16-bit photos are decoded."""
    decoding, files = Decoding(bit_depth or FULL), files_of(photos)

    def glance(row: int) -> Glance:
        file = files[row]
        data = read(file)
        header = open_header(data, str(file))
        deep, turned = is_deep(header), bool(orientation(header))
        brightest = int(np.asarray(open_photo(data, file, decoding)).max()) if deep else None
        return Glance(photos[row], brightest, turned, header.format == "TIFF")

    return list(filter(None, _on_all_cores(glance, range(len(photos)))))


def _format_if_turned(file: File) -> str | None:
    header = open_header(read(file), str(file))
    return header.format if orientation(header) else None


def _depth_notes(glances: Sequence[Glance], bit_depth: int | None) -> list[str]:
    deep = {g.photo.id: g.brightest for g in glances if g.brightest is not None}
    if not deep:
        unused = f"--bit-depth is {bit_depth}, but no photo examined is a 16-bit PNG or TIFF."
        return [unused] if bit_depth and glances else []
    used = (bit_depth or FULL) - 8 + max(deep.values()).bit_length()
    if bit_depth is None and used < FULL:
        raise UserError(
            f"The photos are 16-bit files, such as {min(deep)}, but the {len(deep):,} examined use "
            f"no more than {used} bits, so the members would get dark or black frames. Give the "
            f"camera's depth, as in --bit-depth {used}, or --bit-depth 16 if they are that dark."
        )
    if bit_depth not in (None, FULL) and used < (bit_depth or FULL):
        return [
            f"--bit-depth is {bit_depth}, but the photos examined use no more than {used} bits."
        ]
    if dark := [id for id, brightest in deep.items() if brightest < _NEAR_BLACK]:
        fact = (
            f"{len(dark):,} of the {len(deep):,} 16-bit photos examined, such as {dark[0]}, are "
            "near black. If they have fewer bits than the rest, give them a sweep and a "
            "--bit-depth of their own."
        )
        if bit_depth is None:  # Black frames are wrong in every variant, which dilutes a loss.
            raise UserError(f"{fact} If they are that dark, give --bit-depth 16.")
        return [fact]
    return []


def _on_all_cores(function: Callable[..., T], items: Sequence[object]) -> list[T | None]:
    """Map `function` over the items in threads. An unreadable file gives None."""

    def attempt(item: object) -> T | None:
        try:
            return function(item)
        except Unreadable:
            return None

    def chunk(start: int) -> list[T | None]:
        return [attempt(item) for item in items[start : start + CHUNK]]

    pool = ThreadPoolExecutor(cores())
    try:
        return [found for part in pool.map(chunk, range(0, len(items), CHUNK)) for found in part]
    finally:
        pool.shutdown(cancel_futures=True)
