"""ImageNet-C's mean corruption error, mCE."""

import numpy as np

from ensdiv.conditions import Condition
from ensdiv.metrics.estimate import Estimate
from ensdiv.metrics.figures import Figures
from ensdiv.records import Images

ALEXNET_ERROR = {
    "gaussian_noise": 0.886428,
    "shot_noise": 0.894468,
    "impulse_noise": 0.92264,
    "defocus_blur": 0.81988,
    "glass_blur": 0.826268,
    "motion_blur": 0.785948,
    "zoom_blur": 0.79836,
    "snow": 0.866816,
    "frost": 0.826572,
    "fog": 0.819324,
    "brightness": 0.564592,
    "contrast": 0.853204,
    "elastic_transform": 0.646056,
    "pixelate": 0.71784,
    "jpeg_compression": 0.6065,
}
"""Top-1 error on ImageNet-C, averaged over severities: the scale of mCE."""


def has_mce(images: Images) -> bool:
    """mCE divides by AlexNet's errors on ImageNet's validation images, in all their classes."""
    return (
        all("ilsvrc2012_val_" in id.lower() for id in images.ids)
        and len(np.unique(images.labels)) > min(len(images), 1000) / 2  # as in any random sample
    )


def corruption_errors(condition: Condition, figures: Figures) -> Figures:
    """Each subject's top-1 error over AlexNet's, whose mean is mCE."""
    scale = 1 / ALEXNET_ERROR[condition.corruption]
    return {
        (subject, "mce"): Estimate(1 - e.value, -e.influence, e.reach) * scale
        for (subject, metric), e in figures.items()
        if metric == "top1"
    }
