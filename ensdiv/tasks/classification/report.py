"""A classifier's words and tables, for the page and the terminal."""

from collections.abc import Callable

from ensdiv.metrics.averages import MEAN_ALL, MEAN_CORRUPTED, MEAN_MAIN
from ensdiv.options.limits import Limits
from ensdiv.tasks import parts
from ensdiv.tasks.classification.metrics.measure import KS
from ensdiv.tasks.parts import WORST, Quantity, Section

LEVELS = {
    "clean top-1 %": ("clean", "top1", ".2f"),
    "corrupted top-1 %": (MEAN_CORRUPTED, "top1", ".2f"),
    "mCE %": (MEAN_MAIN, "mce", ".1f"),
    "joint error %": (MEAN_ALL, "joint_error_top1", ".2f"),
    "kappa": (MEAN_ALL, "kappa_top1", ".3f"),
    "0/1 diversity (variance)": (MEAN_ALL, "diversity01_top1", ".4f"),
    "CE diversity": (MEAN_ALL, "diversity_ce", ".4f"),
}

CHANGES = {
    "clean top-1 %": ("clean", "top1", True),
    "corrupted top-1 pt": (MEAN_CORRUPTED, "top1", False),
    "worst top-1 pt": (WORST, "top1", False),
    "joint error pt": (MEAN_ALL, "joint_error_top1", False),
    "kappa": (MEAN_ALL, "kappa_top1", False),
    "0/1 div. %": (MEAN_ALL, "diversity01_top1", True),
    "CE div. %": (MEAN_ALL, "diversity_ce", True),
}

BEHAVIOUR = {
    "flips %": (MEAN_ALL, "flip_rate", ".2f"),
    "KL, nats": (MEAN_ALL, "kl", ".2g"),
    "calibration error %": (MEAN_ALL, "ece", ".1f"),
    "errors warned of %": (MEAN_ALL, "warning_recall", ".1f"),
    "warnings that are errors %": (MEAN_ALL, "warning_precision", ".1f"),
}

COMPONENTS = Quantity("Only the row's member is right, %", "that share, pt", 100, 1, 6)

QUANTITIES = {
    "top{k}": Quantity("Accuracy, %", "accuracy, pt", 100, 1, 6),
    "diversity01_top{k}": Quantity(
        "0/1 diversity, % (paper's scale)", "0/1 diversity, pt", 200, 1, 3
    ),
    "diversity_ce": Quantity("CE diversity × 100", "CE diversity × 100", 100, 2, 1),
    "kappa_top{k}": Quantity("Error consistency, κ", "κ", 1, 2, 0.1),
    "only_first_top{k}": COMPONENTS,
    "only_second_top{k}": COMPONENTS,
    "retention_top{k}": Quantity("Retention, %", "retention, pt", 100, 1, 6),
    "relative_loss_top1": Quantity("Relative loss, %", "", 100, 1, -12),
}


class Report(parts.Report):
    levels, changes, quantities = LEVELS, CHANGES, QUANTITIES
    heat_map, ks = ("top{k}",), KS

    introduction = (
        "An <dfn>ensemble</dfn> combines the answers of several models, its "
        "<dfn>members</dfn>. <dfn>Top-1</dfn> is the share of images whose first answer is "
        "right"
    )
    legend = (
        "Joint error is the share of images on which every member is wrong. Kappa is how "
        "alike their errors are, and diversity (div.) how much they differ."
    )
    drift_legend = " Flips are changed answers."
    benchmark = "ImageNet-C"

    def definitions(self, model_labelled: bool) -> str:
        terms = (
            "<dfn>Joint error</dfn> is the share of images on which every member is wrong. "
            "<dfn>Kappa</dfn> (κ) is how far the members err on the same images beyond chance, "
            "from 0 for independent errors to 1 for identical ones. <dfn>0/1 diversity</dfn> is "
            "the variance of the members' errors, which for a pair is a quarter of the share of "
            "images that only one gets right. <dfn>CE diversity</dfn> is the variance of their "
            "scaled probabilities for the right class. These four are means over all "
            "conditions. <dfn>Flips</dfn> are changed answers."
        )
        mce = "<dfn>mCE</dfn> is the error under corruption relative to AlexNet's."
        return terms if model_labelled else f"{terms} {mce}"

    def sections(self, limits: Limits, reference: str) -> list[Section]:
        hint = (
            "Means over all conditions. <dfn>KL</dfn> is how far the probabilities moved from "
            "the reference's. <dfn>Calibration error</dfn> is the gap between how sure an "
            "answer is and how often it is right. A <dfn>warning</dfn> is the members naming "
            "different classes."
        )
        return [Section("behaviour", "Drift, calibration and warnings", hint, BEHAVIOUR)]

    def caption(self, label: int, instead: int, name: Callable[[int], str]) -> tuple[str, str]:
        return f"{name(label)} →", name(instead)

    def without_main_mean(self, applies: bool, model_labelled: bool, lacking: str) -> str | None:
        if model_labelled:
            return "Accuracy and mCE: the images have no labels of their own."
        if not applies:
            return (
                "mCE: its scale is AlexNet's error on ImageNet's validation images, "
                "and not on these."
            )
        needs = "it needs all 15 main corruptions at all 5 severities"
        return f"mCE for {lacking}: {needs}." if lacking else None
