"""How `released/` was made, by 0.2.0 (7940c2d). It is never made again: every release opens it.

    cd CHECKOUT_OF_THAT_COMMIT && PYTHONPATH=$PWD python THIS_FILE OUT

The classifiers' members and photos are those of the first release's sample, and are not kept twice.
"""

import json
import shutil
import subprocess
import sys
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from PIL import Image

from tests.format1.make import set_mtimes

FIRST = Path(__file__).parents[1] / "format1" / "released"
BORROWED = ("members", "photos", "calibration")

FILES = {
    "camera.py": "def negative(frames, severity, generators):\n    return 255 - frames\n",
    "head.py": """\
import torch


def decode(outputs, size):
    rows = outputs[0].transpose(1, 2)
    centre, half = rows[..., :2], rows[..., 2:4] / 2
    return torch.cat([centre - half, centre + half], 2), rows[..., 4:]
""",
    "classifiers.toml": """\
members = ["members/a.onnx", "members/b.onnx"]
data = "photos"
calib = "calibration"
precision = "fp32,int8"
conditions = "clean,contrast:4,negative:1"
corruptions = { negative = "camera.py:negative" }
combiners = { "a+b" = { temperatures = { a = 2 }, weights = { b = 3 } } }
limits = { worst_drop_points = 2 }
device = "cpu"
""",
    "detectors.toml": """\
members = [
    { model = "c.onnx", detector = "yolov8" },
    { model = "d.onnx", detector = "head.py:decode", mean = [0], std = [1] },
]
data = "scenes"
labels = "scenes.json"
precision = "fp32,fp16"
conditions = "clean,contrast:1"
device = "cpu"
""",
}

COMMANDS = (
    "run classifiers.toml --out run --engines export",
    "ship export --run run --variant int8 --out shipment --force",
    "run detectors.toml --out detector-run --engines detector-export",
)

CELLS = ((0, 0), (32, 0), (0, 32), (32, 32))
"""The left and the top of each quarter of a scene."""


def write_detector(path: Path, gain: int) -> None:
    """It has a box for each quarter of the image, and scores it by its red, green and blue."""
    boxes = np.array([(x + 16, y + 16, 32, 32) for x, y in CELLS]).T
    weights = ",".join(map(str, (np.eye(7, 3, -4) * gain).flat))
    grid = ",".join(map(str, np.vstack([boxes - 0.5, np.zeros((3, 4))]).flat))
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 20],
         metadata_props: ["names": "{{0: 'red', 1: 'green', 2: 'blue'}}"]>
        detector (float[batch, 3, 64, 64] x) => (float[batch, 7, 4] y)
        <float[7, 3, 1, 1] w = {{{weights}}}, float[7] b = {{0, 0, 0, 0, -4, -4, -4}},
         int64[3] shape = {{-1, 7, 4}}, float[7, 4] grid = {{{grid}}}> {{
            cells = AveragePool<kernel_shape = [32, 32], strides = [32, 32]>(x)
            logits = Conv<kernel_shape = [1, 1]>(cells, w, b)
            scores = Sigmoid(logits)
            columns = Reshape(scores, shape)
            y = Add(columns, grid)
        }}""")
    onnx.save(model, path)


def write_scenes(folder: Path, count: int) -> None:
    """One quarter of each is red, green or blue."""
    (folder / "scenes").mkdir()
    images, objects = [], []
    for i in range(count):
        (x, y), pixels = CELLS[i % 4], np.full((64, 64, 3), 20, np.uint8)
        pixels[y : y + 32, x : x + 32, i % 3] = 250 - 15 * i
        Image.fromarray(pixels).save(folder / "scenes" / f"{i}.png")
        images.append({"id": i, "file_name": f"{i}.png", "height": 64, "width": 64})
        objects.append({"image_id": i, "category_id": i % 3, "bbox": [x, y, 32, 32]})
    names = [{"id": i, "name": name} for i, name in enumerate(("red", "green", "blue"))]
    labels = {"images": images, "annotations": objects, "categories": names}
    (folder / "scenes.json").write_text(json.dumps(labels))


def borrow(folder: Path) -> None:
    for name in BORROWED:
        shutil.copytree(FIRST / name, folder / name)
    set_mtimes(folder.rglob("*.png"))


def without_paths(folder: Path) -> None:
    """Verdicts and cards name a run by the hash of its `run.json`, so that changes with it."""

    def replace_all(old: str, new: str) -> None:
        for file in (*folder.rglob("*.json"), *folder.rglob("*.md")):
            file.write_text(file.read_text().replace(old, new))

    replace_all(str(folder), "/data")
    for run in folder.glob("*/run.json"):
        (old,) = json.loads(run.with_name("verdict.json").read_text())["run_hashes"]
        replace_all(old, sha256(run.read_bytes()).hexdigest())


def make(out: Path) -> None:
    with TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        for name, text in FILES.items():
            (folder / name).write_text(text)
        write_detector(folder / "c.onnx", gain=8)
        write_detector(folder / "d.onnx", gain=9)
        write_scenes(folder, 8)
        borrow(folder)
        for command in COMMANDS:
            done = subprocess.run([sys.executable, "-m", "ensdiv", *command.split()], cwd=folder)
            if done.returncode not in ((0, 1, 3) if command.startswith("run") else (0,)):
                sys.exit(f"Failed: ensdiv {command}")
        without_paths(folder)
        left_out = (*BORROWED, ".lock", "__pycache__", "report.html")
        shutil.copytree(folder, out, ignore=shutil.ignore_patterns(*left_out))


if __name__ == "__main__":
    make(Path(sys.argv[1]))
