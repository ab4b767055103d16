"""Every metric of classifiers. docs/metrics.md defines them."""

from collections.abc import Iterator

from ensdiv.metrics.metric import ANY, POSITIVE, SHARE, SIGNED, UP_TO_ONE, Metric, by_name
from ensdiv.tasks.classification.metrics.measure import KS


def _at(k: int) -> Iterator[Metric]:
    yield Metric(f"top{k}", f"top-{k}", "share", SHARE, "higher")
    yield Metric(f"retention_top{k}", "retention", "share", POSITIVE, "higher")
    yield Metric(f"joint_error_top{k}", "joint error", "share", SHARE, "lower")
    yield Metric(f"kappa_top{k}", "kappa", "kappa", SIGNED, None)
    yield Metric(f"diversity01_top{k}", "0/1 diversity", "variance", (0, 0.25), None)
    yield Metric(f"only_first_top{k}", "only the first is right", "share", SHARE, None)
    yield Metric(f"only_second_top{k}", "only the second is right", "share", SHARE, None)


TABLE = by_name(
    *(metric for k in KS for metric in _at(k)),
    Metric("relative_loss_top1", "relative loss", "share", UP_TO_ONE, "lower"),
    Metric("mce", "mCE", "share", POSITIVE, "lower"),
    Metric("recall", "recall", "share", SHARE, "higher"),
    Metric("diversity_ce", "CE diversity", "variance", POSITIVE, None),
    Metric("gain_top1", "gain over the best member", "share", SIGNED, "higher"),
    Metric("some_right_top1", "some member is right", "share", SHARE, "higher"),
    Metric("headroom_top1", "headroom", "share", SHARE, None),
    Metric(
        "headroom_realised_top1",
        "headroom realised",
        "share",
        ANY,
        "higher",
        ratio_of=("gain_top1", "headroom_top1"),
    ),
    Metric("kappa_position_top1", "kappa within its range", "kappa", SHARE, None),
    Metric("disagreement", "disagreement", "share", SHARE, None),
    Metric("same_wrong", "agreement on a wrong class", "share", SHARE, "lower"),
    Metric("warning_recall", "errors warned of", "share", SHARE, "higher"),
    Metric("warning_precision", "warnings that are errors", "share", SHARE, "higher"),
    Metric("ece", "calibration error", "share", SHARE, None),
    Metric("confidence", "confidence", "share", SHARE, None),
    Metric("flip_rate", "flips", "share", SHARE, "lower", is_drift=True),
    Metric("kl", "KL", "number", POSITIVE, "lower", is_drift=True),
)
