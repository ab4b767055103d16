"""`compare` on large made-up records of detectors.

python -m bench.detection.speed
"""

import resource
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import typer

from bench.detection.made_up import SUBJECTS, made_up
from bench.record import RESULTS, record
from ensdiv.conditions import CLEAN, MAIN_CORRUPTIONS, Condition
from ensdiv.formats.manifest import DETECTION
from ensdiv.records import Corruptions, Execution, Images, Member, Run, RunInfo
from ensdiv.records.boxes import Detections


def compare(images: int = 5000) -> None:
    """A pair in two variants and 16 conditions, with about 100 boxes an image."""
    conditions = (CLEAN, *(Condition(name, 3) for name in MAIN_CORRUPTIONS))
    world = made_up(images, 80, 93)
    listed = Images([f"{i}" for i in range(images)], world.truth.checksums(), truth=world.truth)
    info = RunInfo(
        {name: Member("CNN", None) for name in SUBJECTS[:2]},
        (SUBJECTS[:2],),
        {
            v: dict.fromkeys(SUBJECTS[:2], Execution(v, "made up", "none", False, v))
            for v in world.boxes
        },
        conditions,
        Corruptions("imported"),
        "none",
        listed.digest(),
        shard_size=64,
        keep_logits=0,
        versions={},
        task=DETECTION,
    )
    with TemporaryDirectory() as out:
        (run := Run(Path(out), info, listed)).save()
        for condition in conditions:  # All alike, which takes `compare` no less time.
            for variant, boxes in world.boxes.items():
                for shard, span in enumerate(run.shards):
                    checksums = np.arange(1, images + 1)[span]
                    run.write(
                        variant, condition, shard, Detections(boxes[:, span]), checksums, None
                    )
        start = perf_counter()
        done = subprocess.run([sys.executable, "-m", "ensdiv", "compare", out], capture_output=True)
        seconds = perf_counter() - start
        assert Path(out, "verdict.json").exists(), done.stderr.decode()
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
    record(
        RESULTS / "detector_compare.json", {"images": images, "seconds": seconds, "gigabytes": peak}
    )


if __name__ == "__main__":
    typer.run(compare)
