"""Fit an ensemble's temperatures, weights and cascade threshold."""

from itertools import combinations
from math import comb

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.sparse import csr_array

from ensdiv.analysis.join import Joined
from ensdiv.analysis.selection import Method
from ensdiv.records.combiner import TEMPERATURES, Combiner, confidence
from ensdiv.select.candidates import Candidate, read
from ensdiv.select.counts import means_right

MOST_ROWS = 12_000
"""Pairs of image and condition that are held in memory: plenty for a few parameters."""
WEIGHT_STEPS, MOST_WEIGHINGS = 24, 2000
THRESHOLD_STEPS = 10_000


def fitted(
    joined: Joined, ensemble: Candidate, first: str, images: np.ndarray
) -> dict[Method, Candidate]:
    """The ensemble under each method, fitted on `images`. Its cascade starts with `first`."""
    logits, labels = _sample(joined, ensemble, images)
    members = ensemble.members
    temperatures = [temperature(own, labels) for own in logits]
    shares = weights(logits / np.array(temperatures, "f4")[:, None, None], labels)
    scaled = dict(zip(members, temperatures, strict=True))
    combiners: dict[Method, Combiner] = {
        "mean": Combiner(),
        "temperature": Combiner(scaled),
        "weighted": Combiner(scaled, dict(zip(members, shares, strict=True))),
    }
    lead = members.index(first)
    alone_and_together = csr_array(np.array([np.eye(len(members))[lead], np.ones(len(members))]))
    right = means_right(logits, labels, alone_and_together)
    least = threshold(confidence(logits[lead], 1), *right)
    if least is not None:
        combiners["cascade"] = Combiner(first=first, threshold=least)
    return {method: Candidate(ensemble.parts, how) for method, how in combiners.items()}


def temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The maximum-likelihood temperature for float[N, classes] logits."""
    best = minimize_scalar(
        lambda log_t: -_log_p(logits, labels, float(np.exp(log_t))).mean(),
        bounds=np.log(TEMPERATURES),
        options={"xatol": 1e-3},
    )
    return float(f"{np.exp(best.x):.3g}")


def weights(logits: np.ndarray, labels: np.ndarray) -> list[float]:
    """Grid-search the weights for top-1, on [member, N, classes] logits. The evenest win a tie.

    Maximum-likelihood weights would be smoother, but they starve weak members and lose top-1.
    """
    members = len(logits)
    steps = next(
        n for n in range(WEIGHT_STEPS, 0, -1) if comb(n - 1, members - 1) <= MOST_WEIGHINGS
    )
    splits = [np.diff((0, *cuts, steps)) for cuts in combinations(range(1, steps), members - 1)]
    grid = np.array([np.full(members, steps / members), *sorted(splits, key=np.var)]) / steps
    grid = grid.round(3)
    return grid[means_right(logits, labels, csr_array(grid)).sum(1).argmax()].tolist()


def threshold(sureness: np.ndarray, alone: np.ndarray, together: np.ndarray) -> float | None:
    """The lowest threshold at which a cascade is as accurate as the whole ensemble, if any is.

    `alone` and `together` say where its first member and the whole ensemble are right.
    """
    order = np.argsort(sureness)
    steps = np.arange(THRESHOLD_STEPS + 1) / THRESHOLD_STEPS
    gains = np.append((alone.astype(int) - together)[order], 0)
    from_here_on = gains[::-1].cumsum()[::-1]
    enough = steps[from_here_on[np.searchsorted(sureness[order], steps)] >= 0]
    return float(enough[0]) if len(enough) else None


def _log_p(logits: np.ndarray, labels: np.ndarray, temperature: float) -> np.ndarray:
    shifted = (logits - logits.max(1, keepdims=True)) / temperature
    return shifted[np.arange(len(labels)), labels] - np.log(np.exp(shifted).sum(1, dtype="f8"))


def _sample(joined: Joined, ensemble: Candidate, images: np.ndarray) -> tuple[np.ndarray, ...]:
    """Logits and labels of every condition. Where they are too many, the images take turns."""
    places, conditions = np.flatnonzero(images), range(len(joined.conditions))
    each = min(len(places), MOST_ROWS // len(conditions))
    turns = [np.sort(np.roll(places, -c * each)[:each]) for c in conditions]
    logits = [read(joined, ensemble.parts, c, turns[c]) for c in conditions]
    return np.hstack(logits), joined.images.labels[np.hstack(turns)]
