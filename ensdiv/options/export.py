"""Which graphs an export has, and what their engines are built for."""

from dataclasses import dataclass

from ensdiv.options.corruptions import OwnCorruptionOptions
from ensdiv.options.data import BoxOptions, DepthOptions
from ensdiv.options.declare import FilePath, Options, one_of, option, text_or_tuple, within
from ensdiv.options.frame import FitOptions

LARGEST_BATCH = 1024


@dataclass(frozen=True, kw_only=True)
class VariantOptions(Options):
    variants: tuple[str, ...] | str | None = option(
        None, "Such as fp32,int8.", text_or_tuple, shown="all exported", metavar="LIST"
    )


@dataclass(frozen=True, kw_only=True)
class EngineOptions(Options):
    max_batch: int | None = option(
        None, "The engines' largest batch.", within(1, LARGEST_BATCH), shown="64"
    )
    target: str | None = option(None, "orin, thor, h100, or a profile's file.")


@dataclass(frozen=True, kw_only=True)
class BuildOptions(EngineOptions, VariantOptions):
    pass


@dataclass(frozen=True, kw_only=True)
class ExportOptions(FitOptions, BoxOptions, DepthOptions, EngineOptions, OwnCorruptionOptions):
    precision: tuple[str, ...] | str | None = option(
        None,
        "Of fp32,tf32,fp16,int8,fp8,int8-plain.",
        text_or_tuple,
        shown="fp32,fp16; int8 with --calib",
        metavar="LIST",
    )
    calib: FilePath = option(
        None, "Calibration photos for INT8. No labels are needed.", metavar="DIR"
    )
    calib_labels: FilePath = option(
        None, "A label file: calibrate only on its photos of --calib, or with --box on its crops."
    )
    scales: str = option(
        "fp16",
        "The type of the Q/DQ nodes: fp16, or fp32 where TensorRT cannot build with that.",
        one_of("type of scales", "fp16", "fp32"),
        panel="Quantization",
    )
