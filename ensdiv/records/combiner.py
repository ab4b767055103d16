"""How an ensemble joins its members, where that is not the plain mean of their softmax."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from ensdiv.errors import unknown


@dataclass(frozen=True)
class Combiner:
    temperatures: dict[str, float] = field(default_factory=dict)
    """Each divides a member's logits. The default is 1."""
    weights: dict[str, float] = field(default_factory=dict)
    """Each member's part in the mean, before they are scaled to sum to 1. The default is 1."""
    first: str | None = None
    threshold: float | None = None
    """A cascade: `first` answers alone where its top probability is at least `threshold`."""

    def answers_alone(self, logits: np.ndarray) -> np.ndarray:
        """bool[N], from the float[N, classes] logits of `first`."""
        assert self.first is not None and self.threshold is not None
        shifted = logits.astype(np.float64) - logits.max(1, keepdims=True)
        return 1 / np.exp(shifted / self.temperatures.get(self.first, 1)).sum(1) >= self.threshold


def checked(
    combiners: Mapping[str, Combiner] | None, ensembles: Iterable[Iterable[str]]
) -> dict[str, Combiner]:
    """The combiners by the names of these ensembles."""
    names = ["+".join(sorted(ensemble)) for ensemble in ensembles]
    named = {"+".join(sorted(name.split("+"))): how for name, how in (combiners or {}).items()}
    if stray := [name for name in named if name not in names]:
        raise unknown("ensemble", stray[0], names)
    return named
