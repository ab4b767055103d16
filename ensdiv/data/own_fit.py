"""A fit that the user wrote: call it on a photo, and check the frame and the mapping it gives."""

import hashlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ensdiv import own_code
from ensdiv.errors import UserError
from ensdiv.formats.frame import Frame, OwnFit
from ensdiv.options.corruptions import Given
from ensdiv.options.frame import Size, spell

MADE_UP_SIZES = ((480, 640), (301, 173), (23, 37))
"""Of the photos that a function is hashed by: a wide one, a tall one, and one to enlarge."""

REHEARSED = 8

SLACK = 2
"""By how many pixels a mark may miss the place that the mapping gives, as resizing blurs it."""

MAPPING = (
    "Return `frame, scale, offset`, so that a point (x, y) of the photo lies at (x, y) * scale + "
    "offset in the frame. The scale is a number or (x, y), and the offset is (x, y)."
)


class Placement(NamedTuple):
    """Where the whole photo lies, in the frame's pixels. A crop leaves some of it outside."""

    top: float
    left: float
    height: float
    width: float


@dataclass(frozen=True, eq=False, kw_only=True)
class FitFunction(OwnFit, own_code.OwnCode):
    """`function(uint8 photo [H, W, 3], height, width)`, which a command was given."""

    given: Given = field(repr=False)
    size: Size
    maps: bool
    """Whether labels are in the photo's pixels, so that it must say where those go."""
    _placements: dict[Size, Placement] = field(default_factory=dict, init=False, repr=False)

    def __call__(self, photo: np.ndarray, name: str) -> np.ndarray:
        """The frame. The function may write to `photo`."""
        size = photo.shape[0], photo.shape[1]
        frame, placement = self._fit(self._function, photo, name)
        if self.maps and placement != self.placement(size):
            raise UserError(
                f"The fit {self.name} maps {name} otherwise than another photo of {spell(size)}. "
                "Its scale and offset may depend only on the photo's size."
            )
        return frame

    def placement(self, size: Size) -> Placement:
        if size not in self._placements:
            self._placements[size] = self._tested_placement(size)
        return self._placements[size]

    def rehearse(self, photo: np.ndarray, name: str) -> None:
        """Raise now if it fails on this photo, or if one call can change what another gives."""
        photos = [np.roll(photo, turn, (0, 1)) for turn in range(REHEARSED)]
        first = [self(photo.copy(), name) for photo in photos]
        with ThreadPoolExecutor(REHEARSED) as pool:
            again = list(pool.map(lambda photo: self(photo, name), photos))
        if np.shares_memory(first[0], first[1]) or not np.array_equal(first, again):
            raise UserError(
                f"The fit {self.name} does not give each call a frame of its own that is the same "
                "every time. Draw nothing at random, and share no array between calls, as several "
                "threads make them at once."
            )

    def takes_made_up_photos(self) -> bool:
        return any(self._on_made_up_photos(self._function))

    def _effects(self, function: Callable[..., Any]) -> str:
        return hashlib.sha256(b"".join(self._on_made_up_photos(function))).hexdigest()

    def _on_made_up_photos(self, function: Callable[..., Any]) -> Iterator[bytes]:
        for size in [self.only_takes] if self.only_takes else MADE_UP_SIZES:
            photo = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
            with suppress(UserError):  # It need not serve photos that its camera never takes.
                frame, placement = self._fit(function, photo, "a made-up photo")
                yield frame.tobytes() + repr(placement).encode()

    def _tested_placement(self, size: Size) -> Placement:
        """As the function states it, once a mark on a photo has been seen to land there."""
        name = f"a made-up photo of {spell(size)}"

        def marked(rows: slice, columns: slice, level: int) -> tuple[np.ndarray, Placement | None]:
            photo = np.full((*size, 3), 128, np.uint8)
            photo[rows, columns] = level
            return self._fit(self._function, photo, name)

        _, placement = marked(slice(1), slice(1), 255)
        if placement is None:
            raise UserError(f"The fit {self.name} does not say how coordinates map. {MAPPING}")
        origin, scale = np.array(placement[:2]), np.divide(placement[2:], size)
        first, last = ((np.array([(0, 0), self.size]) - origin) / scale).clip(0, size)
        start = np.floor(first + 0.3 * (last - first)).astype(int)
        stop = np.ceil(first + 0.7 * (last - first)).astype(int)
        rows, columns = map(slice, start, stop)
        bright, dark = (marked(rows, columns, level)[0].sum(2, dtype=int) for level in (255, 0))
        found = np.argwhere(bright - dark > (bright - dark).max() / 2)
        stated = np.array([start, stop]) * scale + origin
        seen = np.array([found.min(0), found.max(0) + 1]) if len(found) else None
        if seen is None or (abs(seen - stated) > SLACK * scale.clip(min=1)).any():
            landed = "nowhere in the frame" if seen is None else f"at {_corners(seen)}"
            raise UserError(
                f"The fit {self.name} does not move pixels as it says. In {name}, the box "
                f"{_corners(np.array([start, stop]))} should land at {_corners(stated)}, and "
                f"lands {landed}. {MAPPING}"
            )
        return placement

    def _fit(
        self, function: Callable[..., Any], photo: np.ndarray, name: str
    ) -> tuple[np.ndarray, Placement | None]:
        subject, (height, width) = f"The fit {self.name}", photo.shape[:2]
        call = "It is called as function(photo, height, width)."
        with own_code.blamed(f"{subject} failed on {name}", without_line=call):
            returned = function(photo, *self.size)
            pixels, *mapping = returned if isinstance(returned, tuple) else [returned]
            frame = np.asarray(pixels)
        if frame.dtype != np.uint8 or frame.shape != (*self.size, 3):
            found = f"{frame.dtype} {list(frame.shape)}" if frame.ndim else repr(pixels)
            raise UserError(
                f"{subject} returned {found} for {name}. Return the frame as uint8 "
                f"{[*self.size, 3]}, in RGB from 0 to 255. Each member normalises it in its graph."
            )
        if not mapping:
            return frame, None
        with suppress(TypeError, ValueError):
            scale, offset = (np.broadcast_to(np.array(part, float), 2) for part in mapping)
            if (scale > 0).all() and np.isfinite([scale, offset]).all():
                (left, top), (wide, high) = offset.tolist(), (scale * (width, height)).tolist()
                return frame, Placement(top, left, high, wide)
        after = ", ".join(map(repr, mapping))
        raise UserError(f"{subject} returned {after} after the frame of {name}. {MAPPING}")


def function_of(frame: Frame) -> FitFunction:
    """A frame that was read from a file has none, as no stored path is ever imported."""
    if isinstance(frame.own, FitFunction):
        return frame.own
    raise not_given(frame, "The photos")


def not_given(frame: Frame, photos: str) -> UserError:
    return UserError(
        f"{photos} are fitted by your own function, and code that only a file names is never "
        f"imported. Add {(frame.own or OwnFit()).flag}"
    )


def _corners(box: np.ndarray) -> str:
    """From [[top, left], [bottom, right]]."""
    return " to ".join(f"(x {x:.0f}, y {y:.0f})" for y, x in box.tolist())
