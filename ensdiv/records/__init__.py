"""What a sweep stores and `compare` reads. Nothing here imports torch, ONNX or CUDA."""

from ensdiv.records.combiner import Combiner
from ensdiv.records.images import Images
from ensdiv.records.info import (
    Corruptions,
    Execution,
    Member,
    OwnCorruption,
    RunInfo,
    Stopping,
    ensemble_name,
)
from ensdiv.records.scores import Scores, score
from ensdiv.records.store import Logits, Records, Run

__all__ = [
    "Combiner",
    "Corruptions",
    "Execution",
    "Images",
    "Logits",
    "Member",
    "OwnCorruption",
    "Records",
    "Run",
    "RunInfo",
    "Scores",
    "Stopping",
    "ensemble_name",
    "score",
]
