"""The width of the interval on a change in AP, beside that of a paired bootstrap over the photos.

    python -m bench.detection.bootstrap RUN   # writes bench/results/detector_bootstrap.json

RUN is a finished sweep of detectors with FP32 among its variants.
"""

from dataclasses import astuple
from pathlib import Path

import numpy as np
import typer

from bench.record import RESULTS, record
from ensdiv.analysis.variant import scores_of
from ensdiv.compare import compare
from ensdiv.conditions import CLEAN
from ensdiv.records.boxes import BOX, flat
from ensdiv.tasks.detection.metrics.average_precision import average_precision


def main(run: Path, resamples: int = 100) -> None:
    comparison = compare(run)
    joined, results = comparison.joined, {}
    every, truth = np.ones(len(joined.images), bool), joined.images.targets
    draws = np.random.default_rng(0).integers(len(every), size=(resamples, len(every)))
    aps = {}
    for name, variant in joined.variants.items():
        boxes = scores_of(list(variant.records(CLEAN)), every).boxes
        for subject, cells in zip(variant.roster.subjects, boxes, strict=True):
            aps[name, subject] = [
                average_precision(*flat(cells[drawn], BOX), truth[drawn])[0].value
                for drawn in draws
            ]
    for (name, subject), own in aps.items():
        change = comparison.row(name, subject, str(CLEAN), "ap").change
        if change:
            low, high = np.quantile(np.subtract(own, aps["fp32", subject]), (0.025, 0.975))
            results[f"{subject} in {name}"] = {
                "change and interval": astuple(change),
                "bootstrap": (low, high),
                "times as wide": (change.high - change.low) / (high - low),
            }
    figures = {"photos": len(every), "resamples": resamples, "clean AP": results}
    record(RESULTS / "detector_bootstrap.json", figures)


if __name__ == "__main__":
    typer.run(main)
