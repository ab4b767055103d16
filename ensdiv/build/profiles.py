"""Choose an engine's optimization profile, and decide whether an existing engine is stale."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ensdiv.build.compile import OFFLINE_TARGET, Profile
from ensdiv.build.engine import built_for
from ensdiv.console import say
from ensdiv.device import cuda
from ensdiv.errors import UserError
from ensdiv.formats.frame import Frame
from ensdiv.formats.manifest import TF32, Engine, artefact_digest
from ensdiv.formats.targets import Target, read_target
from ensdiv.options.export import EngineOptions
from ensdiv.runners import tensorrt
from ensdiv.runners.backend import TF32_FROM

MAX_BATCH = 64
FP8_FROM = 89


def gpu_batch(frame: Frame) -> int:
    """A batch size that keeps a GPU busy. It is smaller above 448x448, to save memory."""
    return min(MAX_BATCH, frame.at_most(4 * MAX_BATCH))


@dataclass(frozen=True)
class Builder:
    """This machine's TensorRT and GPU, and the profile that was asked for."""

    trt: Any
    gpu: cuda.Gpu | None
    frame: Frame
    max_batch: int | None
    asked: Target | None
    exported_for: Target | None

    @classmethod
    def here(
        cls, options: EngineOptions, formats: set[str], frame: Frame, exported_for: Target | None
    ) -> "Builder":
        """Find TensorRT and the GPU. Raise if the target or the GPU lacks one of `formats`."""
        asked = read_target(options.target) if options.target else None
        if asked:
            asked.require(formats)
        trt, gpu = tensorrt.library(), cuda.find_gpu()
        if gpu:
            _require_fit(gpu, formats, asked)
        else:
            say(
                f"There is no GPU: engines are compiled for {OFFLINE_TARGET}, and not run or "
                "checked."
            )
        if gpu and exported_for:
            mismatch = exported_for.mismatch(gpu.name, gpu.capability)
            if mismatch:
                say(f"{mismatch} Its profile is not applied here.")
                exported_for = None
        return cls(trt, gpu, frame, options.max_batch, asked, exported_for)

    def profile(self, engine: Engine | None) -> Profile:
        keeps = engine and (engine.gpu == built_for(self.gpu) or not self.exported_for)
        base = self.asked or (engine if keeps else None) or self.exported_for
        usual = Profile(self.max_batch or gpu_batch(self.frame))
        return profile_of(base, self.max_batch) if base else usual

    def why_stale(self, folder: Path, engine: Engine) -> str | None:
        gpu, profile, version = self.gpu, self.profile(engine), tensorrt.version(self.trt)
        if engine.gpu != built_for(gpu):
            return f"is for another GPU: {engine.gpu}, not {built_for(gpu)}"
        if gpu and gpu.hardware and engine.hardware:
            then, now = engine.hardware.multiprocessors, gpu.hardware.multiprocessors
            if then != now:
                return f"is for a GPU with {then} SMs, not {now}"
        if engine.tensorrt != version:
            return f"is from another version: {engine.tensorrt}, not {version}"
        if engine.max_batch != profile.max_batch:
            return f"is for batches of up to {engine.max_batch}, not {profile.max_batch}"
        if profile_of(engine) != profile:
            return "is tuned for another batch or workspace"
        if artefact_digest(folder / engine.file) != engine.sha256:
            return "is missing or damaged"
        return None


def profile_of(base: Target | Engine, max_batch: int | None = None) -> Profile:
    most = max_batch or base.max_batch
    return Profile(most, base.tuned_batch and min(base.tuned_batch, most), base.workspace_megabytes)


def _require_fit(gpu: cuda.Gpu, formats: set[str], target: Target | None) -> None:
    mismatch = target.mismatch(gpu.name, gpu.capability) if target else None
    if mismatch:
        raise UserError(f"{mismatch} Build on the target itself, or leave --target out.")
    capability = int(gpu.capability.removeprefix("SM"))
    if TF32 in formats and capability < TF32_FROM:  # TensorRT would ignore the flag.
        raise UserError(
            f"The {gpu} has no TF32, which starts at SM{TF32_FROM}. Use fp32, as with --reference "
            "fp32, or have it simulated with --backend torch."
        )
    if "fp8" in formats and capability < FP8_FROM:
        raise UserError(
            f"The {gpu} has no FP8, which starts at SM{FP8_FROM}. Leave it out of --variants."
        )
