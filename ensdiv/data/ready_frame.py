"""Give a frame the function that `--fit` names. Only these two functions ever import one."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ensdiv import own_code
from ensdiv.data.decode import photo_pixels
from ensdiv.data.files import read
from ensdiv.data.own_fit import FitFunction, not_given
from ensdiv.data.photos import Photo, files_of
from ensdiv.errors import UserError
from ensdiv.formats.frame import Frame
from ensdiv.options.corruptions import Given
from ensdiv.options.frame import FitOptions, Size
from ensdiv.storage.paths import shown


def ready_frame(frame: Frame, options: FitOptions, maps: bool, photos: Sequence[Photo]) -> Frame:
    """An export's frame with a command's fit, which is tried on the first of the `photos`.

    `maps` says whether labels are in the photo's pixels.
    """
    given = options.fit_function
    if given is None:
        if frame.is_own:
            raise not_given(frame, "The export's photos")
        return frame.overridden(options)
    function = _loaded(given, frame.size, maps, frame.own.only_takes if frame.own else None)
    if first := _first_readable(photos):
        photo, name = first
        if not function.takes_made_up_photos():
            function = _loaded(given, frame.size, maps, (photo.shape[0], photo.shape[1]))
        function.rehearse(photo, name)
    return replace(frame.overridden(options), own=function)


def frame_as_swept(frame: Frame, given: Given | None, maps: bool) -> Frame:
    """A run's frame, which needs the very function that the run had, and no other."""
    if not frame.own:
        if given:
            raise UserError(
                f"--fit names a function, but the photos were swept with {frame}. Leave it out, "
                "or repeat the sweep with it."
            )
        return frame
    if given is None:
        raise not_given(frame, "The run's photos")
    function = _loaded(given, frame.size, maps, frame.own.only_takes)
    if function != frame.own:
        raise UserError(
            f"The fit {function.name} is not the one that was swept: its code or its pixels have "
            "changed. Give that one, or repeat the export and the sweep with this one."
        )
    return replace(frame, own=function)


def _loaded(given: Given, size: Size, maps: bool, only_takes: Size | None) -> FitFunction:
    address = own_code.located(given) if isinstance(given, str) else own_code.address_of(given)
    name = shown(address) or getattr(given, "__name__", type(given).__name__)
    return FitFunction(name, only_takes=only_takes, given=given, size=size, maps=maps).loaded()


def _first_readable(photos: Sequence[Photo]) -> tuple[np.ndarray, str] | None:
    """Damaged files have a report of their own."""
    for photo in photos:
        with suppress(UserError):
            [file] = files_of([photo])
            return photo_pixels(read(file), file), str(file)
    return None
