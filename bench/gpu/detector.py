"""A detector with random weights, swept from files, beside its resident rate."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image

from bench.gpu.from_files import ratio_to_resident
from bench.synthetic import randomise
from ensdiv.export import export
from ensdiv.formats.manifest import Source
from ensdiv.graph.probe import synthetic_images

CLASSES, STRIDES = 80, (8, 16, 32)
SIDES, IMAGES = {"cuda": 640, "cpu": 64}, {"cuda": 8192, "cpu": 8}


class Detector(torch.nn.Module):
    """A ResNet-18 with a head of YOLOv8's form. About one score in 50 is above the floor."""

    def __init__(self, side: int) -> None:
        super().__init__()
        toy = {} if side == SIDES["cuda"] else {"layers": (1,) * 4, "channels": (16,) * 4}
        net = timm.create_model("resnet18", features_only=True, out_indices=(2, 3, 4), **toy)
        self.backbone = randomise(net)
        widths = net.feature_info.channels()
        self.heads = torch.nn.ModuleList(torch.nn.Conv2d(n, 4 + CLASSES, 1) for n in widths)
        centres = [torch.arange(stride / 2, side, stride) for stride in STRIDES]
        self.register_buffer("centres", torch.cat([torch.cartesian_prod(c, c) for c in centres]))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        maps = zip(self.heads, self.backbone(images), strict=True)
        cells = torch.cat([head(x).flatten(2) for head, x in maps], 2).transpose(1, 2)
        cells = torch.nn.functional.layer_norm(cells, [4 + CLASSES])
        centres, sizes = self.centres.flip(1) + cells[..., :2], 64 * cells[..., 2:4].sigmoid()
        return torch.cat([centres, sizes, (cells[..., 4:] - 6.6).sigmoid()], 2).transpose(1, 2)


def prepare_detector(scratch: Path, device: str) -> dict[str, Any]:
    """Its export, and labelled photos of COCO's usual shape."""
    folder, side = scratch / "detector", SIDES[device]
    (folder / "photos").mkdir(parents=True)
    torch.manual_seed(0)
    example, file = (torch.zeros(1, 3, side, side),), folder / "detector.onnx"
    torch.onnx.export(Detector(side).eval(), example, file, verbose=False)
    names = folder / "names.txt"
    names.write_text("".join(f"thing {label}\n" for label in range(CLASSES)))
    member = Source(str(file), detector="yolov8", class_names=str(names))
    export([member], folder / "export", precision="fp16", engines=False)

    height, random = side * 3 // 4, np.random.default_rng(0)
    clouds, images, objects = synthetic_images(8, size=(height, side)), [], []
    for i in range(IMAGES[device]):
        path = folder / "photos" / f"{i}.jpg"
        if i < len(clouds):
            Image.fromarray(clouds[i]).save(path, quality=90)
        else:
            os.link(folder / "photos" / f"{i % len(clouds)}.jpg", path)
        images.append({"id": i, "file_name": path.name, "height": height, "width": side})
        for box in random.integers(4, height // 2, (7, 4)).tolist():
            objects.append({"image_id": i, "category_id": box[0] % CLASSES, "bbox": box})
    categories = [{"id": label, "name": f"thing {label}"} for label in range(CLASSES)]
    labels = {"images": images, "annotations": objects, "categories": categories}
    (folder / "labels.json").write_text(json.dumps(labels))
    return {}


def detector_ratio(scratch: Path, device: str, backend: str) -> dict[str, Any]:
    return ratio_to_resident(scratch / "detector", "labels.json", device, backend)
