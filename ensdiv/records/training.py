"""What a sweep found when it looked for its photos in the training set."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Kind = Literal["file", "near-copy", "group"]

_WORDS: dict[Kind, str] = {
    "file": "as the same file",
    "near-copy": "as a near-copy",
    "group": "by their group",
}


@dataclass(frozen=True)
class Leak:
    kind: Kind
    training: str
    """The id of the training image that it matches."""


@dataclass(frozen=True)
class TrainingCheck:
    name: str
    """The name of the training set's folder or list."""
    images: int
    groups: int | None
    """None if the groups were not compared, as the user gave none."""
    stamps: str
    """A hash of both sides' ids, groups, sizes and times, which says when to check again."""
    tested: str
    """A hash of the test photos' ids, groups and bytes, which is the same on any machine."""
    leaks: dict[str, Leak]
    """By the id of a photo in `--data`, whether or not the run has it."""
    notes: tuple[str, ...] = ()

    def among(self, ids: Iterable[str]) -> dict[str, Leak]:
        return {id: self.leaks[id] for id in ids if id in self.leaks}

    def finding(self, ids: list[str]) -> str:
        """What it shows of these test images, in sentences."""
        leaks, where = self.among(ids), f"the training set {self.name} ({self.images:,} images)"
        if leaks:
            counts, (id, leak) = Counter(k.kind for k in leaks.values()), min(leaks.items())
            how = ", ".join(f"{counts[k]:,} {words}" for k, words in _WORDS.items() if counts[k])
            return (
                f"{len(leaks):,} of the {len(ids):,} test images are in {where}: {how}. For one, "
                f"{id} matches {leak.training}."
            )
        if self.groups is None:
            found = f"No file or near-copy of the {len(ids):,} test images is in {where}."
            return " ".join((found, "Groups were not compared, as none were given.", *self.notes))
        found = f"No file, near-copy or group of the {len(ids):,} test images is in {where}."
        return " ".join((found, *self.notes))
