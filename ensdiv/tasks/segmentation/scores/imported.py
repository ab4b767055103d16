"""Read and check `<variant>/<member>/<condition>.npz`: any program's logits for each pixel."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

import numpy as np
from numpy.lib import format as npy

from ensdiv.conditions import Condition
from ensdiv.data.arrays import NPY, PARQUET, read_arrays
from ensdiv.data.name_files import read_names
from ensdiv.data.photos import images_of, stratified_sample
from ensdiv.errors import UserError
from ensdiv.formats.grid import Grid
from ensdiv.options.sweep import ImportOptions
from ensdiv.records import Run
from ensdiv.records.masks import IGNORED, Counts
from ensdiv.storage import NPZ_ERRORS
from ensdiv.tasks.segmentation.labels.mask_files import label_masks
from ensdiv.tasks.segmentation.scores.pixels import Counter, ensembles_in

FORM = "Write float logits as [images, classes, height, width], and the photos' names as ids."


class Outputs:
    """All files are validated first, so that nothing is written if one is bad."""

    def __init__(self, paths: list[Path], options: ImportOptions) -> None:
        self._files = {path: _read_header(path) for path in paths}
        shapes = {path: shape for path, (_, shape, _) in self._files.items()}
        names = read_names(Path(options.class_names)) if options.class_names else None
        self._first = _classes_first(shapes, len(names or ()))
        self.classes = shapes[paths[0]][0 if self._first[paths[0]] else 2]
        found = label_masks(options.data, options, self.classes, names)
        by_id = {id: id for id in found.labels}
        stems = [PurePosixPath(id).name for id in by_id]
        if len(set(stems)) == len(stems):
            by_id |= dict(zip(stems, found.labels, strict=True))
        self._rows = {path: _rows(path, own[0], by_id) for path, own in self._files.items()}
        photos = [p for p in found.photos if any(p.id in rows for rows in self._rows.values())]
        for path, rows in self._rows.items():
            wanted = photos if options.partial_labels else found.photos
            if absent := [photo.id for photo in wanted if photo.id not in rows]:
                raise UserError(
                    f"{path} lacks {len(absent):,} images, such as {absent[0]}. Add them. To leave "
                    "out masks that no file has, give --partial-labels."
                )
            if not all(np.isfinite(row).all() for row in self._logits(path, list(rows))):
                raise UserError(f"{path} has logits that are NaN or infinite. Mend that segmenter.")
            first = next(self._logits(path, list(rows))).reshape(self.classes, -1)
            if first.min() >= 0 and np.allclose(first.sum(0), 1, atol=0.02):
                raise UserError(f"{path} holds probabilities. Write the logits in their place.")
        self.images = images_of(stratified_sample(photos), found.labels, found.truth)
        self.notes, self.missed = found.notes, found.missed_by(photos)

    def write(self, run: Run, variant: str, condition: Condition, paths: list[Path]) -> None:
        """An image at a time, in the first file's order, as a file may be larger than memory."""
        grids = [self._grid(path) for path in paths]
        counter = Counter(grids, ensembles_in(run.info_of(variant)), self.images.targets, None)
        ids, places = list(self._rows[paths[0]]), {id: i for i, id in enumerate(self.images.ids)}
        tables = {
            places[id]: counter.on_host(logits, slice(places[id], places[id] + 1))
            for id, *logits in zip(ids, *(self._logits(path, ids) for path in paths), strict=True)
        }
        for shard, span in enumerate(run.shards):
            table = np.concatenate([tables[row] for row in range(span.start, span.stop)], 2)
            checksums = np.zeros(table.shape[2], "u4")
            run.write(variant, condition, shard, Counts.from_table(table), checksums, None)

    def _grid(self, path: Path) -> Grid:
        shape = self._files[path][1]
        return Grid(
            self.classes, (shape[1], shape[2]) if self._first[path] else (shape[0], shape[1])
        )

    def _logits(self, path: Path, ids: list[str]) -> Iterator[np.ndarray]:
        """float32[1, class * height * width] for each of these images."""
        _, shape, (dtype, start) = self._files[path]
        size = int(np.prod(shape)) * dtype.itemsize
        try:
            with _opened(path) as file:
                for id in ids:
                    file.seek(start + self._rows[path][id] * size)
                    logits = np.frombuffer(file.read(size), dtype).reshape(shape)
                    logits = logits if self._first[path] else logits.transpose(2, 0, 1)
                    yield np.ascontiguousarray(logits, "f4").reshape(1, -1)
        except NPZ_ERRORS as error:
            raise UserError(f"{path} is damaged ({error}). Write it again.") from error


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    """The logits, as an `.npy` file."""
    if path.suffix.lower() == PARQUET:
        raise UserError(f"{path} is a table, and logits for each pixel need NumPy's files. {FORM}")
    if path.suffix.lower() == NPY:
        with path.open("rb") as bare:
            yield bare
    else:
        with zipfile.ZipFile(path) as archive, archive.open("logits.npy") as file:
            yield file


def _is_ids(name: str) -> bool:
    return name == "ids"


def _read_header(path: Path) -> tuple[list[str], tuple[int, ...], tuple[np.dtype, int]]:
    """The ids, the shape of an image's logits, and their type and first byte."""
    try:
        with _opened(path) as file:
            old = npy.read_magic(file) == (1, 0)
            shape, turned, dtype = (
                npy.read_array_header_1_0 if old else npy.read_array_header_2_0
            )(file)
            start = file.tell()
        is_bare = path.suffix.lower() == NPY
        given = np.load(path.with_name("ids.npy")) if is_bare else read_arrays(path, _is_ids)["ids"]
        ids = given.astype(str).reshape(-1).tolist()
    except (*NPZ_ERRORS, TypeError) as error:
        raise UserError(f"{path} cannot be read ({error}). {FORM}") from error
    if len(shape) != 4 or dtype.kind != "f" or turned or not 0 < len(ids) == shape[0]:
        order = " in Fortran's order" if turned else ""
        raise UserError(f"{path} has {len(ids):,} ids, and {dtype}{list(shape)}{order}. {FORM}")
    return ids, shape[1:], (dtype, start)


def _classes_first(shapes: dict[Path, tuple[int, ...]], named: int) -> dict[Path, bool]:
    """Whether each file has its classes first. Only the number of names can say otherwise."""
    classes = named or next(iter(shapes.values()))[0]
    for path, shape in shapes.items():
        if classes not in (shape[0], shape[2] if named else 0) or not 2 <= classes <= IGNORED:
            raise UserError(
                f"{path} has {list(shape)} for an image, and every file must have the same 2 to "
                f"{IGNORED} classes, here {classes:,}. Where they come last, give --class-names."
            )
    return {path: shape[0] == classes for path, shape in shapes.items()}


def _rows(path: Path, ids: list[str], known: dict[str, str]) -> dict[str, int]:
    """Each photo's row in a file. An id may have kept its extension, or lost its folder."""
    rows: dict[str, int] = {}
    for row, id in enumerate(ids):
        photo = known.get(id) or known.get(id.rpartition(".")[0])
        if not photo or rows.setdefault(photo, row) != row:
            raise UserError(
                f"{path} has the id {id!r}{' twice' if photo else ', which has no mask'}. Give "
                f"each photo's name once, as in {next(iter(known))}."
            )
    return rows
