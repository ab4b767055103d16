"""How wide the intervals are, and how many images a harmless variant needs to pass.

    python -m bench.verdict.widths   # adds to bench/results/verdict_widths.json

To measure another release, put its `ensdiv` first on the path and give its name.
"""

from collections import defaultdict
from dataclasses import replace
from itertools import product
from statistics import median

import numpy as np
import typer

from bench.record import RESULTS, record, recorded
from bench.verdict.simulation import Population, good_int8, samples, unchanged, verdicts
from ensdiv.verdict import Limits

IMAGES, TRIALS = 600, 50
SHOWN = ("top1 mean_corrupted", "joint_error_top1 mean_all", "kappa_top1 mean_all")


def half_widths(population: Population) -> dict[str, float | None]:
    """The median over the samples in which a check is defined."""
    found = defaultdict(list)
    for table in samples(population, IMAGES, TRIALS):
        for key, row in table.items():
            if row.change.low < row.change.high:
                found[f"{key.metric} {key.condition}"].append(row.change.high - row.change.low)
    return {name: median(found[name]) / 2 if found[name] else None for name in SHOWN}


def images_needed(population: Population) -> int | None:
    """To pass the default limits, for a sample whose changes and spread are the population's."""
    truth = population.tabulate(np.arange(population.size))
    judged = {key: row for key, row in truth.items() if row.paired}

    def passes(images: int) -> bool:
        table = {k: replace(r, paired=replace(r.paired, images=images)) for k, r in judged.items()}
        return population.judge(table, Limits()).verdict == "pass"

    too_few, enough = 1, 1_000_000
    if not passes(enough):
        return None
    while enough > 1.01 * too_few + 1:
        middle = round((too_few * enough) ** 0.5)
        too_few, enough = (too_few, middle) if passes(middle) else (middle, enough)
    return enough


def main(release: str = "current") -> None:
    results = {}
    for damage, accuracy in product((unchanged, good_int8), (0.8, 0.95, 0.97, 0.995)):
        population = Population.make(damage, accuracy=accuracy)
        results[f"{damage.__name__}, {accuracy:.1%} accurate"] = {
            "images needed": images_needed(population),
            f"verdicts on {IMAGES} images": verdicts(population, IMAGES, TRIALS),
            f"half widths on {IMAGES} images": half_widths(population),
        }
    path = RESULTS / "verdict_widths.json"
    record(path, {"releases": recorded(path, "releases") | {release: results}})


if __name__ == "__main__":
    typer.run(main)
