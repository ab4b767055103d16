"""A detector's head: what its exported graph gives, and how that is read."""

from dataclasses import dataclass
from math import ceil

from ensdiv.options.frame import Size


@dataclass(frozen=True)
class Head:
    """The graph gives one row for each image: [candidate, 4] and then [candidate, class], flat.

    The first part is each box's left, top, right and bottom as shares of the `canvas`, and the
    second its scores from 0 to 1.
    """

    form: str
    candidates: int
    classes: int
    names: tuple[str, ...] | None
    """The class names. Without them, the order is that of the labels' classes."""
    pad: int
    """The grey level of a letterbox's padding."""
    nms_iou: float
    """NMS drops a box whose IoU with a higher-scoring one of its class is above this."""
    stretches: bool = False
    """Whether its graph stretches the photo over the padding."""
    centres: bool = False
    """Whether its graph moves the photo to the middle of the padding."""
    unordered: bool = False
    """Whether rounding can make the candidates change places, so that they must be matched."""

    @property
    def width(self) -> int:
        return self.candidates * (4 + self.classes)


def canvas(frame: Size, member: Size) -> Size:
    """The frame, padded below or on the right until it has the shape of a member's input."""
    if frame[0] * member[1] >= frame[1] * member[0]:
        return frame[0], ceil(frame[0] * member[1] / member[0])
    return ceil(frame[1] * member[0] / member[1]), frame[1]
