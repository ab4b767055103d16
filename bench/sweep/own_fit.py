"""What `--fit FILE.py:FUNCTION` costs a sweep, and real members beside their user's own loop.

python -m bench.sweep.own_fit PHOTOS DETECTION SEGMENTATION SCRATCH
"""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
import typer
from onnx import numpy_helper
from PIL import Image
from torchvision.ops import batched_nms, box_convert

from bench.record import RESULTS, record
from bench.timing import in_turns
from ensdiv.conditions import CLEAN
from ensdiv.console import quiet
from ensdiv.data.photos import find_photos
from ensdiv.export import export
from ensdiv.formats.manifest import Source
from ensdiv.records import Run
from ensdiv.sweep import sweep
from examples.camera import letterbox, resized

TURNS, LARGE_PHOTOS = 3, 64
MEAN_COLOUR = """
    <ir_version: 9, opset_import: ["" : 17]>
    net (float[n, 3, 224, 224] x) => (float[n, 1000] y) {
        pooled = GlobalAveragePool(x)
        flat = Flatten(pooled)
        y = MatMul(flat, head)
    }"""


def corner(photo: np.ndarray, height: int, width: int) -> np.ndarray:
    """A fit that computes nothing, which leaves the cost of the hook itself."""
    return photo[:height, :width]


def cost(engines: Path, photos: Path, **options: Any) -> float:
    """Milliseconds of CPU for each photo, over all threads and the whole command."""
    with TemporaryDirectory() as out:
        start = time.process_time()
        run = sweep(engines, photos, out, conditions="clean", device="cpu", **options)
        return 1e3 * (time.process_time() - start) / len(run.images)


def medians(**rivals: Any) -> dict[str, float]:
    turns = in_turns(TURNS, rivals.values())
    return dict(zip(rivals, map(median, zip(*turns, strict=True)), strict=True))


def hook(photos: Path, scratch: Path) -> dict[str, dict[str, float]]:
    """With a member that takes next to no time."""
    model = onnx.parser.parse_model(MEAN_COLOUR)
    head = np.random.default_rng(0).normal(size=(3, 1000)).astype("f4")
    model.graph.initializer.append(numpy_helper.from_array(head, "head"))
    onnx.save(model, scratch / "mean.onnx")
    member = Source(str(scratch / "mean.onnx"), mean=(0.0,), std=(1.0,))
    export([member], scratch / "mean", precision="fp32", engines=False)
    for photo in find_photos(photos)[:LARGE_PHOTOS]:
        (scratch / "large" / photo.class_name).mkdir(parents=True, exist_ok=True)
        Image.open(photo.path).resize((1920, 1080)).save(scratch / "large" / f"{photo.id}.jpg")
    fits = {"built_in": "squash", "same_in_pillow": resized, "no_work": corner}
    return {
        size: medians(**{n: partial(cost, scratch / "mean", data, fit=f) for n, f in fits.items()})
        for size, data in {"small": photos, "1080p": scratch / "large"}.items()
    }


def fitted(run: Run, side: int) -> Iterator[tuple[np.ndarray, np.ndarray, Any, Any]]:
    """Each of a run's photos, with its frame, scale and offset."""
    paths = {photo.id: photo.path for photo in find_photos(str(run.info.data))}
    for id in run.images.ids:
        photo = np.asarray(Image.open(paths[id]).convert("RGB"))
        yield photo, *letterbox(photo, side, side)


def detector(folder: Path, scratch: Path) -> dict[str, Any]:
    file, photos, labels = folder / "models/yolo11n_320.onnx", folder / "eval", "instances.json"
    member, rivals = Source(str(file), detector="yolov8"), {}
    for name, fit in {"built_in": None, "own": letterbox}.items():
        export([member], scratch / name, precision="fp32", engines=False, fit=fit)
        rivals[name] = partial(cost, scratch / name, photos, labels=folder / labels, fit=fit)
    how: dict[str, Any] = {"labels": folder / labels, "conditions": "clean", "fit": letterbox}
    run = sweep(scratch / "own", photos, scratch / "boxes", device="cpu", **how)
    session, records = onnxruntime.InferenceSession(file), run.records("fp32", CLEAN)
    assert records
    count, pixels, scores = 0, 0.0, 0.0
    each = zip(records.scores.boxes[0], fitted(run, 320), strict=True)
    for ours, (photo, frame, scale, offset) in each:
        x = frame.transpose(2, 0, 1)[None].astype("f4") / 255
        rows = torch.from_numpy(session.run(None, {session.get_inputs()[0].name: x})[0][0].T)
        row, label = torch.nonzero(rows[:, 4:] > 0.01, as_tuple=True)
        boxes, score = box_convert(rows[row, :4], "cxcywh", "xyxy"), rows[row, 4 + label]
        best = score.argsort(descending=True)[:1000]
        kept = best[batched_nms(boxes[best], score[best], label[best], 0.7)[:100]]
        ends = ((boxes[kept].numpy().reshape(-1, 2, 2) - offset) / scale).clip(
            0, photo.shape[1::-1]
        )
        theirs = np.hstack([ends[:, 0], ends[:, 1] - ends[:, 0]])
        seen = (theirs[:, 2:] > 0).all(1)
        assert label[kept][seen].tolist() == ours["label"].tolist()
        count += len(ours)
        pixels = max(pixels, float(abs(theirs[seen] - ours["box"]).max(initial=0)))
        scores = max(scores, float(abs(score[kept][seen].numpy() - ours["score"]).max(initial=0)))
    return {"boxes": count, "widest_pixels": pixels, "widest_score": scores, **medians(**rivals)}


def segmenter(folder: Path, photos: Path, scratch: Path) -> dict[str, int]:
    file, names = folder / "models/deeplabv3_mnv2_voc.onnx", str(folder / "classes.txt")
    member = Source(str(file), mean=(0.5,), std=(0.5,), segmenter=True, class_names=names)
    export([member], scratch / "deeplab", precision="fp32", engines=False, fit=letterbox)
    how: dict[str, Any] = {"labels": folder / "masks", "conditions": "clean", "fit": letterbox}
    run = sweep(scratch / "deeplab", photos, scratch / "pixels", device="cpu", **how)
    session, records = onnxruntime.InferenceSession(file), run.records("fp32", CLEAN)
    assert records
    judged = moved = 0
    for row, (photo, frame, scale, (left, top)) in enumerate(fitted(run, 257)):
        x = frame[None].astype("f4") / 127.5 - 1
        logits = torch.from_numpy(session.run(None, {session.get_inputs()[0].name: x})[0])
        high, wide = round(scale[1] * photo.shape[0]), round(scale[0] * photo.shape[1])
        logits = logits[:, top : top + high, left : left + wide].permute(0, 3, 1, 2)
        given = torch.nn.functional.interpolate(logits, photo.shape[:2], mode="bilinear")
        given = given[0].max(0).indices.numpy()[run.images.targets.mask(row) != 255]
        theirs = np.bincount(given, minlength=len(run.images.names))
        judged += len(given)
        moved += int(abs(theirs - records.scores.predicted[0, row]).sum()) // 2
    return {"judged_pixels": judged, "moved_between_classes": moved}


def main(photos: Path, detection: Path, segmentation: Path, scratch: Path) -> None:
    with quiet():
        figures = {
            "cpu_ms_a_photo": hook(photos, scratch),
            "detector": detector(detection, scratch),
            "segmenter": segmenter(segmentation, detection / "eval", scratch),
        }
    record(RESULTS / "own_fit.json", figures)


if __name__ == "__main__":
    typer.run(main)
