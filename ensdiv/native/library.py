"""Load the library that was compiled when ensdiv was built, and call its functions."""

import ctypes
from functools import cache

import numpy as np

from ensdiv.errors import UserError
from ensdiv.native.build import AVX2, FOLDER, PORTABLE, source_digest


def call(function: str, *arguments: np.ndarray | bytes | int | float) -> None:
    """Call a compiled function without the GIL. An int goes as an int64, a float as a double."""
    getattr(library(), function)(*map(_passed, arguments))


def _passed(argument: np.ndarray | bytes | int | float) -> object:
    if isinstance(argument, np.ndarray):
        assert argument.flags.c_contiguous
        return ctypes.c_void_p(argument.ctypes.data)
    if isinstance(argument, bytes):
        return argument
    return ctypes.c_double(argument) if isinstance(argument, float) else ctypes.c_int64(argument)


@cache
def library() -> ctypes.CDLL:
    """The fastest build of the library that this CPU can run."""
    portable = _opened(PORTABLE)
    portable.has_avx2.restype = ctypes.c_bool
    return _opened(AVX2) if portable.has_avx2() else portable


def _opened(name: str) -> ctypes.CDLL:
    fix = "Install ensdiv again on this machine. In a checkout, run: pip install --editable ."
    try:
        opened = ctypes.CDLL(str(FOLDER / name))
    except OSError as error:
        raise UserError(f"ensdiv's compiled code does not load ({error}). {fix}") from error
    opened.source_digest.restype = ctypes.c_char_p
    if opened.source_digest().decode() != source_digest():
        raise UserError(f"The C++ in {FOLDER.parent} changed after it was compiled. {fix}")
    return opened
