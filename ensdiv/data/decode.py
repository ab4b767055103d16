"""Decode one image to a frame, with the pixels that Pillow gives."""

import io
import math
import re
import threading
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import simplejpeg
from PIL import Image

from ensdiv.data.depth import FULL, eight_bits, is_deep
from ensdiv.data.files import Crop, File, Unreadable, read
from ensdiv.data.fitting import fitted, resized_size
from ensdiv.data.orientation import UNDO, orientation
from ensdiv.data.own_fit import function_of
from ensdiv.errors import UserError
from ensdiv.formats.frame import IMAGENET, IMAGENET_SIZE, Frame
from ensdiv.options.frame import Size, spell

MAX_PIXELS = 80_000_000

JPEG_START, JPEG_END = b"\xff\xd8", b"\xff\xd9"
_FRAME, _FRAME_AT = b"\xff\xc0\x00\x11\x08\x00\xe0\x00\xe0\x03", 158
"""The header of a 224x224 colour JPEG, and where libjpeg puts it in a file without metadata."""
_LOST_PIXELS = re.compile("premature end|bad huffman code", re.IGNORECASE)
_LAST = threading.local()
"""The photo that this thread last cropped. Its other crops come next, and need no decoding."""


@dataclass(frozen=True)
class Decoding:
    """How a file's values become 8-bit pixels."""

    bit_depth: int = FULL
    """How many bits of a 16-bit file are in use."""
    turned_tiffs: bool | None = None
    """Whether some TIFFs have an EXIF orientation, or None if nothing stored depends on that.

    Pillow applies a TIFF's, and so did the first release. Its units must not fit these pixels.
    """

    @property
    def terms(self) -> list[str]:
        """What it adds to a fingerprint, which by default is nothing."""
        terms = []
        if self.bit_depth != FULL:
            terms.append(f"{self.bit_depth} of 16 bits")
        if self.turned_tiffs:
            terms.append("TIFF orientation ignored")
        return terms


AS_STORED = Decoding()


def read_photo(
    file: File | Path, frame: Frame = IMAGENET, decoding: Decoding = AS_STORED
) -> np.ndarray:
    """A clean photo, fitted to the frame."""
    pixels = np.empty(frame.shape, np.uint8)
    file = str(file) if isinstance(file, Path) else file
    decode_photo(read(file), pixels, file, frame, decoding)
    return pixels


def decode_photo(
    data: bytes,
    out: np.ndarray,
    file: File,
    frame: Frame = IMAGENET,
    decoding: Decoding = AS_STORED,
) -> None:
    if frame.is_own:
        out[:] = function_of(frame)(photo_pixels(data, file, decoding), str(file))
        return
    image = open_photo(data, file, decoding)
    if math.prod(resized_size((image.height, image.width), frame)) > MAX_PIXELS:
        raise Unreadable(f"{file} is {image.width}x{image.height}, too thin to resize. Crop it.")
    out[:] = np.asarray(fitted(image, frame))


def photo_pixels(data: bytes, file: File, decoding: Decoding = AS_STORED) -> np.ndarray:
    """`open_photo`, as a new uint8[height, width, 3]."""
    pixels = None if isinstance(file, Crop) else _plain_jpeg(data, str(file))
    return np.array(open_photo(data, file, decoding)) if pixels is None else pixels


def open_photo(data: bytes, file: File, decoding: Decoding = AS_STORED) -> Image.Image:
    """The photo, or the crop of it. What a box has outside the photo is black, as in Pillow."""
    if not isinstance(file, Crop):
        return open_rgb(data, str(file), decoding)
    if getattr(_LAST, "source", None) != (data, decoding):
        _LAST.image, _LAST.source = open_rgb(data, str(file), decoding), (data, decoding)
    check_box(file, (_LAST.image.height, _LAST.image.width))
    return _LAST.image.crop(file.box)


def photo_size(file: File, upright: bool = False) -> Size:
    """The photo's (height, width) as stored. With `upright`, an EXIF orientation is an error."""
    data = read(file)
    image = open_header(data, str(file))
    if upright and orientation(image):
        raise UserError(
            f"{file} has an EXIF orientation, so its labels may be of the turned photo or of the "
            "stored one. Save it as it was labelled, without that tag."
        )
    if image.format == "TIFF":  # Pillow's header has it turned.
        image = open_rgb(data, str(file))
    return image.height, image.width


def check_box(crop: Crop, size: Size) -> None:
    (left, top, right, bottom), (height, width) = crop.box, size
    if left >= width or top >= height or right - left > 2 * width or bottom - top > 2 * height:
        raise Unreadable(
            f"{crop} is {width} wide and {height} high, so the box {left},{top},{right},{bottom} "
            "lies outside it. Check that the boxes are for photos of this size."
        )


def decode_cropped(
    data: bytes, out: np.ndarray, file: File, decoding: Decoding = AS_STORED
) -> None:
    """Decode an ImageNet-C image into `out`. It has the frame's size, and is never resized."""
    size, name = (out.shape[0], out.shape[1]), str(file)
    if is_cropped_jpeg(data, size) and _decode_jpeg(data, name, out) is not None:
        return
    image = open_rgb(data, name, decoding)
    if (image.height, image.width) != size:
        raise UserError(
            f"{name} is {image.height}x{image.width}, but the frame is {spell(size)}, and "
            "corrupted files are never resized. Use files of that size, which `ensdiv corrupt "
            "--input-size` writes, or leave out --imagenet-c."
        )
    out[:] = np.asarray(image)


def is_cropped_jpeg(data: bytes, size: Size) -> bool:
    return (size == IMAGENET_SIZE and data.startswith(_FRAME, _FRAME_AT)) or jpeg_size(data) == size


def jpeg_size(data: bytes) -> tuple[int, int] | None:
    """Height and width, if this is a JPEG that libjpeg-turbo alone decodes as Pillow would."""
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
    except (ValueError, IndexError, KeyError):
        return None
    return (height, width) if colours in ("YCbCr", "Gray") else None


def open_rgb(data: bytes, name: str, decoding: Decoding = AS_STORED) -> Image.Image:
    pixels = _plain_jpeg(data, name)
    if pixels is not None:
        return Image.fromarray(pixels)
    image = open_header(data, name)
    deep, turn = is_deep(image), image.format == "TIFF" and orientation(image)
    if image.mode in ("I", "F") and not deep:
        raise Unreadable(f"{name} has 32-bit pixels of unknown range. Save it with 8 or 16 bits.")
    if turn and decoding.turned_tiffs is False:
        raise UserError(
            f"{name} is a TIFF with an EXIF orientation, but no clean photo that is named as a "
            "TIFF has one. Save it without that tag."
        )
    try:
        if deep:
            image = eight_bits(image, data, name, decoding.bit_depth)
        image.info.pop("transparency", None)  # Alpha is dropped, and Pillow would warn of that.
        image = image.convert("RGB")
        return image.transpose(UNDO[turn]) if turn else image  # Pillow has turned it upright.
    except (OSError, SyntaxError, ValueError) as error:
        raise _undecodable(name, error) from error


def open_header(data: bytes, name: str) -> Image.Image:
    """An image of an allowed size, of which no pixel has been decoded yet."""
    try:
        image = Image.open(io.BytesIO(data))
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
    except Image.DecompressionBombError:
        raise Unreadable(f"{name} has over {MAX_PIXELS:,} pixels. Scale it down.") from None
    except Image.UnidentifiedImageError:
        raise _undecodable(name, "it is no image" if data else "it is empty") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise _undecodable(name, error) from error
    return image


def _plain_jpeg(data: bytes, name: str) -> np.ndarray | None:
    """None for a file that is left to Pillow."""
    size = jpeg_size(data)
    return _decode_jpeg(data, name) if size and math.prod(size) <= MAX_PIXELS else None


def _decode_jpeg(data: bytes, name: str, out: np.ndarray | None = None) -> np.ndarray | None:
    """Return None for a harmless oddity, which Pillow can read. Raise if pixels are lost."""
    try:
        return simplejpeg.decode_jpeg(data, buffer=out)
    except ValueError as error:
        if _LOST_PIXELS.search(str(error)):
            raise _undecodable(name, f"it is cut short or damaged ({error})") from error
        return None


def _undecodable(name: str, cause: object) -> Unreadable:
    return Unreadable(f"{name} cannot be decoded: {cause}. Replace or remove it.")
