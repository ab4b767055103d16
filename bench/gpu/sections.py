"""What `gpu_check.py` measures. Sections share nothing but the files in `scratch`."""

import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from math import inf
from pathlib import Path
from typing import Any

import torch

from bench.gpu import ceilings
from bench.gpu.detector import detector_ratio, prepare_detector  # noqa: F401 (sections)
from bench.gpu.segmenter import prepare_segmenters, segmenters_ratio  # noqa: F401 (sections)
from bench.sweep import harness
from bench.sweep.feed import feed_ratio
from bench.sweep.harness import GPU_BATCH
from bench.synthetic import TINY, random_member, write_photos
from ensdiv.bench import Settings, bench
from ensdiv.build import build
from ensdiv.conditions import ALL_CONDITIONS, CLEAN
from ensdiv.data.photos import first_pixels
from ensdiv.device import cuda
from ensdiv.export import export
from ensdiv.formats.manifest import Manifest
from ensdiv.runners import Backend, Runner, choose_backend
from ensdiv.runners.backend import BACKENDS, why_unusable
from ensdiv.sweep.setup import CPU_BATCH
from ensdiv.tasks.classification.members.classifier import load

Result = dict[str, Any]

LARGE_BATCH = 256
"""For the corruptions, and for one small member, which 64 images would not keep busy."""


def usable_backends(device: str) -> Result:
    gpu = choose_backend("torch", device).gpu
    problems = {name: why_unusable(name, gpu) for name in BACKENDS}
    return {
        "usable": [name for name, problem in problems.items() if not problem],
        "unusable": {name: problem for name, problem in problems.items() if problem},
    }


def make_images(scratch: Path, sizes: Sequence[int]) -> Result:
    photos = write_photos(scratch / "photos", min(max(sizes), LARGE_BATCH))
    for size in sizes:
        harness.make_data(photos, scratch / f"data-{size}", size)
    return {}


def export_member(scratch: Path, name: str) -> Result:
    """Tracing takes one core, so each member is exported by a process of its own."""
    member = random_member(scratch / "weights", name, *TINY.get(name, (name, {})))
    export([member], scratch / "members" / name, precision="fp16", engines=False)
    return {}


def corruption_rates(scratch: Path, device: str) -> Result:
    from bench.corruptions.speed import device_rates

    batch, repeats = (LARGE_BATCH, 5) if device == "cuda" else (1, 1)
    return device_rates(device, torch.from_numpy(first_pixels(scratch / "photos", batch)), repeats)


def matrix_products(device: str) -> Result:
    return ceilings.matmul_peak(device, 8192 if device == "cuda" else 256)


def all_conditions(
    scratch: Path, device: str, members: Sequence[str], images: int, name: str
) -> Result:
    backend, data = choose_backend(name, device), _data(scratch, images)
    runners, batch = _runners(_export(scratch, members), backend, min(LARGE_BATCH, images))
    conditions = [str(condition) for condition in ALL_CONDITIONS if condition != CLEAN]
    if backend.gpu:  # Kernels are compiled on first use, which a real sweep's length hides.
        few = replace(data, photos=scratch / "photos")
        harness.sweep_rate(few, runners, batch, backend, ",".join(conditions))
    generated = harness.sweep_rate(data, runners, batch, backend, ",".join(conditions))
    resident = harness.resident_rate(data, runners, batch, backend.gpu, len(conditions))
    return {
        "images": images * len(conditions),
        "batch": batch,
        "generated": generated,
        "resident": resident,
        "generated / resident": generated / resident,
    }


def sweep_ratios(
    scratch: Path,
    device: str,
    members: Sequence[str],
    images: int,
    name: str,
    compiles: bool = False,
) -> Result:
    backend = replace(choose_backend(name, device), compiles=compiles)
    folder, data = _export(scratch, members), _data(scratch, images)
    runners, batch = _runners(folder, backend, GPU_BATCH if backend.gpu else CPU_BATCH)
    resident = harness.resident_rate(data, runners, batch, backend.gpu)
    read = harness.sweep_rate(data, runners, batch, backend)
    generated = harness.sweep_rate(data, runners, batch, backend, ",".join(harness.CONDITIONS))
    manifest = Manifest.open(folder)
    macs = sum(sum(manifest.graph(member, "fp32").macs.values()) for member in members)
    return {
        "images": images * len(harness.CONDITIONS),
        "batch": batch,
        "from files": read,
        "generated": generated,
        "resident": resident,
        "from files / resident": read / resident,
        "generated / resident": generated / resident,
        "gigamacs": macs / 1e9,
        "teraflop_per_second": 2 * macs * read / 1e12,
    }


def usual_loop(scratch: Path, device: str, members: Sequence[str], images: int) -> Result:
    cuda.release()  # A forked loader must find no CUDA object among its garbage.
    exported = Manifest.open(_export(scratch, members)).members.values()
    nets: list[Any] = [load(member.source).net.to(device) for member in exported]
    batch = GPU_BATCH if device == "cuda" else CPU_BATCH
    return {"images_per_second": harness.loader_rate(_data(scratch, images), nets, batch, device)}


def host_rates(scratch: Path, images: int) -> Result:
    """The most that these cores can feed, and can feed, score and store."""
    data = _data(scratch, images)
    return {
        "feed / bare decoding": feed_ratio(data.files()[:images], 3),
        "idle runner": harness.sweep_rate(data, {"idle": harness.sleeper(inf)}, GPU_BATCH),
    }


def latencies(scratch: Path, device: str, members: Sequence[str], name: str) -> Result:
    cuda.release()
    settings = Settings("0.5s", rate=500) if device == "cuda" else Settings("1ms", 1, (1,))
    settings = replace(settings, one_engine=False)  # Its builds would outlast this section's cap.
    folder, photos = _export(scratch, members), scratch / "photos"
    timed = bench(folder, photos, variants="fp16", settings=settings, backend=name, device=device)
    return {"timings": [asdict(timing) for timing in timed.timings], "warnings": timed.warnings}


def against_trtexec(scratch: Path, device: str, members: Sequence[str]) -> Result:
    gpu = cuda.find_gpu() if device == "cuda" else None
    return ceilings.against_trtexec(_export(scratch, members), scratch / "photos", gpu)


def _data(scratch: Path, images: int) -> harness.Data:
    folder = scratch / f"data-{images}"
    return harness.Data(folder / "photos", folder / "imagenet-c", images)


def _export(scratch: Path, members: Sequence[str]) -> Path:
    """One export of these members, of links to the files of their own."""
    folder = scratch / "exports" / "+".join(members)
    if not (folder / "manifest.json").exists():
        parts = {name: Manifest.open(scratch / "members" / name) for name in sorted(members)}
        folder.mkdir(parents=True, exist_ok=True)
        for name in members:
            for file in (scratch / "members" / name).glob(f"{name}.*"):
                os.link(file, folder / file.name)
        first = parts[members[0]]
        variants = {precision: dict.fromkeys(parts, precision) for precision in first.variants}
        exported = {name: part.members[name] for name, part in parts.items()}
        replace(first, members=exported, variants=variants).save(folder)
    return folder


def _runners(folder: Path, backend: Backend, batch: int) -> tuple[dict[str, Runner], int]:
    """In FP16 on a GPU, with the batch that they take."""
    cuda.release()
    variants = ["fp16" if backend.gpu else "fp32"]
    tensorrt = backend.name == "tensorrt"
    manifest = build(folder, variants=variants) if tensorrt else Manifest.open(folder)
    keys = manifest.used(variants)
    batch = min(batch, backend.largest_batch(manifest, keys, None))
    runners = backend.runners(backend.load(folder, manifest, keys), batch, manifest.classes)
    return {member: runner for (member, _), runner in runners.items()}, batch
