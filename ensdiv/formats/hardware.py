"""What tells apart GPUs that share a name, as every Orin module does."""

import re
from dataclasses import dataclass

_CHIPS = r"(NVIDIA )?(Orin|Thor|Xavier)\b"


@dataclass(frozen=True)
class Hardware:
    """A GPU's details. All but the first are for Jetson and DRIVE, and None if unreadable."""

    multiprocessors: int
    """The SMs that are switched on. A low power mode leaves fewer."""
    memory_gigabytes: int | None = None
    board: str | None = None
    """The device tree's model."""
    power_mode: str | None = None
    """As `nvpmodel` names it."""


def is_module(gpu: str) -> bool:
    """Whether CUDA names this GPU after its chip, which modules of very different speed share."""
    return bool(re.match(_CHIPS, gpu))


def is_ambiguous(device: str) -> bool:
    """Whether a stored device names the chip alone, as `Orin (SM87)` does."""
    return bool(re.fullmatch(rf"{_CHIPS} \(SM\d+\)", device))


def with_cpu_model(device: str, model: str | None) -> str:
    if not model or device != "CPU":
        return device
    return model if "CPU" in model else f"{model} CPU"


def with_power_mode(device: str, hardware: Hardware | None) -> str:
    mode = hardware and hardware.power_mode
    return f"{device} in power mode {mode}" if mode else device
