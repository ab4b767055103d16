"""Fit an ensemble's temperatures, weights and cascade threshold."""

import numpy as np
from scipy.optimize import minimize_scalar

from ensdiv.compare.join import Joined
from ensdiv.compare.selection import Method
from ensdiv.records import score
from ensdiv.records.combiner import TEMPERATURES, Combiner, confidence
from ensdiv.select.pool import Candidate, read

MOST_ROWS = 12_000
"""Pairs of image and condition that are held in memory: plenty for a few parameters."""
LEAST_WEIGHT = 0.001
THRESHOLD_STEPS = 10_000


def fitted(
    joined: Joined, ensemble: Candidate, first: str, images: np.ndarray
) -> dict[Method, Candidate]:
    """The ensemble under each method, fitted on `images`. Its cascade starts with `first`."""
    logits, labels = _sample(joined, ensemble, images)
    members = ensemble.members
    temperatures = [temperature(own, labels) for own in logits]
    p_label = np.exp([_log_p(own, labels, t) for own, t in zip(logits, temperatures, strict=True)])
    scaled = dict(zip(members, temperatures, strict=True))
    combiners: dict[Method, Combiner] = {
        "mean": Combiner(),
        "temperature": Combiner(scaled),
        "weighted": Combiner(scaled, dict(zip(members, weights(p_label), strict=True))),
    }
    lead = members.index(first)
    right = np.hstack(
        [
            score(logits[:, rows], labels[rows], [range(len(members))]).rank == 0
            for rows in (slice(start, start + 256) for start in range(0, len(labels), 256))
        ]
    )
    least = threshold(confidence(logits[lead], 1), right[lead], right[-1])
    if least is not None:
        combiners["cascade"] = Combiner(first=first, threshold=least)
    return {method: Candidate(ensemble.builds, how) for method, how in combiners.items()}


def temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The one under which the labels are likeliest, from float[N, classes] logits."""
    best = minimize_scalar(
        lambda log_t: -_log_p(logits, labels, float(np.exp(log_t))).mean(),
        bounds=np.log(TEMPERATURES),
        options={"xatol": 1e-3},
    )
    return float(f"{np.exp(best.x):.3g}")


def weights(p_label: np.ndarray) -> list[float]:
    """The mixture under which the labels are likeliest, from float[member, N], by EM."""
    p_label = p_label.clip(min=np.finfo("f8").tiny)
    shares = np.full(len(p_label), 1 / len(p_label))
    for _ in range(2000):
        credit = shares[:, None] * p_label
        before, shares = shares, (credit / credit.sum(0)).mean(1)
        if np.abs(shares - before).max() < 1e-6:
            break
    return [max(round(share, 3), LEAST_WEIGHT) for share in shares.tolist()]


def threshold(sureness: np.ndarray, alone: np.ndarray, together: np.ndarray) -> float | None:
    """The lowest at which a cascade gets as many right as the whole ensemble, if there is one.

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
    logits = [read(joined, ensemble.builds, c, turns[c]) for c in conditions]
    return np.hstack(logits), joined.images.labels[np.hstack(turns)]
