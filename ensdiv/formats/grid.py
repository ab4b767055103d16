"""A segmenter's grid of logits: what its exported graph gives, and how that is read."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Axis:
    """A side of the grid. The user's graph may have ended in a bilinear resize, which is cut off.

    The kernels then apply it: its place i is at `i * step + offset` on the grid.
    """

    size: int
    resized: int
    step: float = 1.0
    offset: float = 0.0

    @classmethod
    def plain(cls, size: int) -> "Axis":
        return cls(size, size)


@dataclass(frozen=True)
class Grid:
    """The graph gives one row for each image: [class, down, across], flat."""

    classes: int
    down: Axis
    across: Axis
    pad: int = 0
    """The grey level of a letterbox's padding."""

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.classes, self.down.size, self.across.size

    @property
    def width(self) -> int:
        return self.classes * self.down.size * self.across.size
