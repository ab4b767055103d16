"""What `repair` changes."""

from dataclasses import dataclass

from ensdiv.options.corruptions import OwnCorruptionOptions
from ensdiv.options.declare import FilePath, option, within
from ensdiv.options.frame import OwnFitOptions


@dataclass(frozen=True, kw_only=True)
class RepairOptions(OwnFitOptions, OwnCorruptionOptions):
    variant: str | None = option(None, "The variant to repair.", shown="the only one that lost")
    calib: FilePath = option(
        None, "Calibration photos, and never test images.", shown="the export's", metavar="DIR"
    )
    conditions: tuple[str, ...] | str | None = option(
        None,
        "The conditions to calibrate in, besides those that lost.",
        lambda value, flag: tuple(value.split(",") if isinstance(value, str) else value),
        flag="--search-conditions",
        shown="the member's last",
        metavar="LIST",
    )
    max_kl: float | None = option(
        None,
        "The most KL from FP32, on average and in each condition that lost.",
        within(1e-6, 100),
        shown="half of the last budget",
    )
    steps: int | None = option(
        None,
        "How many steps to learn for. 0 learns nothing.",
        within(0, 10**6),
        flag="--learning-steps",
        shown="as in the export",
    )
    bench: FilePath = option(
        None, "Timings from `ensdiv bench`.", shown="the export's, or the run's"
    )
