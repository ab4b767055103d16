"""What a detector's ONNX file says of itself: its form, its classes and its input."""

import ast
import json
from contextlib import suppress
from typing import Any

import onnx_ir as ir

from ensdiv.errors import UserError
from ensdiv.options.frame import Size, spell

_NOT_BOXES = {"segment": "masks", "pose": "keypoints", "obb": "rotated boxes"}
"""Ultralytics' other tasks, whose heads have more columns."""


def stated_form(model: ir.Model) -> str | None:
    """The form that its makers' metadata names, or that a final top-k shows."""
    if "pred_boxes" in _rf_detrs(model).get("outputs", ()):
        return "rtdetr"
    stated, shape = model.metadata_props, list(model.graph.outputs[0].shape or ())
    names = stated_names(model)
    lists_boxes = has_operator(model.graph, "TopK") and len(shape) == 3 and shape[2] == 6
    is_yolov5s = names and "stride" in stated and "task" not in stated and len(shape) == 3
    if stated.get("task") not in ("detect", *_NOT_BOXES) and not is_yolov5s:
        return "yolo26" if lists_boxes and len(model.graph.outputs) == 1 else None
    kind = f"{stated.get('head')} {stated.get('description', '').partition(' trained on')[0]}"
    if "rtdetr" in kind.lower().replace("-", "") or has_operator(model.graph, "GridSample"):
        return "rtdetr"
    if lists_boxes or stated.get("end2end") == "True":
        return "yolo26"
    classes = len(names or ())
    has_objectness = len(shape) == 3 and shape[2] == 5 + classes and shape[1] != 4 + classes
    return "yolov5" if has_objectness else "yolov8"


def stated_names(model: ir.Model) -> tuple[str, ...] | None:
    """The class names, which Ultralytics writes as a Python mapping, and YOLOv5 once as a list."""
    rf_detrs = _rf_detrs(model)
    with suppress(LookupError, ValueError, SyntaxError, TypeError):
        names = rf_detrs.get("class_id_to_name") or ast.literal_eval(model.metadata_props["names"])
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        by_number = {int(number): str(name) for number, name in pairs}
        count = max(max(by_number) + 1, rf_detrs.get("num_classes", 0))
        return tuple(by_number.get(i, "N/A") for i in range(count))
    return None


def stated_normalisation(model: ir.Model) -> tuple[tuple[float, ...], tuple[float, ...]] | None:
    """The mean and the std. Ultralytics' models all take pixels from 0 to 1."""
    with suppress(KeyError, TypeError, ValueError):
        stated = _rf_detrs(model)
        return tuple(map(float, stated["means"])), tuple(map(float, stated["stds"]))
    return ((0.0,), (1.0,)) if "task" in model.metadata_props else None


def _rf_detrs(model: ir.Model) -> dict[str, Any]:
    """What RF-DETR's exporter says of the model, as one JSON object."""
    with suppress(KeyError, TypeError, ValueError):
        return dict(json.loads(model.metadata_props["rfdetr_inference"]))
    return {}


def coco_names(classes: int) -> tuple[str, ...] | None:
    """COCO's 80 classes, or its 91 ids."""
    if classes not in (80, 91):
        return None
    from torchvision.models.detection import RetinaNet_ResNet50_FPN_Weights as Coco

    by_id = tuple(Coco.COCO_V1.meta["categories"])
    return by_id if classes == 91 else tuple(name for name in by_id[1:] if name != "N/A")


def classes_of_top_k(graph: ir.Graph) -> int | None:
    """A top-k over all boxes' scores has its indices divided by the number of classes."""
    last = next((node for node in reversed(graph) if node.op_type == "TopK"), None)
    for node in last.outputs[1].consumers() if last else ():
        divisor = node.inputs[1] if node.op_type in ("Div", "Mod") else None
        if divisor is not None and divisor.const_value is not None:
            return int(divisor.const_value.numpy().max())
    return None


def has_dino_backbone(graph: ir.Graph) -> bool:
    """RF-DETR and the larger DEIMv2 have one, and so take ImageNet's mean and std.

    The first is known by the names of its outputs, and the second by those of its weights.
    """
    is_rf_detr = [value.name for value in graph.outputs[:2]] == ["dets", "labels"]
    return is_rf_detr or any(".dinov3." in name for name in graph.initializers)


def check_task(model: ir.Model, path: str) -> None:
    if others := _NOT_BOXES.get(model.metadata_props.get("task", "")):
        raise UserError(
            f"{path} finds {others}, which ensdiv does not judge. To judge its upright boxes "
            "alone, give a function that reads them as --detector MODULE:FUNCTION."
        )


def check_stride(model: ir.Model, path: str, size: Size) -> None:
    stride = model.metadata_props.get("stride", "")
    if stride.isdecimal() and any(side % max(1, int(stride)) for side in size):
        raise UserError(
            f"{path} has a stride of {stride}, and cannot take {spell(size)}. Give an --input-size "
            "whose sides are multiples of that."
        )


def has_operator(graph: ir.Graph, operator: str) -> bool:
    return any(node.op_type == operator for node in graph)
