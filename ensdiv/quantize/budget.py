"""Choose what to leave in FP16, with few trials of the whole graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

Left = frozenset[str]
"""The names of what is left in FP16."""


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
    expected = np.cumsum([choice.risk for choice in reversed(order)])[::-1]
    # The number to leave lies above `too_few` and at most at `enough`.
    too_few, enough, best, correction = -1, len(order), None, 1.0
    while too_few + 1 < enough:
        count = int((expected * correction > 1).sum())  # Each trial rescales what is expected.
        if best is not None and count >= enough:
            break
        if count <= too_few:
            count = too_few + 1 if best is None else (too_few + enough) // 2
        count = min(count, enough - 1)
        left = frozenset(name for choice in order[:count] for name in choice.names)
        share = spent(left)
        correction = share / max(expected[count], 1e-12)
        if share <= 1:
            enough, best = count, left
        else:
            too_few = count
    return best
