"""Reduce segmenters' logits to the counts of pixels that a run stores."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ensdiv.conditions import Condition
from ensdiv.formats.manifest import Manifest
from ensdiv.options.sweep import ImportOptions
from ensdiv.records import Run, RunInfo
from ensdiv.records.masks import Counts, Masks
from ensdiv.tasks import parts
from ensdiv.tasks.segmentation.scores import pixels, validation
from ensdiv.tasks.segmentation.scores.imported import Outputs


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
        return validation.doubt(run, variant, conditions)

    def guesses(self, scores: Counts, targets: Any, classes: int | None) -> Iterator[bool]:
        return map(bool, validation.guesses(scores, targets))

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
