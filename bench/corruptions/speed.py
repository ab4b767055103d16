"""How fast the 95 conditions are generated, JPEG step included.

    python -m bench.corruptions.speed PHOTOS --peers         # one CPU core, against the peers
    python -m bench.corruptions.speed PHOTOS --release DIR   # against a checkout of a release
    python -m bench.corruptions.speed PHOTOS --device cuda   # ensdiv alone

docs/results/corruptions.md says how to set up the peers.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from bench.corruptions import original
from bench.corruptions.oracle import CONDITIONS, environment, load_photos
from bench.record import RESULTS, record
from bench.timing import in_turns, seconds
from ensdiv.conditions import CORRUPTIONS, SEVERITIES
from ensdiv.corruptions import corrupt


def device_rates(device: str, images: torch.Tensor, repeats: int = 3) -> dict[str, Any]:
    """Time `corrupt` on uint8 `images` [N, H, W, 3], once they are on `device`.

    `images_per_second` is over all 95 conditions, so it is one over the mean time.
    """
    images = images.to(device)
    keys = torch.arange(len(images), device=device)

    def generate(name: str, severity: int) -> None:
        corrupt(images, name, severity, keys)
        if images.is_cuda:
            torch.cuda.synchronize(images.device)

    times = {}
    for name, severity in CONDITIONS:
        call = partial(generate, name, severity)
        call()
        times[f"{name}:{severity}"] = median(seconds(call) for _ in range(repeats))
    return {
        "device": torch.cuda.get_device_name(images.device) if images.is_cuda else device,
        "batch": len(images),
        "images_per_second": len(images) / mean(times.values()),
        "by_condition": {condition: len(images) / s for condition, s in times.items()},
    }


def against_peers(photos: np.ndarray, repeats: int) -> dict[str, Any]:
    """Milliseconds an image on one thread. The three take turns, so they share any disturbance."""
    about = environment() | {"imaug": version("imagecorruptions-imaug")}
    import cv2
    import imagecorruptions

    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    cv2.setNumThreads(1)

    def imaug(pixels: np.ndarray, name: str, severity: int) -> np.ndarray:
        return original.through_jpeg(imagecorruptions.corrupt(pixels, severity, name))

    generators: dict[str, Callable[..., object]] = {
        "ensdiv": lambda batch, *c: corrupt(batch, *c, range(len(batch))),
        "original": lambda batch, *c: [original.corrupt(pixels, *c) for pixels in batch],
        "imagecorruptions-imaug": lambda batch, *c: [imaug(pixels, *c) for pixels in batch],
    }
    best: dict[tuple[str, str, int], float] = {}
    for condition in CONDITIONS:
        for generate in generators.values():
            generate(photos[:1], *condition)  # Builds our tables, and compiles imaug's Numba code.
        calls = [partial(generate, photos, *condition) for generate in generators.values()]
        turns = in_turns(repeats, [partial(seconds, call) for call in calls])
        for who, least in zip(generators, np.min(turns, axis=0), strict=True):
            best[(who, *condition)] = 1000 * least / len(photos)

    table = {
        name: {who: mean(best[who, name, s] for s in SEVERITIES) for who in generators}
        for name in CORRUPTIONS
    }
    overall = {who: mean(row[who] for row in table.values()) for who in generators}
    return {
        "environment": about,
        "photos": len(photos),
        "repeats": repeats,
        "speedup_over": {who: round(ms / overall["ensdiv"], 1) for who, ms in overall.items()},
        "ms_per_image": {
            name: {who: round(ms, 2) for who, ms in row.items()}
            for name, row in {"mean": overall, **table}.items()
        },
    }


_TIMER = """
import sys, time, numpy, torch
from ensdiv.corruptions import corrupt
images = torch.from_numpy(numpy.load(sys.argv[1]))
clock = getattr(time, sys.argv[2])
for line in sys.stdin:
    name, severity = line.split()
    start = clock()
    corrupt(images, name, int(severity), range(len(images)))
    print((clock() - start) / len(images), flush=True)
"""


def against_release(
    photos: np.ndarray, release: Path, repeats: int, cpu_time: bool = False
) -> dict[str, Any]:
    """Each has a process that is held to its cores. They take turns at every condition.

    `cpu_time` holds on a busy machine too, but cannot show what a second core gains.
    """
    cores, here = sorted(os.sched_getaffinity(0)), Path(__file__).parents[2]
    contenders = {"release": (release, 1), "one core": (here, 1)}
    contenders |= {} if cpu_time else {"two cores": (here, 2)}

    def turn(process: subprocess.Popen[str], name: str, severity: int) -> float:
        print(name, severity, file=process.stdin, flush=True)
        return 1000 * float(process.stdout.readline())

    with TemporaryDirectory() as scratch:
        np.save(file := Path(scratch, "photos.npy"), photos)
        processes = [
            subprocess.Popen(
                [
                    sys.executable,
                    "-c",
                    _TIMER,
                    file,
                    "process_time" if cpu_time else "perf_counter",
                ],
                cwd=folder,
                env=os.environ | {"OMP_NUM_THREADS": str(count), "PYTHONPATH": ""},
                preexec_fn=partial(os.sched_setaffinity, 0, cores[:count]),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            for folder, count in contenders.values()
        ]
        turns = [
            in_turns(repeats + 1, [partial(turn, p, *c) for p in processes]) for c in CONDITIONS
        ]
        for process in processes:
            process.communicate()
    ms = np.median(np.array(turns)[:, 1:], axis=1)  # The first turn builds the tables.
    then, one, *two = overall = ms.mean(axis=0)
    by_corruption = ms.reshape(len(CORRUPTIONS), len(SEVERITIES), -1).mean(1)
    rows = {"mean": overall} | dict(zip(CORRUPTIONS, by_corruption, strict=True))
    return {
        "photos": len(photos),
        "repeats": repeats,
        "speedup_on_one_core": round(then / one, 2),
        "two_cores_over_one": round(one / two[0], 2) if two else None,
        "ms_per_image": {
            name: dict(zip(contenders, row.round(3).tolist(), strict=True))
            for name, row in rows.items()
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", type=Path)
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--peers", action="store_true")
    mode.add_argument("--release", type=Path)
    mode.add_argument("--device")
    parser.add_argument("--count", type=int, help="photos: 4, 64 and 256 in the three modes")
    parser.add_argument("--cpu-time", action="store_true", help="with --release: one core's")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--out", type=Path, help="default: the mode's file in bench/results")
    args = parser.parse_args()
    count = args.count or (4 if args.peers else 64 if args.release else 256)
    photos = load_photos(args.photos, count).pixels
    if args.peers:
        name, result = "speed", against_peers(photos, args.repeats)
    elif args.release:
        name = "cpu_time" if args.cpu_time else "release"
        result = against_release(photos, args.release, args.repeats, args.cpu_time)
    else:
        name, result = "device", device_rates(args.device, torch.from_numpy(photos), args.repeats)
    record(args.out or RESULTS / f"corruptions_{name}.json", result)


if __name__ == "__main__":
    main()
