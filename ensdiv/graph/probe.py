"""A few distinct images on which each graph and engine must reproduce the stage before it."""

from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from ensdiv.errors import UserError
from ensdiv.formats.frame import IMAGENET_SIZE
from ensdiv.graph.box_sets import set_distance
from ensdiv.options.frame import Size
from ensdiv.storage import NPZ_ERRORS

COUNT = 4

TOLERANCE = {"fp32": 0.002, "tf32": 0.1, "fp16": 0.1}
"""The largest `distance` that rounding explains."""

SET_TOLERANCE = 0.25
"""The same for boxes in no fixed order. Other queries are picked, and those change the rest."""


def synthetic_images(count: int = COUNT, seed: int = 0, size: Size = IMAGENET_SIZE) -> np.ndarray:
    """uint8[count, *size, 3]: coloured clouds that have detail at every scale, as photos do."""
    return _clouds(count, seed, tuple(size)).copy()


@lru_cache(maxsize=8)
def _clouds(count: int, seed: int, size: Size) -> np.ndarray:
    random = np.random.default_rng(seed)
    images = np.empty((count, *size, 3), np.uint8)
    for image in images:
        grids, cloud = (1, 3, 7, 14, 28, 56, 112), np.zeros(image.shape)
        for side, weight in zip(grids, random.dirichlet(np.ones(len(grids))), strict=True):
            cells = Image.fromarray(random.integers(0, 256, (side, side, 3), np.uint8))
            cloud += weight * np.asarray(cells.resize(size[::-1], Image.Resampling.BICUBIC))
        image[:] = (2 * cloud - 128).clip(0, 255)
    return images


def distance(
    logits: np.ndarray, expected: np.ndarray, reference: np.ndarray, unordered: int = 0
) -> float:
    """The worst image's error, in units of how much `reference` varies from image to image.

    On this scale a model that ignores its input or mixes up a batch scores about 1 or more.
    `unordered` is that of the member's `Card`.
    """
    if unordered:
        return set_distance(logits, expected, reference, unordered)
    spread = np.sqrt(reference.var(axis=0, dtype=np.float64).sum())
    worst = np.linalg.norm(logits.astype(np.float64) - expected, axis=1).max()
    return float(worst / spread) if np.isfinite(worst) else float("inf")


def rounding_limit(
    precision: str, logits: np.ndarray, reference: np.ndarray, unordered: int = 0
) -> float:
    """The largest `distance` between two correct runs of a graph, one of which gave `logits`."""
    limit = SET_TOLERANCE if unordered else TOLERANCE.get(precision, TOLERANCE["fp16"])
    if precision in TOLERANCE:
        return limit
    # One flipped rounding flips others, until correct runs differ as much as they do from FP32.
    return limit + 1.5 * distance(logits, reference, reference, unordered)


def probe_file(graph: Path) -> Path:
    """Where the images and a graph's logits on them are kept, so that a board needs no ONNX."""
    return graph.with_suffix(".probe.npz")


def read_probe(graph: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The images, the graph's logits on them, and those of its FP32 source."""
    try:
        with np.load(probe_file(graph)) as saved:
            return saved["images"], saved["logits"], saved["reference"]
    except NPZ_ERRORS as cause:
        raise UserError(
            f"{probe_file(graph)} is missing or damaged. Repeat `ensdiv export`."
        ) from cause
