"""Diagnose a machine where CUDA does not start: whether it has a GPU, and how to fix it."""

import ctypes
import os
from pathlib import Path

from ensdiv.device import jetson

ROOT = Path("/")

OLDEST_BINDINGS = "12.6.2.post1"
"""cuda-python 12.6.0 has no `cuda.bindings`, and NVIDIA withdrew the two releases after it."""

OLDEST_DRIVERS = {12: 525, 13: 580}
"""For each major version of CUDA."""

_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"


def gpu_is_present() -> bool:
    """Whether there is a GPU. A hidden one, or one outside this container, does not count."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    cards = ROOT.glob("sys/bus/pci/devices/*")
    return jetson.is_here() or any(ROOT.glob("dev/nvidia[0-9]*")) or any(map(_lacks_driver, cards))


def _lacks_driver(card: Path) -> bool:
    try:
        vendor, kind = ((card / name).read_text().strip() for name in ("vendor", "class"))
    except OSError:
        return False
    driver = card / "driver"
    is_unclaimed = not driver.exists() or driver.resolve().name == "nouveau"
    return vendor == _NVIDIA and kind.startswith(_DISPLAY_CLASS) and is_unclaimed


def drivers_cuda() -> tuple[int, int] | None:
    """The newest CUDA that the driver runs. The driver is asked, as cuda-python may be missing."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return (version.value // 1000, version.value % 1000 // 10) if version.value else None


def fix(bindings: int | None) -> str:
    """How to make CUDA start. `bindings` is cuda-python's major version, None if it won't load."""
    driver, on_jetson = drivers_cuda(), jetson.is_here()
    if not driver and on_jetson:
        return "Start a container with --runtime nvidia, or else: sudo apt install nvidia-jetpack"
    if on_jetson and driver and driver < (12, 6):
        return "Upgrade the board to JetPack 6.1 or newer."
    oldest = OLDEST_DRIVERS.get(bindings or max(OLDEST_DRIVERS))
    needed = f"NVIDIA's driver {oldest} or newer" if oldest else "NVIDIA's newest driver"
    if not driver or driver[0] < min(OLDEST_DRIVERS):
        return f"Install {needed} (on Ubuntu: sudo ubuntu-drivers install)."
    major, version = driver[0], ".".join(map(str, driver))
    if bindings and bindings <= major:
        return (
            "Check that `nvidia-smi` lists it, and that CUDA_VISIBLE_DEVICES names it. After an "
            "upgrade of the driver, restart the machine."
        )
    if on_jetson:
        return f"This JetPack has CUDA {version}: pip install -U 'cuda-python=={version}.*'"
    install = f"The driver runs CUDA {version}: pip install -U 'cuda-python[all]=={major}.*'"
    if not bindings:
        return install
    return (
        f"{install}, with tensorrt-cu{major} and builds of PyTorch and ONNX Runtime for CUDA "
        f"{major}. Or install {needed}."
    )
