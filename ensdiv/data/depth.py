"""Photos of 16 bits a channel, of which a camera may fill only the lower ones."""

import io
import sys
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from ensdiv.errors import UserError

FULL = 16


def is_deep(image: Image.Image) -> bool:
    """Whether an image that is not loaded yet has 16 bits a channel in its file."""
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
        return True
    if image.format == "TIFF":
        bits = image.getexif().get(ExifTags.Base.BitsPerSample, 8)
        return image.mode in ("RGB", "RGBA") and FULL in np.atleast_1d(bits)
    return image.format == "PNG" and ";16" in str(getattr(image, "tile", ""))


def eight_bits(image: Image.Image, data: bytes, name: str, bit_depth: int) -> Image.Image:
    """Reduce a 16-bit image to the highest 8 of its `bit_depth` bits. `data` is its file."""
    if image.mode.startswith("I"):  # Pillow would clip grey at 255, not scale it.
        values = np.asarray(image)
    elif bit_depth == FULL:
        return image
    else:
        values = np.asarray(image)[..., :3].astype(np.uint16) << 8 | _low_bytes(data, name)
    brightest = int(values.max())
    if brightest >> bit_depth:
        raise UserError(
            f"{name} has the value {brightest:,}, which {bit_depth} bits cannot hold. Give "
            f"--bit-depth {brightest.bit_length()} or more."
        )
    return Image.fromarray((values >> (bit_depth - 8)).astype(np.uint8))


def _low_bytes(data: bytes, name: str) -> np.ndarray:
    """uint8[H, W, 3]. Pillow keeps only high bytes, so it is told the other byte order."""
    image = Image.open(io.BytesIO(data))
    other = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
    planes = image.format == "TIFF" and image.getexif().get(ExifTags.Base.PlanarConfiguration) == 2
    for place, tile in enumerate(image.tile):
        layout, *rest = [tile[3]] if isinstance(tile[3], str) else tile[3] or [""]
        channels = layout.partition(";16")[0]
        if planes or channels not in ("RGB", "RGBA", "RGBX", "LA"):
            raise UserError(
                f"{name} has separate planes or premultiplied alpha, of which only the high 8 bits "
                "can be read. Save it as a plain RGB TIFF or PNG."
            )
        # Grey and alpha are four bytes, of which the second is wanted.
        layout = "RGBA" if channels == "LA" else layout[:-1] + other[layout[-1]]
        make: Any = getattr(tile, "_make", tuple)  # Pillow 10 has plain tuples.
        image.tile[place] = make((*tile[:3], (layout, *rest) if rest else layout))
    return np.asarray(image)[..., [1, 1, 1] if channels == "LA" else [0, 1, 2]]
