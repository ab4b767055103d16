"""How far a quantized graph's outputs are from FP32's: what the search keeps within its budget."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Distance = Callable[[Sequence[Tensor], Sequence[Tensor]], Tensor]
"""From FP32's outputs and another graph's, in the graph's order, to one figure for each image.

It is 0 where the two are equal, and PyTorch can differentiate it twice in the second.
"""

PROBES = 8

FAINT, SHIFT = 0.05, 2.0
"""The score below which a candidate hardly counts, and the weight of a box's shift."""


def kl(reference: Sequence[Tensor], outputs: Sequence[Tensor]) -> Tensor:
    """The KL divergence between the softmax of two sets of logits, for each image."""
    p, q = (logits.double().log_softmax(1) for (logits,) in (reference, outputs))
    return (p.exp() * (p - q)).sum(1)


def box_distance(candidates: int, reference: Sequence[Tensor], outputs: Sequence[Tensor]) -> Tensor:
    """The distance between two sets of candidates in `Head`'s layout, per unit of FP32's scores.

    Scores are compared by Hellinger's distance. Boxes are compared by the squared shifts of their
    sides, as shares of their size, weighted by their best score. On this scale the default budget
    costs under a point of AP in the detectors that were measured.
    """
    (before, p), (after, q) = (
        (part.unflatten(1, (candidates, -1)) for part in rows.tensor_split([4 * candidates], 1))
        for (rows,) in (reference, outputs)
    )
    of_scores = ((p + FAINT).sqrt() - (q + FAINT).sqrt()).square()
    extent = (before[..., 2:] - before[..., :2]).clamp(min=1 / 100).repeat(1, 1, 2)
    weights = (p - FAINT).clamp(min=0)
    of_boxes = weights.amax(2) * ((after - before) / extent).square().sum(2)
    return (of_scores.sum((1, 2)) + SHIFT * of_boxes.sum(1)) / (1 + weights.sum((1, 2)))


def directions(
    distance: Distance, outputs: Sequence[Tensor], random: torch.Generator
) -> list[Tensor]:
    """A random d, such that a small error e in the outputs costs (d . e)^2 / 2 on average.

    Its covariance is the distance's Hessian: all of it for `kl`, and otherwise the diagonal.
    """
    outputs = [x.detach() for x in outputs]

    def signs() -> list[Tensor]:
        return [(2 * torch.randint(2, x.shape, generator=random) - 1).to(x) for x in outputs]

    if distance is kl:
        p = outputs[0].softmax(1)
        direction = p.sqrt() * signs()[0]
        return [direction - p * direction.sum(1, keepdim=True)]

    def total(*moved: Tensor) -> Tensor:
        return distance(outputs, moved).sum()

    diagonal = [torch.zeros_like(x) for x in outputs]
    for _ in range(PROBES):  # Hutchinson's estimate, which is exact for a sum over elements
        probe = signs()
        curved = torch.autograd.functional.vhp(total, tuple(outputs), tuple(probe))[1]
        for entry, v, hv in zip(diagonal, probe, curved, strict=True):
            entry += v * hv / PROBES
    return [h.clamp(min=0).sqrt() * sign for h, sign in zip(diagonal, signs(), strict=True)]
