"""The sweep's speed on a CPU, beside its ceilings and the usual loop.

python -m bench.sweep.throughput PHOTOS
"""

from collections.abc import Callable
from functools import partial
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import typer

from bench.record import RESULTS, record
from bench.sweep import harness
from bench.sweep.harness import GPU_BATCH, Data
from bench.timing import side_by_side
from ensdiv.export import export
from ensdiv.formats.manifest import Manifest
from ensdiv.runners import Backend, choose_backend
from ensdiv.sweep.setup import CPU_BATCH
from ensdiv.tasks.classification.members.classifier import load

Ratios = dict[str, dict[str, float]]


def feed_ratios(data: Data, repeats: int) -> Ratios:
    """With runners that use no CPU, so that only the harness is measured."""
    idle = {"idle": harness.sleeper(inf)}
    pairs: dict[str, dict[str, Callable[[], float]]] = {
        "idle runner / DataLoader": {
            "sweep": partial(harness.sweep_rate, data, idle, GPU_BATCH),
            "loader": partial(harness.loader_rate, data, [None], GPU_BATCH),
        },
    }
    for rate in (2000, 4000):
        runners = {"sleeper": harness.sleeper(rate)}
        pairs[f"sleeping at {rate} images/s / resident"] = {
            "sweep": partial(harness.sweep_rate, data, runners, GPU_BATCH),
            "resident": partial(harness.resident_rate, data, runners, GPU_BATCH),
        }
    return _measure(pairs, repeats)


def member_ratios(
    data: Data,
    folder: Path,
    precision: str,
    backend: Backend,
    batch: int,
    repeats: int,
    generate: str,
) -> Ratios:
    manifest, gpu = Manifest.open(folder), backend.gpu
    device = "cuda" if gpu else "cpu"
    loaded = backend.load(folder, manifest, manifest.used(precision))
    runners = {key[0]: r for key, r in backend.runners(loaded, batch, manifest.classes).items()}
    nets: list[Any] = [load(member.source).net.to(device) for member in manifest.members.values()]
    sweep = partial(harness.sweep_rate, data, runners, batch, backend)
    resident = partial(harness.resident_rate, data, runners, batch, gpu)
    loop = partial(harness.loader_rate, data, nets, batch, device)
    pairs: dict[str, dict[str, Callable[[], float]]] = {
        "from files / resident": {"sweep": sweep, "resident": resident},
        "generated / resident": {"sweep": partial(sweep, generate), "resident": resident},
        "from files / timm-style loop": {"sweep": sweep, "loop": loop},
    }
    return _measure(pairs, repeats)


def _measure(pairs: dict[str, dict[str, Callable[[], float]]], repeats: int) -> Ratios:
    ratios = {}
    for name, rates in pairs.items():
        ratios[name] = side_by_side(repeats, **rates)
        print(name, {key: round(value, 3) for key, value in ratios[name].items()}, flush=True)
    return ratios


def main(
    photos: Path,
    feed_images: int = 8192,
    member_images: int = 64,
    repeats: int = 3,
    out: Path = RESULTS / "throughput.json",
    feed_only: bool = False,
) -> None:
    """The sizes are for each of four conditions. `feed_only` prints the stand-ins' ratios alone."""
    members = ["resnet18.a1_in1k", "resnet50.a1_in1k"]
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        feed = feed_ratios(harness.make_data(photos, folder / "many", feed_images), repeats)
        if feed_only:
            return
        export(members, folder / "export", precision="fp32", engines=False)
        data, backend = (
            harness.make_data(photos, folder / "few", member_images),
            choose_backend(device="cpu"),
        )
        generate = ",".join(harness.CONDITIONS)
        real = member_ratios(data, folder / "export", "fp32", backend, CPU_BATCH, repeats, generate)
    sizes = {
        "conditions": harness.CONDITIONS,
        "feed_images": feed_images,
        "member_images": member_images,
    }
    record(out, {**sizes, "repeats": repeats, "harness": feed, " + ".join(members): real})


if __name__ == "__main__":
    typer.run(main)
