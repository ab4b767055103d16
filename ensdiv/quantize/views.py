"""Calibration photos as a stream of small batches, clean and corrupted."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import ceil
from typing import TypeVar

import numpy as np
import torch

from ensdiv.conditions import CLEAN, CORRUPTIONS, Condition
from ensdiv.console import progress
from ensdiv.corruptions import corrupt
from ensdiv.corruptions.own import OwnFunction
from ensdiv.data.decode import AS_STORED, Decoding, photo_size, read_photo
from ensdiv.data.fitting import extents, paint_bars
from ensdiv.data.photos import Photo
from ensdiv.formats.frame import IMAGENET, Frame
from ensdiv.options.frame import Size

T = TypeVar("T")

BATCH = 4
"""Small, because a backward pass keeps every activation."""

MOST_VIEWS = 8
"""How often one sample may show a photo. More of the same would add little."""

SEED = 0x0CA1
"""Not a sweep's default, so calibration never sees the noise fields that it is judged on."""


@dataclass(frozen=True)
class Views:
    photos: Sequence[Photo]
    conditions: Sequence[Condition]
    device: str
    frame: Frame = IMAGENET
    functions: Mapping[str, OwnFunction] = field(default_factory=dict)
    decoding: Decoding = AS_STORED
    pad: int | None = None
    """The pixel value of a detector's letterbox padding."""

    @property
    def enough_for_each_photo(self) -> int:
        """The size of a sample that has every photo once. A few photos are used several times."""
        return max(ceil(len(self.photos) / len(self.conditions)), 2 * BATCH)

    def split(self, count: int) -> tuple["Views", "Views"]:
        """All photos but the last `count`, and those."""
        rest = len(self.photos) - count
        return replace(self, photos=self.photos[:rest]), replace(self, photos=self.photos[rest:])

    def sample(self, size: int, start: int = 0) -> Iterator[tuple[Condition, torch.Tensor]]:
        """Yield `size` photos in each condition, with no photo repeated while there are enough."""
        size, batch = self._capped(size), self.frame.at_most(BATCH)
        for turn, condition in enumerate(self.conditions):
            first = start + turn * size
            chosen = [self.photos[i % len(self.photos)] for i in range(first, first + size)]
            for i in range(0, size, batch):
                photos = chosen[i : i + batch]
                yield condition, self._load(photos, condition, [photo.key for photo in photos])

    def shown(self, size: int, doing: str) -> Iterator[torch.Tensor]:
        """Yield the images of `sample(size)`, and show a progress bar."""
        with progress(self._capped(size) * len(self.conditions), doing) as advance:
            for _, images in self.sample(size):
                yield images
                advance(len(images))

    def crops(
        self, batches: int, size: Size, focus: Sequence[Condition] = ()
    ) -> Iterator[torch.Tensor]:
        """Yield seeded random crops and flips. Half of them are in the `focus`, if there is one."""
        random = np.random.default_rng(SEED)

        def one_of(items: Sequence[T]) -> T:
            return items[int(random.integers(len(items)))]

        def crop() -> torch.Tensor:
            condition = one_of(self.conditions)
            if focus and random.random() < 0.5:
                condition = one_of(focus)
            elif condition.corruption in CORRUPTIONS and random.random() < 0.5:
                condition = replace(condition, severity=one_of(range(1, condition.severity + 1)))
            image = self._load([one_of(self.photos)], condition, [int(random.integers(2**31))])[0]
            for axis, side in enumerate(size):  # A crop may wrap round by an eighth of the frame.
                whole = image.shape[axis]
                start = int(random.integers(max(whole - side, whole // 8) + 1))
                image = image.roll(-start, axis).narrow(axis, 0, side)
            return image.flip(1) if random.random() < 0.5 else image

        for _ in range(batches):
            yield torch.stack([crop() for _ in range(self.frame.at_most(BATCH))])

    def _capped(self, size: int) -> int:
        count = len(self.photos)
        return min(size, count, max(MOST_VIEWS * count // max(len(self.conditions), 1), 1))

    def _load(self, photos: Sequence[Photo], condition: Condition, keys: list[int]) -> torch.Tensor:
        pixels = np.stack([read_photo(photo.file, self.frame, self.decoding) for photo in photos])
        images = self.corrupted(pixels, condition, keys)
        if self.pad is not None:
            sizes = np.array([photo_size(photo.file) for photo in photos])
            paint_bars(images, extents(sizes, self.frame), self.pad)
        return images

    def corrupted(self, pixels: np.ndarray, condition: Condition, keys: list[int]) -> torch.Tensor:
        images = torch.from_numpy(pixels).to(self.device)
        if condition == CLEAN:
            return images
        if condition.is_own:
            function, frames = self.functions[condition.corruption], images.numpy(force=True)
            return torch.from_numpy(function(frames, condition.severity, keys)).to(self.device)
        return corrupt(images, condition.corruption, condition.severity, keys, seed=SEED)
