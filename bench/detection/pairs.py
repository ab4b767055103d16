"""Real detectors in INT8, and what a CNN misses together with a CNN and with a transformer.

    python -m bench.detection.pairs FOLDER

FOLDER holds eval/, calibration/, instances.json and models/. Finished work in --work is reused.
"""

from dataclasses import astuple, replace
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import typer

from bench.record import RESULTS, record
from ensdiv.analysis.variant import scores_of
from ensdiv.build import build
from ensdiv.compare import Comparison, compare
from ensdiv.conditions import CLEAN, MAIN_CORRUPTIONS
from ensdiv.export import export
from ensdiv.formats.manifest import Source
from ensdiv.metrics.averages import MEAN_ALL, MEAN_CORRUPTED
from ensdiv.metrics.estimate import Paired, level
from ensdiv.sweep import sweep

NANODET = Path(__file__).parents[2] / "examples" / "nanodet.py"
DETR = Source("facebook/detr-resnet-50", input_size=416)
EACH_CORRUPTION = ("clean", *(f"{name}:3" for name in MAIN_CORRUPTIONS))
FEW = ("clean", "fog:3", "gaussian_noise:3", "motion_blur:3")
OF_PAIRS = ("ap", "joint_miss", "joint_miss_if_independent", "kappa", "shared_false_alarms")


def cnns(folder: Path) -> list[Source]:
    nanodet = Source(
        str(folder / "models" / "nanodet_m_416.onnx"),
        detector=f"{NANODET}:decode",
        mean=(0.406, 0.456, 0.485),
        std=(0.225, 0.224, 0.229),
        bgr=True,
        pad=0,
        nms_iou=0.6,
    )
    return [nanodet, Source(str(folder / "models" / "yolox_nano.onnx"), detector="yolox")]


def swept(folder: Path, engines: Path, conditions: tuple[str, ...], **how: Any) -> Comparison:
    labels = folder / "instances.json"
    run = sweep(
        engines, folder / "eval", engines / "run", labels=labels, conditions=conditions, **how
    )
    return compare(run.folder)


def rows(
    comparison: Comparison, places: tuple[str, ...], metrics: tuple[str, ...]
) -> dict[str, str]:
    """Each value, and its change from FP32 with the ends of that change's interval."""
    return {
        " ".join(key): " ".join(
            f"{x:.4g}" for x in (row.value, *(astuple(row.change) if row.change else ()))
        )
        for key, row in comparison.table.items()
        if key.condition in places and key.metric in metrics
    }


def levels(comparison: Comparison) -> dict[str, str]:
    """FP32's own figures on clean photos, and the mixed pair's less the CNNs', with intervals."""
    joined, variant = comparison.joined, comparison.joined.variants["fp32"]
    every, roster = np.ones(len(joined.images), bool), variant.roster
    scores = scores_of(list(variant.records(CLEAN)), every)
    fixed = dict(
        zip(
            roster.subjects,
            joined.task.metrics.thresholds(scores, joined.images, every),
            strict=True,
        )
    )
    metrics = joined.task.metrics
    found = metrics.answers(roster, scores, joined.images, every, fixed.__getitem__)
    figures = {
        k: e for k, e in metrics.measure(roster, found, None, False).items() if k[1] in OF_PAIRS
    }
    intervals = {" ".join(key): level(estimate) for key, estimate in figures.items()}
    for metric in OF_PAIRS:
        mixed, pure = (
            figures[f"{other}+yolox_nano", metric] for other in (DETR.model, "nanodet_m_416")
        )
        intervals[f"mixed less CNNs {metric}"] = Paired.of(mixed, pure).difference()
        seen = (replace(estimate, reach=0) for estimate in (mixed, pure))
        intervals[f"mixed less CNNs {metric}, no unseen images"] = Paired.of(*seen).difference()
    return {name: " ".join(f"{x:.4g}" for x in astuple(ends)) for name, ends in intervals.items()}


def main(folder: Path, work: Path = Path("engines/detectors")) -> None:
    calib, start = folder / "calibration", perf_counter()
    export(cnns(folder), work / "cnns", precision="int8,int8-plain", calib=calib, engines=False)
    print(f"The export took {perf_counter() - start:.0f} s.")
    manifest = build(work / "cnns", variants="int8", max_batch=1)
    results: dict[str, Any] = {
        "int8_share": {
            n: manifest.graph(n, "int8").engine.mac_shares["int8"] for n in manifest.members
        },
        "cnns": rows(
            swept(folder, work / "cnns", EACH_CORRUPTION), ("clean", MEAN_CORRUPTED), ("ap",)
        ),
    }
    record(RESULTS / "detectors.json", results)

    plans = sorted(work.glob("cnns/*.int8.plan.json"))
    export(
        [*cnns(folder), DETR],
        work / "all",
        precision="int8",
        calib=calib,
        plans=plans,
        engines=False,
    )
    three = swept(folder, work / "all", FEW)
    results |= {
        "clean_fp32": levels(three),
        "with_detr": rows(three, ("clean", MEAN_ALL), OF_PAIRS),
    }
    engine = build(work / "all", variants="int8", max_batch=1).graph(DETR.model, "int8").engine
    results["int8_share"][DETR.model] = engine.mac_shares["int8"]
    record(RESULTS / "detectors.json", results)


if __name__ == "__main__":
    typer.run(main)
