"""Made-up objects, and two detectors' matched boxes on them, in FP32 and in a noisier variant."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from ensdiv.records.boxes import BOX, OBJECT, Truth, cells

SUBJECTS = ("a", "b", "a+b")


@dataclass(frozen=True)
class World:
    truth: Truth
    boxes: dict[str, np.ndarray]
    """By variant: [subject, image] cells."""


def made_up(
    images: int, classes: int, alarms: int, loss: float = 0.1, seed: int = 0, blind: float = 0.0
) -> World:
    """Crowds, hard images and the variant's `loss` all come by the image, as in real data.

    With `blind`, the variant finds nothing in that share of the images, and changes no other.
    """
    random = np.random.default_rng(seed)
    holder = np.repeat(np.arange(images), random.negative_binomial(1, 1 / 8, images))
    shares, count = 1 / np.arange(1, classes + 1), len(holder)
    usual = random.choice(classes, (images, 3), p=shares / shares.sum())
    objects = np.zeros(count, OBJECT)
    objects["label"] = usual[holder, random.integers(3, size=count)]
    side = np.exp(random.normal(3.9, 0.9, count))
    objects["box"], objects["area"] = side[:, None], side**2
    sizes, names = np.full((images, 2), 640), tuple(f"class {i}" for i in range(classes))
    truth = Truth(cells(objects, holder, images), sizes, np.arange(images), names)

    stray = np.repeat(np.arange(images), random.poisson(alarms, images))
    image, plain = np.r_[holder, stray], np.zeros(count + len(stray), BOX)
    plain["label"] = np.r_[objects["label"], random.integers(classes, size=len(stray))]
    plain["box"] = np.c_[random.uniform(0, 500, (len(plain), 2)), np.full((len(plain), 2), 60)]
    plain["object"] = np.r_[
        np.arange(count) - np.searchsorted(holder, holder), -np.ones(len(stray))
    ]
    ease = np.r_[np.log(side) - 4 + random.normal(size=count), random.normal(-3.5, 1, len(stray))]
    ease += random.normal(0, 0.7, images)[image]
    harm = np.where(plain["object"] < 0, 0, loss * random.exponential(size=images)[image])
    own, fit = random.normal(0, 0.8, (2, len(plain))), random.normal(6, 2.5, len(plain))

    def subject(logit: np.ndarray, fit: np.ndarray) -> np.ndarray:
        rows = plain.copy()
        levels = np.where((rows["object"] < 0) | (logit < -2.5), 0, fit.clip(0, 10).astype(int))
        rows["score"], rows["matched"] = expit(logit), (1 << levels) - 1
        rows["object"][levels == 0] = -1
        order = np.lexsort((-rows["score"], image))
        return cells(rows[order], image[order], images)

    def variant(noise: float, harm: np.ndarray | float) -> np.ndarray:
        logits = ease + own + random.normal(0, noise, own.shape) - harm
        tight = fit + random.normal(0, 2 * noise, len(fit)) - harm
        return np.stack([subject(logit, tight) for logit in (*logits, logits.mean(0))])

    fp32 = variant(0, 0.0)
    int8 = (
        variant(0, 20.0 * (random.random(images) < blind)[image]) if blind else variant(0.2, harm)
    )
    return World(truth, {"fp32": fp32, "int8": int8})
