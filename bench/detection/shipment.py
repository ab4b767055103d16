"""A shipment's AP in plain ONNX Runtime and pycocotools, beside that which its run recorded.

    python -m bench.detection.shipment SHIPMENT RUN PHOTOS INSTANCES_JSON

It follows the shipment's card, and calls nothing of ensdiv.
"""

import csv
import json
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np
import onnxruntime
import typer
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def shipped_ap(shipment: Path, photos: Path, instances: Path) -> float:
    card = json.loads((shipment / "card.json").read_text("utf-8"))
    session = onnxruntime.InferenceSession(
        shipment / "ensemble.onnx", providers=["CPUExecutionProvider"]
    )
    side = np.array([card["input"]["width"], card["input"]["height"]])
    with redirect_stdout(StringIO()):
        truth, results = COCO(instances), []
        ids = {kind["name"]: id for id, kind in truth.cats.items()}
        for id, entry in truth.imgs.items():
            photo = Image.open(photos / entry["file_name"]).convert("RGB")
            size = (np.array(photo.size) * (side / photo.size).min()).round().astype(int)
            frame = Image.new("RGB", tuple(side), (114, 114, 114))
            frame.paste(photo.resize(tuple(size), Image.Resampling.BILINEAR))
            outputs = ["boxes", "scores", "classes", "count"]
            *rows, (count,) = session.run(outputs, {"images": np.asarray(frame)[None]})
            for box, score, label in zip(*(own[0, :count] for own in rows), strict=True):
                near, far = box.reshape(2, 2) * photo.size / size
                results.append(
                    {
                        "image_id": id,
                        "category_id": ids[card["class_names"][label]],
                        "bbox": [*near, *(far - near)],
                        "score": score,
                    }
                )
        judge = COCOeval(truth, truth.loadRes(results), "bbox")
        judge.evaluate()
        judge.accumulate()
        judge.summarize()
    return float(judge.stats[0])


def recorded_ap(shipment: Path, run: Path) -> float:
    card = json.loads((shipment / "card.json").read_text("utf-8"))
    wanted = [card["variant"], card["ensemble"], "clean", "ap"]
    with (run / "metrics.csv").open(encoding="utf-8") as file:
        return next(float(row[4]) for row in csv.reader(file) if row[:4] == wanted)


def main(shipment: Path, run: Path, photos: Path, instances: Path) -> None:
    shipped, recorded = shipped_ap(shipment, photos, instances), recorded_ap(shipment, run)
    print(f"AP, %: {100 * shipped:.4f} as shipped, and {100 * recorded:.4f} as recorded.")


if __name__ == "__main__":
    typer.run(main)
