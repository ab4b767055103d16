"""Photos with their labels, as a task hands them to a sweep."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ensdiv.data.columns import CLASS
from ensdiv.data.order import class_of
from ensdiv.data.photos import Photo, slices_of
from ensdiv.records.kinds import Truth


@dataclass(frozen=True)
class LabelledPhotos:
    photos: list[Photo]
    labels: dict[str, int]
    """By id."""
    model_labelled: bool = False
    skipped: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    truth: Truth | None = None
    """Where an image has more than one label, in the order of `labels`."""
    without_photo: frozenset[str] = frozenset()
    """The classes and slices of rows that have no photo, such as `class=stop` or `weather=snow`."""

    def missed_by(self, photos: Sequence[Photo]) -> tuple[str, ...]:
        """The classes and slices of the labels that have no image among these photos."""
        if len(photos) == len(self.photos) and not self.without_photo:
            return ()
        return tuple(sorted((self._parts(self.photos) | self.without_photo) - self._parts(photos)))

    def _parts(self, photos: Sequence[Photo]) -> set[str]:
        ids, classes = {photo.id for photo in photos}, set[str]()
        if self.truth:
            objects, _ = self.truth[[id in ids for id in self.labels]].counted
            classes = {self.truth.names[label] for label in set(objects["label"].tolist())}
        elif not self.model_labelled:
            classes = set(map(class_of, ids))
        return parts(classes, slices_of(photos))


def parts(classes: Iterable[str], slices: Iterable[tuple[str, str]]) -> set[str]:
    """As `RunInfo.missed_slices` spells them."""
    return {f"{CLASS}={name}" for name in classes} | {f"{c}={value}" for c, value in set(slices)}
