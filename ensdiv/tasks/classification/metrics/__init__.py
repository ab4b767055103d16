"""A classifier's metrics, and their limits."""

from collections.abc import Iterator, Sequence

import numpy as np

from ensdiv.conditions import Condition
from ensdiv.metrics.averages import MEAN_ALL
from ensdiv.metrics.drift import flip_rate
from ensdiv.metrics.figures import Figures, Roster
from ensdiv.metrics.rule import Rule, clean_and_corrupted, diversity_rule
from ensdiv.options.limits import OF_DETECTORS, Limits
from ensdiv.records import Images, Scores
from ensdiv.tasks import parts
from ensdiv.tasks.classification.metrics import mce
from ensdiv.tasks.classification.metrics.measure import measure as measure_all
from ensdiv.tasks.classification.metrics.measure import measure_calibration, measure_judged
from ensdiv.tasks.classification.metrics.table import TABLE


class Metrics(parts.Metrics):
    table = TABLE
    foreign_limits = OF_DETECTORS
    accuracy = hit_rate = "top1"
    kappa = "kappa_top1"
    main_figures = staticmethod(mce.corruption_errors)

    def measure(
        self, roster: Roster, answers: Scores, clean: Scores | None, judged_only: bool
    ) -> Figures:
        if judged_only:
            return measure_judged(roster, answers) | measure_calibration(roster, answers)
        return measure_all(roster, answers, clean.rank if clean else None)

    def drift(self, own: tuple[Roster, Scores], reference: tuple[Roster, Scores]) -> Figures:
        ours, theirs = (dict(zip(r.subjects, s.top, strict=True)) for r, s in (own, reference))
        return {(s, "flip_rate"): flip_rate(ours[s], theirs[s]) for s in ours if s in theirs}

    def has_main_mean(self, images: Images, model_labelled: bool) -> bool:
        return not model_labelled and mce.has_mce(images)

    def hits(self, answers: Scores) -> np.ndarray:
        return answers.rank == 0

    def predicted(self, answers: Scores) -> list[np.ndarray]:
        return list(answers.top)

    def sureness(self, answers: Scores) -> np.ndarray:
        return answers.p_top

    def instead(self, answers: Scores, subject: int, units: np.ndarray) -> int:
        return int(answers.top[subject, units[0]])

    def rules(
        self, limits: Limits, conditions: Sequence[Condition], is_ensemble: bool
    ) -> Iterator[Rule]:
        yield from super().rules(limits, conditions, is_ensemble)
        for place in clean_and_corrupted(conditions):
            if limits.flip_percent:
                yield Rule.of(TABLE["flip_rate"], place, limits.flip_percent / 100)
            if limits.calibration_points:
                yield Rule.of(TABLE["ece"], place, limits.calibration_points / 100)
                yield Rule.of(TABLE["confidence"], place, limits.calibration_points / 100)
        if is_ensemble and limits.same_wrong_points:
            for condition in conditions:
                yield Rule.of(TABLE["same_wrong"], str(condition), limits.same_wrong_points / 100)
        if conditions and is_ensemble:
            rates = TABLE["joint_error_top1"], TABLE["diversity01_top1"]
            yield Rule.of(rates[0], MEAN_ALL, limits.joint_error_points / 100)
            yield diversity_rule(TABLE["kappa_top1"], limits.kappa_shift, *rates)
            for name in ("diversity01_top1", "diversity_ce"):
                yield diversity_rule(TABLE[name], limits.diversity_percent / 100, *rates)
