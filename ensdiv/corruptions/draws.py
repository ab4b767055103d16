"""The host's part of the random numbers of `kernels/draws.h`."""

import hashlib
from functools import cache

import numpy as np
from scipy.special import ndtri

from ensdiv.native.program import Buffer

LEVELS = 1 << 16
"""A draw is a whole number below this."""


def salt(seed: int, name: str, severity: int) -> int:
    """The value that, together with an image's key, seeds all of that image's random draws."""
    digest = hashlib.sha256(f"{seed}:{name}:{severity}".encode()).digest()
    return int.from_bytes(digest[:8], "little")


def quantiles(count: int = LEVELS) -> np.ndarray:
    """The middles of `count` equal parts of 0 to 1."""
    return (np.arange(count) + 0.5) / count


@cache
def normal_table() -> np.ndarray:
    return ndtri(quantiles()).astype(np.float32)


def each_word(out: Buffer) -> tuple[int, int]:
    """The grid of a kernel that takes one draw for each value, four to a thread."""
    return 1, -(-out.height * out.width * out.channels // 4)
