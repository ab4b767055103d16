"""Choose the one frame that all members take, and tell the user what follows from it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import prod

from ensdiv.formats.card import Card
from ensdiv.formats.frame import IMAGENET_SIZE, Frame
from ensdiv.options.frame import FitOptions, Size, spell
from ensdiv.tasks.detection import check_fit


def choose_frame(sizes: Mapping[str, Size], options: FitOptions, detect: bool = False) -> Frame:
    """The largest of the `sizes` that the members ask for, and ImageNet's if none asks."""
    largest = max(sizes.values(), key=lambda size: (prod(size), size), default=IMAGENET_SIZE)
    if detect:
        check_fit(options.fit, options.crop_pct)
        return Frame(largest, "letterbox", top_left=True).overridden(options)
    frame = Frame(largest).overridden(options)
    # A member that would get the whole photo alone, or that is not square, keeps its sides.
    alone = (Frame(size).overridden(options).method for size in sizes.values())
    if frame.method == "crop" and "squash" in alone:
        return replace(frame, fit="squash")
    return frame


def describe(card: Card, frame: Frame) -> Iterator[str]:
    yield f"Input: {card.input}, {card.normalisation}."
    yield f"Fit: {card.fit(frame)}."
    yield f"Weights: {card.weights}."
    if assumed := list(card.assumptions(frame)):
        yield f"Assumed, so check against your own evaluation: {'; '.join(assumed)}."


def what_changes(before: Frame, now: Frame) -> str | None:
    if before.size != now.size:
        return (
            f"The frame was {spell(before.size)} and is now {spell(now.size)}, so every graph is "
            "made again, and its runs are swept again. If the members were trained at this size, "
            "the earlier results measured them on other pixels than their own evaluation does."
        )
    if str(before) != str(now):
        return (
            f"The fit was '{before}' and is now '{now}'. Sweeps follow it, and whatever was "
            "calibrated is calibrated again."
        )
    return None
