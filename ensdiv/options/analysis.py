"""What `compare` and `select` look at."""

from dataclasses import dataclass

from ensdiv.errors import UserError
from ensdiv.options.declare import FilePath, Options, one_of, option, text_or_tuple
from ensdiv.options.frame import OwnFitOptions


@dataclass(frozen=True, kw_only=True)
class AnalysisOptions(Options):
    conditions: tuple[str, ...] | str | None = option(
        None,
        "Use only these, as in clean,fog,contrast:4.",
        text_or_tuple,
        shown="the run's",
        metavar="LIST",
    )
    bench: FilePath = option(
        None, "Timings from `ensdiv bench`.", shown="the export's, or the run's"
    )


@dataclass(frozen=True, kw_only=True)
class SampleOptions(Options):
    independent: bool = option(False, "State that each image stands alone, unlike video frames.")


@dataclass(frozen=True, kw_only=True)
class ReleaseOptions(Options):
    """What `run` makes of `--reference`, which is the sweep's flag and that of `compare`."""

    reference: str = option(
        "fp32", "fp32, the faster tf32, or an earlier release's run to judge against too."
    )


@dataclass(frozen=True, kw_only=True)
class CompareOptions(OwnFitOptions, SampleOptions, AnalysisOptions):
    reference: str | None = option(
        None, "A variant, an earlier run, or VARIANT@RUN.", shown="the sweep's"
    )
    shared_images: bool = option(False, "Use only the images that all runs have.")
    svg: bool = option(False, "Also save the figures as files, in figures/.")
    embed_photos: bool = option(False, "Put the thumbnails in the page, not in report-photos/.")


@dataclass(frozen=True, kw_only=True)
class SelectOptions(AnalysisOptions):
    by: str = option(
        "mean",
        "What to optimise: mean or worst accuracy (top-1, AP or mIoU), or joint error.",
        one_of("--by", "mean", "worst", "joint"),
    )
    combiner: str | None = option(
        None,
        "Insist on an ensemble, joined by mean, temperature, weighted or cascade.",
        one_of("--combiner", "mean", "temperature", "weighted", "cascade"),
        shown="whatever is best",
    )
    max_members: int = option(3, "The largest ensemble to try.")

    def __post_init__(self) -> None:
        super().__post_init__()
        least = 2 if self.combiner else 1
        if self.max_members < least:
            raise UserError(
                f"--max-members is {self.max_members}, but here it must be {least} or more."
            )
