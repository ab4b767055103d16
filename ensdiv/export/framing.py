"""Choose the one frame that all members take, and tell the user what follows from it."""

from collections.abc import Collection, Iterator
from math import prod

from ensdiv.formats.card import Card
from ensdiv.formats.frame import IMAGENET_SIZE, Frame
from ensdiv.options.frame import FitOptions, spell
from ensdiv.tasks import Task


def choose_frame(cards: Collection[Card], options: FitOptions, task: Task) -> Frame:
    """The largest of the sizes that the members ask for, and ImageNet's if none asks."""
    sizes = (card.frame_size for card in cards)
    largest = max(sizes, key=lambda size: (prod(size), size), default=IMAGENET_SIZE)
    return task.members.frame(largest, cards, options)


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
