"""Calibration photos as a stream of small batches, clean and corrupted."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil

import numpy as np
import torch

from ensdiv.conditions import CLEAN, Condition
from ensdiv.console import progress
from ensdiv.corruptions import corrupt
from ensdiv.corruptions.own import OwnFunction
from ensdiv.data.decode import AS_STORED, Decoding, photo_size, read_photo
from ensdiv.data.fitting import extents, paint_bars
from ensdiv.data.photos import Photo
from ensdiv.formats.frame import IMAGENET, Frame

BATCH = 4
"""Small, because a backward pass keeps every activation."""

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

    def sample(self, size: int, start: int = 0) -> Iterator[tuple[Condition, torch.Tensor]]:
        """Yield `size` photos in each condition, with no photo repeated while there are enough."""
        size, batch = min(size, len(self.photos)), self.frame.at_most(BATCH)
        for turn, condition in enumerate(self.conditions):
            first = start + turn * size
            chosen = [self.photos[i % len(self.photos)] for i in range(first, first + size)]
            for i in range(0, size, batch):
                photos = chosen[i : i + batch]
                images = self._load(photos, condition)
                if self.pad is not None:
                    sizes = np.array([photo_size(photo.file) for photo in photos])
                    paint_bars(images, extents(sizes, self.frame), self.pad)
                yield condition, images

    def shown(self, size: int, doing: str) -> Iterator[torch.Tensor]:
        """Yield the images of `sample(size)`, and show a progress bar."""
        with progress(min(size, len(self.photos)) * len(self.conditions), doing) as advance:
            for _, images in self.sample(size):
                yield images
                advance(len(images))

    def _load(self, photos: Sequence[Photo], condition: Condition) -> torch.Tensor:
        pixels = np.stack([read_photo(photo.file, self.frame, self.decoding) for photo in photos])
        return self.corrupted(pixels, condition, [photo.key for photo in photos])

    def corrupted(self, pixels: np.ndarray, condition: Condition, keys: list[int]) -> torch.Tensor:
        images = torch.from_numpy(pixels).to(self.device)
        if condition == CLEAN:
            return images
        if condition.is_own:
            function, frames = self.functions[condition.corruption], images.numpy(force=True)
            return torch.from_numpy(function(frames, condition.severity, keys)).to(self.device)
        return corrupt(images, condition.corruption, condition.severity, keys, seed=SEED)
