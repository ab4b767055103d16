"""A segmenter's metrics, and their limits."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ensdiv.conditions import Condition
from ensdiv.metrics.averages import MEAN_ALL
from ensdiv.metrics.estimate import Estimate, maximum
from ensdiv.metrics.figures import Figures, Roster
from ensdiv.metrics.rule import RECALL, Rule, clean_and_corrupted, diversity_rule
from ensdiv.metrics.table import Key, Table
from ensdiv.metrics.units import lost_and_gained, overlap_of_misses, share
from ensdiv.options.limits import Limits
from ensdiv.records import Images
from ensdiv.records.masks import WHOLE, Counts, Masks
from ensdiv.tasks import parts
from ensdiv.tasks.segmentation.metrics.pixels import ious, overlap_of_errors, pixel_share
from ensdiv.tasks.segmentation.metrics.table import TABLE

MOVE_PIXELS = ("elastic_transform", "glass_blur", "motion_blur", "zoom_blur")


@dataclass(frozen=True)
class Segmented:
    counts: Counts
    masks: Masks

    @cached_property
    def shares(self) -> np.ndarray:
        """float[subject, region]: how much of each region is right."""
        return np.stack([np.concatenate(cells) for cells in self.counts.regions]) / WHOLE

    @cached_property
    def found(self) -> np.ndarray:
        return self.shares >= 0.5

    @cached_property
    def ious(self) -> list[tuple[Estimate, dict[int, Estimate]]]:
        rows = zip(self.counts.right, self.counts.predicted, strict=True)
        return [ious(np.stack(right), np.stack(given), self.masks.areas) for right, given in rows]


@dataclass(frozen=True, eq=False)
class LostRegions:
    """What a subject newly gets wrong in one image."""

    masks: Masks
    """Of that image alone."""
    regions: np.ndarray


class Metrics(parts.Metrics):
    table = TABLE
    foreign_limits = (
        *("flip_percent", "calibration_points", "same_wrong_points", "diversity_percent"),
        *("false_alarm_percent", "score_threshold"),
    )
    accuracy, hit_rate, kappa = "miou", RECALL, "kappa_interior"

    def answers(
        self,
        roster: Roster,
        scores: Counts,
        images: Images,
        among: np.ndarray,
        threshold: Callable[[str], float],
    ) -> Segmented:
        return Segmented(scores, images.targets[among])

    def measure(
        self, roster: Roster, answers: Segmented, clean: Segmented | None, judged_only: bool
    ) -> Figures:
        counts, masks, figures = answers.counts, answers.masks, Figures()
        interior = [np.stack(cells).T for cells in counts.interior]
        for row, subject in enumerate(roster.subjects):
            miou, by_class = answers.ious[row]
            right = np.stack(counts.right[row]).sum(1)
            own = {"miou": miou, "pixel_accuracy": pixel_share(right, masks.areas.sum(1))}
            own[RECALL] = share(answers.found[row], masks.counted[1], len(masks))
            if clean and not judged_only:
                own["retention_miou"] = miou / clean.ious[row][0]
            if members := roster.groups.get(subject):
                own["gain_miou"] = miou - maximum(answers.ious[m][0] for m in members)
                wrong, (_, all_wrong, split) = [interior[m][0] for m in members], interior[row]
                own |= overlap_of_errors(wrong, all_wrong, split, masks.interior)
                of_regions = overlap_of_misses(answers.found[members], masks)
                own |= {name: figure for name, figure in of_regions if name in TABLE}
            own |= {f"iou:{masks.names[label]}": iou for label, iou in by_class.items()}
            figures |= {(subject, metric): estimate for metric, estimate in own.items()}
        return figures

    def drift(self, own: tuple[Roster, Segmented], reference: tuple[Roster, Segmented]) -> Figures:
        ours, theirs = (dict(zip(r.subjects, s.found, strict=True)) for r, s in (own, reference))
        figures = Figures()
        for subject in filter(theirs.__contains__, ours):
            changes = lost_and_gained(ours[subject], theirs[subject], own[1].masks)
            figures[subject, "regions_lost"], figures[subject, "regions_gained"] = changes
        return figures

    def has_main_mean(self, images: Images, model_labelled: bool) -> bool:
        return False

    def predicted(self, answers: Segmented) -> list[np.ndarray]:
        return [np.concatenate(cells).astype(int) for cells in answers.counts.taken_for]

    def hits(self, answers: Segmented) -> np.ndarray:
        return answers.found

    def sureness(self, answers: Segmented) -> np.ndarray:
        """A large region that the reference had whole comes first."""
        return (answers.shares - 0.5) * np.sqrt(answers.masks.counted[0]["area"])

    def instead(self, answers: Segmented, subject: int, units: np.ndarray) -> LostRegions:
        holder = answers.masks.counted[1]
        image = holder[units[0]]
        return LostRegions(answers.masks[[image]], units - np.searchsorted(holder, image))

    def rules(
        self, limits: Limits, conditions: Sequence[Condition], is_ensemble: bool
    ) -> Iterator[Rule]:
        yield from super().rules(limits, conditions, is_ensemble)
        for place in clean_and_corrupted(conditions):
            yield Rule.of(TABLE[RECALL], place, limits.recall_points / 100)
        if conditions and is_ensemble:
            for name in ("joint_error_interior", "joint_miss"):
                yield Rule.of(TABLE[name], MEAN_ALL, limits.joint_error_points / 100)
            rates = TABLE["joint_error_interior"], TABLE["diversity01_interior"]
            yield diversity_rule(TABLE["kappa_interior"], limits.kappa_shift, *rates)

    def notes(
        self, rosters: Mapping[str, Roster], conditions: Sequence[Condition], table: Table
    ) -> Iterator[str]:
        if moving := sorted({condition.corruption for condition in conditions} & {*MOVE_PIXELS}):
            yield (
                f"{' and '.join(moving)} move{'' if moving[1:] else 's'} pixels, and the masks "
                "stay where they were. So mIoU is too low there, in every variant alike."
            )
        worse: dict[str, str] = {}
        for variant, roster in rosters.items():
            for name in roster.groups:
                own = {
                    subject: row.value
                    for subject in (name, *roster.members_of(name))
                    if (row := table.get(Key(variant, subject, MEAN_ALL, "miou")))
                }
                best = max(own, key=own.__getitem__, default=name)
                if best != name:
                    worse.setdefault(
                        name,
                        f"In {variant}, {name} is worse than {best} alone: its mIoU over all "
                        f"conditions is {100 * own[name]:.1f}, against {100 * own[best]:.1f}.",
                    )
        if worse:
            more = f" So are {len(worse) - 1} more ensembles." if len(worse) > 1 else ""
            yield f"{next(iter(worse.values()))}{more} `ensdiv select` tries other weights."
