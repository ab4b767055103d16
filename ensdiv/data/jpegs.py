"""Read, checksum, decode and resize many JPEGs in one call that releases the GIL.

It uses the libjpeg-turbo that Pillow has loaded, and resamples as Pillow does, so the pixels are
those of `decode.py`. Any file that is unusual or damaged is left to that module, which can say why.
"""

import ctypes
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from PIL import _imaging

from ensdiv.data.decode import MAX_PIXELS
from ensdiv.data.files import File, Packed, paths_of
from ensdiv.data.fitting import RESAMPLED_BY_TABLE, resampling_table, resized_size
from ensdiv.errors import UserError
from ensdiv.formats.frame import Frame
from ensdiv.native.library import call
from ensdiv.options.frame import Size

_FUNCTIONS = (
    *("jpeg_std_error", "jpeg_CreateDecompress", "jpeg_mem_src", "jpeg_read_header"),
    *("jpeg_start_decompress", "jpeg_read_scanlines", "jpeg_finish_decompress"),
    *("jpeg_destroy_decompress", "crc32"),
)
_FIT = np.dtype([("size", "i4", 2), ("taps", "i4", 2), ("tables", "u8", 2)])
_JOB = np.dtype(
    [
        ("span", "i8", 3),
        ("fit", "u8"),
        ("size", "i4", 2),
        ("checksum", "u4"),
        ("has_end", "?"),
        ("decoded", "?"),
    ],
    align=True,
)
"""These three are `Libjpeg`, `Fit` and `Job` of jpegs.cpp."""


def decode_jpegs(
    files: Sequence[File], frames: np.ndarray, checksums: np.ndarray, fit_to: Frame | None
) -> list[int]:
    """Fill the rows of uint8[N, height, width, 3] and uint32[N], and return those that are left.

    Without `fit_to`, the files must be frames already.
    """
    if fit_to and fit_to.is_own:
        return list(range(len(files)))
    size = frames.shape[1], frames.shape[2]
    usual = _fit(size, fit_to)
    jobs = _run(files, usual.address if usual else 0, frames)
    done = jobs["decoded"]
    checksums[done] = jobs["checksum"][done]
    if fit_to and not done.all():  # Their sizes are known now.
        found = zip(jobs["size"].tolist(), done.tolist(), strict=True)
        fits = [None if decoded else _fit(tuple(size), fit_to) for size, decoded in found]
        files = [file if fit else "" for file, fit in zip(files, fits, strict=True)]
        jobs = _run(files, [fit.address if fit else 0 for fit in fits], frames)
        checksums[jobs["decoded"]] = jobs["checksum"][jobs["decoded"]]
        done |= jobs["decoded"]
    return np.flatnonzero(~done).tolist()


def whole_jpeg_sizes(files: Sequence[File]) -> np.ndarray:
    """int[N, 2]: the height and width of each JPEG that has its header and its end, or else 0."""
    jobs = _run(files, 0, np.empty((len(files), 0, 0, 3), np.uint8))
    return jobs["size"].astype(int) * jobs["has_end"][:, None]


def _run(files: Sequence[File], fits: int | list[int], frames: np.ndarray) -> np.ndarray:
    jobs = np.zeros(len(files), _JOB)
    jobs["fit"] = fits
    if Packed in set(map(type, files)):
        jobs["span"] = [
            file.archive.span(file.place, file.size) if isinstance(file, Packed) else (0, 0, 0)
            for file in files
        ]
    call("decode_jpegs", _libjpeg(), paths_of(files), jobs, len(jobs), frames, *frames.shape[1:3])
    return jobs


@dataclass(frozen=True)
class _Fit:
    address: int
    arrays: tuple[np.ndarray, ...]
    """Keeps the arrays alive for as long as the address is used."""


@lru_cache(4096)
def _fit(photo: Size, frame: Frame | None) -> _Fit | None:
    """The resampling tables for a photo of this size, or None if Pillow has to resize it."""
    tables: list[np.ndarray] = []
    if frame:
        if not 0 < math.prod(photo) <= MAX_PIXELS:
            return None
        resized = resized_size(photo, frame)
        if math.prod(resized) > MAX_PIXELS or _may_go_down_first(photo, resized):
            return None
        if not photo == resized == frame.size:
            if frame.resampling not in RESAMPLED_BY_TABLE:
                return None
            tables = [resampling_table(photo[i], resized[i], frame, i) for i in range(2)]
    fit = np.zeros(1, _FIT)
    fit["size"] = photo
    if tables:
        fit["taps"] = [table.shape[1] - 1 for table in tables]
        fit["tables"] = [table.ctypes.data for table in tables]
    return _Fit(fit.ctypes.data, (fit, *tables))


def _may_go_down_first(photo: Size, resized: Size) -> bool:
    """Whether a newer Pillow may resize vertically first, which rounds differently."""
    fewer_rows, fewer_columns = photo[0] - resized[0], photo[1] - resized[1]
    return fewer_rows > 0 and (fewer_rows > 2 * fewer_columns or photo[0] > 100 * photo[1])


@cache
def _libjpeg() -> np.ndarray:
    pillow = ctypes.CDLL(_imaging.__file__)  # It finds the functions of what it is linked to.
    try:
        functions = [ctypes.cast(getattr(pillow, name), ctypes.c_void_p) for name in _FUNCTIONS]
    except AttributeError as error:
        raise UserError(
            f"This Pillow has no libjpeg-turbo that ensdiv can call ({error}). Install the one "
            "from PyPI: pip install --force-reinstall --only-binary pillow pillow"
        ) from error
    libjpeg = np.array([*(function.value for function in functions), 0, 0], "u8")
    call("identify_libjpeg", libjpeg)
    return libjpeg
