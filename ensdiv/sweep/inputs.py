"""Which images and conditions a sweep covers, settled before anything is loaded."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ensdiv.conditions import CLEAN, Condition, pixel_version
from ensdiv.console import first_few, say
from ensdiv.corruptions.generate import check_frame
from ensdiv.corruptions.own import OwnFunction, ready_functions
from ensdiv.data.calibration_copies import near_copies
from ensdiv.data.crops import form_of
from ensdiv.data.damaged import (
    LISTED,
    OPENED,
    faults,
    refuse_damaged_cropped,
    refuse_damaged_photos,
)
from ensdiv.data.decode import AS_STORED, Decoding, open_header
from ensdiv.data.depth import FULL
from ensdiv.data.exclusion import read_ids, without
from ensdiv.data.files import File, Unreadable, read, stamp
from ensdiv.data.imagenet_c import choose_conditions, find_files, fits_of, origin_of
from ensdiv.data.independence import UNSTATED, is_settled
from ensdiv.data.order import dealt_to, leads_each_class
from ensdiv.data.own_fit import not_given
from ensdiv.data.photos import (
    Photo,
    calibration_overlap,
    files_of,
    images_of,
    keys_of,
    slices_of,
    stratified_sample,
)
from ensdiv.data.ready_frame import ready_frame
from ensdiv.data.survey import survey
from ensdiv.data.training import check_training, training_photos
from ensdiv.device.cpu import cores
from ensdiv.errors import UserError
from ensdiv.formats.frame import IMAGENET, Frame
from ensdiv.formats.manifest import Manifest
from ensdiv.options.data import DataOptions
from ensdiv.options.sweep import SweepOptions
from ensdiv.records import Corruptions, Images, OwnCorruption, Run, RunInfo
from ensdiv.records.info import keeps_size
from ensdiv.records.training import TrainingCheck
from ensdiv.storage import read_json
from ensdiv.tasks import DEFAULT, Task, task_of

NO_PASS = "Warning: this run cannot pass as it is."


@dataclass(frozen=True)
class Inputs:
    photos: list[Photo]
    """The photos, in the run's order."""
    images: Images
    conditions: tuple[Condition, ...]
    folders: dict[Condition, Path]
    """The folder of each condition that is read from files. The others come from the photos."""
    corruptions: Corruptions
    frame: Frame = IMAGENET
    skipped: tuple[str, ...] = ()
    """The ids of unreadable photos."""
    model_labelled: bool = False
    notes: tuple[str, ...] = ()
    decoding: Decoding = AS_STORED
    functions: dict[str, OwnFunction] = field(default_factory=dict)
    """The user's own corruptions, by name."""
    missed_slices: tuple[str, ...] = ()
    """The labels' slices and classes that have no image here, such as `class=stop`."""
    keeps_size: bool = False
    """Whether the files in `folders` are fitted to the frame, as the photos are."""
    training: TrainingCheck | None = None
    _files: dict[Path | None, Sequence[File]] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )
    _names: dict[Path, list[str]] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_files": {}}  # Open archives stay in their process.

    @property
    def keys(self) -> np.ndarray:
        """int64[image]: what decides each image's random corruptions."""
        return keys_of(self.images.ids)

    @property
    def preprocessing(self) -> str:
        """All that decides a photo's frame. Fingerprints depend on this text."""
        return ", ".join([*self.decoding.terms, str(self.frame)])

    def arranged(self, rows: Sequence[int]) -> "Inputs":
        """The inputs with only these rows of images, in this order."""
        images = self.images.arranged(rows)
        return replace(self, photos=[self.photos[i] for i in rows], images=images)

    def remember(self, folder: Path, files: Sequence[File]) -> None:
        """Spare the sweep a second listing of loose files. Folders that are alike share a list."""
        if isinstance(files[0], str):
            start = len(str(folder))
            names = [str(file)[start:] for file in files]
            self._names[folder] = next((n for n in self._names.values() if n == names), names)

    def files(self, folder: Path | None) -> Sequence[File]:
        """Each image's file in a condition's folder, or its clean photo.

        Besides what `remember` holds, only the photos and the last two folders are kept, so
        that memory stays flat.
        """
        if folder not in self._files:
            for earlier in list(filter(None, self._files))[:-1]:
                del self._files[earlier]
            self._files[folder] = self._find(folder)
        return self._files[folder]

    def _find(self, folder: Path | None) -> Sequence[File]:
        if folder is None:
            return files_of(self.photos)
        if folder in self._names:
            root = str(folder)
            return [root + name for name in self._names[folder]]
        return next(find_files([folder], self.photos))

    @property
    def own_corruptions(self) -> dict[str, OwnCorruption]:
        made = {n: OwnCorruption("generated", f.seed, f.source) for n, f in self.functions.items()}
        names = (condition.corruption for condition in self.conditions if condition.is_own)
        return {name: made.get(name, OwnCorruption("files")) for name in names}

    def describe(self) -> str:
        count = len(self.conditions)
        size = f"{size_of(self.images)} in {count} condition{'s' if count > 1 else ''}"
        own = self.own_corruptions
        if own:
            size += f", with your own {', '.join(own)}"
        if all(condition == CLEAN or condition.is_own for condition in self.conditions):
            return f"{size}."
        subject = "The other corruptions" if own else "Corruptions"
        if not self.folders:
            unlike = "" if self.keeps_size else ", and are not the published ImageNet-C files"
            return f"{size}. {subject} are generated{unlike}."
        if self.corruptions.generator:
            return f"{size}. {subject} are from `ensdiv corrupt`, and are not the published files."
        return f"{size}. {subject} are read from files."


def choose_inputs(
    data: str | Path,
    export: Manifest,
    options: DataOptions,
    out: Path | None = None,
    shipped: TrainingCheck | None = None,
) -> Inputs:
    """Choose the photos, labels and conditions of a sweep, and warn of what would spoil it.

    The default conditions are all 96, or clean and what `imagenet_c` holds, with the user's own.
    `out` may hold a run whose sample is to be kept. `shipped` is a shipment's check of `--train`.
    """
    seed, limit = options.seed, options.limit
    imagenet_c, conditions = options.imagenet_c or None, options.conditions
    found = task_of(export).labels.read(data, export, options)
    notes, eligible = list(found.notes), found.photos
    chosen, folders = choose_conditions(imagenet_c, conditions, options.corruptions)
    if options.exclude:
        listed, total = Path(options.exclude), len(eligible)
        eligible = without(eligible, read_ids(listed), listed)
        notes.append(
            f"{total - len(eligible):,} of the {total:,} photos are left out, as {listed.name} "
            "lists them or others of their groups."
        )
    training = check_training(eligible, options, task_of(export).labels.read, out, shipped)
    if options.skip_training:
        known = training or shipped  # Of other photos it proves nothing, but its leaks are leaks.
        if not known:
            raise UserError("--skip-training needs the training set. Give it as --train.")
        total, eligible = len(eligible), without(eligible, known.leaks, "--skip-training")
        notes.append(
            f"{total - len(eligible):,} of the {total:,} images are left out, as the training set "
            "has them, near-copies of them or others of their groups."
        )
    if options.skip_calibration:
        overlap, total = set(calibrated_on(export, eligible, folders)), len(eligible)
        overlap.update(near_copies(eligible, export.patterns, Decoding(options.bit_depth or FULL)))
        eligible = without(eligible, overlap, "--skip-calibration")
        notes.append(
            f"{total - len(eligible):,} of the {total:,} images are left out, as the export "
            "calibrated on them or on others of their groups."
        )
    if out and limit:
        limit = _limit_that_keeps(out, eligible, seed, limit)
    photos = stratified_sample(eligible, seed, limit)
    frame = _frame_for(export, options, photos, out)
    if limit is not None and limit > len(photos):
        say(f"--limit is {limit:,}, but {data} holds only {len(photos):,} images. All are used.")
    functions = ready_functions(options.corruptions, chosen, seed, frame.shape, cores())
    if unused := [name for name in options.corruptions or () if name not in functions]:
        say(f"Not swept, being outside --conditions: {', '.join(unused)}.")
    held = sum(not c.is_own for c in folders)
    if conditions is None and 0 < held < 95:
        say(f"{imagenet_c} holds only {held} of the 95 corrupted conditions.")
    generated = Corruptions("generated", seed, pixel_version(chosen))
    corruptions = generated if imagenet_c is None else origin_of(folders)
    check_frame(frame.size, set(chosen) - set(folders), "Sweep with --conditions clean")
    cropped = not keeps_size(export.task)
    for fit in sorted(fits_of(folders) - {str(frame)}) if cropped else ():
        notes.append(
            f"Clean photos have {frame}, but the corrupted files were made with {fit}. "
            "Retention and other comparisons with clean include that difference."
        )
    skipped = set(found.skipped)
    if options.skip_unreadable:
        photos, left_out = _readable(eligible, [*folders.values()], frame, seed, limit, cropped)
        skipped |= left_out
    images = images_of(photos, found.labels, found.truth)
    if len(images) and not (len(images.units()[0]) or options.unlabelled):
        raise UserError(
            f"The sample holds no labelled {task_of(export).labels.unit}. Raise --limit."
        )
    if limit is not None and images.groups and len(photos) >= limit:
        say(f"--limit {options.limit:,} ends at a group's end, so it takes {size_of(images)}.")
    if options.slices and CLEAN not in chosen:
        raise UserError("Slices are judged on the clean images. Add clean to --conditions.")
    if missed := found.missed_by(photos):
        named = first_few(missed, LISTED)
        say(f"Warning: no image of {named} is in the sample, so it cannot pass.")
    if not (options.independent or is_settled(images)):
        say(f"{NO_PASS} {UNSTATED}")
    if options.box:
        say(f"The columns {', '.join(options.box)} are read as {form_of(options.box)} of a box.")
    # All the photos are still in order here, which spares the survey sorting them.
    seen = survey(eligible if len(photos) == len(eligible) else photos, options.bit_depth)
    return Inputs(
        photos,
        images,
        chosen,
        folders,
        corruptions,
        frame,
        tuple(sorted(skipped)),
        found.model_labelled,
        (*notes, *seen.notes),
        seen.decoding,
        functions,
        missed_slices=missed,
        keeps_size=not cropped,
        training=training,
    )


def calibrated_on(
    export: Manifest, photos: list[Photo], folders: dict[Condition, Path]
) -> list[str]:
    """The photos that the export calibrated on, clean or as a condition's file.

    ImageNet-C's millions of files are looked through only where `--calib` took some in.
    """
    calib = Path(export.calib) if export.calib else None
    searched = (
        folder
        for condition, folder in folders.items()
        if condition.is_own
        or (calib and (calib.is_relative_to(folder) or folder.is_relative_to(calib)))
    )
    return calibration_overlap(photos, export.calibration, find_files(searched, photos))


def _frame_for(
    export: Manifest, options: DataOptions, photos: Sequence[Photo], out: Path | None
) -> Frame:
    moving = [name for name, m in export.members.items() if m.card and m.card.moves_photo]
    if moving and options.fit_function:
        raise UserError(
            f"The graph of {moving[0]} moves the photo within its frame, which your own fit has "
            "done already. Repeat the export with the same --fit."
        )
    frame = ready_frame(export.frame, options, keeps_size(export.task), photos)
    try:
        before = read_json(out / "run.json", RunInfo).frame if out else frame
    except (OSError, UserError):
        return frame
    if before.is_own and not options.fit:
        raise not_given(before, f"The photos of {out}")
    if before.own and frame.own and before.own != frame.own:
        say(f"The hash of the fit {frame.own.name} changed, so all that {out} has is swept again.")
    return frame


def _limit_that_keeps(out: Path, photos: list[Photo], seed: int, limit: int) -> int:
    """Raise `limit` where the images that are stored in `out` need more to match the class mix."""
    try:
        before = Run.open(out)
    except UserError:
        return limit
    stored, skipped = set(before.images.ids), set(before.info.skipped)
    if limit < min(len(stored), before.info.options.get("limit", len(stored))):
        return limit
    order = stratified_sample([photo for photo in photos if photo.id not in skipped], seed)
    ids, groups = [p.id for p in order], [p.group for p in order if p.group is not None]
    if not leads_each_class(before.images.ids, ids, dealt_to(ids, groups or None)):
        return limit
    needed = max(row for row, id in enumerate(ids, 1) if id in stored)
    if needed > max(limit, len(stored)):
        say(
            f"The {len(stored):,} images in {out} do not have the data's mix of classes. The "
            f"smallest sample that has both them and that mix is of {needed:,} images, so the run "
            f"grows to that. For {limit:,} images only, give another --out."
        )
    return max(limit, needed)


def slice_sizes(photos: Sequence[Photo]) -> Counter[str]:
    return Counter(sorted(f"{name}={value}" for name, value in slices_of(photos)))


def describe_slices(photos: Sequence[Photo]) -> str:
    return ", ".join(f"{name} ({size:,})" for name, size in slice_sizes(photos).items())


def size_of(images: Images) -> str:
    groups = len(set(images.groups or ()))
    if not groups:
        return f"{len(images):,} images"
    return f"{len(images):,} images of {groups:,} group{'s' if groups > 1 else ''}"


def check_data(
    data: str | Path,
    options: DataOptions,
    frame: Frame | None = IMAGENET,
    task: Task = DEFAULT,
) -> None:
    """Validate the data before there is an export. `frame` is None if the export must decide it."""
    found = task.labels.read(data, None, options)
    photos = found.photos
    if options.exclude:
        read_ids(Path(options.exclude))
    if options.train:
        training_photos(options, task.labels.read)
    images = replace(images_of(photos, defaultdict(int)), truth=found.truth)
    if not (options.independent or is_settled(images)):
        say(f"{NO_PASS} {UNSTATED}")
    chosen, folders = choose_conditions(options.imagenet_c, options.conditions, options.corruptions)
    shape = frame.shape if frame else None
    ready_functions(options.corruptions, chosen, options.seed, shape, cores())
    origin_of(folders)
    survey(photos, options.bit_depth)
    if not options.skip_unreadable:
        refuse_damaged_photos(files_of(photos))
    for files in find_files(folders.values(), photos):
        if not (options.skip_unreadable or keeps_size(task.name)):
            sizes = [stamp(file)[0] for file in files]
            frame = frame or _frame_of(files[0])
            refuse_damaged_cropped(files, sizes, OPENED // len(folders), frame)


def _frame_of(file: File) -> Frame:
    try:
        image = open_header(read(file), str(file))
    except Unreadable as error:
        raise error.with_way_out() from error
    return Frame((image.height, image.width))


def carried_over(
    inputs: Inputs, out: Path, options: SweepOptions, keep_order: bool = False
) -> tuple[Inputs, tuple[int, ...]]:
    """The inputs and `RunInfo.breaks` under which the shards that are in `out` stay as they are.

    New images start a shard of their own. A higher `--limit` keeps the seeded order. Photos that
    were added to the data would fall all over it, so they go last. `keep_order` forbids that, as
    no early round would see them, and allows only that the classes take other turns.
    """
    try:
        before = Run.open(out)
    except UserError:
        return inputs, ()
    _tell_of_new_pixels(before, inputs)
    if (before.info.shard_size, before.info.options.get("seed")) != (
        options.shard_size,
        options.seed,
    ):
        return inputs, ()
    old, new = before.images.ids, inputs.images.ids
    if old[: len(new)] != new[: len(old)]:
        rows = {id: row for row, id in enumerate(new)}
        if not all(id in rows for id in old):
            return inputs, ()
        if keep_order and not leads_each_class(old, new, dealt_to(new, inputs.images.groups)):
            return inputs, ()
        first = [rows.pop(id) for id in old]
        inputs = inputs.arranged([*first, *rows.values()])
    return inputs, tuple(row for row in (*before.info.breaks, len(old)) if row < len(new))


def _tell_of_new_pixels(before: Run, inputs: Inputs) -> None:
    then, now = before.info.corruptions, inputs.corruptions
    both = set(before.info.conditions).intersection(inputs.conditions)
    changed = sorted({c.corruption for c in both if then.of([c]) != now.of([c])})
    if changed and then.of([]) == now.of([]):
        say(
            f"Version {now.generator} of the generator gives other pixels for "
            f"{' and '.join(changed)}, so what {before.folder} has of that is swept again."
        )
    for name, own in inputs.own_corruptions.items():
        earlier = before.info.own_corruptions.get(name, own)
        if earlier.source and own.source and earlier.source != own.source:
            say(f"The hash of {name} changed, so what {before.folder} has of it is swept again.")


def _readable(
    photos: list[Photo],
    folders: Sequence[Path],
    frame: Frame,
    seed: int,
    limit: int | None,
    cropped: bool,
) -> tuple[list[Photo], set[str]]:
    """The sample without unreadable photos, and the ids of those that were found."""
    say("Decoding every image once, to find the unreadable ones.")
    tried: set[str] = set()
    left_out: set[str] = set()
    while True:
        chosen = stratified_sample(
            [photo for photo in photos if photo.id not in left_out], seed, limit
        )
        if not chosen:
            raise UserError("No photo is readable in every condition. Copy the data again.")
        new = [photo for photo in chosen if photo.id not in tried]
        if not new:
            break
        tried.update(photo.id for photo in new)
        for photo, fault in faults(new, folders, frame, cropped=cropped):
            if photo.id not in left_out and len(left_out) < LISTED:
                say(f"Skipping {photo.id}: {fault}")
            left_out.add(photo.id)
    if len(left_out) > LISTED:
        say(f"Skipping {len(left_out) - LISTED:,} more. run.json lists all of them.")
    return chosen, left_out
