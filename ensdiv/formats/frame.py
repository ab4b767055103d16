"""The frame: the uint8 RGB image that is corrupted and given to the members."""

import math
import shlex
from dataclasses import dataclass, fields, replace

from ensdiv.options.frame import FitOptions, Size, spell
from ensdiv.storage import digest

Shape = tuple[int, int, int]
"""Height, width and the three colours."""

IMAGENET_SIZE = (224, 224)

OWN = "own"
"""The fit of a frame that the user's function makes."""

UNNAMED = "FILE.py:FUNCTION"
"""Stands for a function that no file defines, such as a lambda."""


@dataclass(frozen=True, eq=False)
class OwnFit:
    """What is stored of the user's function. Two are the same if their hashes are."""

    name: str = ""
    """For messages, with its file if it has one. It is never imported."""
    source: str = ""
    """See `OwnCode.source`."""
    only_takes: Size | None = None
    """The size of photo that it is hashed on, if it refuses the usual ones."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OwnFit) and self.source == other.source

    def __hash__(self) -> int:
        return hash(self.source)

    @property
    def flag(self) -> str:
        return f"--fit {shlex.quote(self.name) if ':' in self.name else UNNAMED}"


@dataclass(frozen=True)
class Frame:
    """A frame's size, and how a photo is fitted to it. A field that is None has its default.

    Two frames give the same pixels if their `str` is the same.
    """

    size: Size = IMAGENET_SIZE
    fit: str | None = None
    crop_pct: float | None = None
    interpolation: str | None = None
    top_left: bool = False
    """A letterbox has the photo in that corner, as detectors take it, and not in its middle."""
    own: OwnFit | None = None

    def overridden(self, options: FitOptions) -> "Frame":
        given = {entry.name: getattr(options, entry.name) for entry in fields(FitOptions)}
        if options.fit_function:  # `ready_frame` loads it.
            given["fit"] = OWN
        if given["fit"] not in (None, self.method):  # These were chosen for another fit.
            self = replace(self, crop_pct=None, own=None)
        return replace(self, **{name: value for name, value in given.items() if value})

    @property
    def shape(self) -> Shape:
        return *self.size, 3

    @property
    def method(self) -> str:
        """The fit. Only ImageNet's frame, or a square one with a `crop_pct`, crops unasked."""
        crops = self.size == IMAGENET_SIZE or (self.crop_pct and self.size[0] == self.size[1])
        return self.fit or ("crop" if crops else "squash")

    @property
    def is_own(self) -> bool:
        return self.fit == OWN

    @property
    def has_bars(self) -> bool:
        """Whether bars are painted in for each member, once the frame has been corrupted."""
        return self.top_left and self.method == "letterbox"

    @property
    def resampling(self) -> str:
        return self.interpolation or "bilinear"

    @property
    def scaled_to(self) -> Size:
        """What a photo is resized to cover, to fill or to fit into, before its centre is cut."""
        share = self.crop_pct or (
            0.875 if (self.size, self.method) == (IMAGENET_SIZE, "crop") else 1
        )
        return math.floor(self.size[0] / share), math.floor(self.size[1] / share)

    def __str__(self) -> str:
        """Stored runs have this in their fingerprints, so a spelling never changes."""
        size, scaled = self.size, self.scaled_to
        if self.is_own:
            return f"your own fit to {spell(size)}, of hash {(self.own or OwnFit()).source[:16]}"
        if self.method == "crop" and size[0] == size[1]:
            return f"resize {scaled[0]} {self.resampling}, centre crop {size[0]}"
        verb = "cover" if self.method == "crop" else f"{self.method} to"
        cut = f", centre crop {spell(size)}" if self.method == "crop" or scaled != size else ""
        corner = ", at the top left" if self.has_bars else ""
        return f"{verb} {spell(scaled)} {self.resampling}{cut}{corner}"

    @property
    def is_imagenets(self) -> bool:
        """Whether photos are prepared as ImageNet-C's sources were."""
        return str(self) == str(IMAGENET)

    def at_most(self, images: int) -> int:
        """Scale a count of ImageNet's frames down, so that these take at most twice the bytes."""
        excess = math.prod(self.size) / (2 * math.prod(IMAGENET_SIZE))
        return max(1, images >> max(0, math.ceil(math.log2(excess))))


IMAGENET = Frame()


def shrinks(frame: Size, member: Size) -> bool:
    return member[0] < frame[0] or member[1] < frame[1]


def framed(weights: str, size: Size, shrunk_with: str | None = None) -> str:
    """A member's hash in a frame of this size, which its graphs depend on too."""
    weights = digest(weights, shrunk_with) if shrunk_with else weights
    return weights if size == IMAGENET_SIZE else digest(weights, size)
