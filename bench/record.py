"""Store a benchmark's figures with the machine that gave them."""

import json
import platform
from pathlib import Path
from typing import Any

from ensdiv.device import cuda
from ensdiv.device.cpu import cores
from ensdiv.formats.manifest import versions
from ensdiv.storage import replacing

RESULTS = Path(__file__).parent / "results"


def machine() -> dict[str, Any]:
    info = Path("/proc/cpuinfo")
    names = [x for x in info.read_text().splitlines() if "model name" in x] if info.exists() else []
    cpu = names[0].partition(":")[2].strip() if names else platform.processor()
    gpu = cuda.find_gpu()
    return {"cpu": cpu, "cores": cores(), "gpu": gpu and str(gpu), "versions": versions()}


def record(path: Path, figures: dict[str, Any], digits: int = 4) -> None:
    write(path, {"machine": machine(), **figures}, digits)
    print(f"Wrote {path}")


def write(path: Path, figures: dict[str, Any], digits: int = 4) -> None:
    """As JSON, with each float rounded to so many significant digits."""
    rounded = json.loads(json.dumps(figures), parse_float=lambda x: float(f"{float(x):.{digits}g}"))
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(rounded, indent=1) + "\n")


def recorded(path: Path, key: str) -> dict[str, Any]:
    """What an earlier run stored under `key`, for a benchmark that is run in parts."""
    return json.loads(path.read_text())[key] if path.exists() else {}
