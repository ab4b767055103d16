"""How an ensemble joins its members, and that arithmetic in NumPy.

`scores.cpp` has it for the sweep, and a task's `ship.py` for a shipped graph.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import fsum
from numbers import Real
from typing import Any

import numpy as np

from ensdiv.errors import UserError, unknown
from ensdiv.formats.manifest import CLASSIFICATION

TEMPERATURES = 0.01, 100.0
WEIGHTS = 1e-6, 1e6
"""The least and the most that are accepted."""


@dataclass(frozen=True)
class Combiner:
    temperatures: dict[str, float] = field(default_factory=dict)
    """Each divides a member's logits. The default is 1."""
    weights: dict[str, float] = field(default_factory=dict)
    """Each member's part in the mean, before they are scaled to sum to 1. The default is 1."""
    first: str | None = None
    threshold: float | None = None
    """A cascade: `first` answers alone where its top probability is at least `threshold`."""

    def __post_init__(self) -> None:
        for member, temperature in self.temperatures.items():
            _require_within(f"The temperature of {member}", temperature, *TEMPERATURES)
        for member, weight in self.weights.items():
            _require_within(f"The weight of {member}", weight, *WEIGHTS)
        if (self.first is None) != (self.threshold is None):
            raise UserError(
                "A cascade needs both first, the member that answers when it is sure, and "
                "threshold, such as 0.8. Give both or neither."
            )
        if self.threshold is not None:
            _require_within("A cascade's threshold", self.threshold, 0, 1)

    def __str__(self) -> str:
        parts = [
            f"{name} {', '.join(f'{member} {value:g}' for member, value in values.items())}"
            for name, values in (("temperatures", self.temperatures), ("weights", self.weights))
            if values
        ]
        if self.first is not None:
            parts.append(f"{self.first} answers alone from a probability of {self.threshold:g}")
        return "; ".join(parts) or "the plain mean"

    def temperatures_of(self, members: Sequence[str]) -> tuple[float, ...]:
        return tuple(float(self.temperatures.get(member, 1)) for member in members)

    def shares_of(self, members: Sequence[str]) -> tuple[float, ...]:
        """Their weights, scaled to sum to 1."""
        weights = [float(self.weights.get(member, 1)) for member in members]
        return tuple(weight / fsum(weights) for weight in weights)

    def terms(self, members: Sequence[str]) -> dict[str, Any] | None:
        """Equal for combiners that answer alike, and None for the plain mean.

        Stored runs have these terms in their fingerprints, so they never change.
        """
        temperatures, shares = self.temperatures_of(members), self.shares_of(members)
        if self.first is None and set(temperatures) == {1} and len(set(shares)) == 1:
            return None
        return {
            "temperatures": temperatures,
            "weights": shares,
            "first": None if self.first is None else members.index(self.first),
            "threshold": float(self.threshold or 0),
        }

    def log_probabilities(self, logits: np.ndarray, members: Sequence[str]) -> np.ndarray:
        """float32[N, classes] from [member, N, classes]. Exact where `mean_softmax` underflows."""
        temperatures = np.array(self.temperatures_of(members), "f4")[:, None, None]
        shares = np.array(self.shares_of(members), "f4")[:, None, None]
        log_p = logits / temperatures
        log_p -= log_p.max(2, keepdims=True)
        log_p -= np.log(np.exp(log_p).sum(2, keepdims=True))
        mixed = np.logaddexp.reduce(log_p + np.log(shares))
        if self.first is not None:
            first = members.index(self.first)
            alone = self.answers_alone(logits[first])
            mixed[alone] = log_p[first, alone]
        return mixed

    def answers_alone(self, logits: np.ndarray) -> np.ndarray:
        """bool[N], from the float[N, classes] logits of `first`."""
        assert self.first is not None and self.threshold is not None
        return confidence(logits, self.temperatures.get(self.first, 1)) >= self.threshold


PLAIN_MEAN = Combiner()


def mean_softmax(
    logits: np.ndarray, temperatures: Sequence[float], shares: Sequence[float]
) -> np.ndarray:
    """float64[..., classes]: the weighted mean of the softmax of [..., member, classes] logits."""
    p = np.exp((logits - logits.max(-1, keepdims=True)) / np.array(temperatures)[:, None])
    return np.array(shares) @ (p / p.sum(-1, keepdims=True))


def confidence(logits: np.ndarray, temperature: float) -> np.ndarray:
    """float64[N]: the top probability of float[N, classes] logits."""
    shifted = logits.astype(np.float64) - logits.max(1, keepdims=True)
    return 1 / np.exp(shifted / temperature).sum(1)


def checked(
    combiners: Mapping[str, Combiner] | None,
    ensembles: Iterable[Iterable[str]],
    task: str = CLASSIFICATION,
) -> dict[str, Combiner]:
    """The combiners by the names of these ensembles, without any that is the plain mean."""
    groups = {"+".join(members): members for members in map(sorted, ensembles)}
    named: dict[str, Combiner] = {}
    for given, combiner in (combiners or {}).items():
        name = given if given in groups else "+".join(sorted(given.split("+")))
        if name not in groups:
            hint = "" if groups else "There is no ensemble to combine. Remove its combiner."
            raise unknown("ensemble", given, groups, hint)
        if name in named:
            raise UserError(f"The ensemble {name} has two combiners. Remove one.")
        for member in (*combiner.temperatures, *combiner.weights, combiner.first):
            if member is not None and member not in groups[name]:
                raise unknown(f"member in the combiner of {name}:", member, groups[name])
        if task != CLASSIFICATION and combiner != Combiner(weights=combiner.weights):
            raise UserError(
                f"Only classifiers have temperatures and cascades. Give {name} weights alone."
            )
        named[name] = combiner
    return {name: how for name, how in named.items() if how.terms(groups[name])}


def _require_within(what: str, value: object, low: float, high: float) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        raise UserError(f"{what} is {value!r}. Give a number from {low:g} to {high:g}.")
