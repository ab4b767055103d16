"""Where a data set keeps the photos to judge on, and their labels."""

import os
import re
from pathlib import Path

from ensdiv.data.listing import list_images
from ensdiv.data.name_files import YAML, files_by_name, find_yaml, read_yaml
from ensdiv.data.photos import Photo, find_data
from ensdiv.data.splits import SPLITS, split_of
from ensdiv.data.text import read_lines
from ensdiv.errors import UserError
from ensdiv.tasks.detection.labels.annotations import SUFFIXES, files_in

BESIDE = {"JPEGImages": "Annotations", "image_2": "label_2", "images": "labels"}
"""The folder of labels for a folder of photos: in Pascal VOC, KITTI and Ultralytics."""

LISTS = ("ImageSets/Main/test.txt", "ImageSets/Main/val.txt", "ImageSets/val.txt")
"""Where Pascal VOC, and KITTI as it is usually split, name the photos that were not trained on."""


def photos_of(data: Path, notes: list[str]) -> list[Photo]:
    """The photos of a whole data set: those that validate, as a model has seen the others."""
    yaml = data if data.suffix.lower() in YAML else find_yaml(data)
    if yaml and read_yaml(yaml).keys() & set(SPLITS):
        split, files = split_of(yaml, None if yaml == data else data)
        notes.append(f"The photos are the `{split}` set of {yaml}.")
        return [Photo(id, files[id]) for id in sorted(files)]
    every = find_data(data).photos
    photos = _listed(data, _of_voc(every) or _of_kitti(every), notes) or every
    by_split = {split: [p for p in photos if split in _words(p.id)] for split in SPLITS}
    split = next((split for split, own in by_split.items() if own), "train")
    if split == "train" or not by_split["train"]:
        return photos
    notes.append(f"Of {len(photos):,} photos, the {len(by_split[split]):,} of `{split}` are used.")
    return by_split[split]


def labels_of(data: Path, photos: list[Photo]) -> Path:
    folder = _folder_of(photos)
    places = [
        parent.with_name(BESIDE[parent.name]) / folder.relative_to(parent)
        for parent in (folder, *folder.parents)
        if parent.name in BESIDE
    ]
    stems = {photo.stem for photo in photos}
    for place in (*places[:1], folder):
        entries = (e for suffix in SUFFIXES for e in files_in(place, suffix).values())
        if any(entry.id.rpartition("/")[2] in stems for entry in entries):
            return place
    for place in (folder, data):
        files = [path for name, path in files_by_name(place).items() if name.endswith(".json")]
        if len(files) == 1:
            return files[0]
    raise UserError(
        "Detectors are judged on labelled objects, and no labels lie with these photos. Give "
        "--labels in COCO's, YOLO's, KITTI's, BDD100K's or Pascal VOC's format, or --unlabelled "
        "to measure agreement with FP32."
    )


def other_splits(photos: list[Photo]) -> set[str]:
    """The ids, in the photos' own folder, of the images there that a split's list leaves out."""
    chosen = {photo.path.absolute() for photo in photos}
    return {id for id, path in list_images(_folder_of(photos)).items() if Path(path) not in chosen}


def _folder_of(photos: list[Photo]) -> Path:
    return Path(os.path.commonpath([photo.path.absolute().parent for photo in photos]))


def _words(id: str) -> list[str]:
    """Those of its folders, as in `obj_train_data` and `val2017`."""
    return re.findall("[a-z]+", id.rpartition("/")[0].lower())


def _of_kitti(photos: list[Photo]) -> list[Photo]:
    """The left colour camera's, and not those of the test set, which has no labels."""
    folders = {folder for p in photos if (folder := p.path.parent).name == "image_2"}
    labelled = {folder for folder in folders if folder.with_name("label_2").is_dir()}
    return [photo for photo in photos if photo.path.parent in labelled] if labelled else []


def _of_voc(photos: list[Photo]) -> list[Photo]:
    return [photo for photo in photos if photo.id.startswith("JPEGImages/")]


def _listed(data: Path, photos: list[Photo], notes: list[str]) -> list[Photo]:
    listed = next(filter(Path.is_file, (data / name for name in LISTS)), None)
    if not (photos and listed):
        return photos
    names = {line.strip() for line in read_lines(listed)} - {""}
    if lacking := names - {photo.stem for photo in photos}:
        raise UserError(f"{listed} lists {min(lacking)}, which {data} lacks. Add that photo.")
    notes.append(f"The photos are those of {listed}.")
    return [photo for photo in photos if photo.stem in names]
