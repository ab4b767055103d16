"""How far a quantized detector's candidates are from FP32's: what its recipe keeps small."""

from collections.abc import Sequence

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from ensdiv.graph.box_sets import MOST_MATCHED
from ensdiv.tasks.detection.members.box_heads import Candidates

FAINT, SHIFT = 0.05, 2.0
"""The score below which a candidate hardly counts, and the weight of a box's shift."""


def box_distance(candidates: int, reference: Sequence[Tensor], outputs: Sequence[Tensor]) -> Tensor:
    """The distance between two sets of candidates in `Head`'s layout, per unit of FP32's scores.

    Scores are compared by Hellinger's distance. Boxes are compared by the squared shifts of their
    sides, as shares of their size, weighted by their best score. On this scale the default budget
    costs under a point of AP in the detectors that were measured.
    """
    (before, p), (after, q) = (_split(rows, candidates) for (rows,) in (reference, outputs))
    costs = (_root(p) - _root(q)).square().sum(2) + _of_boxes(before, after, p)
    return costs.sum(1) / _total(p)


def matched_distance(
    candidates: int, reference: Sequence[Tensor], outputs: Sequence[Tensor]
) -> Tensor:
    """`box_distance` in the order that makes it least, for candidates that may change places.

    Two that are not of one object cost at most what it costs to lose the one and gain the other.
    """
    (before, p), (after, q) = (_best(*_split(rows, candidates)) for (rows,) in (reference, outputs))
    a, b = _root(p), _root(q)
    with torch.no_grad():
        moved = _of_boxes(before[:, :, None], after[:, None], p[:, :, None])
        savings = (2 * a @ b.mT - moved).clamp(min=0).nan_to_num()
        partners = [linear_sum_assignment(x, maximize=True)[1] for x in savings.cpu().numpy()]
        order = torch.stack([torch.from_numpy(x) for x in partners]).to(p.device)[..., None]
    after, b = after.take_along_dim(order, 1), b.take_along_dim(order, 1)
    paired = (a - b).square().sum(2) + _of_boxes(before, after, p)
    apart = a.square().sum(2) + b.square().sum(2)
    return torch.where(paired <= apart, paired, apart).sum(1) / _total(p)


def _split(rows: Tensor, candidates: int) -> Candidates:
    boxes, scores = rows.tensor_split([4 * candidates], 1)
    return boxes.unflatten(1, (candidates, 4)), scores.unflatten(1, (candidates, -1))


def _best(boxes: Tensor, scores: Tensor) -> Candidates:
    best = scores.amax(2, True).argsort(dim=1, descending=True, stable=True)[:, :MOST_MATCHED]
    return boxes.take_along_dim(best, 1), scores.take_along_dim(best, 1)


def _root(scores: Tensor) -> Tensor:
    return (scores + FAINT).sqrt() - FAINT**0.5


def _of_boxes(before: Tensor, after: Tensor, scores: Tensor) -> Tensor:
    extent = (before[..., 2:] - before[..., :2]).clamp(min=1 / 100).tile(2)
    weights = (scores.amax(-1) - FAINT).clamp(min=0)
    return SHIFT * weights * ((after - before) / extent).square().sum(-1)


def _total(scores: Tensor) -> Tensor:
    return 1 + (scores - FAINT).clamp(min=0).sum((1, 2))
