"""`ensdiv sweep`: describe the run, find what it lacks, and do that."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path

import numpy as np

from ensdiv.build import build, shortfall
from ensdiv.console import progress, say
from ensdiv.data.decode import PREPROCESSING
from ensdiv.data.feed import cores
from ensdiv.errors import UserError
from ensdiv.manifest import Manifest, ensembles_of, is_quantized, versions
from ensdiv.records import Member, Run, RunInfo
from ensdiv.runners import Backend, Runner, choose_backend
from ensdiv.runners.backend import torch_has_cuda
from ensdiv.storage import exclusive
from ensdiv.sweep.inputs import Inputs, calibration_overlap, choose_inputs
from ensdiv.sweep.jobs import jobs, pending
from ensdiv.sweep.on_cpu import on_cpu
from ensdiv.sweep.on_gpu import on_gpu
from ensdiv.sweep.work import Key, Work
from ensdiv.sweep.writer import write_all

SHARD_SIZE = 1024
CPU_BATCH, GPU_BATCH = 8, 64


def sweep(
    folder: str | Path,
    data: str | Path,
    out: str | Path,
    *,
    imagenet_c: str | Path | None = None,
    conditions: str | Iterable[str] | None = None,
    variants: str | Iterable[str] | None = None,
    ensembles: Iterable[Iterable[str]] | None = None,
    limit: int | None = None,
    seed: int = 0,
    keep_logits: int | None = 1000,
    backend: str = "auto",
    device: str = "auto",
    batch: int | None = None,
    workers: int | None = None,
    shard_size: int = SHARD_SIZE,
) -> Run:
    """Sweep an export `folder` over the labelled photos in `data`. Finished units are reused.

    `ensembles` defaults to every pair, and `keep_logits=None` keeps the logits of all images.
    """
    folder, out = Path(folder), Path(out)
    for name, value in (("batch", batch), ("workers", workers), ("shard-size", shard_size)):
        if value is not None and not 1 <= value <= SHARD_SIZE:
            raise UserError(f"--{name} is {value}, but it must be from 1 to {SHARD_SIZE:,}.")
    if keep_logits is not None and keep_logits < 0:
        raise UserError(f"--keep-logits is {keep_logits}. Give a number of images, or all.")
    manifest = Manifest.open(folder)
    names = manifest.choose(variants)
    groups = ensembles_of(manifest.members, ensembles)
    chosen = choose_backend(backend, device)
    inputs = choose_inputs(
        data, manifest.classes, manifest.class_names,
        imagenet_c=imagenet_c, conditions=conditions, limit=limit, seed=seed,
    )  # fmt: skip
    say(f"Back end: {chosen}. {chosen.reason}")
    if chosen.name == "tensorrt":
        manifest = build(folder, variants=names)
    batch = _choose_batch(manifest, names, chosen, batch)

    info = RunInfo(
        members={name: Member(m.family, m.weights) for name, m in manifest.members.items()},
        ensembles=groups,
        variants={
            v: {m: chosen.execution(manifest, m, manifest.variants[v][m]) for m in manifest.members}
            for v in names
        },
        conditions=inputs.conditions,
        corruptions=inputs.corruptions,
        preprocessing=PREPROCESSING,
        image_list=inputs.images.digest(),
        shard_size=shard_size,
        keep_logits=len(inputs.photos) if keep_logits is None else keep_logits,
        versions=versions(),
        classes=manifest.classes,
        data=str(Path(data).resolve()),
        imagenet_c=str(Path(imagenet_c).resolve()) if imagenet_c else None,
        notes=tuple(_notes(manifest, names, inputs, chosen)),
    )
    run = Run(out, info, inputs.images)
    say(inputs.describe())
    if simulated := [
        v for v, ran in info.variants.items() if any(e.simulated for e in ran.values())
    ]:
        say(f"Simulated, not run on TensorRT's kernels: {', '.join(simulated)}.")
    for note in info.notes:
        say(f"Warning: {note}")
    keys = {v: [(member, manifest.variants[v][member]) for member in info.members] for v in names}
    with exclusive(out):
        complete(
            run, inputs, keys, lambda key: chosen.open(folder, manifest, *key, batch),
            classes=manifest.classes, batch=batch, workers=workers or cores(), gpu=bool(chosen.gpu),
        )  # fmt: skip
    return run


def complete(
    run: Run,
    inputs: Inputs,
    variants: Mapping[str, list[Key]],
    open_runner: Callable[[Key], Runner],
    *,
    classes: int,
    batch: int,
    workers: int,
    gpu: bool,
) -> None:
    """Compute and store whatever `run` lacks."""
    with_torch = gpu and torch_has_cuda()
    if gpu and inputs.generates and not with_torch:
        raise UserError(
            "This PyTorch cannot generate corruptions on the GPU. Install a CUDA build."
        )
    tasks = pending(run, inputs)
    steps = [(run.shards[task.shard], step) for task in tasks for step in task.steps]
    needed = dict.fromkeys(key for _, step in steps for v in step.variants for key in variants[v])
    runners = {key: open_runner(key) for key in needed}
    for task in tasks:
        for step in task.steps:
            for variant in step.variants:
                run.discard_if_files_changed(variant, step.condition, task.shard, task.stamp)
    run.save()
    units = len(run.shards) * len(run.info.conditions) * len(variants)
    if done := units - sum(len(step.variants) for _, step in steps):
        say(f"{done:,} of {units:,} units in {run.folder} are up to date.")
    if not tasks:
        return

    total, start = sum(span.stop - span.start for span, _ in steps), time.perf_counter()
    keys = np.array([photo.key for photo in inputs.photos], np.int64)
    with progress(total) as advance:
        work = Work(run, runners, variants, keys, classes, batch, workers, advance)
        todo = jobs(run, inputs, tasks)
        with closing(on_gpu(work, todo, with_torch) if gpu else on_cpu(work, todo)) as results:
            write_all(work, results)
    seconds = time.perf_counter() - start
    say(
        f"Swept {total:,} images in {seconds:,.1f} s: {total / seconds:,.1f} images/s, through "
        f"{len(runners)} model{'s' * (len(runners) > 1)}. The records are in {run.folder}."
    )


def _choose_batch(
    manifest: Manifest, variants: list[str], backend: Backend, asked: int | None
) -> int:
    if backend.name != "tensorrt":
        return asked or (GPU_BATCH if backend.gpu else CPU_BATCH)
    engines = (manifest.graph(*key).engine for key in manifest.used(variants))
    most = min(engine.max_batch for engine in engines if engine)
    if asked and asked > most:
        raise UserError(
            f"--batch is {asked}, but the engines take at most {most}. Lower it, or run "
            f"`ensdiv build` with --max-batch {asked}."
        )
    return asked or most


def _notes(
    manifest: Manifest, variants: list[str], inputs: Inputs, backend: Backend
) -> Iterator[str]:
    for member, precision in manifest.used(variants):
        graph = manifest.graph(member, precision)
        yield from (f"In {graph.file}, {problem}" for problem in graph.problems)
        if backend.name == "tensorrt" and (warning := shortfall(graph, precision)):
            yield warning
    for member, precision in manifest.variants["fp32"].items():
        if precision != "fp32":
            yield (
                f"{member} exists only in {precision}, so every variant runs that, and its own "
                "loss is not measured. To measure it, give its float model and --quantized."
            )
    quantized = any(is_quantized(precision) for _, precision in manifest.used(variants))
    if quantized and (overlap := calibration_overlap(inputs.photos, manifest.calibration)):
        yield (
            f"{len(overlap):,} of the {len(inputs.photos):,} images, such as {overlap[0]}, were "
            "also calibration photos, which flatters the quantized variants. Calibrate on others."
        )
