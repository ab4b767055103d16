"""JPEG with Pillow's defaults: as a file, and as the pixels that come back from one."""

import io
from functools import cache

import numpy as np
from PIL import Image

from ensdiv.corruptions.program import ImageProgram
from ensdiv.native.program import Buffer

IMAGENET_C_QUALITY = 85


def encode(pixels: np.ndarray, quality: int) -> bytes:
    """uint8 [H, W, 3] -> a JPEG file."""
    # Not simplejpeg: its encoder gives other pixels, whatever `fastdct` says.
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=quality)
    return file.getvalue()


def round_trip(p: ImageProgram, picture: Buffer, quality: int) -> Buffer:
    rows, columns = -(-p.height // 16) * 24, -(-p.width // 16) * 16
    ycc, restored = (p.buffer(np.uint8, size=(rows, columns)) for _ in range(2))
    p.launch("jpeg_to_ycc", ycc, picture, grid=((p.height + 1) // 2, columns // 2))
    p.launch(
        "jpeg_quantize", restored, ycc, *_steps(quality), p.height, grid=(rows // 8, columns // 8)
    )
    return p.launch("jpeg_to_rgb", p.image(), restored, grid=(p.height, (p.width + 1) // 2))


@cache
def _steps(quality: int) -> tuple[np.ndarray, np.ndarray]:
    """libjpeg's quantization tables for luma and chroma, as [2, 64], and their reciprocals."""
    with Image.open(io.BytesIO(encode(np.zeros((8, 8, 3), np.uint8), quality))) as file:
        tables = file.quantization  # type: ignore[attr-defined]
    steps = np.array([tables[0], tables[1]], np.int32)
    return steps, (1 / steps).astype(np.float32)
