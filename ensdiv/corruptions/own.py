"""A corruption that the user wrote: call it so that its pixels are repeatable, and check them."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ensdiv import own_code
from ensdiv.conditions import Condition, at_each_severity
from ensdiv.corruptions.draws import salt
from ensdiv.errors import UserError
from ensdiv.formats.frame import IMAGENET
from ensdiv.options.corruptions import Given

REHEARSED = 4
"""How many made-up frames a function is tried on and hashed by."""


@dataclass(frozen=True)
class OwnFunction(own_code.OwnCode):
    """`function(uint8 frames [N, H, W, 3], severity, N generators)`, which returns such frames."""

    name: str
    given: Given = field(repr=False)
    seed: int
    shape: tuple[int, ...]
    """The shape of the frames that `source` is taken on, as a function may fit only one."""
    source: str = ""

    def __call__(
        self, frames: np.ndarray, severity: int, keys: Iterable[int], threads: int = 1
    ) -> np.ndarray:
        """The function gets a copy of one frame at a time, so no batch can change a result."""
        one = partial(self._corrupt, self._function, severity)
        if threads == 1:
            return np.concatenate(list(map(one, frames, keys)))
        with ThreadPoolExecutor(threads, thread_name_prefix="corrupt") as pool:
            return np.concatenate(list(pool.map(one, frames, keys)))

    def rehearse(self, severity: int, threads: int) -> None:
        """Raise now if it fails on made-up frames, or gives other pixels a second time."""
        frames, keys = _made_up(self.shape), range(REHEARSED)
        first = self(frames, severity, keys)
        if not np.array_equal(first, self(frames[::-1], severity, keys[::-1], threads)[::-1]):
            raise UserError(
                f"The corruption {self.name}:{severity} gave other pixels when it was called "
                "again, so variants could not be compared on it. Draw only from the generators "
                "that it is given, not from np.random or random, and share no array between "
                "calls, as several threads make them at once."
            )

    def _effects(self, function: Callable[..., Any]) -> str:
        pixels, frames, unseeded = hashlib.sha256(), _made_up(self.shape), replace(self, seed=0)
        for condition in at_each_severity([self.name]):
            with suppress(UserError):  # It need not serve a severity that is not swept.
                for key, frame in enumerate(frames):
                    pixels.update(
                        unseeded._corrupt(function, condition.severity, frame, key).tobytes()
                    )
        return pixels.hexdigest()

    def _corrupt(
        self, function: Callable[..., Any], severity: int, frame: np.ndarray, key: int
    ) -> np.ndarray:
        subject, frames = f"The corruption {self.name}:{severity}", frame[None].copy()
        generator = np.random.default_rng([salt(self.seed, self.name, severity), int(key)])
        call = "It is called as function(frames, severity, generators)."
        with own_code.blamed(f"{subject} failed", without_line=call):
            returned = function(frames, severity, [generator])
            result = np.array(returned)
        if result.dtype != np.uint8 or result.shape != (1, *frame.shape):
            found = f"{result.dtype} {list(result.shape)}" if result.ndim else repr(returned)
            raise UserError(
                f"{subject} returned {found} for uint8 frames {[1, *frame.shape]}. Return frames "
                "of that type and shape, as in pixels.round().clip(0, 255).astype(np.uint8)."
            )
        return result


def _made_up(shape: tuple[int, ...]) -> np.ndarray:
    """Frames of noise, each half as bright as the one before."""
    noise = np.random.default_rng(0).integers(0, 256, (REHEARSED, *shape), np.uint8)
    return noise >> np.arange(REHEARSED, dtype=np.uint8)[:, None, None, None]


def ready_functions(
    given: Mapping[str, Given] | None,
    conditions: Iterable[Condition],
    seed: int,
    shape: tuple[int, ...] | None,
    threads: int,
) -> dict[str, OwnFunction]:
    """Load the functions that these conditions need, and try them on `shape` if it is known."""
    functions: dict[str, OwnFunction] = {}
    for condition in conditions:
        name = condition.corruption
        if given and name in given:
            if name not in functions:
                function = OwnFunction(name, given[name], seed, shape or IMAGENET.shape)
                functions[name] = function.loaded()
            if shape:
                functions[name].rehearse(condition.severity, threads)
    return functions
