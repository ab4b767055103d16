"""A member's card: what it takes, which weights it has, and what of that ensdiv assumed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from ensdiv.formats.frame import IMAGENET_SIZE, Frame, framed, shrinks
from ensdiv.formats.grid import Grid
from ensdiv.formats.head import Head
from ensdiv.options.frame import Size, spell
from ensdiv.storage import digest

Channels = Literal["RGB", "BGR", "grey"]

NO_NORMALISATION = "timm's mean and std (--mean, --std)"
"""Among a card's `assumed`. Stored cards have these words, so they never change."""


@dataclass(frozen=True)
class Card:
    size: Size
    channels: Channels
    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None
    """With `mean`, for pixels from 0 to 1 in the order of `channels`. None for a uint8 graph."""
    weights: str
    """Where the weights were taken from, in words."""
    assumed: tuple[str, ...] = ()
    """What neither the user nor the member's files stated, each with the flag that states it."""
    imagenet: bool = False
    """Whether it was made for ImageNet's photos, and so keeps ImageNet's frame."""
    size_assumed: bool = False
    head: Head | None = None
    """Of a detector."""
    shrunk_with: str | None = None
    """The filter that takes a larger frame to `size`. Earlier releases shrank without one."""
    grid: Grid | None = None
    """Of a segmenter."""

    @property
    def input(self) -> str:
        return f"{spell(self.size)} {self.channels}"

    @property
    def frame_size(self) -> Size:
        """The frame that it asks for."""
        return IMAGENET_SIZE if self.imagenet else self.size

    @property
    def unordered(self) -> int:
        """How many boxes it gives in no fixed order, or 0 if each output has its place."""
        return self.head.candidates if self.head and self.head.unordered else 0

    @property
    def moves_photo(self) -> bool:
        """Whether its graph takes the photo from the top left to where it was trained to see it."""
        return bool(self.head and (self.head.stretches or self.head.centres))

    def bars(self, frame: Frame) -> int | None:
        """The grey level that the frame's bars must have, if the member has one."""
        outputs = self.head or self.grid
        return outputs.pad if outputs and frame.has_bars else None

    @property
    def normalisation(self) -> str:
        if not (self.mean and self.std):
            return "uint8 pixels as they are"
        mean, std = (",".join(f"{x:.4g}" for x in values) for values in (self.mean, self.std))
        return f"mean {mean}, std {std}"

    def fit(self, frame: Frame) -> str:
        stretches, steps = self.head and self.head.stretches and frame.has_bars, [str(frame)]
        if stretches:
            steps.append(f"then the photo alone stretched to {spell(self.size)} in its graph")
        elif self.bars(frame) is not None:
            steps.append(f"with bars of level {self.bars(frame)}")
            if self.head and self.head.centres:
                steps.append("then centred in its graph")
        if self.size != frame.size and not stretches:
            steps.append(f"then resized to {spell(self.size)} in its graph")
        if shrinks(frame.size, self.size):
            steps.append("with antialiasing" if self.shrunk_with else "without antialiasing")
        return ", ".join(steps)

    @property
    def missing_flags(self) -> list[str]:
        """The flags that it lacks. Without them it would run on a guess at its input."""
        flags = ["--input-size"] if self.size_assumed else []
        return [*flags, "--mean", "--std"] if NO_NORMALISATION in self.assumed else flags

    def assumptions(self, frame: Frame) -> Iterator[str]:
        if self.size_assumed:
            yield "the size (--input-size)"
        if self.imagenet and self.size != frame.size == IMAGENET_SIZE:
            yield "ImageNet's frame, as it is an ImageNet model (--input-size)"
        if not (self.imagenet or frame.fit or frame.crop_pct):
            yield "the fit (--fit, --crop-pct)"
        resamples = self.shrunk_with or not frame.is_own
        if resamples and not (self.imagenet or frame.interpolation):
            yield "the interpolation (--interpolation)"
        yield from self.assumed


def in_frame(weights: str, card: Card, frame: Frame) -> tuple[str, Card]:
    """A member's hash and card once the frame is chosen, which its graphs depend on too."""
    if shrinks(frame.size, card.size):
        card = replace(card, shrunk_with=frame.resampling)
    if frame.is_own and card.head and card.moves_photo:
        weights = digest(weights, "the photo stays where it is")
        card = replace(card, head=replace(card.head, stretches=False, centres=False))
    return framed(weights, frame.size, card.shrunk_with), card
