"""Everything that needs a GPU, in one offline command: the `gpu` tests, then the speed ratios.

    python bench/gpu_check.py                # stops itself within 8 minutes
    python bench/gpu_check.py --device cpu   # the same steps at toy size

Weights are random and the JPEGs are made here. The JSON file is rewritten after every stage, so a
stage that fails or runs out of time loses nothing before it. The exit status is 1 if one failed.
"""

import json
import os
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from multiprocessing import get_context
from multiprocessing.pool import AsyncResult
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
sys.path[0] = str(ROOT)  # so that it runs from a bare checkout

import numpy as np
import torch
import typer

from bench import ceilings, harness
from bench.corruptions_speed import device_rates
from bench.feed import feed_ratio
from bench.record import RESULTS, record
from bench.synthetic import TINY, random_member, write_photos
from bench.throughput import feed_ratios, member_ratios
from ensdiv.bench import Settings, bench
from ensdiv.build import build
from ensdiv.data.decode import read_photo
from ensdiv.data.photos import find_photos
from ensdiv.errors import UserError
from ensdiv.export import export
from ensdiv.manifest import Manifest
from ensdiv.runners import Backend, choose_backend
from ensdiv.runners.backend import BACKENDS, why_unusable
from ensdiv.study import read_study
from ensdiv.sweep.setup import CPU_BATCH, GPU_BATCH

Members = dict[str, tuple[str, dict[str, Any]]]


def export_one(folder: Path, name: str, model: str, options: dict[str, Any]) -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # The tests have the GPU meanwhile.
    torch.set_num_threads(2)
    member = random_member(folder, name, model, options)
    export([member], folder / name, precision="fp16", engines=False)


def gather(folder: Path, jobs: dict[str, AsyncResult[None]]) -> dict[str, Any]:
    """Tracing takes one core, so members are exported side by side, and then put in one folder."""
    for job in jobs.values():
        job.get()
    parts = {name: Manifest.open(folder / name) for name in jobs}
    for file in folder.glob("*/*.fp*"):
        file.rename(folder / file.name)
    first = next(iter(parts.values()))
    variants = {precision: dict.fromkeys(parts, precision) for precision in first.variants}
    members = {name: part.members[name] for name, part in parts.items()}
    replace(first, members=members, variants=variants).save(folder)
    return {"members": list(members)}


def finish_tests(process: subprocess.Popen[bytes], log: Path) -> dict[str, Any]:
    try:
        status = process.wait()
    finally:
        process.kill()
    lines = log.read_text().splitlines()
    print("\n".join(lines[-60:]))
    return {"summary": lines[-1], "failed": status != 0}


def sweep_ratios(
    data: harness.Data, folder: Path, backend: Backend, peak: float | None
) -> dict[str, Any]:
    if backend.name == "tensorrt":
        build(folder, variants="fp16")
    precision, batch = ("fp16", GPU_BATCH) if backend.gpu else ("fp32", CPU_BATCH)
    ratios = member_ratios(data, folder, precision, backend, batch, 1, ",".join(harness.CONDITIONS))
    members = Manifest.open(folder).members.values()
    macs = sum(sum(member.graphs["fp32"].macs.values()) for member in members)
    teraflops = 2 * macs * ratios["from files / resident"]["sweep"] / 1e12
    achieved = {"teraflop_per_second": teraflops, "share_of_peak": peak and teraflops / peak}
    return {"images": data.images, "batch": batch, **achieved, **ratios}


def latencies(folder: Path, photos: Path, backend: Backend) -> dict[str, Any]:
    settings = Settings("1s", rate=500) if backend.gpu else Settings("1ms", 1, (1,))
    where = {"backend": backend.name, "device": "cuda" if backend.gpu else "cpu"}
    timed = asdict(bench(folder, photos, variants="fp16", settings=settings, **where))
    return {"timings": timed["timings"], "warnings": timed["warnings"]}


def corruption_rates(photos: Path, device: str, batch: int, repeats: int) -> dict[str, Any]:
    images = np.stack([read_photo(photo.path) for photo in find_photos(photos)[:batch]])
    return device_rates(device, torch.from_numpy(images), repeats)


def out_of_time(*_: object) -> None:
    raise TimeoutError("This stage ran out of time.")


def main(
    device: str = "cuda", out: Path | None = None, tests: bool = True, minutes: float = 7.5
) -> None:
    """Raise `minutes` where TensorRT or torch.compile has the paper's six to compile."""
    deadline = time.perf_counter() + 60 * minutes
    signal.signal(signal.SIGALRM, out_of_time)
    try:
        gpu = choose_backend("torch", device).gpu
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        raise typer.Exit(2) from None
    out = out or RESULTS / f"gpu_check-{(gpu.name if gpu else 'cpu').replace(' ', '-')}.json"
    results: dict[str, Any] = {}

    def stage(name: str, measure: Callable[[], dict[str, Any]], most: float = 90) -> None:
        print(f"== {name}", flush=True)
        start = time.perf_counter()
        try:
            signal.alarm(max(1, int(min(most, deadline - start))))
            results[name] = measure()
            torch.cuda.empty_cache()
        except Exception as error:
            traceback.print_exc()
            results[name] = {"failed": True, "error": repr(error)}
        finally:
            signal.alarm(0)
        results[name]["seconds"] = time.perf_counter() - start
        record(out, results)

    # Each group: its members, and the images a condition that keep it busy for some seconds.
    groups: dict[str, Members] = {"toy": {name: TINY[name] for name in ("resnet", "vit")}}
    sizes = {"feed": 32, "toy": 8}
    if gpu:
        paper = [source.model.partition(".")[0] for source in read_study("paper").members]
        groups = {
            "resnets": {name: (name, {}) for name in ("resnet18", "resnet50")},
            "paper": {name: (name, {}) for name in paper},
        }
        sizes = {"feed": 8192, "resnets": 8192, "paper": 1024}

    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with (folder / "tests.log").open("w") as log:
            command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "--tb=short"]
            pytest = subprocess.Popen(command, cwd=ROOT, stdout=log, stderr=log) if tests else None
        photos = write_photos(folder / "photos", 256 if gpu else 8)
        data = {n: harness.make_data(photos, folder / f"data-{n}", n) for n in set(sizes.values())}
        with get_context("spawn").Pool(8 if gpu else 2) as pool:
            jobs = {
                group: {
                    n: pool.apply_async(export_one, (folder / group, n, *m))
                    for n, m in members.items()
                }
                for group, members in groups.items()
            }
            for group in groups:
                stage(f"export: {group}", partial(gather, folder / group, jobs[group]), most=210)
        if pytest:
            stage("gpu tests", partial(finish_tests, pytest, folder / "tests.log"))
        stage(
            "corruptions", partial(corruption_rates, photos, device, *((256, 3) if gpu else (1, 1)))
        )
        stage("matrix products", partial(ceilings.matmul_peak, device, 8192 if gpu else 256))
        peak, small = results["matrix products"].get("teraflop_per_second"), next(iter(groups))

        def ratios(name: str, backend: Backend, group: str) -> None:
            measure = partial(sweep_ratios, data[sizes[group]], folder / group, backend, peak)
            stage(f"{name}: {group}", measure, most=60 * minutes)

        for name in BACKENDS:
            if problem := why_unusable(name, gpu):
                results[name] = {"not measured": problem}
                continue
            for group in groups:
                ratios(name, Backend(name, gpu), group)
            stage(
                f"{name}: latency", partial(latencies, folder / small, photos, Backend(name, gpu))
            )
        stage("harness", partial(feed_ratios, data[sizes["feed"]], 1))
        stage("feed / bare decoding", partial(feed_ratio, data[sizes["feed"]].files(), 3))
        stage("trtexec", partial(ceilings.against_trtexec, folder / small, photos, gpu))
        # Compiling takes about a minute a member, so it has whatever time is left.
        for group, members in groups.items():
            if gpu and deadline - time.perf_counter() > 60 * len(members):
                ratios("torch.compile", Backend("torch", gpu, compiles=True), group)
            else:
                results[f"torch.compile: {group}"] = {"not measured": "Needs a GPU and --minutes."}
        record(out, results)

    if failed := [name for name, result in results.items() if result.get("failed")]:
        print(f"Failed: {json.dumps(failed)}")
        raise typer.Exit(1)


if __name__ == "__main__":
    typer.run(main)
