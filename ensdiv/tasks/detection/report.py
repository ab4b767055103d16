"""A detector's words, tables and outlined photos, for the page and the terminal."""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from ensdiv.metrics.averages import MEAN_ALL, MEAN_CORRUPTED, MEAN_MAIN
from ensdiv.metrics.units import SIZES
from ensdiv.options.limits import Limits
from ensdiv.tasks import parts
from ensdiv.tasks.parts import WORST, Quantity, Section

LEVELS = {
    "clean AP": ("clean", "ap", ".1f"),
    "clean AP50": ("clean", "ap50", ".1f"),
    "corrupted AP": (MEAN_CORRUPTED, "ap", ".1f"),
    "mPC": (MEAN_MAIN, "mpc", ".1f"),
    "rPC %": (MEAN_MAIN, "rpc", ".1f"),
    "recall %": (MEAN_ALL, "recall", ".1f"),
    "false alarms": (MEAN_ALL, "false_alarms", ".2f"),
    "joint misses %": (MEAN_ALL, "joint_miss", ".1f"),
    "kappa by size": (MEAN_ALL, "kappa", ".3f"),
}

CHANGES = {
    "clean AP %": ("clean", "ap", True),
    "corrupted AP pt": (MEAN_CORRUPTED, "ap", False),
    "worst AP pt": (WORST, "ap", False),
    "clean recall pt": ("clean", "recall", False),
    "corrupted recall pt": (MEAN_CORRUPTED, "recall", False),
    "false alarms %": (MEAN_ALL, "false_alarms", True),
    "joint misses pt": (MEAN_ALL, "joint_miss", False),
    "kappa by size": (MEAN_ALL, "kappa", False),
}

OBJECTS = {
    "score threshold": (MEAN_ALL, "score_threshold", ".3f"),
    **{f"recall, {size} %": (MEAN_ALL, f"recall_{size}", ".1f") for size in SIZES},
    "objects lost %": (MEAN_ALL, "objects_lost", ".1f"),
    "objects gained %": (MEAN_ALL, "objects_gained", ".1f"),
    "joint misses %": (MEAN_ALL, "joint_miss", ".1f"),
    "if independent %": (MEAN_ALL, "joint_miss_if_independent", ".1f"),
    **{f"kappa, {size}": (MEAN_ALL, f"kappa_{size}", ".2f") for size in SIZES},
    "shared false alarms %": (MEAN_ALL, "shared_false_alarms", ".1f"),
}

QUANTITIES = {
    "ap": Quantity("AP", "AP, pt", 100, 1, 6),
    "relative_loss_ap": Quantity("Relative loss, %", "", 100, 1, -12),
    "joint_miss": Quantity("Joint misses, %", "joint misses, pt", 100, 1, -6),
}

Missed = tuple[tuple[str, tuple[float, float, float, float]], ...]
"""The class and the box of each object of one image that is newly missed."""

LINE = 4
"""An outline's width in the thumbnail. It lies around the box, or inside it at the photo's edge."""


def outlined(photo: Image.Image, missed: Missed) -> Image.Image:
    thumbnail = ImageOps.contain(photo, (parts.OUTLINED_SIZE,) * 2)
    draw, font = ImageDraw.Draw(thumbnail), ImageFont.load_default(11)
    scale, last = thumbnail.width / photo.width, np.subtract(thumbnail.size, 1)
    tags = []
    for name, box in missed:
        start, size = np.reshape(box, (2, 2)) * scale
        near = (start - LINE + 1).clip(0, last - LINE)
        far = np.maximum((start + size + LINE - 1).clip(0, last), near + LINE)
        draw.rectangle([*near, *far], outline="black", width=LINE)
        draw.rectangle([*near + 1, *far - 1], outline="yellow", width=LINE - 2)
        tag = np.add(draw.textbbox((0, 0), name, font)[2:], 2)
        top = near[1] - tag[1] if near[1] >= tag[1] else far[1]  # above, or else below
        tags.append((name, np.minimum((near[0], top), last - tag).clip(0), tag))
    for name, corner, tag in tags:  # after all outlines, so that none strikes a name through
        draw.rectangle([*corner, *corner + tag], fill="black")
        draw.text(tuple(corner + 1), name, "yellow", font)
    return thumbnail


class Report(parts.Report):
    levels, changes, quantities = LEVELS, CHANGES, QUANTITIES
    heat_map = ("ap", "joint_miss")

    introduction = (
        "An <dfn>ensemble</dfn> fuses the boxes of several detectors, its "
        "<dfn>members</dfn>. <dfn>AP</dfn> is COCO's average precision, which is 100 if "
        "every labelled object is boxed exactly and nothing else ranks above. "
        "<dfn>Recall</dfn> is the share of objects found"
    )
    legend = (
        "AP is COCO's average precision. Recall, false alarms an image and joint misses, "
        "which are objects that no member finds, are at a score threshold that every "
        "variant shares with its reference. Kappa is how alike the misses are, among "
        "objects of one size."
    )
    mistakes = "missed objects"
    outline = staticmethod(outlined)

    def definitions(self, model_labelled: bool) -> str:
        return (
            "An object is <dfn>found</dfn> by a box of its class that shares at least half of "
            "their joint area and reaches a score threshold. Any other such box is a <dfn>false "
            "alarm</dfn>, counted for each image. <dfn>Joint misses</dfn> are the objects that "
            "no member finds. <dfn>Kappa</dfn> is how far the members miss the same objects "
            "beyond chance, among objects of one size: 0 for independent misses, and 1 for "
            "identical ones. Where no condition is named, a figure is the mean over all. "
            "<dfn>AP50</dfn> is AP that asks only for that half. <dfn>mPC</dfn> is the mean AP "
            "under the 15 main corruptions, and <dfn>rPC</dfn> that as a share of clean AP."
        )

    def sections(self, limits: Limits, reference: str) -> list[Section]:
        threshold = "the one that you gave"
        if not limits.score_threshold:
            threshold = (
                f"where {reference} gives as many boxes as there are objects, on clean images"
            )
        terms = (
            "<dfn>Small</dfn> objects have an area under 32² pixels, and <dfn>large</dfn> ones "
            "from 96². An object is <dfn>lost</dfn> if only the reference finds it, and "
            "<dfn>gained</dfn> if only the variant does. <dfn>If independent</dfn> is the joint "
            "misses of members whose misses had nothing in common. A false alarm is "
            "<dfn>shared</dfn> if every member makes it."
        )
        hint = f"Means over all conditions. The <dfn>score threshold</dfn> is {threshold}. {terms}"
        title = "Do the members miss the same objects?"
        return [Section("objects", title, hint, OBJECTS, leads=True)]

    def tally(self, variant: str, wrong: str, right: str) -> str:
        return f"{variant} newly misses {wrong} and newly finds {right}"

    def caption(self, label: int, instead: Missed, name: Callable[[int], str]) -> tuple[str, str]:
        return "Missed:", ", ".join(missed for missed, _ in instead)

    def without_main_mean(self, applies: bool, model_labelled: bool, lacking: str) -> str | None:
        needs = "it needs all 15 main corruptions at all 5 severities"
        return f"mPC and rPC for {lacking}: {needs}." if lacking else None
