"""What `host.py` times. It runs this file in a release's checkout too, so it serves both.

python bench/sweep/workloads.py NAME ARGUMENT...
"""

import json
import sys
from contextlib import closing
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter, sleep
from timeit import repeat
from types import SimpleNamespace

import numpy as np

from ensdiv import records
from ensdiv.conditions import Condition
from ensdiv.device.cpu import cores
from ensdiv.sweep.loop import score

SHARD, GPU_BATCH = 1024, 64


def tiny_jpegs(folder: str) -> float:
    """Files/s through the feed, of files that cost next to nothing to decode."""
    from ensdiv.data.decode import AS_STORED, decode_cropped
    from ensdiv.data.feed import feed

    files = [str(file) for file in Path(folder).rglob("*.jpg")]
    how = {"fit_to": None, "decoding": AS_STORED, "decoder": decode_cropped}
    work = [SimpleNamespace(paths=files[i : i + SHARD], **how) for i in range(0, len(files), SHARD)]
    buffers = [np.ones((SHARD, 8, 8, 3), np.uint8) for _ in range(2)]
    start = perf_counter()
    with closing(feed(work * 4, buffers, cores())) as shards:
        for shard in shards:
            shard.wait_for(slice(0, len(shard.pixels)))
    return 4 * len(files) / (perf_counter() - start)


def scoring(members: str) -> float:
    """Microseconds an image, for 1,000 classes and every pair."""
    random, count = np.random.default_rng(0), int(members)
    logits = 3 * random.standard_normal((count, 128, 1000), "f4")
    labels, pairs = random.integers(1000, size=128), list(combinations(range(count), 2))
    return median(repeat(lambda: records.score(logits, labels, pairs), number=1, repeat=9)) / 128e-6


def stand_in(folder: str, images: str, members: str) -> float:
    """The share of the resident rate that is kept by members which sleep as a GPU would."""
    from bench.sweep import harness

    answers = 3 * np.random.default_rng(0).standard_normal((GPU_BATCH, harness.CLASSES), "f4")

    def member() -> object:
        def run(images: np.ndarray, logits: np.ndarray) -> None:
            logits[:] = answers[: len(images)]
            sleep(len(images) / 4000 / int(members))

        return run

    data = harness.Data(Path(folder, "photos"), Path(folder, "imagenet-c"), int(images))
    runners = {f"member{i}": member() for i in range(int(members))}
    resident = harness.resident_rate(data, runners, GPU_BATCH, conditions=1)
    return harness.sweep_rate(data, runners, GPU_BATCH) / resident


def detectors(export: str, folder: str) -> dict[str, float]:
    """For an image and a variant: what leaves the device, and the host's time for it."""
    from ensdiv.options.sweep import SweepOptions
    from ensdiv.sweep import loop, work
    from ensdiv.sweep.clock import Clock
    from ensdiv.sweep.inputs import choose_inputs
    from ensdiv.sweep.setup import Sweep, describe, prepare
    from ensdiv.sweep.worker import Worker

    labels = Path(folder, "instances.json")
    options = SweepOptions(labels=labels, conditions="clean", keep_logits=0, device="cpu")
    setup = prepare(Path(export), ["fp32"], options)
    inputs = choose_inputs(Path(folder, "eval"), setup.manifest, options)
    info = describe(setup, inputs, options, (tuple(setup.manifest.members),), ())
    with TemporaryDirectory() as out:
        sweep, read_back = Sweep(setup, inputs, records.Run(Path(out), info, inputs.images)), []
        loop.score = lambda sweep, result: result  # to get at what the stages hand over
        Worker(sweep).work(list(work.pending(sweep.run, inputs)), read_back.append, Clock())
        [result], images = read_back, len(inputs.images)
        scored = score(sweep, result)
        scoring = repeat(lambda: score(sweep, result), number=1, repeat=9)
        # Only the first clean unit is searched for mistakes, so this is stored as another.
        scored = replace(scored, step=replace(scored.step, condition=Condition("fog", 1)))
        storing = repeat(lambda: loop.store(sweep, scored), number=1, repeat=9)
    return {
        "kilobytes": sum(array.nbytes for array in result.logits.values()) / images / 1e3,
        "scoring_milliseconds": 1e3 * median(scoring) / images,
        "storing_milliseconds": 1e3 * median(storing) / images,
    }


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
