"""How far a quantized graph's outputs are from FP32's: what the search keeps within its budget."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Distance = Callable[[Sequence[Tensor], Sequence[Tensor]], Tensor]
"""From FP32's outputs and another graph's, in the graph's order, to one figure for each image.

It is 0 where the two are equal, and PyTorch can differentiate it twice in the second.
"""

PROBES = 8


def kl(reference: Sequence[Tensor], outputs: Sequence[Tensor]) -> Tensor:
    """The KL divergence between the softmax of two sets of logits, for each image."""
    p, q = (logits.double().log_softmax(1) for (logits,) in (reference, outputs))
    return (p.exp() * (p - q)).sum(1)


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
