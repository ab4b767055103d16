"""The default INT8 recipe on photos that it never saw, and in corruptions that it never saw.

    python -m bench.int8.held_out MEMBER PHOTOS CALIBRATION_PHOTOS

Each photo is shown in one of eight conditions, or in `--rounds` of them. PHOTOS has a folder for
each ImageNet class. A finished export in --work is reused, and is then not timed again.
"""

import sys
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
import typer
from timm.data import ImageNetInfo

from bench.record import RESULTS, record, recorded
from bench.timing import timed
from ensdiv.conditions import CLEAN, parse_conditions
from ensdiv.corruptions import corrupt
from ensdiv.data.decode import read_photo
from ensdiv.data.photos import find_photos, sample
from ensdiv.export.graphs import file_stem
from ensdiv.formats.manifest import Manifest
from ensdiv.formats.plan import Plan
from ensdiv.options.recipe import Recipe
from ensdiv.quantize.distance import kl
from ensdiv.runners import infer
from ensdiv.runners.onnxruntime import cpu_runner
from ensdiv.storage import read_json

FILE = RESULTS / "int8_held_out.json"
FAMILIAR = ("clean", "contrast:4", "fog:5", "gaussian_noise:5")
NEW = ("motion_blur:3", "frost:3", "pixelate:3", "elastic_transform:3")
"""The recipe sees none of these corruptions, at any severity."""

CONDITIONS = parse_conditions(FAMILIAR + NEW)
BATCH = 4


def compared(folder: Path, member: str, photos: Path, rounds: int) -> dict[str, object]:
    manifest, found = Manifest.open(folder), sample(find_photos(photos))
    graphs = {p: folder / manifest.graph(member, p).file for p in ("fp32", "int8")}
    runners = [cpu_runner(path, precision) for precision, path in graphs.items()]
    wnids = ImageNetInfo("imagenet-1k").label_names()
    kls: dict[str, list[float]] = {str(condition): [] for condition in CONDITIONS}
    gained, changed = np.zeros(len(found)), np.zeros(len(found))
    for turn, condition in enumerate(CONDITIONS):
        rows = [i for i in range(len(found)) if (i - turn) % len(CONDITIONS) < rounds]
        for batch in np.array_split(rows, len(rows) // BATCH):
            images = np.stack([read_photo(found[i].file, manifest.frame) for i in batch])
            if condition != CLEAN:
                keys = [found[i].key for i in batch]
                images = corrupt(images, condition.corruption, condition.severity, keys)
            p, q = (infer(runner, images, manifest.classes) for runner in runners)
            kls[str(condition)] += kl([torch.from_numpy(p)], [torch.from_numpy(q)]).tolist()
            labels = [wnids.index(found[i].class_name) for i in batch]
            gained[batch] += (q.argmax(1) == labels) * 1.0 - (p.argmax(1) == labels)
            changed[batch] += q.argmax(1) != p.argmax(1)
    points, means = 100 * gained / rounds, {name: fmean(values) for name, values in kls.items()}
    margin = 1.96 * points.std(ddof=1) / len(points) ** 0.5
    return {
        "photos": len(found),
        "rounds": rounds,
        "kl": means,
        "kl_familiar": fmean(means[name] for name in FAMILIAR),
        "kl_new": fmean(means[name] for name in NEW),
        "changed_answers": changed.mean() / rounds,
        "top1_change": [points.mean(), points.mean() - margin, points.mean() + margin],
    }


def main(
    member: str,
    photos: Path,
    calibration: Path,
    rounds: int = 1,
    max_kl: float = Recipe.max_kl,
    work: Path = Path("engines/int8"),
) -> None:
    folder, row = work / file_stem(member) / f"robust-{max_kl}", f"{member}, {max_kl}"
    plan_file = folder / f"{file_stem(member)}.int8.plan.json"
    figures, is_new = recorded(FILE, "members").get(row, {}), not plan_file.exists()
    command = [sys.executable, "-m", "ensdiv", "export", member, "--precision", "int8"]
    cost = timed([*command, "--calib", calibration, "--max-kl", str(max_kl), "--out", folder])
    if is_new:
        figures = {key: cost[key] for key in ("cpu_seconds", "peak_gigabytes")}
    plan = read_json(plan_file, Plan)
    figures |= {
        "int8_share": Manifest.open(folder).graph(member, "int8").mac_shares["int8"],
        "learned": bool(plan.learned),
        "plan_kl": fmean(plan.kl.values()),
        **compared(folder, member, photos, rounds),
    }
    print(figures)
    record(FILE, {"members": recorded(FILE, "members") | {row: figures}})


if __name__ == "__main__":
    typer.run(main)
