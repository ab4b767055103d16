"""Names for a run's classes, from its ids and from timm's list of ImageNet's."""

from collections.abc import Collection, Iterator, Mapping
from functools import cache
from importlib.util import find_spec
from math import inf
from pathlib import Path

from ensdiv.console import printable
from ensdiv.data.text import plain_name
from ensdiv.errors import UserError, unknown
from ensdiv.records import Images


def class_names(images: Images) -> dict[int, str]:
    """ImageNet's words where the class folders are its wnids, and otherwise the folders."""
    return {label: printable(name) for label, name in _as_given(images).items()}


def _as_given(images: Images) -> dict[int, str]:
    if images.names:
        return dict(enumerate(images.names))
    names, imagenet = _folders(images), _imagenet()
    if names and all(i < len(imagenet) and imagenet[i][0] == name for i, name in names.items()):
        return {label: word for label, (_, word) in enumerate(imagenet)}
    return names


def by_label(limits: Mapping[str, float] | None, images: Images) -> dict[int, float]:
    """Limits on classes by label, from limits by name. Of two on one class, the tighter holds."""
    limits, found = limits or {}, dict[int, float]()
    for given, label in _find(limits, images):
        if label not in _present(images):
            raise UserError(f"The class {given} has a limit, and no images. Sweep some of it.")
        found[label] = min(limits[given], found.get(label, inf))
    return found


def labels_of(classes: Collection[str] | None, images: Images) -> frozenset[int]:
    return frozenset(label for _, label in _find(classes or (), images))


def _present(images: Images) -> set[int]:
    return set(images.units()[0].tolist())


def _find(classes: Collection[str], images: Images) -> Iterator[tuple[str, int]]:
    """Each class with its label: by its folder, by its word or else by its index."""
    if not classes:
        return
    present = _present(images)
    if images.names:  # An index could be taken for COCO's id, which is another number.
        spellings = [_as_given(images), class_names(images)]
        hint = f"Give a class by its name, such as {images.names[min(present)]}."
    else:
        indices = {*present, *(int(given) for given in classes if given.isdecimal())}
        spellings = [_folders(images), class_names(images), {i: str(i) for i in indices}]
        hint = f"Give a class that has images: its folder, or its index, such as {min(present)}."
    for given in classes:
        wanted = plain_name(given)
        matches = (
            [i for i, name in names.items() if plain_name(name) == wanted] for names in spellings
        )
        named = next(filter(None, matches), [-1])
        label, *others = (images.names and [i for i in named if i in present]) or named
        if label < 0:
            known = [name for names in spellings[:2] for name in names.values()]
            raise unknown("class", given, known, hint)
        if others:
            fix = "Rename one in the labels." if images.names else "Give its index."
            raise UserError(f"Classes {label} and {others[0]} are both {given}. {fix}")
        yield given, label


def _folders(images: Images) -> dict[int, str]:
    folders: dict[int, set[str]] = {}
    for id, label in zip(images.ids, images.labels.tolist(), strict=True):
        folders.setdefault(label, set()).add(id.partition("/")[0] if "/" in id else "")
    names = {label: min(found) for label, found in folders.items() if len(found) == 1}
    are_classes = "" not in names.values() and len(set(names.values())) == len(folders)
    return names if are_classes else {}


@cache
def _imagenet() -> list[tuple[str, str]]:
    """Each class's wnid and word, from timm's data files. Importing timm would load torch."""
    timm = find_spec("timm")
    if timm is None or timm.origin is None:
        return []
    folder = Path(timm.origin).parent / "data" / "_info"
    try:
        wnids = (folder / "imagenet_synsets.txt").read_text("utf-8").split()
        lemmas = (folder / "imagenet_synset_to_lemma.txt").read_text("utf-8").splitlines()
    except OSError:
        return []
    words = dict(line.split("\t", 1) for line in lemmas)
    return [(wnid, words[wnid].split(",")[0]) for wnid in wnids]
