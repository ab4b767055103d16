"""Photos of coloured rectangles, and toy detectors that truly find them, in three forms."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

from ensdiv.export import export
from ensdiv.formats.manifest import Source
from ensdiv.options.recipe import Recipe
from ensdiv.sweep import sweep

COLOURS = {3: "red", 5: "green", 9: "blue"}
SHARED = Path(__file__).parents[3] / "shared" / "detection"

OWN_FORM = """
def decode(outputs, size):
    corners, scores = outputs
    return corners, scores
"""


class Toy(torch.nn.Module):
    """One candidate for each colour, from the moments of the pixels that are bright in it."""

    def __init__(self, form):
        super().__init__()
        self.form, sides = form, [(3, 16), (16, 16), (16, 3)]
        self.layers = torch.nn.Sequential(*(torch.nn.Conv2d(*s, 1, bias=False) for s in sides))
        for layer in self.layers:
            torch.nn.init.dirac_(layer.weight)

    def forward(self, x):
        x = self.layers(x)
        mask = ((x - 0.2) * 3 - 2 * (x.amin(1, True) - 0.1).relu() * 3).clamp(0, 1)
        area, ends = mask.sum((2, 3)) + 1e-3, []
        for profile in mask.sum(2), mask.sum(3):
            places = torch.arange(profile.shape[2]) + 0.5
            centre = (profile * places).sum(2) / area
            spread = (profile * (places - centre[..., None]) ** 2).sum(2) / area
            ends.append(torch.stack([centre, (12 * spread + 1e-3).sqrt()], 2))
        box = torch.stack(ends, 3).flatten(2)
        scores = (area / (area + 9))[..., None] * torch.eye(3)
        if self.form == "yolov8":
            return torch.cat([box, scores], 2).transpose(1, 2)
        if self.form == "detr":
            logits = torch.cat([scores, 1 - scores.sum(2, True)], 2).add(1e-4).log()
            return logits, box / torch.tensor([x.shape[3], x.shape[2]] * 2)
        centre, half = box[..., :2], box[..., 2:] / 2
        return torch.cat([centre - half, centre + half], 2), scores


def write_scenes(folder):
    """The last photo holds no object."""
    random = np.random.default_rng(0)
    (folder / "photos").mkdir()
    images, annotations = [], []
    for id in range(12):
        height, width = [(120, 180), (150, 120), (90, 240)][id % 3]
        pixels = random.integers(0, 25, (height, width, 3), np.uint8)
        for channel, category in enumerate(COLOURS) if id < 11 else ():
            wide, high = width // 3 - random.integers(2, 8), int(random.integers(40, 70))
            left, top = channel * width // 3, int(random.integers(height - high))
            pixels[top : top + high, left : left + wide, channel] = 230
            box = [left, top, int(wide), high]
            annotations.append({"image_id": id, "category_id": category, "bbox": box})
        Image.fromarray(pixels).save(folder / "photos" / f"{id:03}.png")
        more = {"drive": id // 2, "weather": ["sun", "Rain"][id % 2]}
        images.append({"id": id, "file_name": f"{id:03}.png", "height": height, "width": width})
        images[-1] |= more
    categories = [{"id": id, "name": name} for id, name in COLOURS.items()]
    document = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "labels.json").write_text(json.dumps(document))


@pytest.fixture(scope="session")
def scenes(once):
    return once("scenes", write_scenes)


def write_toys(folder):
    for form, size in {"yolov8": (96, 96), "detr": (48, 64), "own": (64, 96)}.items():
        example = (torch.zeros(1, 3, *size),)
        torch.onnx.export(Toy(form).eval(), example, folder / f"{form}.onnx", verbose=False)
    model = onnx.load(folder / "yolov8.onnx")
    onnx.helper.set_model_props(model, {"names": "{0: 'red', 1: 'green', 2: 'blue'}"})
    onnx.save(model, folder / "yolov8.onnx")
    (folder / "head.py").write_text(OWN_FORM)
    (folder / "names.txt").write_text("Blue\nGreen\nRed\n")


@pytest.fixture(scope="session")
def toys(once):
    """They differ in their form, their input's size and shape, and their order of classes."""
    folder = once("toy-detectors", write_toys)
    plain, own = {"mean": (0.0,), "std": (1.0,)}, f"{folder / 'head.py'}:decode"
    backwards = {"bgr": True, "class_names": str(folder / "names.txt")}
    return {
        "yolov8": Source(str(folder / "yolov8.onnx"), detector="yolov8"),
        "detr": Source(str(folder / "detr.onnx"), detector="detr", **plain),
        "own": Source(str(folder / "own.onnx"), detector=own, pad=0, **plain, **backwards),
    }


@pytest.fixture(scope="session")
def detectors(once, toys, scenes):
    """Copy it for a command that writes there, as `bench` does."""
    recipe = Recipe(conditions=("clean",))
    how = {"precision": "int8", "calib": scenes / "photos", "recipe": recipe, "engines": False}
    return once("detectors", lambda folder: export(list(toys.values()), folder, **how))


@pytest.fixture(scope="session")
def sweep_scenes(detectors, scenes):
    def sweep_scenes(out, export=detectors, **options):
        usual = {"labels": scenes / "labels.json", "conditions": "clean,contrast:1"}
        return sweep(export, scenes / "photos", out, **usual | {"shard_size": 5} | options)

    return sweep_scenes


@pytest.fixture(scope="session")
def swept(tmp_path_factory, sweep_scenes):
    return sweep_scenes(tmp_path_factory.mktemp("run"), device="cpu")


@pytest.fixture(scope="session")
def coco_photos():
    if not SHARED.is_dir():
        pytest.skip("../shared/detection, with its real detectors and photos, is absent")
    return SHARED
