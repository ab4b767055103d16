"""Decode one image to uint8[224, 224, 3], with the pixels that Pillow and torchvision give."""

import io
from pathlib import Path

import numpy as np
import simplejpeg
from PIL import Image

from ensdiv.errors import UserError

SIZE = 224
SHAPE = (SIZE, SIZE, 3)
RESIZE = 256
PREPROCESSING = f"resize {RESIZE} bilinear, centre crop {SIZE}"
"""How ImageNet-C's source photos were prepared, and so how the clean baseline must be."""

MAX_PIXELS = 80_000_000


def read_photo(path: str | Path) -> np.ndarray:
    """A clean photo, resized and cropped."""
    pixels = np.empty(SHAPE, np.uint8)
    decode_photo(Path(path).read_bytes(), pixels, str(path))
    return pixels


def decode_photo(data: bytes, out: np.ndarray, name: str) -> None:
    """Resize the shorter side to 256 and crop the centre, rounding as torchvision does."""
    image = open_rgb(data, name)
    shorter = min(image.size)
    width, height = (int(RESIZE * side / shorter) for side in image.size)
    left, top = round((width - SIZE) / 2), round((height - SIZE) / 2)
    image = image.resize((width, height), Image.Resampling.BILINEAR)
    out[:] = np.asarray(image.crop((left, top, left + SIZE, top + SIZE)))


def decode_cropped(data: bytes, out: np.ndarray, name: str) -> None:
    """An ImageNet-C image, which is already cropped and is never resized again."""
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
        if (height, width) == (SIZE, SIZE) and colours in ("YCbCr", "Gray"):
            simplejpeg.decode_jpeg(data, buffer=out)
            return
    except (ValueError, IndexError):
        pass  # Not a plain JPEG. Pillow reads it, or says what is wrong with it.
    image = open_rgb(data, name)
    if image.size != (SIZE, SIZE):
        raise UserError(
            f"{name} is {image.width}x{image.height}, but ImageNet-C images are {SIZE}x{SIZE} and "
            "are never resized. Use the published files, or leave out --imagenet-c."
        )
    out[:] = np.asarray(image)


def open_rgb(data: bytes, name: str) -> Image.Image:
    try:
        image = Image.open(io.BytesIO(data))
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if image.mode.startswith("I;16"):  # Pillow would clip 16-bit grey at 255, not scale it
            return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)).convert("RGB")
        if image.mode in ("I", "F"):
            raise UserError(
                f"{name} has 32-bit pixels of unknown range. Save it with 8 or 16 bits."
            )
        return image.convert("RGB")
    except Image.DecompressionBombError:
        raise UserError(f"{name} has over {MAX_PIXELS:,} pixels. Scale it down.") from None
    except (OSError, SyntaxError, ValueError) as error:
        cause = "it is no image" if isinstance(error, Image.UnidentifiedImageError) else error
        raise UserError(f"{name} cannot be decoded: {cause}. Replace or remove it.") from error
