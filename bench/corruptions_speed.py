"""How fast the 95 conditions are generated, JPEG step included.

    python -m bench.corruptions_speed PHOTOS --oracle FILE   # one CPU core, against the peers
    python -m bench.corruptions_speed PHOTOS --device cuda   # ensdiv alone

docs/corruptions.md says how to set up the peers.
"""

import argparse
import io
import json
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np
import torch
from PIL import Image

from bench.corruptions_oracle import CONDITIONS, Oracle, environment, load_photos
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

    seconds = {}
    for name, severity in CONDITIONS:
        call = partial(generate, name, severity)
        call()
        seconds[f"{name}:{severity}"] = median(_seconds(call) for _ in range(repeats))
    return {
        "device": torch.cuda.get_device_name(images.device) if images.is_cuda else device,
        "batch": len(images),
        "images_per_second": len(images) / mean(seconds.values()),
        "by_condition": {condition: len(images) / s for condition, s in seconds.items()},
    }


def against_peers(photos: np.ndarray, oracle: Oracle, repeats: int) -> dict[str, Any]:
    """Milliseconds an image on one thread. The three take turns, so they share any disturbance."""
    import cv2
    import imagecorruptions

    torch.set_num_threads(1)
    cv2.setNumThreads(1)

    def imaug(pixels: np.ndarray, name: str, severity: int) -> np.ndarray:
        file = io.BytesIO()
        corrupted = imagecorruptions.corrupt(pixels, severity, name)
        Image.fromarray(corrupted).save(file, "JPEG", quality=85)
        return np.asarray(Image.open(file))

    generators: dict[str, Callable[..., object]] = {
        "ensdiv": lambda batch, *c: corrupt(torch.from_numpy(batch), *c, range(len(batch))),
        "original": lambda batch, *c: [oracle(pixels, *c) for pixels in batch],
        "imagecorruptions-imaug": lambda batch, *c: [imaug(pixels, *c) for pixels in batch],
    }
    best: dict[tuple[str, str, int], float] = {}
    for condition in CONDITIONS:
        for generate in generators.values():
            generate(photos[:1], *condition)  # Builds our tables, and compiles imaug's Numba code.
        turns = [
            [_seconds(partial(generate, photos, *condition)) for generate in generators.values()]
            for _ in range(repeats)
        ]
        for who, seconds in zip(generators, np.min(turns, axis=0), strict=True):
            best[(who, *condition)] = 1000 * seconds / len(photos)

    table = {
        name: {who: mean(best[who, name, s] for s in SEVERITIES) for who in generators}
        for name in CORRUPTIONS
    }
    overall = {who: mean(row[who] for row in table.values()) for who in generators}
    return {
        "environment": environment() | {"imaug": version("imagecorruptions-imaug")},
        "photos": len(photos),
        "repeats": repeats,
        "speedup_over": {who: round(ms / overall["ensdiv"], 1) for who, ms in overall.items()},
        "ms_per_image": {
            name: {who: round(ms, 2) for who, ms in row.items()}
            for name, row in {"mean": overall, **table}.items()
        },
    }


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", type=Path)
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--oracle", type=Path)
    mode.add_argument("--device")
    parser.add_argument("--count", type=int, help="photos: 4 against the peers, 256 on a device")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    photos = load_photos(args.photos, args.count or (4 if args.oracle else 256)).pixels
    if args.oracle:
        result = against_peers(photos, Oracle(args.oracle), args.repeats)
    else:
        result = device_rates(args.device, torch.from_numpy(photos), args.repeats)
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
