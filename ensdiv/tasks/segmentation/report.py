"""A segmenter's words, tables and marked photos, for the page and the terminal."""

from collections.abc import Callable

import numpy as np
from PIL import Image
from scipy.ndimage import maximum_filter

from ensdiv.metrics.averages import MEAN_ALL, MEAN_CORRUPTED
from ensdiv.options.limits import Limits
from ensdiv.tasks import parts
from ensdiv.tasks.parts import WORST, Quantity, Section
from ensdiv.tasks.segmentation.labels.regions import BAND, LEAST_AREA, Runs
from ensdiv.tasks.segmentation.metrics import LostRegions

LEVELS = {
    "clean mIoU": ("clean", "miou", ".1f"),
    "corrupted mIoU": (MEAN_CORRUPTED, "miou", ".1f"),
    "pixel accuracy %": (MEAN_ALL, "pixel_accuracy", ".1f"),
    "recall %": (MEAN_ALL, "recall", ".1f"),
    "joint misses %": (MEAN_ALL, "joint_miss", ".1f"),
    "joint error %": (MEAN_ALL, "joint_error_interior", ".1f"),
    "kappa": (MEAN_ALL, "kappa_interior", ".3f"),
}

CHANGES = {
    "clean mIoU %": ("clean", "miou", True),
    "corrupted mIoU pt": (MEAN_CORRUPTED, "miou", False),
    "worst mIoU pt": (WORST, "miou", False),
    "clean recall pt": ("clean", "recall", False),
    "corrupted recall pt": (MEAN_CORRUPTED, "recall", False),
    "joint misses pt": (MEAN_ALL, "joint_miss", False),
    "joint error pt": (MEAN_ALL, "joint_error_interior", False),
    "kappa": (MEAN_ALL, "kappa_interior", False),
}

REGIONS = {
    "gain over best member, mIoU": (MEAN_ALL, "gain_miou", ".1f"),
    "regions lost %": (MEAN_ALL, "regions_lost", ".1f"),
    "regions gained %": (MEAN_ALL, "regions_gained", ".1f"),
    "joint misses %": (MEAN_ALL, "joint_miss", ".1f"),
    "if independent %": (MEAN_ALL, "joint_miss_if_independent", ".1f"),
    "kappa of regions": (MEAN_ALL, "kappa", ".2f"),
}

QUANTITIES = {
    "miou": Quantity("mIoU", "mIoU, pt", 100, 1, 6),
    "relative_loss_miou": Quantity("Relative loss, %", "", 100, 1, -12),
    "joint_miss": Quantity("Joint misses, %", "joint misses, pt", 100, 1, -6),
}

YELLOW = (255, 255, 0)


def marked(photo: Image.Image, lost: LostRegions) -> Image.Image:
    """Tint the regions, and draw a line around them that the page's thumbnail still shows."""
    mask, pixels = lost.masks.mask(0), np.array(photo)
    runs, line = Runs.of(mask), max(1, round(max(photo.size) / parts.OUTLINED_SIZE))
    inside = np.isin(runs.region, lost.regions).repeat(runs.length).reshape(mask.shape)
    if pixels.shape[:2] != mask.shape:  # An import's photos may have changed since.
        return photo
    pixels[maximum_filter(inside, 6 * line + 1) & ~inside] = 0
    pixels[maximum_filter(inside, 4 * line + 1) & ~inside] = YELLOW
    pixels[inside] = 0.7 * pixels[inside] + 0.3 * np.array(YELLOW)
    return Image.fromarray(pixels)


class Report(parts.Report):
    levels, changes, quantities = LEVELS, CHANGES, QUANTITIES
    heat_map = ("miou", "joint_miss")

    introduction = (
        "An <dfn>ensemble</dfn> averages, on each pixel, the probabilities of several segmenters, "
        "its <dfn>members</dfn>. <dfn>mIoU</dfn> is the overlap between the pixels that are given "
        "a class and those that have it, as a share of their union, averaged over the classes. "
        "<dfn>Recall</dfn> is the share of labelled regions that are at least half right"
    )
    legend = (
        "Recall is the share of regions that are at least half right, and joint misses are those "
        "that every member loses. Joint error is the share of pixels away from boundaries on which "
        "every member is wrong, and kappa is how alike the errors are there."
    )
    mistakes = "lost regions"
    outline = staticmethod(marked)

    def definitions(self, model_labelled: bool) -> str:
        return (
            f"A <dfn>region</dfn> is a connected area of one class in a mask, of {LEAST_AREA} "
            "pixels or more. <dfn>Joint misses</dfn> are the regions of which every member gets "
            "over half wrong. All models err at boundaries, so two figures count only the pixels "
            f"that are over {BAND} from one, at the mask's own size: <dfn>joint error</dfn> is the "
            "share on which every member is wrong, and <dfn>kappa</dfn> is how far the members err "
            "on the same pixels beyond chance, from 0 for independent errors to 1 for identical "
            "ones. Where no condition is named, a figure is the mean over all."
        )

    def sections(self, limits: Limits, reference: str) -> list[Section]:
        hint = (
            f"Means over all conditions. A region is <dfn>lost</dfn> if only {reference} has half "
            "of it right, and <dfn>gained</dfn> if only the variant has. <dfn>If independent</dfn> "
            "is the joint misses of members whose misses had nothing in common. Kappa is taken "
            "among regions of one size. metrics.csv has each class's IoU."
        )
        return [Section("regions", "Do the members lose the same regions?", hint, REGIONS, True)]

    def tally(self, variant: str, wrong: str, right: str) -> str:
        return f"{variant} newly loses {wrong} and newly gets {right} right"

    def caption(
        self, label: int, instead: LostRegions, name: Callable[[int], str]
    ) -> tuple[str, str]:
        labels = instead.masks.counted[0]["label"][instead.regions].tolist()
        return "Lost:", ", ".join(map(name, dict.fromkeys(labels)))
