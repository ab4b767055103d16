"""The verdict's error rates on tracks of frames, and the guards' on ImageNet's many classes.

    python -m bench.verdict.groups   # writes bench/results/verdict_groups.json

A track is one photo of `simulation`'s population, repeated. Its frames then all agree, which is
the hardest case for an interval. A track's length is a part of the population, and the truth is the
mean over frames. The limits are set at that truth.
"""

from collections.abc import Callable

import numpy as np

from bench.record import RESULTS, record
from bench.verdict.simulation import (
    JUDGED,
    ROSTER,
    Population,
    blind_spots,
    rounding,
    verdict_rates,
)
from ensdiv.conditions import ALL_CONDITIONS
from ensdiv.metrics.averages import MEAN_ALL, MEAN_CORRUPTED, Averages
from ensdiv.metrics.estimate import Z95
from ensdiv.metrics.groups import Groups
from ensdiv.metrics.recall import Classes
from ensdiv.metrics.table import Table, rows
from ensdiv.records import Scores
from ensdiv.tasks.classification.metrics.measure import measure_judged
from ensdiv.tasks.classification.metrics.table import TABLE
from ensdiv.verdict import Case
from ensdiv.verdict.classes import ByClass
from ensdiv.verdict.guards import Guards

Lengths = Callable[[np.ndarray, np.random.Generator], np.ndarray]
"""Each photo's number of frames, from whether the variant lost it."""

LENGTHS: dict[str, Lengths] = {
    "1 frame": lambda lost, rng: np.ones(len(lost), int),
    "30 frames": lambda lost, rng: np.full(len(lost), 30),
    "1 to 100, evenly": lambda lost, rng: rng.integers(1, 101, len(lost)),
    "1, and one in 20 has 100": lambda lost, rng: np.where(rng.random(len(lost)) < 0.05, 100, 1),
    "1 to 100, and lost ones twice as long": lambda lost, rng: (
        rng.integers(1, 51, len(lost)) * (1 + lost)
    ),
}
TRIALS = {10: 1000, 50: 1000, 500: 500}
"""By the number of groups."""


def tabulate(population: Population, tracks: np.ndarray, lengths: np.ndarray) -> Table:
    frames = tracks.repeat(lengths[tracks])
    groups = Groups(np.arange(len(tracks)).repeat(lengths[tracks]))
    table, averages = {}, (Averages(), Averages())
    for block, condition in enumerate(population.conditions):
        columns = block * population.photos + frames
        sides = []
        for side, total in zip((population.variant, population.reference), averages, strict=True):
            figures = measure_judged(
                ROSTER, Scores(*(x.take(columns, 1) for x in vars(side).values()))
            )
            sides.append({k: e for k, e in figures.items() if k[0] == "a+b" and k[1] in JUDGED})
            total.add(condition, sides[-1])
        top1 = {("a+b", "top1"): sides[0]["a+b", "top1"]}
        table |= rows("variant", str(condition), top1, sides[1], Z95, groups, TABLE)
    ours, theirs = (total.means() for total in averages)
    for mean in (MEAN_ALL, MEAN_CORRUPTED):
        table |= rows("variant", mean, ours[mean], theirs[mean], Z95, groups, TABLE)
    return table


def error_rates(population: Population, shape: Lengths, groups: int, trials: int) -> dict:
    rng, photos = np.random.default_rng(groups), population.photos
    lost = (population.reference.rank[2] == 0) & (population.variant.rank[2] > 0)
    lengths = shape(lost.reshape(-1, photos).any(0), np.random.default_rng(0))
    truth = tabulate(population, np.arange(photos), lengths)
    drawn = (rng.integers(photos, size=groups) for _ in range(trials))
    return verdict_rates(population, truth, (tabulate(population, d, lengths) for d in drawn))


def guard_rate(trials: int, gained: float, classes: int = 1000, images: int = 50) -> float:
    """The share of trials with a failed guard, where every class truly loses just its 10 points.

    `gained` is the share of images that become right, so that 10 points more become wrong.
    """
    rng, labels = np.random.default_rng(0), np.arange(classes).repeat(images)
    sample, fails = Classes(labels, Groups(np.arange(len(labels)))), 0
    case = Case("int8", "fp32", ("m",), ALL_CONDITIONS)
    for _ in range(trials):
        draws = rng.random((len(ALL_CONDITIONS), len(labels)), "f4")
        right, was_right = draws < 0.6, (draws >= gained) & (draws < 0.7 + gained)
        pairs = (*zip(right, was_right, strict=True), (right.mean(0), was_right.mean(0)))
        recalls = {
            ("int8", "m", scope): sample.recalls(*pair)
            for scope, pair in zip(case.scopes, pairs, strict=True)
        }
        fails += any(
            c.verdict == "fail" for c in Guards({}, ByClass(recalls), [case], 10, 1).raised(case)
        )
    return fails / trials


def main() -> None:
    results: dict[str, dict] = {}
    for damage in (rounding, blind_spots):
        population = Population.make(damage, corrupted=1, photos=20_000)
        for name, shape in LENGTHS.items():
            results[f"{damage.__name__}, {name}"] = {
                f"{groups} groups": error_rates(population, shape, groups, trials)
                for groups, trials in TRIALS.items()
            }
    results["guards, 1,000 classes in 96 conditions"] = {
        f"{gained:.0%} gained": {"trials": 25, "false_fail": guard_rate(25, gained)}
        for gained in (0, 0.1)
    }
    record(RESULTS / "verdict_groups.json", results)


if __name__ == "__main__":
    main()
