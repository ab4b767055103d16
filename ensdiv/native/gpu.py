"""Run a program on a GPU, with kernels that NVRTC compiles for it."""

import ctypes
import threading
import weakref
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from ensdiv.device import cuda
from ensdiv.device.cuda import DeviceArray
from ensdiv.errors import UserError
from ensdiv.native.build import source
from ensdiv.native.program import Buffer, Program, Seed, signatures

THREADS = 128
"""Threads in a block. They share nothing, so this only has to fill a multiprocessor."""

MOST_ROWS = 65_535
"""CUDA's limit on the rows of blocks in a launch, and so on its images."""

SCRATCH_BYTES = 1 << 29
"""A batch that would need more is taken in parts."""


@dataclass(frozen=True)
class Compiled:
    cubin: bytes
    ptx: str
    log: str
    """The compiler's log, which has each kernel's registers and spills."""


def compile_for(capability: str) -> Compiled:
    """Compile the kernels for a GPU such as `SM87`, which need not be present."""
    from cuda.bindings import nvrtc

    try:
        _, major, minor = nvrtc.nvrtcVersion()
    except RuntimeError as error:
        raise UserError(
            "ensdiv's GPU kernels need NVIDIA's compiler library NVRTC, which was not found. Run: "
            "pip install 'cuda-python[all]'. On a Jetson: sudo apt install nvidia-jetpack."
        ) from error
    architecture = f"--gpu-architecture=sm_{capability.removeprefix('SM')}"
    options = [architecture.encode(), b"--std=c++17", b"--fmad=false", b"--ptxas-options=-v"]
    _, program = nvrtc.nvrtcCreateProgram(source().encode(), b"kernels.cu", 0, [], [])

    def output(kind: str) -> bytes:
        _, size = getattr(nvrtc, f"nvrtcGet{kind}Size")(program)
        data = bytearray(size)
        getattr(nvrtc, f"nvrtcGet{kind}")(program, data)
        return bytes(data)

    try:
        [status] = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = output("ProgramLog").decode().rstrip("\0")
        if status.name != "NVRTC_SUCCESS":
            raise UserError(
                f"NVRTC {major}.{minor} cannot compile the kernels for {capability}: "
                f"{log.strip()}\nInstall a CUDA that supports this GPU."
            )
        return Compiled(output("CUBIN"), output("PTX").decode().rstrip("\0"), log)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def driver() -> Any:
    from cuda.bindings import driver

    return driver


def _call(name: str, *arguments: object) -> Any:
    status, *results = getattr(driver(), name)(*arguments)
    if status.name == "CUDA_ERROR_OUT_OF_MEMORY":
        raise cuda.OutOfMemory
    if status.name != "CUDA_SUCCESS":
        raise cuda.CudaError(f"{name} failed with {status.name}")
    return results[0] if results else None


def scratch_bytes(program: Program, images: int) -> int:
    return _layout(program, images)[1]


def _layout(program: Program, images: int) -> tuple[dict[Buffer, int], int, int]:
    """Where the buffers start in the scratch memory, its size, and the images that it holds."""
    given = *program.inputs, program.result
    step = max(1, min(images, MOST_ROWS, SCRATCH_BYTES // program.layout(1, given)[1]))
    return *program.layout(step, given), step


class Kernels:
    """The kernels and their tables on one GPU."""

    def __init__(self, device: int) -> None:
        properties = cuda.call("cudaGetDeviceProperties", device)
        module = _call(
            "cuModuleLoadData", compile_for(f"SM{properties.major}{properties.minor}").cubin
        )
        self._functions = {
            name: _call("cuModuleGetFunction", module, name.encode()) for name in signatures()
        }
        self._tables: dict[int, DeviceArray] = {}

    def prepare(self, program: Program, stream: cuda.Stream) -> None:
        """Upload the tables that are not there yet, and wait, so that any stream may read them."""
        for table in program.tables:
            if id(table) not in self._tables:
                copy = cuda.empty(table.shape, table.dtype)
                stream.copy(copy, table)
                stream.synchronize()
                if self._tables.setdefault(id(table), copy) is copy:  # Another thread may be first.
                    weakref.finalize(table, self._tables.pop, id(table)).atexit = False

    def run(
        self,
        program: Program,
        inputs: DeviceArray | list[DeviceArray],
        out: DeviceArray,
        scratch: DeviceArray,
        stream: cuda.Stream,
        keys: DeviceArray | None = None,
        salt: int = 0,
    ) -> None:
        """Queue the work that fills `out`. Random draws need int64 `keys`, one for each row."""
        self.prepare(program, stream)
        inputs = inputs if isinstance(inputs, list) else [inputs]
        count, given = len(out), dict(zip(program.inputs, inputs, strict=True))
        given[program.result] = out
        starts, size, step = _layout(program, count)
        assert size <= scratch.nbytes and (keys is None or len(keys) == count)
        assert all(array.nbytes == count * buffer.nbytes for buffer, array in given.items())
        places = {buffer: scratch.pointer + start for buffer, start in starts.items()}

        def address(item: Buffer | np.ndarray) -> int:
            return places[item] if isinstance(item, Buffer) else self._tables[id(item)].pointer

        for first in range(0, count, step):
            part = slice(first, first + step)
            places |= {buffer: array[part].pointer for buffer, array in given.items()}
            seed = Seed(keys[part].pointer if keys else None, salt)
            for launch in program.launches:
                pointers, (rows, columns) = launch.bound(address, seed), launch.grid
                blocks = -(-rows * columns // THREADS), len(out[part]), 1
                where = *blocks, THREADS, 1, 1, 0, stream.handle  # 0 bytes of shared memory
                function = self._functions[launch.kernel]
                _call("cuLaunchKernel", function, *where, ctypes.addressof(pointers), 0)


_loaded, _loading = cache(Kernels), threading.Lock()


def kernels_on(device: int) -> Kernels:
    """Make this GPU the calling thread's own. The first call for it compiles."""
    cuda.call("cudaSetDevice", device)
    with _loading:
        return _loaded(device)


def run(
    program: Program, images: np.ndarray, keys: np.ndarray, salt: int, device: int
) -> np.ndarray:
    """Copy to the GPU, run, and copy back. It suits writing files, but is too slow for a sweep."""
    kernels, stream = kernels_on(device), cuda.Stream(0)
    corrupted = np.empty(images.shape, np.uint8)
    clean, out = (cuda.empty(images.shape, np.uint8) for _ in range(2))
    own_keys = cuda.empty(keys.shape, np.int64)
    scratch = cuda.empty((scratch_bytes(program, len(images)),), np.uint8)
    images = np.ascontiguousarray(images)
    stream.copy(clean, images)
    stream.copy(own_keys, keys)
    kernels.run(program, clean, out, scratch, stream, own_keys, salt)
    stream.copy(corrupted, out)
    stream.synchronize()
    return corrupted
