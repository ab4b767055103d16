"""Find photos, and take a seeded sample of them."""

import hashlib
import os
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from ensdiv.data import parquet
from ensdiv.data.decode import read_photo
from ensdiv.data.files import Box, Crop, File, Packed, Spool, read, stamp, whole
from ensdiv.data.listing import list_files, refuse_unread
from ensdiv.data.name_files import YAML
from ensdiv.data.order import class_of, dealt, hashes, main_class
from ensdiv.data.splits import SPLITS, split_of
from ensdiv.errors import UserError
from ensdiv.formats.frame import IMAGENET, Frame
from ensdiv.records import Images
from ensdiv.records.kinds import Truth

_NOT_UTF8 = re.compile("[\ud800-\udfff]")


# Never changed, but not frozen, as that makes listing a folder take twice as long.
@dataclass(slots=True, unsafe_hash=True)
class Photo:
    id: str
    """`<class>/<file name without extension>`: the same on every machine, and in every form."""
    location: str | Path
    """The photo's `path`. It may be a string, since a `Path` takes longer to make than to list."""
    row: int | None = None
    """Its row, if it is in a Parquet file."""
    listed_as: str | None = None
    """Its id in `--data`, where a label has since given it another."""
    group: str | None = None
    """Its group, such as a track or a video. Either all photos have one, or none has."""
    box: Box | None = None
    """The part of the file that is this image. Its id then ends in `@left_top_right_bottom`."""
    slices: tuple[tuple[str, str], ...] = ()
    """Each `--slice` column, with its value."""

    @property
    def path(self) -> Path:
        """Its own file, or the Parquet file that holds it."""
        return Path(self.location)

    @property
    def file(self) -> File:
        """The file of a photo that is not in a Parquet file. `files_of` handles both kinds."""
        return Crop(str(self.location), self.box) if self.box else str(self.location)

    @property
    def class_name(self) -> str:
        return class_of(self.id)

    @property
    def stem(self) -> str:
        return self.id.rpartition("/")[2]

    @property
    def key(self) -> int:
        return int(keys_of([self.id])[0])


@dataclass(frozen=True)
class FoundPhotos:
    """What `--data` holds, before any label is matched with a head."""

    photos: list[Photo]
    numbered: bool = False
    """The classes in the ids are the numbers of a Parquet column."""
    class_names: list[str] | None = None
    """What the Parquet files say that those numbers stand for."""


def find_photos(folder: str | Path) -> list[Photo]:
    """Every image file below `folder`, sorted by id."""
    if not Path(folder).is_dir():
        raise UserError(f"{folder} is not a folder. Give a folder of photos.")
    return _photos(*list_files(Path(folder)), Path(folder))


def find_data(data: str | Path, split: str | None = None) -> FoundPhotos:
    """A folder of image files, a folder of Parquet files, one of those, or a data.yaml.

    Where it has several splits, the one to judge on is taken, unless `split` names another.
    """
    data = Path(data)
    if data.is_file() and data.suffix.lower() == parquet.SUFFIX:
        return _in_parquet([data])
    if data.is_file() and data.suffix.lower() in YAML:
        _, files = split_of(data, splits=(split,) if split else SPLITS)
        return FoundPhotos(_photos(files, [], data))
    if not data.is_dir():
        fix = "Unpack it, if it is an archive" if data.exists() else "Check the path"
        raise UserError(f"{data} is not a folder of photos, nor a Parquet file. {fix}.")
    images, others = list_files(data)
    parquet_files = [path for path in others if path.suffix.lower() == parquet.SUFFIX]
    if parquet_files and not images:
        return _in_parquet(parquet.one_split(parquet_files, split or "val"))
    if packed := next(filter(parquet.holds_images, parquet_files), None):
        raise UserError(
            f"{data} holds both image files, such as {next(iter(images.values()))}, and Parquet "
            f"files of images, such as {packed}. Give a folder that holds only one kind."
        )
    return FoundPhotos(_photos(images, others, data))


def files_of(photos: Sequence[Photo]) -> list[File]:
    """Where each photo's bytes are. No Parquet file is opened until a photo of it is read."""
    if not photos or photos[0].row is None:
        return [photo.file for photo in photos]
    rows: dict[Path, set[int]] = {}
    for photo in photos:
        if photo.row is not None:
            rows.setdefault(photo.path, set()).add(photo.row)
    spools = {
        path: Spool(path, str(path), partial(parquet.read_images, path, wanted))
        for path, wanted in rows.items()
    }

    def packed(photo: Photo, row: int) -> File:
        name = photo.id.rpartition("@")[0] if photo.box else photo.id
        file = Packed(spools[photo.path], name, row)
        return Crop(file, photo.box) if photo.box else file

    return [photo.file if photo.row is None else packed(photo, photo.row) for photo in photos]


def first_pixels(data: str | Path, count: int, frame: Frame = IMAGENET) -> np.ndarray:
    """uint8[up to `count`, height, width, 3], from any form of `--data`. No labels are needed."""
    files = files_of(sample(find_data(data).photos, 0, count))
    return np.stack([read_photo(file, frame) for file in files])


def keys_of(ids: Iterable[str]) -> np.ndarray:
    """int64[photo]: 63 bits that decide each one's random corruptions."""
    return (hashes(ids) >> np.uint64(1)).astype(np.int64)


def stratified_sample(
    photos: Sequence[Photo], seed: int = 0, limit: int | None = None
) -> list[Photo]:
    """The first `limit` photos in a run's seeded order: a stratified random sample."""
    return _first(photos, seed, limit, balanced=False)


def sample(photos: Sequence[Photo], seed: int = 0, limit: int | None = None) -> list[Photo]:
    """A sample with as many photos of a rare class as of a common one, for calibration.

    Nothing that is measured on these holds for the whole set.
    """
    return _first(photos, seed, limit, balanced=True)


def _first(photos: Sequence[Photo], seed: int, limit: int | None, balanced: bool) -> list[Photo]:
    """The first `limit` photos in the seeded order, rounded up to a whole group."""
    if limit is not None and limit < 1:
        raise UserError(f"--limit is {limit}, but it must be 1 or more.")
    if not photos or photos[0].group is None:
        ids = [photo.id for photo in photos]
        return [photos[row] for row in dealt(ids, list(map(class_of, ids)), seed, balanced)[:limit]]
    groups: dict[str, list[Photo]] = {}
    # A photo's crops stand together, whatever their classes, so that it is decoded once.
    for photo in sorted(photos, key=lambda p: (p.id.partition("/")[2] if p.box else "", p.id)):
        groups.setdefault(str(photo.group), []).append(photo)
    names = list(groups)
    classes = [main_class(photo.id for photo in group) for group in groups.values()]
    taken: list[Photo] = []
    for row in dealt(names, classes, seed, balanced):
        if limit is None or len(taken) < limit:
            taken += groups[names[row]]
    return taken


def images_of(
    photos: Sequence[Photo], labels: Mapping[str, int], truth: Truth | None = None
) -> Images:
    """The photos as a run stores them. `labels` is by id, and `truth` is in its order."""
    ids = [photo.id for photo in photos]
    groups = [str(p.group) for p in photos] if photos and photos[0].group is not None else None
    slices: dict[str, list[str]] = {}
    for column, value in slices_of(photos):
        slices.setdefault(column, []).append(value)
    if truth:
        rows = {id: row for row, id in enumerate(labels)}
        truth = truth[[rows[id] for id in ids]]
    own = np.fromiter(map(labels.__getitem__, ids), np.int64, len(ids))
    return Images(ids, own, groups, slices, truth)


def slices_of(photos: Sequence[Photo]) -> list[tuple[str, str]]:
    """Each photo's columns and values. Either all photos have them, or none has."""
    return [pair for p in photos for pair in p.slices] if photos and photos[0].slices else []


def calibration_overlap(
    photos: Iterable[Photo], calibration: Mapping[str, int], copies: Iterable[Sequence[File]] = ()
) -> list[str]:
    """The photos whose bytes are a calibration photo's, or whose corrupted copy's are.

    Each of `copies` has a file for every photo. Files of other sizes are not read.
    """
    sizes, photos = set(calibration.values()), list(photos)

    def is_calibration(file: File) -> bool:
        held = whole(file)
        size = held.size if isinstance(held, Packed) else stamp(held)[0]
        if size and size not in sizes:  # A row of a Parquet file has none.
            return False
        data = read(file)
        return len(data) in sizes and hashlib.sha256(data).hexdigest() in calibration

    found = (
        photo.id
        for files in (chain([files_of(photos)], copies) if sizes else ())
        for photo, file in zip(photos, files, strict=True)
        if is_calibration(file)
    )
    return list(dict.fromkeys(found))


def as_folder(name: str) -> str:
    """A class's name as it can stand in an id."""
    return unicodedata.normalize("NFC", name).strip().replace("/", "_")


def _photos(files: dict[str, str], others: list[Path], folder: Path) -> list[Photo]:
    refuse_unread(others, folder, files)
    if not files:
        raise UserError(f"{folder} holds no images, such as .jpg or .png files.")
    if _NOT_UTF8.search("".join(files)):
        odd = next(filter(_NOT_UTF8.search, files))
        raise UserError(f"The name {os.fsencode(files[odd])!r} is not UTF-8. Rename it.")
    return [Photo(id, files[id]) for id in sorted(files)]


def _in_parquet(paths: Sequence[Path]) -> FoundPhotos:
    rows, class_names = parquet.read_rows(paths)
    photos: dict[str, Photo] = {}
    spellings: dict[str, str] = {}
    for row in rows:
        label = "" if row.label is None else str(row.label)
        folder = as_folder(label)
        other = spellings.setdefault(folder, label)
        if other.count("/") != label.count("/"):
            raise UserError(f"{row.path} has the classes {other!r} and {label!r}. Rename one.")
        photo = Photo(f"{folder}/{row.name}" if folder else row.name, row.path, row.number)
        first = photos.setdefault(photo.id, photo)
        if first is not photo:
            raise UserError(
                f"Row {first.row} of {first.path} and row {photo.row} of {photo.path} are both "
                f"{photo.id}. Remove one, or give each image a path of its own."
            )
    if not photos:
        raise UserError(f"{paths[0]} has no rows. Give Parquet files that hold images.")
    numbered = any(isinstance(row.label, int) for row in rows)
    return FoundPhotos([photos[id] for id in sorted(photos)], numbered, class_names)
