"""A sweep of labelled photos from their files, beside its members' resident rate."""

from dataclasses import replace
from functools import partial
from math import ceil
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, process_time
from typing import Any

from ensdiv.data.photos import first_pixels
from ensdiv.formats.manifest import ensembles_of
from ensdiv.options.sweep import SHARD_SIZE, SweepOptions
from ensdiv.records import Run
from ensdiv.runners.resident import Resident
from ensdiv.sweep import work
from ensdiv.sweep.clock import Clock
from ensdiv.sweep.inputs import choose_inputs
from ensdiv.sweep.loop import store
from ensdiv.sweep.setup import Sweep, describe, prepare
from ensdiv.sweep.worker import Worker


def ratio_to_resident(folder: Path, labels: str, device: str, backend: str) -> dict[str, Any]:
    """From the first file that is checked to the last record on disk, with the members loaded.

    `folder` holds `export`, `photos` and the `labels`.
    """
    variant = "fp16" if device == "cuda" else "fp32"
    how = {"backend": backend, "device": device, "conditions": "clean", "keep_logits": 0}
    options = SweepOptions(labels=folder / labels, **how)
    setup = prepare(folder / "export", [variant], options)
    manifest = setup.manifest
    options = replace(options, shard_size=manifest.frame.at_most(SHARD_SIZE))
    inputs = choose_inputs(folder / "photos", manifest, options)
    images, clock, pairs = len(inputs.images), Clock(), ensembles_of(manifest.members)
    batch = min(setup.batch, images)
    with TemporaryDirectory() as out:
        run = Run(Path(out), describe(setup, inputs, options, pairs, ()), inputs.images)
        worker = Worker(sweep := Sweep(setup, inputs, run))
        # The warm-up stores nothing, as the timed sweep must find every shard still to do.
        worker.work([next(work.pending(run, inputs))], lambda result: None, Clock())
        start, busy = perf_counter(), process_time()
        with work.checked_meanwhile(sweep) as (items, _):
            worker.work(items, partial(store, sweep), clock)
        seconds, busy = perf_counter() - start, process_time() - busy
    loaded = setup.backend.load(setup.folder, manifest, manifest.used([variant]))
    by_model = setup.backend.runners(loaded, batch, manifest.widths)
    runners = {runner: manifest.widths[member] for (member, _), runner in by_model.items()}
    pixels, batches = first_pixels(folder / "photos", 8, manifest.frame), ceil(images / batch / 4)
    resident = Resident(pixels, batch, runners, device == "cuda")
    resident.seconds(runners, 1)
    start = process_time()
    ceiling = batches * batch / resident.seconds(runners, batches)
    members_busy = (process_time() - start) / batches / batch
    return {
        "images": images,
        "batch": batch,
        "from files": images / seconds,
        "resident": ceiling,
        "from files / resident": images / seconds / ceiling,
        "CPU seconds an image": {"from files": busy / images, "resident": members_busy},
        "clock": clock.describe(seconds),
    }
