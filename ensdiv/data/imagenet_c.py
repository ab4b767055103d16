"""ImageNet-C, `[<group>/]<corruption>/<1-5>/<wnid>/<file>`, unpacked or in its tars.

A condition's folder is a path either way: `noise.tar/shot_noise/3` lies inside `noise.tar`.
Folders of that layout under other names are the user's own conditions.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ensdiv.conditions import (
    ALL_CONDITIONS,
    CLEAN,
    CORRUPTIONS,
    EXTRA_CORRUPTIONS,
    SEVERITIES,
    Condition,
    at_each_severity,
    in_order,
    own_name,
    own_names_in,
    parse_conditions,
)
from ensdiv.console import say
from ensdiv.data import tars
from ensdiv.data.files import File
from ensdiv.data.listing import list_images
from ensdiv.data.pairing import counterparts
from ensdiv.data.photos import Photo
from ensdiv.data.tar_index import MARKER, index_of
from ensdiv.errors import UserError
from ensdiv.formats.frame import IMAGENET, Frame
from ensdiv.records import Corruptions
from ensdiv.storage import FORMAT, read_json

GROUPS = {
    "noise": ("gaussian_noise", "shot_noise", "impulse_noise"),
    "blur": ("defocus_blur", "glass_blur", "motion_blur", "zoom_blur"),
    "weather": ("snow", "frost", "fog", "brightness"),
    "digital": ("contrast", "elastic_transform", "pixelate", "jpeg_compression"),
    "extra": EXTRA_CORRUPTIONS,
}
"""What each of the published tars holds."""

_ANY_OWN = Condition("*", 1)
"""Stands for what the folders hold, before they are listed. Only `all` includes it."""


@dataclass(frozen=True)
class Generated:
    """What `generated.json` holds. It tells a written folder from the published files."""

    seed: int
    generator_version: int
    keep_size: bool
    format: int = FORMAT
    frame: Frame = IMAGENET
    """How the photos were fitted, unless they kept their size."""
    decoding: tuple[str, ...] = ()
    """The `Decoding.terms` of the photos."""
    functions: dict[str, str] = field(default_factory=dict)
    """The hash of the function behind each of the user's own corruptions."""


def choose_conditions(
    imagenet_c: str | Path | None,
    conditions: str | Iterable[str] | None,
    functions: Iterable[str] | None = None,
) -> tuple[tuple[Condition, ...], dict[Condition, Path]]:
    """The conditions, and the folder of each corrupted one that is read from files.

    `functions` are the names of the corruptions that the user's code makes.
    """
    functions = list(functions or ())
    made = at_each_severity(functions)
    asked = "all" if conditions is None else conditions
    asked = asked if isinstance(asked, str) else list(asked)
    if imagenet_c is None:
        return parse_conditions(asked, made), {}
    named = own_names_in(asked)
    wanted = parse_conditions(asked, [_ANY_OWN, *at_each_severity(named)])
    standard = [c for c in wanted if c != CLEAN and not c.is_own]
    sought = None if _ANY_OWN in wanted else [name for name in named if name not in functions]
    found = find_conditions(imagenet_c, standard, sought)
    if both := [c for c in found if c.corruption in functions]:
        raise UserError(
            f"{both[0].corruption} is both a --corruption and the folder {found[both[0]].parent}. "
            "Rename one of them."
        )
    if conditions is None:
        return in_order([CLEAN, *found, *made]), found
    chosen = parse_conditions(asked, [*found, *made])
    if absent := [c for c in standard if c not in found]:
        raise UserError(
            f"{imagenet_c} lacks {len(absent)} of the conditions, such as {absent[0]}. Put them "
            "or their tars there, or leave them out of --conditions."
        )
    return chosen, {c: found[c] for c in chosen if c in found}


def find_conditions(
    root: str | Path,
    wanted: Collection[Condition] = ALL_CONDITIONS[1:],
    own: Collection[str] | None = None,
) -> dict[Condition, Path]:
    """The folder of each condition that is found, in the usual order.

    `own` names those of the user's own to look for, and None is all. Indexing a tar takes minutes,
    so once all that is `wanted` has been found, only those are opened that could hold these.
    """
    root = Path(root)
    if not root.exists():
        raise UserError(f"{root} does not exist. Give the folder of ImageNet-C, or of its tars.")
    entries = [root] if root.is_file() else _entries(root)
    outer = (entry for entry in entries if entry.is_dir() and not entry.name.isdecimal())
    unpacked = _by_condition(
        (f for folder in outer for f in folder.glob("[0-9]*") if f.is_dir()), own
    )
    archives = [
        path
        for path in entries
        if path == root or (path.name.lower().endswith(tars.SUFFIXES) and path.is_file())
    ]
    missing = {condition.corruption for condition in wanted if condition not in unpacked}
    found, packed = unpacked, dict[Condition, Path]()
    for tar in sorted(archives, key=lambda tar: missing.isdisjoint(_expected_in(tar))):
        names = {condition.corruption for condition in found}
        unusual = not set(_expected_in(tar)) <= set(CORRUPTIONS)
        for_own = (unusual and (own is None or len(own) > 0)) or not names >= set(own or ())
        if found and found.keys() >= set(wanted) and not for_own:
            continue
        packed = _by_condition([*packed.values(), *(tar / f for f in index_of(tar).folders)], own)
        found = packed | unpacked
    if not found and not own:
        raise UserError(
            f"{root} is not an ImageNet-C folder or tar: it has no <corruption>/<1-5>/, such as "
            "fog/3/. Give the folder that holds those or the tars, or leave out --imagenet-c to "
            "generate the corruptions."
        )
    return {condition: found[condition] for condition in in_order(found)}


def find_files(folders: Iterable[Path], photos: Sequence[Photo]) -> Iterator[Sequence[File]]:
    """The corrupted copy of each photo, for one condition's folder after another."""
    first: tuple[Path, set[str], list[str]] | None = None
    for folder in folders:
        tar = _tar_of(folder)
        inside = folder.relative_to(tar).as_posix() if tar else ""
        listed: dict = index_of(tar).rows(inside) if tar else list_images(folder)
        first = first or (folder, set(listed), _names(photos, listed, folder))
        if different := first[1].symmetric_difference(listed):
            _names(photos, listed, folder)  # A missing photo has the plainer message.
            example = min(different)
            raise UserError(
                f"{first[0]} and {folder} hold different images: {len(different):,} are in only "
                f"one, such as {example} in the {'second' if example in listed else 'first'}. "
                "Unpack or download them again."
            )
        entries = [listed[name] for name in first[2]]
        yield index_of(tar).files(inside, entries) if tar else entries


def origin_of(folders: Mapping[Condition, Path]) -> Corruptions:
    """Where the corrupted files came from: ImageNet-C itself, unless they have our marker."""
    origins = {}
    for root in {folder.parents[1] for c, folder in folders.items() if not c.is_own}:
        written = _marker(root)
        how = (written.seed, written.generator_version) if written else ()
        origins[Corruptions("files", *how)] = root
    if len(origins) > 1:
        first, second, *_ = sorted(origins.values())
        raise UserError(f"{first} and {second} were not made alike, and cannot be mixed. Give one.")
    return next(iter(origins), Corruptions("files"))


def fits_of(folders: Mapping[Condition, Path]) -> set[str]:
    """How the photos behind ImageNet-C's files were fitted to the frame, if they were."""
    roots = {folder.parents[1] for condition, folder in folders.items() if not condition.is_own}
    markers = map(_marker, roots)
    return {str(m.frame if m else IMAGENET) for m in markers if not (m and m.keep_size)}


def _marker(root: Path) -> Generated | None:
    """The `generated.json` that `ensdiv corrupt` left in this folder, if there is one."""
    if tar := _tar_of(root / MARKER):
        text = index_of(tar).markers.get((root / MARKER).relative_to(tar).as_posix())
        return read_json(root / MARKER, Generated, text) if text else _marker(tar.parent)
    return read_json(root / MARKER, Generated) if (root / MARKER).exists() else None


def _names(photos: Sequence[Photo], listed: Collection[str], folder: Path) -> list[str]:
    """What each photo is called in the folder."""
    own = [photo.listed_as or photo.id for photo in photos]
    if all(name in listed for name in own):
        return own
    names = counterparts([photo.id for photo in photos], listed, folder)
    if missing := [photo.id for photo, name in zip(photos, names, strict=True) if name is None]:
        if photos[0].box:
            raise UserError(
                f"{folder} has no file {missing[0]}. With --box, corrupted files are of the crops, "
                "and are named so. Leave out --imagenet-c, to have the crops corrupted."
            )
        raise UserError(
            f"{folder} lacks {len(missing):,} of the {len(photos):,} photos, such as {missing[0]}. "
            "Every condition needs the same photos as --data: unpack it again, or check --data."
        )
    return list(filter(None, names))


def _entries(root: Path) -> list[Path]:
    return [
        path
        for path in (*sorted(root.glob("*")), *sorted(root.glob("*/*")))
        if not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(root).parts)
    ]


def _by_condition(numbered: Iterable[Path], own: Collection[str] | None) -> dict[Condition, Path]:
    """The conditions among folders `<name>/<number>`."""
    severities: dict[Path, list[str]] = defaultdict(list)
    for folder in numbered:
        if folder.name.isdecimal():
            severities[folder.parent].append(folder.name)
    found: dict[Condition, Path] = {}
    for parent, numbers in severities.items():
        name = parent.name.lower()
        if name not in CORRUPTIONS:
            name = _own_name(parent, numbers, own)
        if not name:
            continue
        for condition in at_each_severity([name]):
            folder = parent / str(condition.severity)
            if folder.name not in numbers:
                continue
            first = found.setdefault(condition, folder)
            if first != folder:
                raise UserError(f"Both {first} and {folder} hold {condition}. Remove one.")
    return found


def _own_name(folder: Path, numbers: Collection[str], sought: Collection[str] | None) -> str:
    """The name of the user's condition that this folder is, if it is one and is sought."""
    stray = sorted(set(numbers) - set(map(str, SEVERITIES)))
    if stray and sought is None:  # It may be the photos themselves, in numbered classes.
        say(f"{folder} is not taken as a condition: its folder {stray[0]} is no severity, 1 to 5.")
        return ""
    try:
        name = own_name(folder.name)
    except UserError as error:
        if sought is None:
            raise UserError(f"{folder} is not named after a condition. {error}") from None
        return ""
    if sought is not None and name not in sought:
        return ""
    if stray:
        raise UserError(f"{folder / stray[0]} is no severity. Number the folders from 1 to 5.")
    return name


def _expected_in(tar: Path) -> Sequence[str]:
    name = tar.name.lower().partition(".")[0]
    return GROUPS.get(name, [name])


def _tar_of(path: Path) -> Path | None:
    return next((parent for parent in path.parents if parent.is_file()), None)
