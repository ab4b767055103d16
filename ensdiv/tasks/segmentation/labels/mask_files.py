"""Give each photo its mask, from a folder of PNG files or from a list of them."""

import json
import re
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from ensdiv.console import first_few
from ensdiv.data.columns import Columns, check_slices, without_label_file
from ensdiv.data.decode import open_header
from ensdiv.data.files import read
from ensdiv.data.label_file import read_label_file
from ensdiv.data.label_pairing import pair, photo_sizes, require_all
from ensdiv.data.labelled import LabelledPhotos
from ensdiv.data.listing import list_images
from ensdiv.data.photos import Photo, find_data
from ensdiv.device.cpu import cores
from ensdiv.errors import UserError
from ensdiv.options.data import LabelOptions
from ensdiv.options.frame import Size
from ensdiv.records.masks import IGNORED, Masks
from ensdiv.tasks.segmentation.labels.legend import COLOUR, Legend, cityscapes, read_table
from ensdiv.tasks.segmentation.labels.regions import LEAST_AREA, Runs

_ENDING = re.compile(r"[-_](gt(Fine|Coarse)_\w+|L|mask|label|seg|gt|train_id)$", re.IGNORECASE)
"""What a mask's name may have that its photo's lacks."""

MOST_THREADS, MOST_NAMED = 8, 10


@dataclass(frozen=True, kw_only=True)
class LabelledMasks(LabelledPhotos):
    """A photo's label is the checksum of its mask, so that a run notices when that changes."""

    truth: Masks


def label_masks(
    data: str | Path | None,
    options: LabelOptions,
    classes: int | None,
    names: tuple[str, ...] | None = None,
) -> LabelledMasks:
    """`classes` and `names` are the members'. Without `data`, the photos are only named."""
    source, columns, notes = Path(options.labels or ""), Columns.of(options), list[str]()
    found = find_data(data).photos if data else None
    if options.labels and source.is_dir():
        paired = _paired(source, found, columns, notes)
        files, photos = list(paired), without_label_file(list(paired.values()), columns)
    elif found and source.is_file() and source.suffix.lower() != ".json":
        listed = read_label_file(source, found, columns)
        photos, notes = listed.photos, listed.notes
        files = [str(source.parent / listed.labels[p.id].replace("\\", "/")) for p in photos]
    else:
        raise UserError(
            "Segmenters are judged on masks. Give --labels: a folder of PNG files that are named "
            "as the photos are, or a list with a photo of --data and its mask on each line."
        )
    check_slices(photos)
    table, void = cityscapes(Path(files[0]).stem, classes)
    if options.class_map:
        table, void = read_table(Path(options.class_map)), []
    ignore = *void, *cast("tuple[str, ...]", options.ignore or ())
    legend = Legend.of(table, classes, names, ignore)
    sizes = photo_sizes(photos, upright=True) if data else [None] * len(photos)
    with ThreadPoolExecutor(min(cores(), MOST_THREADS)) as pool:
        rows = list(pool.map(partial(_row, legend), files, sizes))
    checksums, packed, shapes, regions, *counts = zip(*rows, strict=True)
    cells = np.fromiter(packed, object), np.array(shapes), np.fromiter(regions, object)
    truth = Masks(*cells, *map(np.array, counts), legend.names)  # type: ignore[call-arg, arg-type]
    held = np.unique(truth.counted[0]["label"])
    if len(held) < 2:
        fix = "If their 255 is the second class, give --ignore none" if classes == 2 else None
        raise UserError(
            f"The masks of {source} have regions of {LEAST_AREA} pixels in fewer than two classes, "
            f"which judges nothing. {fix or 'Check their values, and --ignore'}."
        )
    absent = [name for label, name in enumerate(legend.names) if label not in held]
    if classes and absent:
        notes.append(
            f"The masks have no judged region of {first_few(absent, MOST_NAMED)}, so a loss of "
            f"{'those classes' if absent[1:] else 'that class'} cannot show."
        )
    labels = {photo.id: checksum for photo, checksum in zip(photos, checksums, strict=True)}
    return LabelledMasks(photos, labels, notes=tuple(notes), truth=truth)


def _paired(
    folder: Path, photos: list[Photo] | None, columns: Columns, notes: list[str]
) -> dict[str, Photo]:
    """Each mask's photo. Of Cityscapes' several files for a photo, one kind is taken."""
    files = list_images(folder)
    if photos and all(photo.path.is_relative_to(folder) for photo in photos):
        files = {id: path for id, path in files.items() if _ENDING.search(id)}  # side by side
    for kind in ("_labelIds", "_labelTrainIds"):
        files = {id: path for id, path in files.items() if id.endswith(kind)} or files
    if not files:
        raise UserError(
            f"{folder} holds no masks. Give a folder of PNG files as --labels. In the photos' own "
            "folder, their names must end in _mask."
        )
    if photos is None:
        return {path: Photo(_photo_id(id), "") for id, path in sorted(files.items())}
    masks = {Path(path).absolute() for path in files.values()}
    photos = [p for p in photos if p.path.absolute() not in masks]  # They may lie in --data.
    stems = {photo.stem for photo in photos}
    ids = {
        path: id if id.rpartition("/")[2] in stems else _photo_id(id)
        for id, path in sorted(files.items())
    }
    found = pair(ids, photos, folder, columns, notes)
    with_mask = {photo.id for photo in found.values()}
    if len(with_mask) < len(found):
        raise UserError(f"{folder} has several masks for one photo. Give a folder of one kind.")
    bare = [photo.id for photo in photos if photo.id not in with_mask]
    lacking = f"photos, such as {''.join(bare[:1])}, have no mask in {folder}"
    require_all(len(bare), lacking, columns, notes)
    return found


def _photo_id(mask_id: str) -> str:
    return _ENDING.sub(lambda found: "_leftImg8bit" if found[2] else "", mask_id)


def _row(legend: Legend, path: str, photo: Size | None) -> tuple[Any, ...]:
    """A checksum, and an image's entry of each array of `Masks`."""
    codes = _codes(path, legend.has_colours)
    if photo not in (None, codes.shape):
        raise UserError(
            f"{path} is {codes.shape[1]} wide and {codes.shape[0]} high, but its photo is "
            f"{photo[1]} and {photo[0]}. Give the masks and the photos as they were labelled, "
            "neither resized nor turned."
        )
    flat = codes.reshape(-1)
    start = np.r_[0, np.flatnonzero(flat[1:] != flat[:-1]) + 1]  # Far fewer than the pixels.
    held, which = np.unique(flat[start], return_inverse=True)
    if unknown := set(held.tolist()) - legend.labels.keys():
        raise UserError(f"{path} {legend.why_unknown(max(unknown))}")
    labels = np.array([legend.labels[code] for code in held.tolist()], "u1")
    mask = labels[which].repeat(np.diff(start, append=codes.size)).reshape(codes.shape)
    runs = Runs.of(mask)
    areas = np.bincount(runs.label, runs.length, IGNORED)[: len(legend.names)].astype("i4")
    checksum = zlib.crc32(mask.data, zlib.crc32(json.dumps([legend.names, mask.shape]).encode()))
    counts = areas, runs.length[runs.interior].sum(), len(runs)
    return checksum, zlib.compress(mask.data), mask.shape, runs.regions.reshape(-1), *counts


def _codes(path: str, has_colours: bool) -> np.ndarray:
    """Each pixel's value, or its colour. Without a table of colours, a palette's index counts."""
    image = open_header(read(path), path)
    if image.format in ("JPEG", "MPO") or image.mode == "F":
        raise UserError(f"{path} does not hold exact classes. Write the masks again, as PNG.")
    try:
        if image.mode[0] in ("1LI" if has_colours else "1LIP"):
            return np.atleast_3d(np.asarray(image))[..., 0]
        red, green, blue = (np.asarray(band, "i4") for band in image.convert("RGB").split())
    except (OSError, SyntaxError, ValueError) as error:
        raise UserError(f"{path} cannot be decoded: {error}. Replace it.") from error
    if not has_colours and (red == green).all() and (red == blue).all():
        return red
    return COLOUR | red << 16 | green << 8 | blue
