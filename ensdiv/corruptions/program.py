"""A corruption as a list of kernel launches, for one size of image."""

import numpy as np
from numpy.typing import DTypeLike

from ensdiv.native.program import Buffer, Program


class ImageProgram(Program):
    def __init__(self, height: int, width: int) -> None:
        self.height, self.width = height, width
        self.photo = self.image()
        super().__init__(self.photo)

    def buffer(
        self, dtype: DTypeLike, channels: int = 1, size: tuple[int, int] | None = None
    ) -> Buffer:
        """A new buffer, by default of the photo's size."""
        return Buffer(*(size or (self.height, self.width)), channels, np.dtype(dtype))

    def image(self, size: tuple[int, int] | None = None) -> Buffer:
        return self.buffer(np.uint8, 3, size)
