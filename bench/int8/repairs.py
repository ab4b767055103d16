"""One `repair` of a real failure: what it wins back, which layers it names, and what it costs.

    python -m bench.int8.repairs detector FOLDER SCRATCH
    python -m bench.int8.repairs own-graph PHOTOS CALIBRATION_PHOTOS SCRATCH

FOLDER is that of `bench.detection.pairs`.
"""

import shutil
from dataclasses import asdict, replace
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np
import typer
from onnxruntime import quantization

from bench.detection.pairs import FEW, rows
from bench.record import RESULTS, record
from ensdiv.compare import compare
from ensdiv.data.decode import read_photo
from ensdiv.data.photos import find_photos, sample
from ensdiv.export import export
from ensdiv.formats.frame import IMAGENET
from ensdiv.formats.manifest import Manifest, Source
from ensdiv.ranking import Ranker
from ensdiv.repair import repair
from ensdiv.sweep import sweep

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CALIBRATION_PHOTOS, TEST_PHOTOS, CONDITIONS = 64, 200, ("clean", "contrast:4")

app = typer.Typer(add_completion=False)


def repaired(work: Path, variant: str, metric: str, **how: Any) -> dict[str, Any]:
    start = process_time()
    before = compare(work / "run", rank_layers=Ranker())
    ranked = process_time()
    result = repair(work / "run", variant=variant, conditions=("clean",), **how)
    assert result.comparison
    manifest = Manifest.open(work / "export")
    return {
        "cpu_seconds": {"compare": ranked - start, "repair": process_time() - ranked},
        "verdicts": {variant: before.verdict, result.variant: result.verdict},
        "harms": [asdict(harm) for harm in before.harms],
        "int8_share": {
            member: manifest.graph(member, precision).mac_shares["int8"]
            for member, precision in manifest.variants[result.variant].items()
        },
        metric: rows(result.comparison, tuple(map(str, before.joined.conditions)), (metric,)),
    }


@app.command()
def detector(folder: Path, scratch: Path) -> None:
    """YOLOX-nano in ensdiv's plain INT8."""
    yolox = Source(str(folder / "models" / "yolox_nano.onnx"), detector="yolox")
    calib, labels = folder / "calibration", folder / "instances.json"
    export([yolox], scratch / "export", precision="int8-plain", calib=calib, engines=False)
    sweep(scratch / "export", folder / "eval", scratch / "run", labels=labels, conditions=FEW)
    record(RESULTS / "repair_detector.json", repaired(scratch, "int8-plain", "ap"))


@app.command()
def own_graph(photos: Path, calibration_photos: Path, scratch: Path) -> None:
    """ResNet-18 as ONNX Runtime quantizes it by default."""
    calib = scratch / "calibration"
    calib.mkdir(parents=True, exist_ok=True)
    for photo in sample(find_photos(calibration_photos))[:CALIBRATION_PHOTOS]:
        shutil.copy(photo.path, calib)
    exact = Source(str(resnet18(scratch / "resnet18.onnx")), mean=MEAN, std=STD)
    mine = replace(exact, quantized=str(scratch / "quantized.onnx"))
    quantization.quantize_static(exact.model, mine.quantized, Frames(calib))
    export([mine], scratch / "export", precision="int8", engines=False)
    how: dict[str, Any] = {"conditions": CONDITIONS, "limit": TEST_PHOTOS, "independent": True}
    sweep(scratch / "export", photos, scratch / "run", **how)
    record(RESULTS / "repair_own_graph.json", repaired(scratch, "int8", "top1", calib=calib))


def resnet18(path: Path) -> Path:
    import timm
    import torch

    if not path.exists():
        model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
        torch.onnx.export(model, (torch.zeros(1, 3, 224, 224),), path, external_data=False)
    return path


class Frames(quantization.CalibrationDataReader):
    def __init__(self, folder: Path) -> None:
        self._photos = iter(find_photos(folder))

    def get_next(self) -> dict[str, np.ndarray] | None:
        photo = next(self._photos, None)
        if photo is None:
            return None
        pixels = (read_photo(photo.file, IMAGENET) / 255 - MEAN) / STD
        return {"x": pixels.transpose(2, 0, 1)[None].astype(np.float32)}


if __name__ == "__main__":
    app()
