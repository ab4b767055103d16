"""The forms of a detector: the outputs that each reads, and how its makers evaluate it.

Several forms have outputs of one shape, and a head that is read in the wrong one may still get a
likely AP. So each form looks at the values of a `Trial`, and refuses those of another.
"""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from ensdiv.options.frame import Size
from ensdiv.tasks.detection.members import box_heads
from ensdiv.tasks.detection.members.box_heads import Decode, by_class, from_shares

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

UNSURE = -1.0
"""On a blank image, a head with sigmoids has hardly a logit above this."""


class Misfit(Exception):
    """Why outputs are not of a form, as a clause."""


@dataclass(frozen=True)
class Trial:
    """A graph's outputs on a few images, of which the last is blank."""

    outputs: list[Tensor]
    size: Size
    classes: int | None
    """How many the file or the user states."""


@dataclass(frozen=True)
class Form:
    read: Callable[[Trial], Decode]
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    bgr: bool = False
    nms_iou: float = 0.65
    centres: bool = False
    """Whether to move the photo to the middle of its letterbox."""
    stretches: bool = False
    """Whether to stretch the photo over its padding. Seeing padding costs DETR ten points of AP."""


def _yolox(trial: Trial) -> Decode:
    rows, cells = _rows(trial), len(box_heads.yolox_grid(trial.size))
    _require(rows.shape[1] == cells, f"strides of 8, 16 and 32 make {cells:,} cells")
    _require_objectness(rows)
    return box_heads.yolov5 if _in_pixels(rows[..., :2], trial.size) else box_heads.yolox


def _yolov5(trial: Trial) -> Decode:
    _require(
        trial.outputs[0].ndim != 5,
        "these grids need anchors, which YOLOv7 puts in the file only if exported with --grid",
    )
    rows = _rows(trial)
    _require_objectness(rows)
    _require(rows[..., 2:4].min() >= 0, "some boxes have a size below 0")
    return box_heads.yolov5


def _yolov8(trial: Trial) -> Decode:
    columns = _rows(trial)
    _require(_are_shares(columns[:, 4:]), "the scores are not from 0 to 1")
    is_wide = columns.shape[2] > columns.shape[1]
    _require(is_wide or not _are_shares(columns), "its rows are the boxes, and not its columns")
    return box_heads.yolov8


def _yolo26(trial: Trial) -> Decode:
    rows = _rows(trial)
    _require(_is_listing(rows), "the rows are not corners, a score and a class")
    _require((rows[..., 4].diff() <= 0).all(), "the rows are not in the order of their scores")
    _require(rows[..., :4].max() > 2, "the boxes are not in pixels")
    classes = _classes(trial, rows[..., 5])
    return lambda x, size: (x[0][..., :4], by_class(x[0][..., 4], x[0][..., 5], classes))


def _detr(trial: Trial) -> Decode:
    logits, boxes = _queries(trial)
    blank = trial.outputs[logits][-1]
    _require(
        _finds_no_object(blank) or blank.median() > UNSURE,
        'no column stands for "no object", so each class has a sigmoid of its own',
    )
    return lambda x, size: (from_shares(x[boxes], size), x[logits].softmax(-1)[..., :-1])


def _rtdetr(trial: Trial) -> Decode:
    if sum(output.ndim == 2 for output in trial.outputs) == 2:
        return _postprocessed(trial)
    if len(trial.outputs) == 1:
        return _ultralytics_rtdetr(trial)
    logits, boxes = _queries(trial)
    blank = trial.outputs[logits][-1]
    _require(not _finds_no_object(blank), 'the last column stands for "no object"')
    # RF-DETR has one column more than classes, and never trains it.
    columns = blank.shape[1]
    classes = columns - 1 if columns - 1 == (trial.classes or 80) else columns
    return lambda x, size: (from_shares(x[boxes], size), x[logits][..., :classes].sigmoid())


def _postprocessed(trial: Trial) -> Decode:
    """Labels, corners and scores, in any order, as RT-DETR, D-FINE and DEIM export them."""
    outputs = trial.outputs
    flat = [i for i, output in enumerate(outputs) if output.ndim == 2]
    scores, labels = sorted(flat, key=lambda i: _are_whole(outputs[i]))
    boxes = next((i for i, x in enumerate(outputs) if x.shape == (*outputs[scores].shape, 4)), None)
    if boxes is None or not _are_whole(outputs[labels]):
        raise Misfit("they are not labels, boxes and scores")
    _require(outputs[boxes].max() > 2, "the boxes are not in pixels")
    classes = _classes(trial, outputs[labels])
    return lambda x, size: (x[boxes], by_class(x[scores], x[labels], classes))


def _ultralytics_rtdetr(trial: Trial) -> Decode:
    """Each row has a centre and a size in shares, and then all scores, or one and its class."""
    rows = _rows(trial)
    _require(_are_shares(rows[..., :4]), "the boxes are not shares of the input")
    if not _is_listing(rows):
        _require(_are_shares(rows[..., 4:]), "the scores are not from 0 to 1")
        return lambda x, size: (from_shares(x[0][..., :4], size), x[0][..., 4:])
    classes = _classes(trial, rows[..., 5])
    return lambda x, size: (
        from_shares(x[0][..., :4], size),
        by_class(x[0][..., 4], x[0][..., 5], classes),
    )


def _rows(trial: Trial) -> Tensor:
    first = trial.outputs[0]
    _require(first.ndim == 3, "the first output is not one table for each image")
    return first


def _queries(trial: Trial) -> tuple[int, int]:
    """Which of the first two outputs has the logits, and which the boxes."""
    pair = trial.outputs[:2]
    _require(len(pair) == 2 and all(x.ndim == 3 for x in pair), "they are not logits and boxes")
    boxes = 1 if pair[1].shape[2] == 4 and pair[1].min() > -0.5 else 0
    # RF-DETR's boxes come from no sigmoid, so they may reach past the image.
    are_boxes = pair[boxes].shape[2] == 4 and not _in_pixels(pair[boxes], trial.size)
    _require(are_boxes, "the boxes are not shares of the input")
    _require(not _are_shares(pair[1 - boxes]), "the scores are from 0 to 1, and so are no logits")
    return 1 - boxes, boxes


def _finds_no_object(logits: Tensor) -> bool:
    """Whether most queries choose the last column, as a softmax does on a blank image."""
    chosen = (logits.softmax(1)[:, -1] > 0.5) & (logits[:, -1] > UNSURE)
    return logits.shape[1] > 1 and bool(chosen.float().mean() > 0.5)


def _require_objectness(rows: Tensor) -> None:
    _require(not _is_listing(rows), "the last column is the number of a class")
    _require(not _are_shares(rows[..., :4]), "the boxes are shares of the input")
    _require(_are_shares(rows[..., 4:]), "the scores are not from 0 to 1")


def _classes(trial: Trial, labels: Tensor) -> int:
    if trial.classes is None:
        raise Misfit("nothing says how many classes there are, so it needs --class-names")
    _require(labels.max() < trial.classes, f"it has more classes than the {trial.classes:,} named")
    return trial.classes


def _is_listing(rows: Tensor) -> bool:
    """Whether each row ends in a score and the number of its class."""
    return rows.shape[2] == 6 and _are_shares(rows[..., 4]) and _are_whole(rows[..., 5])


def _in_pixels(places: Tensor, size: Size) -> bool:
    return bool(places.median() > max(2, min(size) / 8))


def _are_shares(values: Tensor) -> bool:
    return bool(values.numel() and (values - 0.5).abs().max() < 0.51)


def _are_whole(values: Tensor) -> bool:
    return bool((values == values.round()).all())


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Misfit(otherwise)


FORMS = {
    "yolox": Form(_yolox, (0.0,), (1 / 255,), bgr=True),
    "yolov5": Form(_yolov5, (0.0,), (1.0,), centres=True),
    "yolov8": Form(_yolov8, (0.0,), (1.0,), nms_iou=0.7, centres=True),
    "yolo26": Form(_yolo26, (0.0,), (1.0,), nms_iou=1, centres=True),
    "detr": Form(_detr, IMAGENET_MEAN, IMAGENET_STD, nms_iou=1, stretches=True),
    "rtdetr": Form(_rtdetr, (0.0,), (1.0,), nms_iou=1, stretches=True),
}

ALIASES = {
    "yolov7": "yolov5",
    **dict.fromkeys(("yolov9", "yolo11", "yolov11", "yolo12", "yolov12"), "yolov8"),
    "yolov10": "yolo26",
    **dict.fromkeys(
        ("rt-detr", "dfine", "d-fine", "deim", "deimv2", "rfdetr", "rf-detr"), "rtdetr"
    ),
}
"""Models that have the form of another."""


def forms_that_fit(trial: Trial) -> list[str]:
    fitting = []
    for name, form in FORMS.items():
        try:
            form.read(trial)
        except Misfit:
            continue
        fitting.append(name)
    return fitting
