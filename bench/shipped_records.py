"""How far the records of a shipment's sweep are from those of its members' run.

python -m bench.shipped_records runs/a runs/shipped
"""

import sys
from collections.abc import Iterator

import numpy as np

from ensdiv.records import Run, Scores
from ensdiv.records.boxes import Boxes, Detections
from ensdiv.records.masks import Counts
from ensdiv.tasks.detection.scores.nms import surest
from ensdiv.tasks.detection.ship.host import difference


def distances(ours: Scores | Detections | Counts, theirs: Scores | Detections | Counts) -> str:
    """Both are of one subject."""
    if isinstance(ours, Scores) and isinstance(theirs, Scores):
        apart = np.abs(np.exp(ours.log_p) - np.exp(theirs.log_p)).max()
        ranks, tops = (ours.rank != theirs.rank).sum(), (ours.top != theirs.top).sum()
        return f"{tops} other top classes, {ranks} other ranks, probabilities within {apart:.2g}"
    if isinstance(ours, Detections) and isinstance(theirs, Detections):
        own, all_theirs = Boxes.of(ours.boxes), Boxes.of(theirs.boxes)
        apart = difference(own, surest(all_theirs), len(ours.boxes)).max()
        counts = f"{len(own.score):,} boxes against {len(all_theirs.score):,}"
        return f"{counts}, at most {apart:.2g} of an image's scores without a like box"
    assert isinstance(ours, Counts) and isinstance(theirs, Counts)
    a, b = np.stack(ours.predicted), np.stack(theirs.predicted)
    return f"{np.abs(a - b).sum() // 2:,} of {b.sum():,} pixels moved between classes' counts"


def lines(members: Run, shipped: Run) -> Iterator[str]:
    (variant,) = shipped.info.variants
    for condition in shipped.info.conditions:
        for subject in shipped.info.subjects:
            sides = []
            for run in shipped, members:
                records, row = run.records(variant, condition), run.info.subjects.index(subject)
                assert records and run.images.ids == members.images.ids
                sides.append(run.kind(*(c[row] for c in vars(records.scores).values())))
            yield f"{subject} in {variant}, {condition}: {distances(*sides)}"


if __name__ == "__main__":
    print("\n".join(lines(*map(Run.open, sys.argv[1:]))))
