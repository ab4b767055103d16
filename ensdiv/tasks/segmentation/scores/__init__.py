"""Reduce segmenters' logits to the counts of pixels that a run stores."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ensdiv.conditions import CLEAN, Condition
from ensdiv.formats.manifest import Manifest
from ensdiv.options.sweep import ImportOptions
from ensdiv.records import Run, RunInfo
from ensdiv.records.masks import Counts, Masks
from ensdiv.tasks import parts
from ensdiv.tasks.segmentation.metrics.pixels import ious
from ensdiv.tasks.segmentation.scores import pixels
from ensdiv.tasks.segmentation.scores.imported import Outputs

BLIND = 0.02
"""A member whose mIoU is within this of one that gives the same class everywhere does not work."""


class Scores(parts.Scores):
    outputs, row_bytes = "logits", 700

    def counter(self, info: RunInfo, targets: Masks) -> pixels.Counter:
        grids = pixels.grids_of(member.card for member in info.members.values())
        return pixels.Counter(grids, pixels.ensembles_in(info), targets, info.frame)

    def score(self, info: RunInfo, outputs: Sequence[np.ndarray], targets: Masks) -> np.ndarray:
        return self.counter(info, targets).on_host(outputs)

    def joining(
        self, export: Manifest, members: Sequence[str], shares: Sequence[float]
    ) -> parts.Joining:
        grids = pixels.grids_of(export.members[member].card for member in members)
        return parts.Joining(*pixels.one_frame(grids, tuple(shares), export.frame.size))

    def importer(self, paths: list[Path], options: ImportOptions) -> Outputs:
        return Outputs(paths, options)

    def doubt(self, run: Run, variant: str, conditions: Sequence[Condition]) -> str | None:
        """It goes by the clean images, or else by the mildest condition."""
        mildest = sorted({CLEAN, *conditions}, key=lambda c: (c != CLEAN, c.severity, c.corruption))
        records = next(filter(None, (run.records(variant, c) for c in mildest)), None)
        if not records:
            return None
        masks, scores = run.images.targets[records.image], records.scores
        labels, totals = masks.counted[0]["label"], masks.areas.sum(0)
        for row, member in enumerate(run.info_of(variant).members if len(labels) else ()):
            given = np.concatenate(scores.taken_for[row])
            for shift, how in (1, "taken from"), (-1, "added to"):
                fitting = given[(labels - shift) % len(totals) == given]
                if len(fitting) > 2 * (given == labels).sum() + 3 and np.ptp(fitting):
                    return (
                        f"The masks seem shifted by one class: {member} in {variant} fits them far "
                        f"better with 1 {how} each value. List the masks' own classes as "
                        "--class-map, or correct the masks."
                    )
            miou = ious(np.stack(scores.right[row]), np.stack(scores.predicted[row]), masks.areas)[
                0
            ]
            held = np.count_nonzero(totals)
            if held > 1 and miou.value < totals.max() / totals.sum() / held + BLIND:
                return (
                    f"{member} in {variant} has an mIoU of {100 * miou.value:.1f}, about what one "
                    "class on every pixel gives. Check that the masks are these photos', the order "
                    "of the classes, and the member's --mean, --std and --bgr."
                )
        return None

    def hashes(self, scores: Counts) -> Iterator[int | None]:
        for predicted, right in zip(scores.predicted, scores.right, strict=True):
            counts = np.stack([*predicted, *right])
            yield zlib.crc32(counts.data) if counts.any(0).sum() > 1 else None

    def weighings(self, members: int) -> list[pixels.Shares]:
        return pixels.weighings(members)

    def rescore(
        self, members: Counts, swept: Counts, shares: Sequence[float], targets: Masks
    ) -> Counts:
        """The sweep has counted each of the `weighings`, as far as mIoU needs."""
        tried, classes = pixels.weighings(len(shares)), len(targets.names)
        place = next((i for i, own in enumerate(tried) if np.allclose(own, shares)), None)
        if place is None:
            return swept
        own = np.stack(swept.weighed[0]).reshape(len(targets), -1, 2, classes)[:, place]
        right, predicted = (np.fromiter(own[:, i], object)[None] for i in (0, 1))
        return replace(swept, right=right, predicted=predicted)
