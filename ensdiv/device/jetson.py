"""Read a Jetson's model and power mode, and advise where its TensorRT does not import."""

import re
from pathlib import Path

from ensdiv.formats.hardware import Hardware

ROOT = Path("/")

_MODELS = "proc/device-tree/model", "etc/board-model"  # Docker hides the first.

NO_TENSORRT = (
    "This Python does not see TensorRT. On a Jetson it comes with JetPack, and not from pip: make "
    "the environment with `/usr/bin/python3 -m venv --system-site-packages`. If /usr/bin/python3 "
    "cannot import tensorrt either, run: sudo apt install nvidia-jetpack"
)


def is_here() -> bool:
    """Whether this is a Jetson. It needs no working CUDA."""
    return (ROOT / "etc/nv_tegra_release").exists()


def describe(multiprocessors: int, memory_bytes: int) -> Hardware:
    # Firmware keeps a share that varies by release, so this rounds up to the size that is fitted.
    gigabytes = 1 << ((memory_bytes - 1) >> 30).bit_length()
    board = next(filter(None, map(_read, _MODELS)), None)
    return Hardware(multiprocessors, gigabytes, board, _power_mode())


def unreadable(hardware: Hardware) -> str | None:
    """A warning if the board's model or power mode could not be read."""
    facts = {"model": hardware.board, "power mode": hardware.power_mode}
    lacking = [name for name, value in facts.items() if not value]
    if not lacking:
        return None
    return (
        f"The board's {' and '.join(lacking)} could not be read, so its timings may be taken for "
        "those of a like module or another mode. In a container, mount the files that "
        "docs/boards.md lists."
    )


def import_fix(error: str) -> str:
    if "libnvdla_compiler" in error:
        return (
            "Some releases of JetPack 6 leave that library out. On the board itself, outside any "
            "container, run: sudo apt install nvidia-l4t-dla-compiler"
        )
    return (
        "On a Jetson it must be JetPack's own: uninstall any that pip installed, and start a "
        "container with --runtime nvidia, from an image for the board's release of JetPack."
    )


def _power_mode() -> str | None:
    status = re.search(r"pmode:(\d+)", _read("var/lib/nvpmodel/status"))
    if not status:
        return None
    mode = int(status[1])
    definition = rf"^< *POWER_MODEL +ID={mode} +NAME=([^\s>]+)"
    named = re.search(definition, _read("etc/nvpmodel.conf"), re.MULTILINE)
    return named[1] if named else str(mode)


def _read(path: str) -> str:
    try:
        return (ROOT / path).read_text(errors="replace").strip("\0\n ")
    except OSError:
        return ""
