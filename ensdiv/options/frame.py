"""How a photo is fitted to the frame, and how a size is written."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from ensdiv.errors import UserError
from ensdiv.options.corruptions import Given, as_function
from ensdiv.options.declare import Options, one_of, option

FITS = ("crop", "squash", "letterbox")
INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "box", "hamming", "lanczos")
LARGEST_SIDE = 4096

Size = tuple[int, int]
"""Height, then width."""

_fitting = partial(option, panel="Frame")


def parse_size(value: int | str | Sequence[int], subject: str = "--input-size") -> Size:
    """Read 96, `128x256` or (128, 256)."""
    text = str(value) if isinstance(value, int | str) else "x".join(map(str, value))
    found = re.fullmatch(r"\s*(\d{1,9})\s*(?:[xX×*,]\s*(\d{1,9})\s*)?", text)
    height, width = (int(found[1]), int(found[2] or found[1])) if found else (0, 0)
    if not (min(height, width) >= 1 and max(height, width) <= LARGEST_SIDE):
        raise UserError(
            f"{subject} is {text}. Give one side, as in 96, or the height and then the width, as "
            f"in 128x256, each from 1 to {LARGEST_SIDE:,}."
        )
    return height, width


def spell(size: Size) -> str:
    return f"{size[0]}x{size[1]}"


def _crop_share(value: float, flag: str) -> float:
    if not 0.1 <= value <= 1:
        raise UserError(f"{flag} is {value:g}. Give 0.1 to 1, as in 0.875 for 87.5%.")
    return value


def _function(value: Given, flag: str) -> Given:
    function = as_function(value)
    if function is None:
        raise UserError(
            f"{flag} {value} names no function. Give a file or a module and then the function, as "
            f"in {flag} camera.py:fit."
        )
    return function


def _fit(value: Given, flag: str) -> Given:
    if isinstance(value, str) and not re.search(r"[:./\\]", value):
        return one_of("fit", *FITS)(value, flag)
    return _function(value, flag)


@dataclass(frozen=True, kw_only=True)
class OwnFitOptions(Options):
    """For a command that takes its fit from an export or a run."""

    fit: Given | None = option(
        None,
        "Your function that fitted the photos, as FILE.py:FUNCTION.",
        _function,
        panel="Data",
        metavar="SPEC",
    )


@dataclass(frozen=True, kw_only=True)
class FitOptions(Options):
    """A sweep takes those that it is not given from its export, but never a function."""

    fit: Given | None = _fitting(
        None,
        "How a photo becomes a frame: crop, squash, letterbox, or your own FILE.py:FUNCTION.",
        _fit,
        shown="crop to 224x224, squash to any other",
    )
    crop_pct: float | None = _fitting(
        None,
        "The frame's share of the resized photo. The default is 1 but for a crop to 224x224.",
        _crop_share,
        shown="0.875",
    )
    interpolation: str | None = _fitting(
        None,
        "Such as bicubic, for that resize.",
        one_of("interpolation", *INTERPOLATIONS),
        shown="bilinear",
    )

    @property
    def fit_function(self) -> Given | None:
        return None if self.fit in FITS else self.fit

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fit_function and self.crop_pct:
            raise UserError("--crop-pct does not apply to your own --fit. Crop in the function.")
