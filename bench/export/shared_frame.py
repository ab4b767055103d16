"""What changes for a member when it shares a larger frame, and shrinks that in its graph.

python -m bench.export.shared_frame PHOTOS
"""

from pathlib import Path

import numpy as np
import torch
import typer

from bench.record import RESULTS, record
from ensdiv.data.decode import read_photo
from ensdiv.data.photos import Photo, find_photos, sample
from ensdiv.formats.frame import Frame
from ensdiv.formats.manifest import Source
from ensdiv.tasks.classification.members.classifier import Classifier, load

MEMBER, SHARED, SIDES, BATCH = "resnet18.a1_in1k", 224, (160, 112, 96), 16


@torch.inference_mode()
def predictions(member: Classifier, photos: list[Photo], side: int) -> np.ndarray:
    """The module that an export traces, on whole photos in a frame of this side."""
    member.fit_to(frame := Frame((side, side), "squash"))
    frames = np.stack([read_photo(photo.path, frame) for photo in photos])
    return torch.cat([member(x).argmax(1) for x in torch.from_numpy(frames).split(BATCH)]).numpy()


def main(photos: Path, limit: int = 400) -> None:
    chosen, figures = sample(find_photos(photos), limit=limit), {}
    for side in SIDES:
        member = load(Source(MEMBER, input_size=side))
        labels = np.array([member.class_names.index(photo.class_name) for photo in chosen])
        alone, shared = (predictions(member, chosen, frame) for frame in (side, SHARED))
        change = (shared == labels).astype(int) - (alone == labels)
        figures[side] = {
            "top1_alone": (alone == labels).mean(),
            "top1_shared": (shared == labels).mean(),
            "standard_error_of_change": change.std(ddof=1) / np.sqrt(len(change)),
            "predictions_changed": (alone != shared).mean(),
        }
    record(RESULTS / "shared_frame.json", {"images": len(chosen), "by_side": figures})


if __name__ == "__main__":
    typer.run(main)
