"""Which images and conditions a sweep covers, settled before anything is loaded."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from ensdiv.conditions import ALL_CONDITIONS, CLEAN, Condition, parse_conditions
from ensdiv.console import say
from ensdiv.data.decode import PREPROCESSING
from ensdiv.data.imagenet_c import MARKER, Generated, find_conditions
from ensdiv.data.photos import Photo, class_indices, find_photos, labels_of, sample
from ensdiv.errors import UserError
from ensdiv.records import Corruptions, Images
from ensdiv.storage import file_digest, read_json


@dataclass(frozen=True)
class Inputs:
    photos: list[Photo]
    """In the run's order."""
    images: Images
    conditions: tuple[Condition, ...]
    folders: dict[Condition, Path]
    """Of the conditions that are read from ImageNet-C. The others come from the photos."""
    corruptions: Corruptions
    preprocessing: str = PREPROCESSING
    skipped: tuple[str, ...] = ()
    """The ids of unreadable photos."""
    model_labelled: bool = False
    awaits_labels: bool = False
    """The labels are placeholders, until the FP32 members have predicted them."""
    notes: tuple[str, ...] = ()

    @property
    def keys(self) -> np.ndarray:
        """int64[image]: what decides each image's random corruptions."""
        return np.array([photo.key for photo in self.photos], np.int64)

    def arranged(self, rows: Sequence[int]) -> "Inputs":
        """These images, in this order."""
        images = Images([self.images.ids[i] for i in rows], self.images.labels[list(rows)])
        return replace(self, photos=[self.photos[i] for i in rows], images=images)

    @property
    def generates(self) -> bool:
        return not self.folders and self.conditions != (CLEAN,)

    def describe(self) -> str:
        count = len(self.conditions)
        size = f"{len(self.photos):,} images in {count} condition{'s' * (count > 1)}"
        if self.generates:
            return f"{size}. Corruptions are generated, and are not the published ImageNet-C files."
        if self.folders and self.corruptions.generator:
            return (
                f"{size}. Corruptions are from `ensdiv corrupt`, and are not the published files."
            )
        return f"{size}. Corruptions are read from files." if self.folders else f"{size}."


def choose_inputs(
    data: str | Path,
    classes: int,
    class_names: tuple[str, ...] | None,
    *,
    imagenet_c: str | Path | None = None,
    conditions: str | Iterable[str] | None = None,
    limit: int | None = None,
    seed: int = 0,
    labels: str | Path | None = None,
    class_map: str | Path | None = None,
    unlabelled: bool = False,
    skip_unreadable: bool = False,
    crop_pct: float | None = None,
    interpolation: str | None = None,
) -> Inputs:
    """Without `conditions`: all 96, or clean and whatever `imagenet_c` holds."""
    if not 0 <= seed < 2**32:
        raise UserError(f"--seed is {seed}, but it must be from 0 to {2**32 - 1}.")
    chosen = ALL_CONDITIONS if conditions is None else parse_conditions(conditions)
    photos = find_photos(data)
    if labels or class_map or skip_unreadable or crop_pct or interpolation:
        raise NotImplementedError
    indices = {} if unlabelled else class_indices(photos, classes, class_names)
    if limit is not None and limit > len(photos):
        say(f"--limit is {limit:,}, but {data} holds only {len(photos):,} images. All are used.")
    photos = sample(photos, seed, limit)
    values = np.zeros(len(photos), np.int64) if unlabelled else labels_of(photos, indices)
    images = Images([photo.id for photo in photos], values)
    flags: dict = {"model_labelled": unlabelled, "awaits_labels": unlabelled}
    if imagenet_c is None:
        return Inputs(photos, images, chosen, {}, _generated(seed, chosen), **flags)

    chosen, folders = choose_conditions(imagenet_c, conditions)
    if conditions is None and len(chosen) < len(ALL_CONDITIONS):
        say(f"{imagenet_c} holds only {len(folders)} of the 95 corrupted conditions.")
    return Inputs(photos, images, chosen, folders, _origin(folders.values()), **flags)


def check_data(
    data: str | Path,
    *,
    imagenet_c: str | Path | None = None,
    conditions: str | Iterable[str] | None = None,
    labels: str | Path | None = None,
    class_map: str | Path | None = None,
    unlabelled: bool = False,
    crop_pct: float | None = None,
    interpolation: str | None = None,
) -> None:
    """Raise for the mistakes that show without an export."""
    find_photos(data)
    if imagenet_c is not None:
        choose_conditions(imagenet_c, conditions)


def choose_conditions(
    imagenet_c: str | Path, conditions: str | Iterable[str] | None
) -> tuple[tuple[Condition, ...], dict[Condition, Path]]:
    """The conditions, and the folder of each corrupted one."""
    found = find_conditions(imagenet_c)
    chosen = (CLEAN, *found) if conditions is None else parse_conditions(conditions)
    if absent := [c for c in chosen if c != CLEAN and c not in found]:
        raise UserError(
            f"{imagenet_c} lacks {len(absent)} of the conditions, such as {absent[0]}. Unpack "
            "them there, or leave them out of --conditions."
        )
    return chosen, {c: found[c] for c in chosen if c != CLEAN}


def calibration_overlap(photos: Iterable[Photo], calibration: Mapping[str, int]) -> list[str]:
    """The photos whose bytes are a calibration photo's. Only those of the right size are read."""
    sizes = set(calibration.values())
    alike = (photo for photo in photos if sizes and photo.path.stat().st_size in sizes)
    return [photo.id for photo in alike if file_digest(photo.path) in calibration]


def _generated(seed: int, conditions: tuple[Condition, ...]) -> Corruptions:
    if conditions == (CLEAN,) and not find_spec("torch"):
        return Corruptions("generated", seed)
    if not find_spec("torch"):
        raise UserError(
            "Generating corruptions needs PyTorch. Install it, or write them elsewhere with "
            "`ensdiv corrupt` and pass that folder as --imagenet-c."
        )
    from ensdiv.corruptions import GENERATOR_VERSION

    return Corruptions("generated", seed, GENERATOR_VERSION)


def _origin(folders: Iterable[Path]) -> Corruptions:
    """Files that `ensdiv corrupt` wrote have its marker two folders up. Others are published."""
    origins = {}
    for root in {folder.parents[1] for folder in folders}:
        written = read_json(root / MARKER, Generated) if (root / MARKER).exists() else None
        how = (written.seed, written.generator_version) if written else ()
        origins[Corruptions("files", *how)] = root
    if len(origins) > 1:
        first, second, *_ = sorted(origins.values())
        raise UserError(f"{first} and {second} were not made alike, and cannot be mixed. Give one.")
    return next(iter(origins), Corruptions("files"))
