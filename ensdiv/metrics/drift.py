"""How far a variant's outputs are from its reference's, whatever the label."""

from collections.abc import Iterator
from math import nan

import numpy as np

from ensdiv.metrics.estimate import Estimate
from ensdiv.metrics.figures import Roster
from ensdiv.records.combiner import PLAIN_MEAN


def flip_rate(top: np.ndarray, reference_top: np.ndarray) -> Estimate:
    return Estimate.mean(top != reference_top)


def mean_kl(divergences: np.ndarray) -> Estimate:
    """KL has no worst case, and a few rare images can make most of its mean: it has no interval."""
    return Estimate.mean(divergences, reach=nan)


def softmaxes(roster: Roster, logits: np.ndarray) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each subject with its p and log p, [N, C] each, from float32[member, N, C] logits."""
    log_p = logits - logits.max(2, keepdims=True)
    p = np.exp(log_p)
    total = p.sum(2, keepdims=True)
    p /= total
    log_p -= np.log(total)
    yield from zip(roster.members, p, log_p, strict=True)

    underflows = log_p.min((1, 2)) < np.log(np.finfo("f4").tiny)
    for ensemble, (first, *rest) in roster.groups.items():
        rows = [first, *rest]
        combiner, members = roster.combiners.get(ensemble, PLAIN_MEAN), roster.members_of(ensemble)
        if combiner.terms(members) or underflows[rows].all():
            mixed = combiner.log_probabilities(logits[rows], members)
            yield ensemble, np.exp(mixed), mixed
        else:  # A plain mean that cannot be zero is much faster from the members' own softmax.
            mean = sum((p[row] for row in rest), p[first]) / len(rows)
            yield ensemble, mean, np.log(mean)


def kl(reference_p: np.ndarray, reference_log_p: np.ndarray, log_p: np.ndarray) -> np.ndarray:
    """KL(reference || variant) in nats for each image, from [N, C] arrays."""
    return np.einsum("nc,nc->n", reference_p, reference_log_p - log_p).clip(min=0)
