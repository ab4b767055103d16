"""Test photos that are resized or re-encoded copies of an export's calibration photos."""

from collections.abc import Sequence

import numpy as np

from ensdiv.data import copies
from ensdiv.data.decode import Decoding
from ensdiv.data.photos import Photo
from ensdiv.records.info import CALIBRATED_ON

RADIUS = 0.1
"""Tighter than that of `--train`, as this search is made unasked."""

SAMPLE, TOLERATED = 1000, 0.02
"""A sweep looks at its first images, which stand for all. It tolerates a few, as neighbouring
frames look like copies too, and a share of the images hides only about that share of a loss."""


def patterns_of(photos: Sequence[Photo], decoding: Decoding) -> tuple[str, ...]:
    """What an export stores of its calibration photos."""
    found = copies.Signatures.of(copies.with_wholes(photos)[0], decoding)
    return tuple(map(copies.packed, found.patterns))


def near_copies(photos: Sequence[Photo], patterns: Sequence[str], decoding: Decoding) -> list[str]:
    """The ids of those that look like a photo of `patterns`."""
    if not (photos and patterns):
        return []
    every, wholes = copies.with_wholes(photos)
    ours = copies.Signatures.of(every, decoding).patterns
    distances, _ = copies.nearest(ours, copies.unpacked(patterns))
    near = distances <= np.minimum(copies.radii(ours), RADIUS)
    return [photo.id for row, photo in enumerate(photos) if near[row] or near[wholes[row]]]


def finding(photos: Sequence[Photo], patterns: Sequence[str], decoding: Decoding) -> str | None:
    """A note on a run's photos. It rules out a pass if it has `CALIBRATED_ON`."""
    first = photos[:SAMPLE]
    found = near_copies(first, patterns, decoding)
    if not found:
        return None
    which = "the first" if len(first) < len(photos) else "the"
    share = f"{len(found):,} of {which} {len(first):,} images, such as {found[0]},"
    if len(found) > TOLERATED * len(first):
        return f"{share} are near-copies of what were {CALIBRATED_ON}. Calibrate on others."
    return f"{share} are near-copies of calibration photos. --skip-calibration leaves them out."
