"""What `ship` writes, and the run that it validates that against."""

from dataclasses import dataclass

from ensdiv.options.corruptions import OwnCorruptionOptions
from ensdiv.options.declare import FilePath, option, text_or_tuple, within
from ensdiv.options.frame import OwnFitOptions


@dataclass(frozen=True, kw_only=True)
class ShipOptions(OwnFitOptions, OwnCorruptionOptions):
    ensemble: tuple[str, ...] | str | None = option(
        None,
        "Members, as in a+b.",
        text_or_tuple,
        shown="the only one that there is",
        metavar="A+B",
    )
    variant: str | None = option(None, "Such as int8.", shown="a study's only one besides fp32")
    run: FilePath = option(
        None, "The run that judged it.", shown="a study's runs/STUDY", metavar="RUN"
    )
    engines: FilePath = option(None, "A study's export.", shown="its run's", metavar="DIR")
    bench: FilePath = option(
        None, "Timings, if ship has to judge the latency.", shown="the export's, or the run's"
    )
    force: bool = option(False, "Ship what did not pass, or was not checked on the run's images.")
    raw: bool = option(False, "End a detector's graph at its candidates, before suppression.")
    check_images: int = option(
        256,
        "How many of the run's images to check it on, shared among the conditions.",
        within(0, 10**9),
        panel="Data",
    )
    data: FilePath = option(
        None,
        "The run's photos, if they have moved.",
        shown="the run's",
        panel="Data",
        metavar="PATH",
    )
    imagenet_c: FilePath = option(
        None, "The same for its corrupted files.", shown="the run's", panel="Data", metavar="PATH"
    )
