"""The timer of `ensdiv bench`, against known delays and against MLPerf LoadGen.

python -m bench.latency.timer_agreement EXPORT MEMBER PHOTOS

Needs `pip install mlcommons-loadgen`. The two timers take short turns, as a machine drifts.
"""

import json
import time
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import typer

from bench.record import RESULTS, record
from bench.timing import in_turns, summary
from ensdiv.bench import timer
from ensdiv.bench.frames import Frames
from ensdiv.data.photos import first_pixels
from ensdiv.formats.manifest import Manifest
from ensdiv.records import Combiner
from ensdiv.runners import choose_backend

FRAMES = 100
Figures = dict[str, float]


def ours(call: Callable[[], object]) -> Figures:
    latency = timer.summary(timer.back_to_back(call, 0, FRAMES))
    return {"mean_ms": latency.mean_ms, "p50_ms": latency.p50_ms, "p90_ms": latency.p90_ms}


def theirs(call: Callable[[], object]) -> Figures:
    import mlperf_loadgen as loadgen

    def issue(samples: list[loadgen.QuerySample]) -> None:
        for sample in samples:
            call()
            loadgen.QuerySamplesComplete([loadgen.QuerySampleResponse(sample.id, 0, 0)])

    settings, log = loadgen.TestSettings(), loadgen.LogSettings()
    settings.scenario = loadgen.TestScenario.SingleStream
    settings.mode = loadgen.TestMode.PerformanceOnly
    settings.min_duration_ms = 0
    settings.min_query_count = settings.max_query_count = FRAMES
    system = loadgen.ConstructSUT(issue, lambda: None)
    library = loadgen.ConstructQSL(FRAMES, FRAMES, lambda samples: None, lambda samples: None)
    with TemporaryDirectory() as folder:
        log.log_output.outdir, log.enable_trace = folder, False
        loadgen.StartTestWithLogSettings(system, library, settings, log)
        lines = Path(folder, "mlperf_log_detail.txt").read_text().splitlines()
    loadgen.DestroyQSL(library)
    loadgen.DestroySUT(system)
    entries = [json.loads(line.removeprefix(":::MLLOG ")) for line in lines]
    values = {entry["key"]: entry["value"] for entry in entries}
    keys = {"mean_ms": "mean", "p50_ms": "50.00_percentile", "p90_ms": "90.00_percentile"}
    return {name: values[f"result_{key}_latency_ns"] / 1e6 for name, key in keys.items()}


def known_delays() -> dict[str, Figures]:
    """2 ms, and a stall of 20 ms in every 50th call."""
    calls = count()

    def call() -> None:
        end = time.perf_counter() + (0.002 if next(calls) % 50 else 0.02)
        while time.perf_counter() < end:
            pass

    latency = timer.summary(timer.back_to_back(call, 0, 1000))
    known = {"mean_ms": 2.36, "p50_ms": 2, "p90_ms": 2, "p99_ms": 20}
    return {name: {"known": ms, "measured": getattr(latency, name)} for name, ms in known.items()}


def main(export: Path, member: str, photos: Path, turns: int = 30) -> None:
    manifest = Manifest.open(export)
    runner = choose_backend(device="cpu").open(export, manifest, member, "fp32", 1)
    call = Frames({"timed": runner}, Combiner(), False, first_pixels(photos, 64), manifest.classes)
    ours(call)
    rounds = in_turns(turns, [partial(ours, call), partial(theirs, call)])
    agreement = {
        name: summary([(a[name], b[name]) for a, b in rounds], "ensdiv", "loadgen")
        for name in rounds[0][0]
    }
    figures = {"member": member, "turns": turns, "frames": FRAMES, "loadgen": agreement}
    record(RESULTS / "timer_agreement.json", {**figures, "known_delays": known_delays()})


if __name__ == "__main__":
    typer.run(main)
