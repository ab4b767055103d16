"""Each maker's outputs are read by their own form, and refused by those that would misread them."""

import numpy as np
import pytest
import torch
from torchvision.ops import box_convert

from ensdiv.graph.probe import SET_TOLERANCE, distance
from ensdiv.quantize.distance import directions
from ensdiv.tasks.detection.members.decoder import as_row
from ensdiv.tasks.detection.members.distance import box_distance, matched_distance
from ensdiv.tasks.detection.members.forms import FORMS, Trial, forms_that_fit

SIZE, CELLS, CLASSES = (64, 96), 126, 5


def found(seed=0):
    """The boxes, scores and classes of three images, best first. The last image holds nothing."""
    random = torch.Generator().manual_seed(seed)
    centres = (0.2 + 0.6 * torch.rand(3, CELLS, 2, generator=random)) * torch.tensor(SIZE[::-1])
    extents = 3 + 15 * torch.rand(3, CELLS, 2, generator=random)
    scores = torch.rand(3, CELLS, 1, generator=random).sort(1, descending=True)[0] ** 3
    scores = (0.01 + 0.9 * scores) * torch.tensor([1, 1, 0.05])[:, None, None]
    return (
        torch.cat([centres, extents], 2),
        scores,
        torch.randint(CLASSES, scores.shape, generator=random),
    )


MIDDLES, SCORES, LABELS = found()
CORNERS, SHARES = box_convert(MIDDLES, "cxcywh", "xyxy"), MIDDLES / torch.tensor(SIZE[::-1] * 2)
CLASS = torch.zeros(3, CELLS, CLASSES).scatter(2, LABELS, 1.0)
EACH = SCORES * CLASS
LOGITS = EACH.logit(1e-7)


def side_by_side(*columns):
    return torch.cat(columns, 2)


def yolox_rows():
    steps = [(s, *np.indices((64 // s, 96 // s)).reshape(2, -1)) for s in (8, 16, 32)]
    grid = torch.tensor([(x, y, s) for s, ys, xs in steps for y, x in zip(ys, xs, strict=True)])
    cells, strides = grid.split(2, 1)
    return MIDDLES[..., :2] / strides - cells, (MIDDLES[..., 2:] / strides).log(), SCORES, CLASS


MAKERS = {
    "YOLOX": (["yolox"], [side_by_side(*yolox_rows())]),
    "YOLOv6, or a decoded YOLOX": (["yolox", "yolov5"], [side_by_side(MIDDLES, SCORES, CLASS)]),
    "YOLO11": (["yolov8"], [side_by_side(MIDDLES, EACH).mT]),
    "YOLO26": (["yolo26"], [side_by_side(CORNERS, SCORES, LABELS)]),
    "DETR": (["detr"], [(side_by_side(EACH, 1 - SCORES) + 1e-7).log() + 4, SHARES]),
    "RT-DETR of transformers": (["rtdetr"], [LOGITS, SHARES]),
    "RF-DETR": (["rtdetr"], [SHARES, side_by_side(LOGITS, torch.full_like(SCORES, -4))]),
    "D-FINE": (["rtdetr"], [LABELS[..., 0].float(), CORNERS, SCORES[..., 0]]),
    "Ultralytics' RT-DETR": (["rtdetr"], [side_by_side(SHARES, EACH)]),
    "the same, with classes": (["rtdetr"], [side_by_side(SHARES, SCORES, LABELS)]),
    "rows that still need NMS": ([], [side_by_side(CORNERS, SCORES, LABELS).flip(1)]),
    "rows with the class first": ([], [side_by_side(LABELS, SCORES, CORNERS)]),
    "probabilities for logits": ([], [EACH, SHARES]),
    "queries in pixels": ([], [LOGITS, MIDDLES]),
}


@pytest.mark.parametrize("maker", MAKERS)
def test_a_head_fits_only_the_forms_that_read_its_boxes(maker):
    right, outputs = MAKERS[maker]
    trial = Trial(outputs, SIZE, CLASSES)
    assert forms_that_fit(trial) == right
    for form in right:
        boxes, scores = FORMS[form].read(trial)(outputs, SIZE)
        torch.testing.assert_close(boxes, CORNERS)
        torch.testing.assert_close(scores, EACH)


def shuffled(seed):
    order = torch.randperm(CELLS, generator=torch.Generator().manual_seed(seed))
    return as_row(CORNERS[:, order] / 96, EACH[:, order])


ROWS = as_row(CORNERS / 96, EACH)
FAULTS = {
    "another image": ROWS.roll(1, 0),
    "another class": as_row(CORNERS / 96, EACH.roll(1, 2)),
    "shifted boxes": as_row(CORNERS / 96 + 0.03, EACH),
    "halved scores": as_row(CORNERS / 96, EACH / 2),
    "the best boxes lost": as_row(CORNERS / 96, EACH * (torch.arange(CELLS) > 5)[:, None]),
}


@pytest.mark.parametrize("seed", range(3))
def test_boxes_that_only_change_places_cost_nothing(seed):
    rounded = shuffled(seed).half().float()
    assert distance(rounded.numpy(), ROWS.numpy(), ROWS.numpy(), CELLS) < 0.01
    assert distance(rounded.numpy(), ROWS.numpy(), ROWS.numpy()) > 0.5
    assert matched_distance(CELLS, [ROWS], [shuffled(seed)]).tolist() == [0, 0, 0]


@pytest.mark.parametrize("fault", FAULTS)
def test_matching_hides_no_fault(fault):
    assert distance(FAULTS[fault].numpy(), ROWS.numpy(), ROWS.numpy(), CELLS) > SET_TOLERANCE
    assert matched_distance(CELLS, [ROWS], [FAULTS[fault]]).max() > 0.05


def test_small_errors_cost_the_same_with_and_without_matching():
    random = torch.Generator().manual_seed(0)
    moved = (ROWS + 1e-3 * torch.rand(ROWS.shape, generator=random)).requires_grad_()
    costs = [d(CELLS, [ROWS[:2]], [moved[:2]]).sum() for d in (matched_distance, box_distance)]
    torch.testing.assert_close(*costs)
    ours, theirs = (torch.autograd.grad(cost, moved)[0] for cost in costs)
    assert (ours - theirs).norm() < 0.01 * theirs.norm()  # A few faint boxes trade places.
    (direction,) = directions(lambda *rows: matched_distance(CELLS, *rows), [ROWS], random)
    assert direction.isfinite().all() and direction.any()
