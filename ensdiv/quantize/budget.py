"""Choose what to leave in FP16, with few trials of the whole graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

Left = frozenset[str]
"""The names of what is left in FP16."""

SEARCHES = 3
"""At most. Each after the first starts with the choices that the one before ranked too low."""

SURPRISE = 3
"""How many times its expected risk a choice must prove to have, for it to be ranked again."""


@dataclass(frozen=True)
class Choice:
    """Layers that are quantized together, or one residual."""

    names: tuple[str, ...]
    risk: float
    """The share of the budget that it is expected to take."""
    gain: float


def cheapest_to_leave(choices: Sequence[Choice], spent: Callable[[Left], float]) -> Left | None:
    """Choose the layers to leave in FP16, or return None if no plan is within the budget.

    `spent` measures the share of the budget that a plan takes. The choices with the most risk for
    their gain are left in FP16 first.
    """
    order = sorted(choices, key=lambda choice: -choice.risk / choice.gain)
    found = []
    for _ in range(SEARCHES):
        too_few, enough, shares = _fewest(order, spent)
        if enough in shares:
            found.append(order[:enough])
        last, saved = order[too_few:enough], shares.get(too_few, 0) - shares.get(enough, 0)
        if too_few <= 0 or saved <= max(SURPRISE * sum(choice.risk for choice in last), 1 / 2):
            break
        # These were ranked far too low, as where one clips a photo that no other is like.
        first = [replace(choice, risk=saved / len(last)) for choice in last]
        order = first + order[:too_few] + order[enough:]
    if not found:
        return None
    return _names(min(found, key=lambda left: sum(choice.gain for choice in left)))


def _fewest(
    order: Sequence[Choice], spent: Callable[[Left], float]
) -> tuple[int, int, dict[int, float]]:
    """How many of the first choices are too few to leave, how many enough, and what each spent."""
    expected = np.cumsum([choice.risk for choice in reversed(order)])[::-1]
    shares: dict[int, float] = {}
    too_few, enough, correction = -1, len(order), 1.0
    while too_few + 1 < enough:
        count = int((expected * correction > 1).sum())  # Each trial rescales what is expected.
        if enough in shares and count >= enough:
            break
        if count <= too_few:
            count = (too_few + enough) // 2 if enough in shares else too_few + 1
        count = min(count, enough - 1)
        shares[count] = spent(_names(order[:count]))
        correction = shares[count] / max(expected[count], 1e-12)
        if shares[count] <= 1:
            enough = count
        else:
            too_few = count
    return too_few, enough, shares


def _names(choices: Sequence[Choice]) -> Left:
    return frozenset(name for choice in choices for name in choice.names)
