"""The seeded order of a run's images. Every prefix of it is a stratified random sample."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np


def hashes(texts: Iterable[str], prefix: str = "") -> np.ndarray:
    """uint64[text], of each text after the `prefix`. They are the same on every machine."""
    start, digests = hashlib.blake2b(prefix.encode(), digest_size=8), []
    for text in texts:
        state = start.copy()
        state.update(text.encode("utf-8", "surrogateescape"))
        digests.append(state.digest())
    return np.frombuffer(b"".join(digests), ">u8").astype(np.uint64)


def class_of(id: str) -> str:
    """The first folder below the root, or nothing for a photo that lies in the root."""
    name, slash, _ = id.partition("/")
    return name if slash else ""


def dealt(names: Sequence[str], classes: Sequence[str], seed: int, balanced: bool) -> list[int]:
    """The rows of these photos, or groups, in the seeded order: a stratified random sample.

    Each class is shuffled, and the k-th of its n gets a random place between k/n and (k+1)/n. So
    all photos are equally likely to come before any given place, and every class has its share
    there to within one. If `balanced`, every class has the same number instead, while it lasts.
    """
    numbers = {name: number for number, name in enumerate(dict.fromkeys(classes))}
    own = np.fromiter(map(numbers.__getitem__, classes), int, len(classes))
    rows, sizes = np.lexsort((hashes(names, f"{seed}/"), own)), np.bincount(own)
    turns = np.arange(len(rows)) - np.repeat(sizes.cumsum() - sizes, sizes)
    texts = [f"{turn}/" for turn in range(sizes.max(initial=0))]
    each = zip(numbers, sizes, strict=True)
    draws = hashes((turn + name for name, size in each for turn in texts[:size]), f"{seed}/")
    places = (turns + draws / 2.0**64) / (1 if balanced else sizes[own[rows]])
    return rows[np.lexsort((draws, places))].tolist()


def main_class(ids: Iterable[str]) -> str:
    """The stratum of a group: the class of most of its photos."""
    counts = Counter(map(class_of, ids))
    return max(sorted(counts), key=counts.__getitem__)


def dealt_to(ids: Sequence[str], groups: Sequence[str] | None) -> list[str]:
    """The stratum of each photo: its class, or its group's main class."""
    if groups is None:
        return list(map(class_of, ids))
    members = defaultdict(list)
    for id, group in zip(ids, groups, strict=True):
        members[group].append(id)
    classes = {group: main_class(own) for group, own in members.items()}
    return [classes[group] for group in groups]


def leads_each_class(first: Sequence[str], ids: Sequence[str], classes: Sequence[str]) -> bool:
    """Whether `first` takes each class's `ids` from their start, however it mixes the classes."""
    of, ours, theirs = dict(zip(ids, classes, strict=True)), defaultdict(list), defaultdict(list)
    for id in ids:
        ours[of[id]].append(id)
    for id in first:
        if id not in of:
            return False
        theirs[of[id]].append(id)
    return all(ours[name][: len(own)] == own for name, own in theirs.items())


def in_proportion(part: Counter[str], whole: Counter[str]) -> bool:
    """Whether `part` has the same share of every class of `whole`, to within two photos."""
    counts, sizes = np.array([(part[name], size) for name, size in whole.items()]).T
    return bool(((counts - 2) / sizes).max() <= ((counts + 2) / sizes).min())
