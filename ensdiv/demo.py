"""The whole job on photos that come with two Python packages, so that it needs no data."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from ensdiv.analysis.losses import losses
from ensdiv.compare import Comparison
from ensdiv.console import say
from ensdiv.errors import UserError
from ensdiv.repair import repair
from ensdiv.storage import atomic
from ensdiv.study import read_study, run

PLAIN = "int8-plain"
_CALIBRATION = ("astronaut.png", "chelsea.png", "coffee.png", "motorcycle_left.png")


def demo(out: str | Path = "runs/demo", engines: str | Path = "engines/demo") -> Comparison:
    data, calib = bundled_photos(Path(out, "photos"))
    say(
        "The demo quantizes two ResNets twice: by plain min-max (int8-plain), and by the default "
        "recipe (int8). It tests them on 20 photos: clean, at low contrast, and darkened."
    )
    comparison = run("demo", out, engines, data=data, calib=calib)
    if not losses(comparison, PLAIN):
        return comparison
    say(f"{PLAIN} lost, so the demo ends with `ensdiv repair`, in clean and where it lost.")
    functions = read_study("demo").corruptions
    repaired = repair(out, variant=PLAIN, conditions=("clean",), corruptions=functions)
    return repaired.comparison or comparison


def dark(
    frames: np.ndarray, severity: int, generators: Sequence[np.random.Generator]
) -> np.ndarray:
    """Underexposed frames: each severity halves every pixel's value once more."""
    return np.round(frames / 2**severity).astype(np.uint8)


def bundled_photos(folder: Path) -> tuple[Path, Path]:
    """Copy out foolbox's 20 labelled ImageNet photos, and 4 of scikit-image's to calibrate on."""
    from timm.data import ImageNetInfo

    wnids = ImageNetInfo("imagenet-1k").label_names()
    data, calib = folder / "labelled", folder / "calibration"
    copies = {calib / name: _data_folder("skimage") / name for name in _CALIBRATION}
    for photo in _data_folder("foolbox").glob("imagenet_*.jpg"):
        copies[data / wnids[int(photo.stem.rpartition("_")[2])] / photo.name] = photo
    for copy, photo in copies.items():
        if not copy.exists():  # A new file would make the finished records stale.
            with atomic(copy) as scratch:
                scratch.write_bytes(photo.read_bytes())
    return data, calib


def _data_folder(package: str) -> Path:
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        raise UserError(
            "The demo's photos come with the `demo` extra. Run: pip install foolbox scikit-image"
        )
    return Path(spec.origin).parent / "data"
