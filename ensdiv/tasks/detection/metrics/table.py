"""Every metric of detectors. docs/detection.md defines them."""

from ensdiv.metrics.metric import POSITIVE, SHARE, SIGNED, UP_TO_ONE, Metric, by_name
from ensdiv.metrics.units import SIZES

TABLE = by_name(
    Metric("ap", "AP", "share", SHARE, "higher"),
    Metric("ap50", "AP50", "share", SHARE, "higher"),
    Metric("retention_ap", "retention", "share", POSITIVE, "higher"),
    Metric("relative_loss_ap", "relative loss", "share", UP_TO_ONE, "lower"),
    Metric("mpc", "mPC", "share", SHARE, "higher"),
    Metric("rpc", "rPC", "share", POSITIVE, "higher"),
    Metric("score_threshold", "the score threshold", "number", SHARE, None),
    Metric("recall", "recall", "share", SHARE, "higher"),
    *(Metric(f"recall_{s}", f"recall of {s} objects", "share", SHARE, "higher") for s in SIZES),
    Metric("false_alarms", "the false alarm rate", "per image", POSITIVE, "lower"),
    Metric("shared_false_alarms", "shared false alarms", "share", SHARE, "lower"),
    Metric("joint_miss", "the joint miss rate", "share", SHARE, "lower"),
    Metric("joint_miss_if_independent", "joint misses if independent", "share", SHARE, "lower"),
    Metric("diversity01", "0/1 diversity", "variance", (0, 0.25), None),
    Metric("kappa", "kappa", "kappa", SIGNED, None),
    *(Metric(f"kappa_{s}", f"kappa of {s} objects", "kappa", SIGNED, None) for s in SIZES),
    Metric("objects_lost", "objects lost", "share", SHARE, "lower", is_drift=True),
    Metric("objects_gained", "objects gained", "share", SHARE, "higher", is_drift=True),
)
