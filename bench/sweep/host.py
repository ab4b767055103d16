"""The host's share of a sweep, beside a release's. The two take turns.

python -m bench.sweep.host RELEASE PHOTOS DETECTION

RELEASE is a checkout with its kernels compiled. DETECTION is as for `bench.detection.pairs`.
"""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
import torch
import typer
from PIL import Image

from bench.detection.pairs import cnns
from bench.record import RESULTS, record
from bench.sweep import harness
from bench.timing import in_turns, seconds, side_by_side, summary
from ensdiv.data.photos import first_pixels

HERE = Path(__file__).parents[2]
STAND_IN_IMAGES = 8192

_EXPORT = """
import sys
from pathlib import Path
from bench.detection.pairs import cnns
from ensdiv.export import export
export(cnns(Path(sys.argv[1])), Path(sys.argv[1], "export"), precision="fp32", engines=False)
"""


def python(checkout: Path, *arguments: object, cores: int = 2) -> str:
    """The last line that it prints, in a process that is held to so many cores."""
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=checkout,
        env=os.environ | {"PYTHONPATH": str(checkout)},
        preexec_fn=partial(os.sched_setaffinity, 0, allowed),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return done.stdout.splitlines()[-1]


def workload(checkout: Path, *arguments: object, cores: int = 2) -> Any:
    return json.loads(python(checkout, HERE / "bench/sweep/workloads.py", *arguments, cores=cores))


def write_small(photos: Path, folder: Path, side: int, count: int) -> Path:
    """Files of their own, in ten classes."""
    small = [Image.fromarray(x).resize((side, side)) for x in first_pixels(photos, 200)]
    for i in range(count):
        (path := folder / f"class{i % 10}" / f"{i}.jpg").parent.mkdir(parents=True, exist_ok=True)
        pixels = np.roll(np.asarray(small[i % len(small)]), divmod(i // len(small), side), (0, 1))
        Image.fromarray(pixels).save(path, quality=85)
    return folder


def whole_sweep(checkout: Path, scratch: Path, data: Path) -> Callable[[], float]:
    """Images/s of the command, from its start to its end, with a member that costs little."""
    member, export = scratch / "tiny.onnx", scratch / f"export-{checkout == HERE}"
    net = torch.nn.Sequential(torch.nn.AvgPool2d(8), torch.nn.Flatten(), torch.nn.Linear(48, 10))
    batch = ({0: "batch"},)
    torch.onnx.export(net.eval(), (torch.zeros(2, 3, 32, 32),), member, dynamic_shapes=batch)
    stated = "--mean", 0.5, "--std", 0.5, "--precision", "fp32"
    python(checkout, "-m", "ensdiv", "export", member, *stated, "--out", export)
    command = "-m", "ensdiv", "sweep", export, "--data", data, "--conditions", "clean"
    images = len(list(data.rglob("*.jpg")))

    def rate() -> float:
        shutil.rmtree(scratch / "run", ignore_errors=True)
        return images / seconds(lambda: python(checkout, *command, "--out", scratch / "run"))

    return rate


def export_at_640(release: Path, detection: Path, folder: Path) -> Path:
    """NanoDet and YOLOX-nano, whose graphs are for 416x416, with their grids made larger.

    The release exports them, as it could not open a later export.
    """
    grids = {side: side * 640 // 416 for side in (52, 26, 13)}
    sizes = grids | {side**2: larger**2 for side, larger in grids.items()}
    (folder / "models").mkdir(parents=True)
    for source in cnns(detection):
        model = onnx.load(source.model)
        graph = model.graph
        del graph.value_info[:]
        for side in graph.input[0].type.tensor_type.shape.dim[2:]:
            side.dim_value = 640
        for output in graph.output:
            output.type.tensor_type.shape.dim[1].dim_param = f"cells of {output.name}"
        constants = [a.t for node in graph.node for a in node.attribute if a.HasField("t")]
        for tensor in (*graph.initializer, *constants):
            if tensor.data_type == tensor.INT64 and len(tensor.dims) == 1:
                shape = [sizes.get(n, n) for n in onnx.numpy_helper.to_array(tensor).tolist()]
                tensor.CopyFrom(onnx.numpy_helper.from_array(np.array(shape), tensor.name))
        onnx.save(model, folder / "models" / Path(source.model).name)
    python(release, "-c", _EXPORT, folder)
    return folder / "export"


def measure(release: Path, photos: Path, detection: Path, scratch: Path, repeats: int) -> Any:
    def both(*arguments: object, cores: int = 2) -> dict[str, float]:
        ours, theirs = (partial(workload, c, *arguments, cores=cores) for c in (HERE, release))
        return side_by_side(repeats, ours=ours, release=theirs)

    tiny = write_small(photos, scratch / "8", 8, 20_000)
    yield "tiny JPEGs on one core, files/s", both("tiny_jpegs", tiny, cores=1)
    yield "tiny JPEGs on two cores, files/s", both("tiny_jpegs", tiny)
    turns = in_turns(
        repeats, [partial(workload, HERE, "tiny_jpegs", tiny, cores=n) for n in (2, 1)]
    )
    yield "tiny JPEGs, two cores over one", summary(turns, "two", "one")
    for members in (2, 6, 12):
        yield f"scoring {members} members, microseconds", both("scoring", members, cores=1)
    small = write_small(photos, scratch / "32", 32, 90_000)
    ours, theirs = (whole_sweep(checkout, scratch, small) for checkout in (HERE, release))
    yield "whole sweep, images/s", side_by_side(repeats, ours=ours, release=theirs)
    harness.make_data(photos, scratch / "data", STAND_IN_IMAGES)
    for members in (1, 6):
        shares = both("stand_in", scratch / "data", STAND_IN_IMAGES, members)
        yield f"stand-in GPU with {members} members, share of resident", shares
    export = export_at_640(release, detection, scratch / "detectors")
    costs = (workload(c, "detectors", export, detection, cores=1) for c in (HERE, release))
    yield "two detectors at 640x640", dict(zip(("ours", "release"), costs, strict=True))


def main(release: Path, photos: Path, detection: Path, repeats: int = 3) -> None:
    figures = {}
    with TemporaryDirectory() as scratch:
        folders = release.resolve(), photos, detection.resolve(), Path(scratch)
        for name, figure in measure(*folders, repeats):
            print(name, figure, flush=True)
            figures[name] = figure
            record(RESULTS / "host.json", {"repeats": repeats, **figures})


if __name__ == "__main__":
    typer.run(main)
