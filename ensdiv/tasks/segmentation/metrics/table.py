"""Every metric of segmenters. docs/segmentation.md defines them."""

from ensdiv.metrics.metric import POSITIVE, SHARE, SIGNED, UP_TO_ONE, Metric, by_name

TABLE = by_name(
    Metric("miou", "mIoU", "share", SHARE, "higher"),
    Metric("iou", "IoU", "share", SHARE, "higher", is_by_class=True),
    Metric("pixel_accuracy", "pixel accuracy", "share", SHARE, "higher"),
    Metric("retention_miou", "retention", "share", POSITIVE, "higher"),
    Metric("relative_loss_miou", "relative loss", "share", UP_TO_ONE, "lower"),
    Metric("gain_miou", "gain over the best member", "share", SIGNED, "higher"),
    Metric("joint_error_interior", "joint error away from boundaries", "share", SHARE, "lower"),
    Metric("kappa_interior", "kappa away from boundaries", "kappa", SIGNED, None),
    Metric("diversity01_interior", "0/1 diversity", "variance", (0, 0.25), None),
    Metric("recall", "recall", "share", SHARE, "higher"),
    Metric("joint_miss", "the joint miss rate", "share", SHARE, "lower"),
    Metric("joint_miss_if_independent", "joint misses if independent", "share", SHARE, "lower"),
    Metric("kappa", "kappa", "kappa", SIGNED, None),
    Metric("regions_lost", "regions lost", "share", SHARE, "lower", is_drift=True),
    Metric("regions_gained", "regions gained", "share", SHARE, "higher", is_drift=True),
)
