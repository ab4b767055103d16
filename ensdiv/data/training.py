"""`--train`: look for the test photos, their near-copies and their groups in the training set."""

import os
import re
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from ensdiv.console import progress
from ensdiv.data import copies, parquet
from ensdiv.data.columns import Columns, without_label_file
from ensdiv.data.decode import Decoding
from ensdiv.data.depth import FULL
from ensdiv.data.files import File, Unreadable, read, stamps, whole
from ensdiv.data.label_file import read_label_file
from ensdiv.data.labelled import LabelledPhotos
from ensdiv.data.listing import image_id
from ensdiv.data.name_files import YAML
from ensdiv.data.photos import Photo, files_of, find_data
from ensdiv.data.splits import found_below
from ensdiv.data.text import SEPARATORS, cells, read_lines
from ensdiv.errors import UserError
from ensdiv.options.data import DataOptions
from ensdiv.records import RunInfo
from ensdiv.records.training import Leak, TrainingCheck
from ensdiv.storage import digest, read_json

SPLIT = "train"

ReadLabels = Callable[[Path, None, DataOptions], LabelledPhotos]
"""A task's `labels.read`, without an export."""


class _OfTraining(DataOptions):
    needs_photos = True  # No test image can be shown to differ from a photo that is not there.


def check_training(
    photos: Sequence[Photo],
    options: DataOptions,
    read_labels: ReadLabels,
    out: Path | None = None,
    shipped: TrainingCheck | None = None,
) -> TrainingCheck | None:
    """Without `--train`, the check of the run in `out` or of a shipment stands, if still valid."""
    stored = None
    with suppress(UserError, OSError):
        stored = read_json(out / "run.json", RunInfo).training if out else None
    if not options.train:
        return _still_valid(photos, stored, shipped)
    training, notes = training_photos(options, read_labels)
    stamped = digest(_stamps(photos), _stamps(training))
    if stored and stored.stamps == stamped:
        return stored
    leaks, unreadable = _copies(photos, training, Decoding(options.bit_depth or FULL))
    if unreadable:
        raise UserError(
            f"{len(unreadable):,} photos of --train cannot be decoded, such as {unreadable[0].path}"
            ", so no test image can be shown to differ from them. Replace or remove them."
        )
    groups = None
    if (options.group or options.group_pattern) and all(photo.group for photo in photos):
        groups = {photo.group: photo.id for photo in reversed(training)}
        shared = {p.id: Leak("group", groups[p.group]) for p in photos if p.group in groups}
        leaks = shared | leaks
    name, count = Path(str(options.train)).resolve().name, len(groups) if groups else None
    return TrainingCheck(name, len(training), count, stamped, _contents(photos), leaks, notes)


def training_photos(
    options: DataOptions, read_labels: ReadLabels
) -> tuple[list[Photo], tuple[str, ...]]:
    """With their groups, if the test photos have any. Also a note on any that are left out."""
    path = Path(str(options.train))
    if not path.exists():
        raise UserError(f"--train {path} is not there. Give the training set's folder or list.")
    try:
        if options.train_labels:
            return _labelled(path, Path(options.train_labels), options, read_labels)
        return _unlabelled(path, options), ()
    except UserError as error:
        said = re.sub(r"--(labels|data)\b", _as_for_training, str(error))
        raise UserError(f"The training set cannot be read. {said}") from error


def _as_for_training(flag: re.Match[str]) -> str:
    return "--train-labels" if flag[1] == "labels" else "--train"


def _labelled(
    path: Path, labels: Path, options: DataOptions, read_labels: ReadLabels
) -> tuple[list[Photo], tuple[str, ...]]:
    """The readers of labels take the split to judge on, which must not pass for this one."""
    if labels.suffix.lower() in YAML:
        raise UserError(f"{labels} names the photos itself. Give it as --train, without --labels.")
    every = {(photo.location, photo.row) for photo in find_data(path, SPLIT).photos}
    given = _OfTraining(**options.part(DataOptions))
    given = replace(given, labels=labels, partial_labels=True, slices=None, unlabelled=False)
    photos = read_labels(path, None, given).photos
    taken = {(photo.location, photo.row) for photo in photos}
    if taken - every:
        raise UserError(f"{path} has several splits. Give the training photos alone as --train.")
    note = (
        f"Of the {len(every):,} photos there, only those that {labels.name} labels were searched."
    )
    return photos, (note,) if every - taken else ()


def _unlabelled(path: Path, options: DataOptions) -> list[Photo]:
    columns = Columns(options.group, options.group_pattern)
    if path.is_dir() or path.suffix.lower() in (parquet.SUFFIX, *YAML):
        return without_label_file(find_data(path, SPLIT).photos, columns)
    photos = [Photo(id, file) for id, file in sorted(_listed(path))]
    if not columns.among(()).group:
        return without_label_file(photos, columns)
    columns = replace(columns, box=tuple(options.box or ()), partial=True, needs_photos=True)
    return read_label_file(path, photos, columns, labelled=False).photos


def _listed(path: Path) -> set[tuple[str, str]]:
    """The id and the path of each image file on each line. Other cells are passed over.

    A line may name a mask or a second camera's frame too, and nothing tells which is which.
    """
    files = set()
    for line in map(str.strip, read_lines(path)):
        ways = [*(cells(line, mark) for mark in SEPARATORS), line.rsplit(None, 1), line.split()]
        names = [
            cell for row in ways for cell in row if cell and image_id("", Path(cell).name or ".")
        ]
        found, lost = dict[Path, str](), None
        for name in dict.fromkeys(names):
            try:
                found.setdefault(found_below(name, [path.parent, Path()], path)[1], name)
            except UserError as error:
                lost = error
        if lost and not found:
            raise UserError(f"{lost} Or give the folder as --data, and this list as --labels.")
        for file, name in found.items():
            name = os.path.relpath(name, path.parent) if Path(name).is_absolute() else name
            files.add((name.replace("\\", "/").replace("../", "").rpartition(".")[0], str(file)))
    if not files:
        raise UserError(
            f"{path} lists no image files. Give their folder as --data, and this file as --labels."
        )
    return files


def _copies(
    photos: Sequence[Photo], training: Sequence[Photo], decoding: Decoding
) -> tuple[dict[str, Leak], list[Photo]]:
    """A crop counts if it, or the photo that it was cut from, has a copy. Also the unreadable."""
    (tested, wholes), (training, _) = copies.with_wholes(photos), copies.with_wholes(training)
    with progress(len(tested) + len(training), "Looking for test images in --train") as advance:
        ours = copies.Signatures.of(tested, decoding)
        advance(len(tested))
        reach = np.maximum(copies.radii(ours.patterns), copies.LEAST_RADIUS)
        near, start, files = np.full(len(tested), -1), 0, []
        for theirs in copies.in_chunks(training, decoding):
            distances, rows = copies.nearest(ours.patterns, theirs.patterns)
            nearer = distances <= reach
            near[nearer], reach[nearer] = start + rows[nearer], distances[nearer]
            files += theirs.files.tolist()
            start += len(theirs.files)
            advance(len(theirs.files))
    same = {key: row for row, key in enumerate(files) if key}
    leaks = {}
    for own, photo in enumerate(photos):
        for row in (own, wholes[own]):
            if near[row] >= 0:
                leaks[photo.id] = Leak("near-copy", training[near[row]].id)
            if int(ours.files[row]) in same:
                leaks[photo.id] = Leak("file", training[same[int(ours.files[row])]].id)
    return leaks, [photo for photo, key in zip(training, files, strict=True) if not key]


def _still_valid(
    photos: Sequence[Photo], stored: TrainingCheck | None, shipped: TrainingCheck | None
) -> TrainingCheck | None:
    earlier = stored or shipped
    if earlier and earlier.tested == _contents(photos):
        return earlier
    if stored:
        raise UserError(
            f"The run was checked against the training set {stored.name}, and its photos have "
            "changed since. Give --train again, or sweep into a new folder."
        )
    return None


def _stamps(photos: Sequence[Photo]) -> str:
    files = list(dict.fromkeys(str(photo.location) for photo in photos))
    return digest([(photo.id, photo.group) for photo in photos], stamps(files))


def _contents(photos: Sequence[Photo]) -> str:
    def checksum(file: File) -> int | None:
        with suppress(Unreadable):  # The sweep refuses or skips it.
            return zlib.crc32(read(file))
        return None

    files = list(dict.fromkeys(map(whole, files_of(photos))))
    with ThreadPoolExecutor() as pool:
        return digest([(photo.id, photo.group) for photo in photos], [*pool.map(checksum, files)])
