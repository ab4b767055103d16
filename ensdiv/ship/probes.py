"""Synthetic images to validate a shipment on, so that it holds nothing of the user's photos."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ensdiv.errors import UserError
from ensdiv.formats.manifest import verified
from ensdiv.graph.ensemble_probe import Probes
from ensdiv.graph.probe import COUNT, synthetic_images
from ensdiv.records.combiner import confidence
from ensdiv.records.info import FP32
from ensdiv.records.shipment import Stage
from ensdiv.runners import infer
from ensdiv.ship.request import Request
from ensdiv.tasks import task_of

CANDIDATES = 16

STEPS = 400
"""The most images that the search for one side of a cascade's threshold tries."""

MARGIN = 0.02
"""How far past the threshold, in probability, it goes, as another runtime rounds differently."""

Model = Callable[[np.ndarray], np.ndarray]


def made_up(request: Request, stage: Stage) -> Probes:
    """For each member, the images that it tells apart best, and its own graph's outputs on them."""
    pool = synthetic_images(CANDIDATES, size=stage.frame[:2])
    ship, rows = task_of(stage).ship, []
    for row, (member, precision) in enumerate(zip(stage.members, stage.precisions, strict=True)):
        exact = _model(request, member, FP32)
        own = exact if precision == FP32 else _model(request, member, precision)
        images = pool[_farthest_apart(ship.of_rows(stage, row, exact(pool)))]
        if stage.threshold is not None:
            lead, wider = partial(_lead, own, stage), np.concatenate([pool, _patterns(pool)])
            images = np.concatenate([images, [_towards(side, lead, wider) for side in (1, -1)]])
        logits, reference = own(images), exact(images)
        if not (np.isfinite(logits).all() and np.ptp(reference, axis=0).any()):
            raise UserError(
                f"{member} in {precision} gives outputs that are not finite, or the same for every "
                "made-up image, so nothing could be checked. Try a wider precision."
            )
        rows.append((images, logits, reference))
    return Probes.stacked(rows, stage, ship)


def has_both_branches(stage: Stage, probes: Probes) -> bool:
    """Whether a cascade's first graph is sure of some probe image, and unsure of another."""
    return len(set(_lead(np.asarray, stage, probes.logits[0]) >= 0)) == 2


def _model(request: Request, member: str, precision: str) -> Model:
    from ensdiv.runners.onnxruntime import cpu_runner  # A board updates a card without it.

    runner = cpu_runner(
        verified(request.folder, request.manifest.graph(member, precision)), precision
    )
    width = request.manifest.widths[member]
    return lambda images: np.concatenate([infer(runner, image[None], width) for image in images])


def _farthest_apart(logits: np.ndarray) -> list[int]:
    apart = np.linalg.norm(logits[:, None] - logits, axis=2)
    chosen = [int(apart.sum(1).argmax())]
    while len(chosen) < COUNT:
        chosen.append(int(apart[chosen].min(0).argmax()))
    return chosen


def _patterns(clouds: np.ndarray) -> np.ndarray:
    """Each image as a mosaic and as rings, in pure colours. Networks are surest of textures."""
    height, width = clouds.shape[1:3]
    y, x = np.mgrid[:height, :width]
    radius = np.hypot(y - y.mean(), x - x.mean()).astype(int)
    patterns = []
    for cloud, period in zip(clouds, np.geomspace(6, 64, len(clouds)).astype(int), strict=True):
        for rows, columns in ((y, x), (radius, np.zeros_like(x))):
            down = rows % period * height // period
            across = columns % period * width // period
            patterns.append(cloud[down, across] > np.median(cloud))
    return np.uint8(255) * np.stack(patterns)


def _lead(model: Model, stage: Stage, images: np.ndarray) -> np.ndarray:
    """How far each image's top probability is above the cascade's threshold."""
    return confidence(model(images), stage.temperatures[0]) - stage.threshold


def _towards(side: int, lead: Model, pool: np.ndarray) -> np.ndarray:
    """Paste patches of the `pool` on its best image, and keep those that raise `side * lead`."""
    random, leads = np.random.default_rng(0), side * lead(pool)
    best, reached = pool[leads.argmax()], leads.max()
    for _ in range(STEPS):
        if reached >= MARGIN:
            break
        patch = tuple(slice(*np.sort(random.integers(0, n + 1, 2))) for n in best.shape[:2])
        tried = best.copy()
        tried[patch] = random.choice(pool)[patch]
        now = side * lead(tried[None])[0]
        if now > reached:
            best, reached = tried, now
    return best
