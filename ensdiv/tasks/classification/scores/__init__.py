"""Reduce a classifier's outputs to what a run stores."""

import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ensdiv import records
from ensdiv.options.sweep import ImportOptions
from ensdiv.records import RunInfo
from ensdiv.records.scores import score_table
from ensdiv.tasks import parts
from ensdiv.tasks.classification.scores import validation
from ensdiv.tasks.classification.scores.imported import LogitFiles


class Scores(parts.Scores):
    outputs, keeps_outputs, gives_logits = "logits", True, True
    guesses, doubt = staticmethod(validation.guesses), staticmethod(validation.doubt)

    def score(
        self, info: RunInfo, outputs: Sequence[np.ndarray], targets: np.ndarray
    ) -> np.ndarray:
        return score_table(outputs, targets, info.groups, info.group_combiners, list(info.members))

    def importer(self, paths: list[Path], options: ImportOptions) -> LogitFiles:
        return LogitFiles(paths, options)

    def hashes(self, scores: records.Scores) -> Iterator[int | None]:
        for log_p, p_top in zip(scores.log_p, scores.p_top, strict=True):
            varies = p_top.min() < p_top.max()
            yield zlib.crc32(log_p.tobytes(), zlib.crc32(p_top.tobytes())) if varies else None
