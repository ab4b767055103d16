"""A list of kernel launches that each image of a batch goes through, for any device."""

import ctypes
import re
from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from ensdiv.native.build import source

GAP = 256
"""Bytes between buffers: it aligns them, and leaves a CPU's lanes room to read past their ends."""


@dataclass(frozen=True, eq=False)
class Buffer:
    """An array [height, width, channels] that each image of a batch has one of."""

    height: int
    width: int
    channels: int
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    @property
    def size(self) -> int:
        return self.height * self.width * self.channels

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def each_value(self) -> tuple[int, int]:
        """The grid with a thread for each channel of each pixel."""
        return self.height, self.width * self.channels


Argument = Buffer | np.ndarray | float
"""An array is a table that all images share."""


class _Grid(ctypes.Structure):
    _fields_ = (("rows", ctypes.c_int), ("columns", ctypes.c_int))


class _Plane(ctypes.Structure):
    _fields_ = (("batch", ctypes.c_void_p), ("height", ctypes.c_int), ("row_bytes", ctypes.c_int))


class Seed(ctypes.Structure):
    _fields_ = (("keys", ctypes.c_void_p), ("salt", ctypes.c_uint64))


_SCALARS: dict[str, Any] = {"int": ctypes.c_int, "float": ctypes.c_float, "u64": ctypes.c_uint64}


@cache
def signatures() -> dict[str, list[str]]:
    """The types of each kernel's parameters, read from the source."""
    found = re.findall(r"^KERNEL\((\w+), ([^)]*)\)", source(), re.MULTILINE)
    return {name: [p.rsplit(None, 1)[0].strip() for p in text.split(",")] for name, text in found}


@dataclass(frozen=True)
class Launch:
    kernel: str
    grid: tuple[int, int]
    """Rows and columns of threads, for each image."""
    arguments: tuple[Argument, ...]
    """The first is the buffer that the kernel writes. Its `Seed` is not among them."""

    @property
    def buffers(self) -> list[Buffer]:
        return [argument for argument in self.arguments if isinstance(argument, Buffer)]

    def bound(self, address: Callable[[Any], int], seed: Seed) -> ctypes.Array:
        """A pointer to each argument. `address` says where a buffer or a table is."""
        kinds = signatures()[self.kernel]
        values: list[Any] = []
        for kind, given in zip((k for k in kinds if k != "Seed"), self.arguments, strict=True):
            if isinstance(given, Buffer):
                values.append(_Plane(address(given), given.height, given.nbytes // given.height))
            elif isinstance(given, np.ndarray):
                values.append(ctypes.c_void_p(address(given)))
            else:
                values.append(_SCALARS[kind](given))
        if "Seed" in kinds:
            values.insert(kinds.index("Seed"), seed)
        values.insert(0, _Grid(*self.grid))
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        pointers.values = values  # type: ignore[attr-defined]  # They must live as long as it does.
        return pointers


class Program:
    """Launches that lead from `given` to `result`, which is what the last of them writes."""

    def __init__(self, given: Buffer, *others: Buffer) -> None:
        self.given = self.result = given
        self.inputs = given, *others
        self.launches: list[Launch] = []

    def launch(
        self, kernel: str, out: Buffer, *inputs: Argument, grid: tuple[int, int] | None = None
    ) -> Buffer:
        """Add a kernel that fills `out`. Without a `grid`, it has a thread for each pixel."""
        arguments = (np.ascontiguousarray(a) if isinstance(a, np.ndarray) else a for a in inputs)
        self.launches.append(Launch(kernel, grid or (out.height, out.width), (out, *arguments)))
        self.result = out
        return out

    @property
    def tables(self) -> list[np.ndarray]:
        return [a for one in self.launches for a in one.arguments if isinstance(a, np.ndarray)]

    def layout(self, images: int, without: Container[Buffer] = ()) -> tuple[dict[Buffer, int], int]:
        """Where each buffer starts in one block of memory for so many images, and its size."""
        starts, end = {}, GAP
        for buffer in (buffer for launch in self.launches for buffer in launch.buffers):
            if buffer not in starts and buffer not in without:
                starts[buffer] = end
                end += -(-images * buffer.nbytes // GAP) * GAP + GAP
        return starts, end
