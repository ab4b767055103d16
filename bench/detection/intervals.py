"""How often the intervals on detectors' figures hold the truth, and how often they pass falsely.

    python -m bench.detection.intervals

Samples are drawn from a large made-up population, whose own changes are the truth. A pass is false
if the limit lies right at the truth, which is the worst case.
"""

from collections import Counter
from functools import cached_property

import numpy as np
import typer

from bench.detection.made_up import SUBJECTS, World, made_up
from bench.record import RESULTS, record
from ensdiv.metrics.estimate import Estimate, Interval, Paired
from ensdiv.metrics.figures import Roster
from ensdiv.metrics.groups import Groups
from ensdiv.metrics.recall import Classes
from ensdiv.records.boxes import BOX, flat
from ensdiv.tasks.detection.metrics.average_precision import average_precision
from ensdiv.tasks.detection.metrics.measure import Findings, measure_findings
from ensdiv.tasks.detection.metrics.objects import break_even

ROSTER = Roster(SUBJECTS[:2], (SUBJECTS[:2],))
JUDGED = ("ap", "recall", "false_alarms", "joint_miss", "kappa")
IMAGES = 50_000
RISES = ("false_alarms", "joint_miss")


class _Findings(Findings):
    """Only the ensemble's AP is looked at, and AP takes most of the time."""

    @cached_property
    def aps(self) -> list[tuple[Estimate, Estimate]]:
        return [average_precision(*self.boxes[-1], self.truth)] * len(self.boxes)


def changes(world: World, images: np.ndarray, groups: Groups) -> dict[str, Interval]:
    """The ensemble's, with thresholds that are fixed on these very images."""
    truth = world.truth[images]
    boxes = {v: [flat(own, BOX) for own in cells[:, images]] for v, cells in world.boxes.items()}
    objects, holder = truth.counted
    fixed = np.array([break_even(rows, len(objects)) for rows, _ in boxes["fp32"]], "f4")
    found = [_Findings(boxes[variant], truth, fixed) for variant in ("int8", "fp32")]
    figures = [measure_findings(ROSTER, findings, None) for findings in found]
    paired = {m: Paired.of(*(side["a+b", m] for side in figures), groups=groups) for m in JUDGED}
    recalls = Classes(objects["label"], groups.among(holder)).recalls(*(f.found[2] for f in found))
    return {
        **{metric: paired[metric].difference() for metric in JUDGED},
        "relative ap": paired["ap"].relative(),
        "false_alarms": paired["false_alarms"].relative(),
        "one class": recalls.paired(0, paired["ap"].z).difference(),
    }


def rates(
    world: World, groups: int, longest: int, trials: int, truth: dict[str, Interval] | None = None
) -> dict[str, dict[str, float]]:
    """A group is up to `longest` copies of one image, as the frames of a car that stands."""
    random, every = np.random.default_rng(0), np.arange(len(world.truth))
    truth, covered, passed = truth or changes(world, every, Groups(every)), Counter(), Counter()
    for _ in range(trials):
        codes = np.repeat(np.arange(groups), random.integers(1, longest + 1, groups))
        for name, found in changes(
            world, random.choice(every, groups)[codes], Groups(codes)
        ).items():
            true = truth[name].estimate
            covered[name] += bool(found.low <= true <= found.high)
            under, over = bool(found.high <= true), bool(found.low >= true)
            passed[name] += under if name in RISES else over or (under and name == "kappa")
    return {n: {"covered": covered[n] / trials, "false_pass": passed[n] / trials} for n in truth}


def main(trials: int = 200) -> None:
    results = {}
    for classes, loss, blind in (3, 0.1, 0), (3, 1.0, 0), (40, 0.3, 0), (40, 0, 0.1):
        world, every = made_up(IMAGES, classes, 6, loss, blind=blind), np.arange(IMAGES)
        truth = changes(world, every, Groups(every))
        harm = f"blind on {blind:.0%}" if blind else f"loss {loss}"
        for groups, longest in (66, 1), (200, 8), (2000, 1):
            name = f"{classes} classes, {harm}, {groups} groups of up to {longest}"
            results[name] = rates(world, groups, longest, trials, truth)
    record(RESULTS / "detector_intervals.json", {"trials": trials, "cases": results})


if __name__ == "__main__":
    typer.run(main)
