"""The package's C++, and how it becomes the libraries that a CPU runs.

Kernels (`.cu`) run on a GPU too. The other loops (`.cpp`) lie beside the Python that calls them.

The package's build runs this file on its own, so it imports only the standard library. After an
edit, `python ensdiv/native/build.py [COMPILER]` builds the libraries again.
"""

import hashlib
import platform
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

FOLDER = Path(__file__).parent
PACKAGE = FOLDER.parent

_CORRUPTIONS = (
    "pixels.h draws.h filters.cu noise.cu blur.cu weather.cu digital.cu edges.cu spatter.cu jpeg.cu"
)
KERNELS = (
    "native/device.h",
    *(f"corruptions/kernels/{name}" for name in _CORRUPTIONS.split()),
    "tasks/detection/scores/candidates.cu",
    "tasks/segmentation/scores/pixels.cu",
)
"""The kernels' files, in the order of compilation. Each may use those before it."""

PORTABLE, AVX2 = "portable.so", "avx2.so"

MACHINE = platform.machine().replace("arm64", "aarch64")

FLAGS = (
    *("-x", "c++", "-std=c++17", "-shared", "-fPIC", "-s", "-Wno-pass-failed", "-Wno-psabi"),
    *("-fno-exceptions", "-fno-rtti", "-fno-math-errno", "-fno-strict-aliasing"),
    "-ffp-contract=off",  # Only fmaf may fuse, as with --fmad=false on a GPU.
)


@cache
def source() -> str:
    """The source of all kernels, as one translation unit."""
    return "".join(f'#line 1 "{name}"\n{(PACKAGE / name).read_text("utf-8")}' for name in KERNELS)


def host_files() -> list[Path]:
    return sorted(PACKAGE.rglob("*.cpp"))


def source_digest() -> str:
    others = [file.read_bytes() for file in (FOLDER / "cpu.h", *host_files())]
    return hashlib.sha256(b"".join([source().encode(), *others])).hexdigest()


def zig(machine: str = MACHINE) -> list[str]:
    """The command of a C++ compiler that pip installs, and that builds for any kind of CPU."""
    system = "macos.11.0" if sys.platform == "darwin" else "linux-gnu.2.17"
    return [sys.executable, "-m", "ziglang", "cc", "-target", f"{machine}-{system}"]


def build_libraries(
    machine: str = MACHINE, folder: Path = FOLDER, compiler: Sequence[str] = ()
) -> list[Path]:
    """One library for any CPU of this kind, and on x86 a faster one with the same results."""
    kinds: dict[str, list[str]] = {PORTABLE: []}
    if machine == "x86_64":
        kinds[AVX2] = ["-mavx2", "-mfma", "-mbmi2"]
    kernels = source() + (FOLDER / "cpu.h").read_text("utf-8")
    command = [*(compiler or zig(machine)), *FLAGS, "-O3", f'-DSOURCE_DIGEST="{source_digest()}"']
    for name, flags in kinds.items():
        (folder / name).unlink(missing_ok=True)  # A running program keeps the old one whole.
        subprocess.run(
            [*command, *flags, "-", *host_files(), "-o", folder / name],
            input=kernels.encode(),
            check=True,
        )
    return [folder / name for name in kinds]


if __name__ == "__main__":
    build_libraries(compiler=sys.argv[1:])
