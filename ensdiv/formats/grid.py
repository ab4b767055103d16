"""A segmenter's grid of logits: what its exported graph gives, and how that is read."""

from dataclasses import dataclass

import numpy as np

from ensdiv.options.frame import Size

COORDINATES = ("half_pixel", "align_corners", "asymmetric")
"""The kinds of bilinear resize, as ONNX names them. The first is PyTorch's usual one."""


@dataclass(frozen=True)
class Axis:
    """A bilinear resize along one side. Its output i is at `i * step + offset` in its input."""

    size: int
    resized: int
    step: float
    offset: float

    @classmethod
    def of(cls, size: int, resized: int, coordinates: str = "half_pixel") -> "Axis":
        if coordinates == "align_corners":
            return cls(size, resized, (size - 1) / max(resized - 1, 1), 0)
        step = size / resized
        return cls(size, resized, step, (step - 1) / 2 if coordinates == "half_pixel" else 0)

    def weights(self) -> np.ndarray:
        """float[resized, size]."""
        places = np.clip(np.arange(self.resized) * self.step + self.offset, 0, self.size - 1)
        return np.maximum(1 - np.abs(places[:, None] - np.arange(self.size)), 0)


@dataclass(frozen=True)
class Grid:
    """The graph gives one row for each image: [class, height, width], flat."""

    classes: int
    size: Size
    resized: Size | None = None
    coordinates: str = "half_pixel"
    """With `resized`: the enlargement that was cut off the user's graph. The kernels do it."""
    pad: int = 0
    """The grey level of a letterbox's padding."""

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.classes, *self.size

    @property
    def width(self) -> int:
        return self.classes * self.size[0] * self.size[1]

    @property
    def down(self) -> Axis:
        return Axis.of(self.size[0], (self.resized or self.size)[0], self.coordinates)

    @property
    def across(self) -> Axis:
        return Axis.of(self.size[1], (self.resized or self.size)[1], self.coordinates)
