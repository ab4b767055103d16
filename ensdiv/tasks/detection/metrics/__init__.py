"""A detector's metrics, and their limits."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ensdiv.conditions import CLEAN, Condition
from ensdiv.metrics.averages import MEAN_ALL
from ensdiv.metrics.figures import Figures, Roster
from ensdiv.metrics.rule import RECALL, Rule, clean_and_corrupted, diversity_rule
from ensdiv.metrics.units import lost_and_gained
from ensdiv.options.limits import Limits
from ensdiv.records import Images
from ensdiv.records.boxes import BOX, MOST_BOXES, Detections, flat
from ensdiv.tasks import parts
from ensdiv.tasks.detection.metrics import objects
from ensdiv.tasks.detection.metrics.measure import Findings, measure_findings
from ensdiv.tasks.detection.metrics.table import TABLE

COCO_C = {"ap": "mpc", "retention_ap": "rpc"}
"""What COCO-C calls their means over the 15 main corruptions."""


class Metrics(parts.Metrics):
    table = TABLE
    foreign_limits = (
        "flip_percent",
        "calibration_points",
        "same_wrong_points",
        "diversity_percent",
    )
    accuracy, hit_rate, kappa = "ap", RECALL, "kappa"

    def thresholds(self, scores: Detections, images: Images, among: np.ndarray) -> list[float]:
        count = len(images.units(among)[0])
        return [objects.break_even(flat(cells, BOX)[0], count) for cells in scores.boxes]

    def answers(
        self,
        roster: Roster,
        scores: Detections,
        images: Images,
        among: np.ndarray,
        threshold: Callable[[str], float],
    ) -> Findings:
        members, ensembles = np.split(scores.boxes, [len(roster.members)])
        as_shipped = ([cell[:MOST_BOXES] for cell in cells] for cells in ensembles)
        boxes = [flat(cells, BOX) for cells in (*members, *as_shipped)]
        return Findings(
            boxes, images.targets[among], np.array([*map(threshold, roster.subjects)], "f4")
        )

    def measure(
        self, roster: Roster, answers: Findings, clean: Findings | None, judged_only: bool
    ) -> Figures:
        return measure_findings(roster, answers, None if judged_only else clean)

    def drift(self, own: tuple[Roster, Findings], reference: tuple[Roster, Findings]) -> Figures:
        ours, theirs = (dict(zip(r.subjects, f.found, strict=True)) for r, f in (own, reference))
        figures = Figures()
        for subject in filter(theirs.__contains__, ours):
            changes = lost_and_gained(ours[subject], theirs[subject], own[1].truth)
            figures[subject, "objects_lost"], figures[subject, "objects_gained"] = changes
        return figures

    def main_figures(self, condition: Condition, figures: Figures) -> Figures:
        return {(s, COCO_C[m]): e for (s, m), e in figures.items() if m in COCO_C}

    def hits(self, answers: Findings) -> np.ndarray:
        return answers.found

    def predicted(self, answers: Findings) -> list[np.ndarray]:
        return [
            objects.taken_for(*own, answers.truth, threshold)
            for own, threshold in zip(answers.boxes, answers.thresholds, strict=True)
        ]

    def sureness(self, answers: Findings) -> np.ndarray:
        return answers.scores

    def instead(self, answers: Findings, subject: int, units: np.ndarray) -> tuple[Any, ...]:
        missed = answers.truth.counted[0][units]
        names = [answers.truth.names[label] for label in missed["label"]]
        return tuple(zip(names, map(tuple, missed["box"].tolist()), strict=True))

    def rules(
        self, limits: Limits, conditions: Sequence[Condition], is_ensemble: bool
    ) -> Iterator[Rule]:
        yield from super().rules(limits, conditions, is_ensemble)
        for place in clean_and_corrupted(conditions):
            yield Rule.of(TABLE[RECALL], place, limits.recall_points / 100)
        # Under harsh corruption there may be no false alarm to rise from, so not on that mean.
        rise = limits.false_alarm_percent / 100
        for place in clean_and_corrupted(conditions, MEAN_ALL):
            yield Rule.of(TABLE["false_alarms"], place, rise, relative=True)
        if conditions and is_ensemble:
            rates = TABLE["joint_miss"], TABLE["diversity01"]
            yield Rule.of(rates[0], MEAN_ALL, limits.joint_error_points / 100)
            yield diversity_rule(TABLE["kappa"], limits.kappa_shift, *rates)

    def empty_slice_rules(
        self, limits: Limits, part: str, reference: Callable[[str, str], float]
    ) -> Iterator[Rule]:
        """It may have no false alarm to rise from, so the rate on all clean images counts too."""
        rate = max(reference(place, "false_alarms") for place in (part, str(CLEAN)))
        rise = max(round(rate * limits.false_alarm_percent / 100, 3), 0.001)
        yield Rule.of(TABLE["false_alarms"], part, rise)
