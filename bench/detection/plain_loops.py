"""The AP of three real detectors in a loop that shares no code with ensdiv, by pycocotools.

    python -m bench.detection.plain_loops FOLDER

It tries each step in which evaluations differ. FOLDER is that of `bench.detection.pairs`.
"""

from itertools import product
from pathlib import Path

import numpy as np
import onnxruntime as ort
import torch
import typer
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.ops import batched_nms, box_convert

from bench.record import RESULTS, record

SIDES = {"yolo11n_320": 320, "yolo26n": 640, "deimv2_atto": 320}

Found = tuple[torch.Tensor, torch.Tensor, torch.Tensor]
"""Corners, scores and classes."""


def resized(photo: Image.Image, width: int, height: int, antialias: bool) -> np.ndarray:
    """As Pillow resizes, or as OpenCV's INTER_LINEAR does."""
    if antialias:
        return np.array(photo.resize((width, height), Image.Resampling.BILINEAR))
    pixels = torch.tensor(np.array(photo)).permute(2, 0, 1)[None].float()
    pixels = torch.nn.functional.interpolate(pixels, (height, width), mode="bilinear")
    return pixels[0].permute(1, 2, 0).round().byte().numpy()


def detected(session: ort.InferenceSession, frame: np.ndarray) -> Found:
    inputs = {"images": frame.transpose(2, 0, 1)[None].astype("f4") / 255}
    if len(session.get_inputs()) == 2:
        inputs["orig_target_sizes"] = np.array([frame.shape[:2]])
        labels, boxes, scores = (torch.tensor(x[0]) for x in session.run(None, inputs))
        return boxes, scores, labels
    table = torch.tensor(session.run(None, inputs)[0][0])
    if table.shape[1] == 6:
        return table[:, :4], table[:, 4], table[:, 5].long()
    labels, cells = (table[4:] > 0.001).nonzero().T
    boxes, scores = box_convert(table[:4, cells].T, "cxcywh", "xyxy"), table[4 + labels, cells]
    kept = batched_nms(boxes, scores, labels, 0.7)[:300]
    return boxes[kept], scores[kept], labels[kept]


def in_photo(
    session: ort.InferenceSession, photo: Image.Image, side: int, place: str, antialias: bool
) -> Found:
    size = np.array(photo.size)
    fitted = np.array([side, side]) if place == "stretched" else np.rint(size * side / size.max())
    width, height = map(int, fitted)
    left, top = ((side - width) // 2, (side - height) // 2) if place == "centred" else (0, 0)
    frame = np.full((side, side, 3), 114, np.uint8)
    frame[top : top + height, left : left + width] = resized(photo, width, height, antialias)
    boxes, scores, labels = detected(session, frame)
    corners = (boxes.numpy().reshape(-1, 2, 2) - (left, top)) * size / fitted
    return torch.tensor(corners.clip(0, size).reshape(-1, 4)), scores, labels


def ap(coco: COCO, found: dict[int, Found], lowest: float) -> float:
    categories, results = sorted(coco.getCatIds()), []
    for image, (boxes, scores, labels) in found.items():
        rows = box_convert(boxes, "xyxy", "xywh").tolist(), scores.tolist(), labels.tolist()
        results += [
            {"image_id": image, "bbox": box, "score": score, "category_id": categories[label]}
            for box, score, label in zip(*rows, strict=True)
            if score > lowest
        ]
    judge = COCOeval(coco, coco.loadRes(results), "bbox")
    judge.params.areaRng, judge.params.maxDets = judge.params.areaRng[:1], [100]
    judge.evaluate()
    judge.accumulate()
    precisions = judge.eval["precision"]
    return float(precisions[precisions >= 0].mean())


def main(folder: Path) -> None:
    coco, results = COCO(folder / "instances.json"), {}
    photos = {
        number: Image.open(folder / "eval" / image["file_name"]).convert("RGB")
        for number, image in coco.imgs.items()
    }
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    for name, side in SIDES.items():
        session = ort.InferenceSession(folder / "models" / f"{name}.onnx", options)
        places = ("centred", "top left") if name.startswith("yolo") else ("stretched",)
        for place, antialias in product(places, (True, False)):
            found = {n: in_photo(session, p, side, place, antialias) for n, p in photos.items()}
            for lowest in (0.01, 0.001):
                how = f"{name}, {place}, {'Pillow' if antialias else 'OpenCV'}, above {lowest}"
                results[how] = ap(coco, found, lowest)
    record(RESULTS / "detector_loops.json", {"ap": results})


if __name__ == "__main__":
    typer.run(main)
