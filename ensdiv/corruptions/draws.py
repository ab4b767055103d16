"""Random numbers that are a pure function of the seed, the condition and an image's key.

Word `i` of an image is `mix(state ^ mix(i))`, where `state = mix(key ^ salt)` and `mix` is
SplitMix64's finaliser. That is integer arithmetic, so it is the same on every device, and `mix`
is a bijection, so two keys differ in every word. A word is cut into four 16-bit draws.
"""

import hashlib
import math

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from ensdiv.corruptions.constants import on_device
from ensdiv.corruptions.pixels import look_up

LEVELS = 1 << 16


def initial_states(keys: Tensor, seed: int, name: str, severity: int) -> Tensor:
    """int64[N] keys -> int64[N] states."""
    salt = hashlib.sha256(f"{seed}:{name}:{severity}".encode()).digest()[:8]
    return mix_(keys ^ int.from_bytes(salt, "little", signed=True))


class Draws:
    """One stream of draws for each of N images. Each method returns [N, *shape] fresh ones.

    A stream does not depend on how it is cut into calls. Every corruption reads it in the order
    in which the original reads NumPy's, so the original can be fed the same draws.
    """

    def __init__(self, states: Tensor) -> None:
        self._states = states[:, None]
        self._used = 0

    def levels(self, *shape: int) -> Tensor:
        """int32, uniform on [0, LEVELS)."""
        start, count = self._used, math.prod(shape)
        self._used += count
        counters = _counters(self._states.device, start // 4, math.ceil(self._used / 4))
        draws = mix_(self._states ^ counters).view(torch.int16)[:, start % 4 :][:, :count]
        return draws.int().add_(LEVELS // 2).view(-1, *shape)

    def integers(self, stop: int | Tensor, *shape: int) -> Tensor:
        """int32, uniform on [0, stop), for a `stop` far below LEVELS."""
        return self.levels(*shape).mul_(stop).bitwise_right_shift_(16)

    def uniform(self, *shape: int) -> Tensor:
        """float32, uniform on (-1, 1). No step rounds."""
        return self.levels(*shape).float().mul_(2 / LEVELS).add_(1 / LEVELS - 1)

    def normal(self, *shape: int) -> Tensor:
        """float32, standard normal. It is a table because `erfinv` differs between devices."""
        return look_up(_normal_quantiles(self._states.device), self.levels(*shape))


def mix_(words: Tensor) -> Tensor:
    """SplitMix64's finaliser, in place, on int64 that stands for uint64."""
    _xorshift_(words, 30).mul_(0xBF58476D1CE4E5B9 - (1 << 64))
    _xorshift_(words, 27).mul_(0x94D049BB133111EB - (1 << 64))
    return _xorshift_(words, 31)


def _xorshift_(words: Tensor, bits: int) -> Tensor:
    without_sign = (words >> bits).bitwise_and_((1 << (64 - bits)) - 1)
    return words.bitwise_xor_(without_sign)


@on_device
def _counters(start: int, stop: int) -> np.ndarray:
    return mix_(torch.arange(start + 1, stop + 1, device="cpu")).numpy()


@on_device
def _normal_quantiles() -> np.ndarray:
    return ndtri((np.arange(LEVELS) + 0.5) / LEVELS).astype(np.float32)
