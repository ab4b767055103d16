"""Give each photo its labelled objects, from labels in any of the formats."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ensdiv.data.columns import Columns, check_slices, without_label_file
from ensdiv.data.label_pairing import pair, photo_sizes, require_all
from ensdiv.data.labelled import LabelledPhotos, parts
from ensdiv.data.name_files import YAML
from ensdiv.data.photos import Photo, find_data
from ensdiv.errors import UserError
from ensdiv.formats.head import Head
from ensdiv.records.boxes import Truth, cells
from ensdiv.tasks.detection.labels import bdd100k, coco, kitti, layouts, voc, yolo
from ensdiv.tasks.detection.labels.annotations import (
    SUFFIXES,
    Annotations,
    Entry,
    files_in,
    read_json,
)
from ensdiv.tasks.detection.labels.class_order import judged_classes, shared_names

MOST_BARE = 0.1
"""The share of photos that may lack a YOLO file. More suggests labels for only a part of them."""


@dataclass(frozen=True, kw_only=True)
class LabelledObjects(LabelledPhotos):
    """A photo's label is the checksum of its objects, so that a run notices when they change."""

    truth: Truth
    image_ids: list[str]
    category_ids: np.ndarray
    """With `image_ids`, by photo: what a COCO result file calls them."""


def label_objects(
    data: str | Path | None,
    labels: str | Path | None,
    class_map: str | Path | None,
    columns: Columns,
    heads: Mapping[str, Head] | None = None,
) -> LabelledObjects:
    """Without `data`, the photos are only named. Without `labels`, they are sought with them."""
    notes, heads, named = list[str](), heads or {}, Path(class_map) if class_map else None
    yaml = next((Path(p) for p in (labels, data) if p and Path(p).suffix.lower() in YAML), None)
    if labels and Path(labels) != yaml:
        path, photos, others = Path(labels), find_data(data).photos if data else [], set[str]()
    elif data:
        photos = layouts.photos_of(Path(data), notes)
        path, others = layouts.labels_of(Path(data), photos), layouts.other_splits(photos)
    else:
        raise UserError("Give the photos as --data, or a COCO file as --labels.")
    found = _read(path, photos, others, named or yaml, heads)
    found = judged_classes(found, path, None if found.form == yolo.FORM else named, heads)
    if not (photos or all(entry.size for entry in found.images.values())):
        raise UserError(f"{path} does not state the photos' sizes. Give the photos as --data.")
    labelled = _paired(found, path, photos, columns, [*notes, *found.notes])
    if not len(labelled.truth.counted[0]):
        raise UserError(f"{path} has no object on these photos. Give their own labels.")
    check_slices(labelled.photos)
    return replace(
        labelled, notes=(*labelled.notes, *_check_form(labelled.truth, path, found.form))
    )


def _read(
    path: Path, photos: list[Photo], others: set[str], named: Path | None, heads: Mapping[str, Head]
) -> Annotations:
    """A format is known by its suffix, and then by what it holds. Files of `others` stay out."""
    if not path.is_dir():
        document = read_json(path)
        frames = bdd100k.frames_in(document)
        if frames is not None:
            return bdd100k.read_bdd100k(path, frames)
        return coco.read_coco(path, document, {photo.id for photo in photos})
    by_suffix = {suffix: files_in(path, suffix) for suffix in SUFFIXES}
    suffix, files = max(by_suffix.items(), key=lambda kind: len(kind[1]))
    files = {file: entry for file, entry in files.items() if entry.id not in others}
    if suffix == ".xml":
        return voc.read_voc(files)
    if suffix == ".json":
        return bdd100k.read_bdd100k(path, (f for file in files for f in _frames(Path(file))))
    if kitti.is_kitti(files):
        return kitti.read_kitti(files)
    return yolo.read_yolo(path, files, named, shared_names(heads))


def _frames(file: Path) -> list[object]:
    frames = bdd100k.frames_in(read_json(file))
    if frames is None:
        raise UserError(f"{file} is not of BDD100K. If it is a COCO file, give it as --labels.")
    return frames


def _paired(
    found: Annotations, path: Path, photos: list[Photo], columns: Columns, notes: list[str]
) -> LabelledObjects:
    images, in_shares = dict(found.images), found.form == yolo.FORM
    ids = {key: entry.id for key, entry in images.items()}
    known = pair(ids, photos or [Photo(id, "") for id in ids.values()], path, columns, notes)
    paired = {photo.id for photo in known.values()}
    bare = [photo for photo in photos if photo.id not in paired]
    if in_shares and bare:
        for photo in _without_objects(bare, len(photos), path, columns, notes):
            known[photo.id], images[photo.id] = photo, Entry(photo.id)
    else:
        require_all(len(bare), f"photos are not in {path}", columns, notes)
    is_coco = found.form == coco.FORM
    keys = [key for key in images if key in known]
    keys = keys if is_coco else sorted(keys, key=lambda key: known[key].id)
    photos_here = [known[key] for key in keys]
    sizes = _sizes([images[key] for key in keys], photos_here if photos else [], path)

    place = {key: row for row, key in enumerate(keys)}
    image = np.array([place.get(key, -1) for key in found.holders], int)
    order = np.argsort(image, kind="stable")
    rows, image = found.rows[order], image[order]
    if in_shares:
        rows["box"] *= sizes[image][:, [1, 0, 1, 0]]
        rows["area"] = rows["box"][:, 2:].prod(1)
    truth = Truth(cells(rows, image, len(keys)), sizes, np.arange(len(keys)), found.names)

    columns = replace(columns, slices=columns.slices or found.slices)
    photos_here, absent_slices = _with_fields(images, known, keys, path, columns)
    absent = (truth.names[label] for label in rows["label"][(image < 0) & (rows["crowd"] == 0)])
    return LabelledObjects(
        photos_here,
        dict(zip((photo.id for photo in photos_here), truth.checksums().tolist(), strict=True)),
        notes=tuple(notes),
        truth=truth,
        without_photo=frozenset(parts(absent, absent_slices)),
        image_ids=keys if is_coco else [photo.stem for photo in photos_here],
        category_ids=found.category_ids,
    )


def _without_objects(
    bare: list[Photo], photos: int, folder: Path, columns: Columns, notes: list[str]
) -> list[Photo]:
    """A few photos without a file hold no object, as in YOLO's own tools."""
    if len(bare) > max(1, MOST_BARE * photos) and not columns.partial:
        raise UserError(
            f"{len(bare):,} of the {photos:,} photos, such as {bare[0].id}, have no file in "
            f"{folder}. Give each an empty file if it holds no object, or give --partial-labels "
            "to leave them out."
        )
    fate = "are left out" if columns.partial else "count as holding no object"
    notes.append(
        f"{len(bare):,} photos, such as {bare[0].id}, have no file in {folder}, and so {fate}."
    )
    return [] if columns.partial else bare


def _sizes(entries: list[Entry], photos: list[Photo], path: Path) -> np.ndarray:
    """int[image, 2]. Only a stated size can show that labels are of a turned photo."""
    if not photos:
        return np.array([entry.size for entry in entries])
    sizes = photo_sizes(photos, upright=not all(entry.size for entry in entries))
    for entry, photo, size in zip(entries, photos, sizes, strict=True):
        if size and entry.size and size != entry.size:
            raise UserError(
                f"{photo.id} is {size[1]} wide and {size[0]} high, but {path} says "
                f"{entry.size[1]} and {entry.size[0]}. Give the photos as they were labelled, "
                "neither resized nor turned by an EXIF tag."
            )
    return np.array([e.size or size or (1, 1) for e, size in zip(entries, sizes, strict=True)])


def _with_fields(
    images: dict[str, Entry], known: dict[str, Photo], keys: list[str], path: Path, columns: Columns
) -> tuple[list[Photo], list[tuple[str, str]]]:
    """The photos with their groups and slices, and the slices of images that have no photo."""
    headings = list(dict.fromkeys(name for entry in images.values() for name in entry.fields))
    if not headings:
        return without_label_file([known[key] for key in keys], columns), []
    columns = columns.among(headings)
    wanted = {name: headings[i] for name, i in columns.places_in(headings, path).items()}

    def texts(key: str) -> dict[str, str]:
        values = {name: images[key].fields.get(heading) for name, heading in wanted.items()}
        return {name: "" if value is None else str(value) for name, value in values.items()}

    absent = [one for key in images.keys() - known.keys() for one in columns.slices_in(texts(key))]
    return [columns.filled(known[k], texts(k), f"Image {k} of {path}") for k in keys], absent


def _check_form(truth: Truth, labels: Path, form: str) -> Iterator[str]:
    """Refuse boxes in the wrong format: many overhang their photos, but none does in another."""
    objects, image = truth.counted
    start, extent = objects["box"][:, :2], objects["box"][:, 2:]
    photo = truth.sizes[image][:, ::-1]
    if not np.isfinite(objects["box"]).all() or (extent < 0).any():
        raise UserError(f"{labels} has a box of a negative or undefined size. Write {form}.")
    if objects["box"].max() <= 2:
        raise UserError(f"The boxes in {labels} look like shares of the photo. Write {form}.")

    def outside(first: np.ndarray, last: np.ndarray) -> np.ndarray:
        return ((first < -0.02 * photo) | (last > 1.02 * photo) | (last < first)).any(1)

    count = outside(start, start + extent).sum()
    if count < max(3, len(objects) / 20):
        return
    centre = start + extent / 2
    others = {
        yolo.FORM: {
            "two corners": (centre, extent),
            "a corner and a size": (centre, centre + extent),
        },
        coco.FORM: {
            "two corners": (start, extent),
            "a centre and a size": (start - extent / 2, centre),
        },
    }
    for other, ends in others.get(form, {}).items():
        if outside(*ends).mean() <= 0.01:
            raise UserError(
                f"The boxes in {labels} look like {other}: read so, all lie on their photos, and "
                f"as they are {count:,} of {len(objects):,} do not. Write {form}."
            )
    if form not in others and (start >= photo).any(1).mean() > 0.01:
        raise UserError(
            f"Boxes in {labels} lie wholly outside their photos. Give the photos at the size at "
            "which they were labelled."
        )
    yield (
        f"{count:,} of the {len(objects):,} boxes in {labels} overhang their photos, where the "
        "ensembles' boxes end. If that is a surprise, check the boxes and the images' sizes."
    )
