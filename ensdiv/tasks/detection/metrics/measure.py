"""Every figure of detectors in one variant and one condition, from their matched boxes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ensdiv.metrics import units
from ensdiv.metrics.estimate import Estimate
from ensdiv.metrics.figures import Figures, Roster
from ensdiv.records.boxes import Truth
from ensdiv.tasks.detection.metrics import objects
from ensdiv.tasks.detection.metrics.average_precision import average_precision


@dataclass(frozen=True)
class Findings:
    boxes: list[tuple[np.ndarray, np.ndarray]]
    """Each subject's `BOX` rows, and the image of each."""
    truth: Truth
    thresholds: np.ndarray
    """float32[subject]: the score from which a box counts, in all but AP."""

    @cached_property
    def scores(self) -> np.ndarray:
        """float[subject, object]: the score of the box that matched each object, or -1."""
        return np.stack([objects.finding_scores(*own, self.truth) for own in self.boxes])

    @cached_property
    def found(self) -> np.ndarray:
        return self.scores >= self.thresholds[:, None]

    @cached_property
    def aps(self) -> list[tuple[Estimate, Estimate]]:
        return [average_precision(*own, self.truth) for own in self.boxes]


def measure_findings(roster: Roster, findings: Findings, clean: Findings | None) -> Figures:
    truth, images, figures, alarms = findings.truth, len(findings.truth), Figures(), []
    for row, subject in enumerate(roster.subjects):
        (ap, ap50), threshold = findings.aps[row], findings.thresholds[row]
        alarms.append(objects.false_alarms(*findings.boxes[row], threshold))
        own = {"ap": ap, "ap50": ap50, **dict(units.recalls(findings.found[row], truth))}
        own["false_alarms"] = units.per_image(alarms[row].image, images)
        own["score_threshold"] = Estimate(float(threshold), np.zeros(images, "f4"), 0)
        if clean:
            own["retention_ap"] = ap / clean.aps[row][0]
        if members := roster.groups.get(subject):
            own |= units.overlap_of_misses(findings.found[members], truth)
            own["shared_false_alarms"] = objects.shared_alarms([alarms[m] for m in members], images)
        figures |= {(subject, metric): estimate for metric, estimate in own.items()}
    return figures
