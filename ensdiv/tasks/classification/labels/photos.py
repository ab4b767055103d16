"""Give each photo its label, and the id that it would have in a folder of its class."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ensdiv.data import parquet
from ensdiv.data.columns import (
    NO_COLUMNS,
    Columns,
    check_slices,
    places,
    unused_note,
    without_label_file,
)
from ensdiv.data.crops import find_again
from ensdiv.data.label_file import LabelFile, read_label_file
from ensdiv.data.labelled import LabelledPhotos, parts
from ensdiv.data.order import class_of, in_proportion
from ensdiv.data.photos import FoundPhotos, Photo, as_folder, find_data
from ensdiv.data.text import WNID, plain_name, whole_number
from ensdiv.errors import UserError
from ensdiv.records import Run
from ensdiv.tasks.classification.labels.class_map import read_class_map
from ensdiv.tasks.classification.labels.classes import (
    IMAGENET,
    NOWHERE,
    Places,
    by_name,
    check_imagenet_order,
    check_numbers,
    look_up,
)

Classes = dict[str, tuple[str, int]]
"""For each label as it was written: the class's name in ids, and its index."""
_SPLITS = {"train", "val", "valid", "validation", "test"}


@dataclass(frozen=True)
class Head:
    classes: int | None
    """None before there is an export. Then no label is checked against it, or is of any use."""
    names: Sequence[str] | None = None
    class_map: Mapping[str, int] | None = None


def label_photos(
    data: str | Path,
    classes: int | None,
    class_names: Sequence[str] | None,
    labels: str | Path | None = None,
    class_map: str | Path | None = None,
    unlabelled: bool = False,
    columns: Columns = NO_COLUMNS,
) -> LabelledPhotos:
    run = Run.open(labels) if labels is not None and Path(labels).is_dir() else None
    file = Path(labels) if labels and not run else None
    if unlabelled and (class_map or (labels and not (file and columns.flags))):
        raise UserError("--unlabelled leaves no use for --labels or --class-map. Give one of them.")
    if run and class_map:
        raise UserError("A run's labels are the head's indices already. Leave out --class-map.")
    if columns.partial and not labels:
        raise UserError("--partial-labels is about a label file. Give that as --labels.")
    found, notes = find_data(data), []
    if not file:
        photos = without_label_file(found.photos, _beyond(run, columns) if run else columns)
        unused = [] if photos[0].row is None else parquet.other_columns(photos[0].path)
        unused = [name for name in unused if not any(places(h, [name]) for h in columns.flags)]
        found, notes = replace(found, photos=photos), unused_note(unused, data)
    indices = read_class_map(Path(class_map), classes) if class_map else None
    head = Head(classes, class_names, indices)
    if unlabelled:
        rows = read_label_file(file, found.photos, columns, labelled=False) if file else None
        photos, notes = (rows.photos, rows.notes) if rows else (found.photos, notes)
        absent = frozenset(parts((), rows.absent_slices if rows else ()))
        labelled = LabelledPhotos(photos, {p.id: 0 for p in photos}, True, without_photo=absent)
    elif run:
        labelled = _from_run(found.photos, run, classes)
        if not columns.partial:
            _refuse_skewed(run, labelled.photos, found.photos)
    elif file:
        labelled = _from_file(found, file, head, columns)
    else:
        labelled = _from_ids(found, data, head)
    check_slices(labelled.photos)
    return replace(labelled, notes=(*notes, *labelled.notes, *_contradictions(head)))


def _beyond(run: Run, columns: Columns) -> Columns:
    """Drop the columns that the run was made with, since it stores their values."""
    stored = run.info.options
    return replace(
        columns,
        group=None if columns.group == stored.get("group") else columns.group,
        box=() if stored.get("box") else columns.box,
        slices=tuple(name for name in columns.slices if name.lower() not in run.images.slices),
    )


def _from_ids(found: FoundPhotos, data: str | Path, head: Head) -> LabelledPhotos:
    """Label the photos by their class folders, or by the label column of Parquet files."""
    texts = {photo.id: class_of(photo.id) for photo in found.photos}
    held = set(texts.values())
    if "" in held:
        loose = next(photo for photo in found.photos if not photo.class_name)
        cause = f"{loose.path} is in no class folder"
        if loose.row is not None:
            cause = f"Row {loose.row} of {loose.path} has no class"
        raise UserError(
            f"{cause}, so it has no label. Give --labels, a file of names and classes, or "
            "--unlabelled to measure agreement with FP32. Or arrange the photos as <class>/<file>."
        )
    if {text.lower() for text in held} <= _SPLITS and head.class_map is None:
        raise UserError(
            f"The folders in {data}, such as {found.photos[0].class_name}, are splits and not "
            "classes. Give one of them as --data."
        )
    if found.photos[0].row is None:
        _refuse_empty_classes(Path(data), held, head)
    if not found.numbered:  # A folder's own spelling stays in the ids.
        classes = _named(held, head)
        return LabelledPhotos(found.photos, {id: classes[text][1] for id, text in texts.items()})
    classes, notes = _of_parquet(held, found.class_names, head, data)
    return _renamed(found.photos, texts, classes, notes, lambda photo: photo.stem)


def _refuse_empty_classes(data: Path, held: set[str], head: Head) -> None:
    """Refuse an empty class folder. For a head without names, `by_name` catches it."""
    empty = set(map(plain_name, head.class_map or head.names or ())) - set(map(plain_name, held))
    for folder in sorted(data.iterdir()):
        if plain_name(as_folder(folder.name)) in empty and folder.is_dir():
            raise UserError(
                f"The class folder {folder} holds no images, so that class would not be judged. "
                "Put its photos there, or remove the folder."
            )


def _from_file(found: FoundPhotos, path: Path, head: Head, columns: Columns) -> LabelledPhotos:
    file = read_label_file(path, found.photos, columns)
    found = replace(found, photos=file.photos)
    texts = set(file.labels.values())
    notes: list[str] = []
    numbers = {text for text in texts if whole_number(text) is not None}
    are_names = texts <= set(head.class_map or head.names or ())
    if not are_names and head.classes and len(numbers) < len(texts) <= 2 * len(numbers):
        odd = min(texts - numbers, key=file.lines.__getitem__)
        raise UserError(
            f"Line {file.lines[odd]} of {path} has the label {odd!r}, among whole numbers. Correct "
            "it, or give --class-map if the numbers are names too."
        )
    if numbers == texts and not are_names:
        rows = file.labels | {name: t for name, t in file.absent.items() if t.isdecimal()}
        classes, notes = _numbered(set(rows.values()), head, path)
        check_imagenet_order({name: classes[text][0] for name, text in rows.items()}, path)
    else:
        classes = _in_file(file, path, head)
    notes += file.notes
    names = {name.lower() for name, _ in classes.values() if not name.isdecimal()}
    for photo in found.photos:
        folder, name = photo.class_name.lower(), classes[file.labels[photo.id]][0]
        alike = folder in names or (WNID.fullmatch(folder) and WNID.fullmatch(name))
        if alike and folder != name.lower() and not photo.box:
            raise UserError(
                f"{path} makes {photo.id} a {name}, against its class folder. Check how the file "
                "numbers the classes, or leave out --labels."
            )
    repeated = max(Counter(photo.stem for photo in found.photos).values()) > 1

    def rest(photo: Photo) -> str:
        if photo.box:
            return photo.id
        if photo.class_name.lower() in names:
            return photo.id.partition("/")[2]
        return photo.id if repeated else photo.stem

    spelled = {text.lower(): name for text, (name, _) in classes.items()}
    absent = parts((spelled.get(t.lower(), t) for t in file.absent.values()), file.absent_slices)
    labelled = _renamed(found.photos, file.labels, classes, notes, rest)
    return replace(labelled, without_photo=frozenset(absent))


def _from_run(photos: list[Photo], run: Run, classes: int | None) -> LabelledPhotos:
    if classes is not None and run.info.classes not in (None, classes):
        raise UserError(
            f"{run.folder} has labels for {run.info.classes:,} classes, but the members have "
            f"{classes:,}. Give a run of the same members."
        )
    labels = dict(zip(run.images.ids, run.images.labels.tolist(), strict=True))
    found = find_again(run.images.ids, photos, "--data")
    if lacking := [id for id, photo in zip(labels, found, strict=True) if photo is None]:
        raise UserError(
            f"--data lacks {len(lacking):,} of the {len(labels):,} photos of {run.folder}, such as "
            f"{lacking[0]}. Give the photos that this run was made from."
        )
    kept, groups, regrouped = [], run.images.groups, photos[0].group is not None
    for row, photo in enumerate(filter(None, found)):
        slices = {name: values[row] for name, values in run.images.slices.items()}
        kept.append(
            replace(
                photo,
                id=run.images.ids[row],
                listed_as=photo.id,
                group=groups[row] if groups and not regrouped else photo.group,
                slices=tuple((slices | dict(photo.slices)).items()),
            )
        )
    notes, used = [], len({(photo.location, photo.row) for photo in kept})
    if used + len(run.info.skipped) < len(photos):
        notes.append(
            f"{run.folder} has labels for only {used:,} of the {len(photos):,} photos. The others "
            "are left out."
        )
    info, missed = run.info, frozenset(run.info.missed_slices)
    return LabelledPhotos(kept, labels, info.model_labelled, info.skipped, (*notes,), None, missed)


def _refuse_skewed(run: Run, kept: list[Photo], photos: list[Photo]) -> None:
    """Refuse a `--limit` run whose mix of classes differs from that of the class folders."""
    sampled = run.info.options.keys() & {"limit", "exclude", "labels"} == {"limit"}
    if not sampled or run.images.groups or any(p.id != p.listed_as for p in kept):
        return
    part, whole = (Counter(photo.class_name for photo in own) for own in (kept, photos))
    if not in_proportion(part, whole):
        raise UserError(
            f"The {len(kept):,} images of {run.folder} do not have the mix of classes that --data "
            "has, so their figures would not hold for it. Repeat that sweep, which adds what they "
            "lack, or give --partial-labels to take only these."
        )


def _named(texts: set[str], head: Head, where: Places = NOWHERE) -> Classes:
    if head.class_map is not None:
        return look_up(texts, list(head.class_map.items()), "--class-map's", where)
    if head.classes is None:
        return {text: (as_folder(text), 0) for text in texts}
    named = by_name(texts, head.classes, head.names, where)
    return {text: (as_folder(name), index) for text, (name, index) in named.items()}


def _in_file(file: LabelFile, path: Path, head: Head) -> Classes:
    """Map a label file's names to classes, in any case unless the head has each spelling."""
    counts = Counter(file.labels.values())
    where = {text: f"Line {file.lines[text]} of {path}" for text, _ in counts.most_common()}
    if head.class_map or head.names or len(counts) == head.classes:
        return _named(set(counts), head, where)
    usual = {text.lower(): text for text in reversed(where)}
    classes = _named({*usual.values()}, head, {t: where[t] for t in where if t == usual[t.lower()]})
    return {text: classes[usual[text.lower()]] for text in counts}


def _numbered(texts: set[str], head: Head, where: object) -> tuple[Classes, list[str]]:
    """Map labels that are numbers to classes, taking them as the head's own indices."""
    if head.classes is None:
        return {text: (str(int(text)), 0) for text in texts}, []
    names = dict(enumerate(head.names or ()))
    vouched = head.class_map is not None or (bool(names) and head.classes <= IMAGENET)
    notes = check_numbers({int(text) for text in texts}, head.classes, vouched, where)
    names |= {index: name for name, index in reversed(list((head.class_map or {}).items()))}
    return {t: (as_folder(names.get(int(t), str(int(t)))), int(t)) for t in texts}, notes


def _of_parquet(
    texts: set[str], names: list[str] | None, head: Head, where: object
) -> tuple[Classes, list[str]]:
    """Map a Parquet file's labels to classes. They index its own `names`, and not the head's."""
    # ImageNet's Parquet files have words where its heads have wnids, in the same order.
    imagenet = bool(names and len(names) == IMAGENET and names[0].startswith("tench"))
    by_wnid = WNID.fullmatch(next(iter(head.class_map or head.names or [""])))
    if names is None or (imagenet and (head.classes is None or by_wnid) and not head.class_map):
        return _numbered(texts, head, where)
    check_numbers({int(text) for text in texts}, len(names), True, where)
    if head.class_map is None and head.names is None and head.classes == len(names):
        head = replace(head, names=names)
    classes = _named({names[int(text)] for text in texts}, head)
    return {text: classes[names[int(text)]] for text in texts}, []


def _renamed(
    photos: list[Photo],
    texts: Mapping[str, str],
    classes: Classes,
    notes: list[str],
    rest: Callable[[Photo], str],
) -> LabelledPhotos:
    """Give each photo the id `<class>/<rest(photo)>`. `texts` has each photo's label."""
    renamed, labels = [], {}
    for photo in photos:
        name, index = classes[texts[photo.id]]
        listed_as = photo.id if photo.row is None else None  # Parquet has no folders to mirror.
        id, group = f"{name}/{rest(photo)}", photo.group
        if photo.box and group == photo.id.rpartition("@")[0]:  # the photo itself, by its new name
            group = rest(photo).rpartition("@")[0]
        renamed.append(replace(photo, id=id, listed_as=listed_as, group=group))
        if renamed[-1].id in labels:
            raise UserError(f"Two photos would both be {renamed[-1].id}. Rename one.")
        labels[renamed[-1].id] = index
    return LabelledPhotos(renamed, labels, notes=tuple(notes))


def _contradictions(head: Head) -> list[str]:
    own = {name: index for index, name in enumerate(head.names or ())}
    for name, index in (head.class_map or {}).items():
        if own.get(name, index) != index:
            return [
                f"--class-map makes {name} class {index}, but the export has it as class "
                f"{own[name]}. The class map was followed."
            ]
    return []
