"""The few CUDA runtime calls that every back end shares: memory, streams, events and graphs."""

import ctypes
import gc
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import metadata
from math import prod
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ensdiv.device import diagnosis, jetson
from ensdiv.device.unlocked import call_unlocked
from ensdiv.errors import UserError
from ensdiv.formats.hardware import Hardware, is_module


class CudaError(RuntimeError):
    pass


class OutOfMemory(UserError):
    def __init__(
        self, message: str = "The GPU is out of memory. Lower --batch, or choose fewer --variants."
    ) -> None:
        super().__init__(message)


@cache
def runtime() -> Any:
    """All that reaches CUDA: cuda-python's runtime, and `call_unlocked`."""
    from cuda.bindings import runtime

    return SimpleNamespace(**vars(runtime), call_unlocked=call_unlocked)


def call(name: str, *arguments: object) -> Any:
    """Call the runtime, raise if it failed, and return its result if it has one."""
    status, *results = getattr(runtime(), name)(*arguments)
    _check(name, status)
    return results[0] if results else None


def _call_blocking(name: str, *handles: Any) -> None:
    """Make a call that may wait for the GPU, without the GIL, which some cuda-python would hold."""
    if code := runtime().call_unlocked(name, *map(int, handles)):
        _check(name, runtime().cudaError_t(code))


def _check(name: str, status: Any) -> None:
    if status.name == "cudaErrorMemoryAllocation":
        runtime().cudaGetLastError()  # clears it, or PyTorch's next check would trip over it
        raise OutOfMemory
    if status.name != "cudaSuccess":
        raise CudaError(f"{name} failed with {status.name}")


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: str
    """Such as `SM87`."""
    hardware: Hardware | None = None
    shares_memory: bool = False
    """Whether its memory is the system's."""

    def __str__(self) -> str:
        """The GPU's identity. Stored engines and units are redone if this changes.

        Only a Jetson gets more detail. The power mode is left out, since it changes no logit.
        """
        module = self.hardware
        if not is_module(self.name) or not module:
            return f"{self.name} ({self.capability})"
        return (
            f"{self.name} ({self.capability}, {module.multiprocessors} SMs, "
            f"{module.memory_gigabytes} GB, {module.board or 'unknown board'})"
        )

    @property
    def doubt(self) -> str | None:
        """A warning if this is a Jetson whose model or power mode could not be read."""
        return jetson.unreadable(self.hardware) if is_module(self.name) and self.hardware else None


def why_no_gpu() -> str | None:
    """The reason why CUDA does not work here, or None if it does."""
    try:
        call("cudaGetDeviceCount")
    except ImportError as error:
        return _why_no_bindings(error)
    except RuntimeError as error:
        if "InsufficientDriver" in str(error):
            return "there is no NVIDIA driver, or it is older than cuda-python's CUDA"
        return "no NVIDIA GPU is visible" if "NoDevice" in str(error) else str(error)
    return None


def _major_version() -> int | None:
    try:
        return runtime().CUDART_VERSION // 1000
    except ImportError:
        return None


def _why_no_bindings(error: ImportError) -> str:
    try:
        installed = metadata.version("cuda-python")
    except metadata.PackageNotFoundError:
        return "cuda-python is not installed"
    return (
        f"cuda-python {installed} does not load ({error}), and ensdiv needs "
        f"{diagnosis.OLDEST_BINDINGS} or newer"
    )


def find_gpu() -> Gpu | None:
    """The first GPU that CUDA_VISIBLE_DEVICES leaves, if any. One that cannot be used is an error.

    Otherwise a driver that is too old would move a day's work to the CPU.
    """
    if cause := why_no_gpu():
        if not diagnosis.gpu_is_present():
            return None
        raise UserError(
            f"This machine has an NVIDIA GPU that CUDA cannot use: {cause}.\n"
            f"{diagnosis.fix(_major_version())}\n"
            "To use the CPU, give --device cpu, or, for any command, set CUDA_VISIBLE_DEVICES=-1."
        )
    properties = call("cudaGetDeviceProperties", 0)
    name = properties.name.partition(b"\0")[0].decode()
    count, memory = properties.multiProcessorCount, properties.totalGlobalMem
    hardware = jetson.describe(count, memory) if is_module(name) else Hardware(count)
    capability = f"SM{properties.major}{properties.minor}"
    return Gpu(name, capability, hardware, bool(properties.integrated))


def release() -> None:
    """Give back the memory that nothing refers to."""
    gc.collect()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()


@contextmanager
def nothing_freed() -> Iterator[None]:
    """Pause the garbage collector, since a `cudaFree` would abort a graph capture."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def free_bytes() -> int:
    release()
    return int(call("cudaMemGetInfo"))


@dataclass(frozen=True)
class DeviceArray:
    """Contiguous device memory, which lives as long as `owner` does."""

    pointer: int
    shape: tuple[int, ...]
    dtype: np.dtype
    owner: object = field(repr=False)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> "DeviceArray":
        start, stop, _ = rows.indices(len(self))
        pointer = self.pointer + start * prod(self.shape[1:]) * self.dtype.itemsize
        return replace(self, pointer=pointer, shape=(stop - start, *self.shape[1:]))

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        data = (self.pointer, False)
        return {"shape": self.shape, "typestr": self.dtype.str, "data": data, "version": 2}


class _Handle:
    """Something that CUDA made, and that `release` gives back once nothing refers to it."""

    def __init__(self, value: Any, release: str) -> None:
        self.value = value
        weakref.finalize(self, getattr(runtime(), release), value).atexit = False


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> DeviceArray:
    memory = _Handle(call("cudaMalloc", prod(shape) * np.dtype(dtype).itemsize), "cudaFree")
    return DeviceArray(int(memory.value), shape, np.dtype(dtype), memory)


def pinned(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Page-locked host memory. Only copies from and to such memory overlap with kernels."""
    size = prod(shape) * np.dtype(dtype).itemsize
    # This is slow, and cudaMallocHost, which does the same, holds the GIL up to cuda-python 12.9.0.
    memory = _Handle(call("cudaHostAlloc", size, runtime().cudaHostAllocDefault), "cudaFreeHost")
    buffer = (ctypes.c_char * size).from_address(int(memory.value))
    buffer.owner = memory  # type: ignore[attr-defined]
    return np.ndarray(shape, dtype, buffer)  # type: ignore[arg-type]


class Event:
    """The point that a stream's work has reached at the time of the call."""

    def __init__(self, stream: "Stream", timed: bool = False) -> None:
        # The host spins for a timed event, and wakes at once. For any other it sleeps, which
        # leaves its core to the decoders.
        flags = 0 if timed else runtime().cudaEventBlockingSync | runtime().cudaEventDisableTiming
        self.handle = _Handle(call("cudaEventCreateWithFlags", flags), "cudaEventDestroy")
        self.record(stream)

    def record(self, stream: "Stream") -> None:
        """Move to the point that `stream` has reached now. Earlier waits keep the earlier one."""
        call("cudaEventRecord", self.handle.value, stream.handle)

    def synchronize(self) -> None:
        _call_blocking("cudaEventSynchronize", self.handle.value)

    def seconds_since(self, start: "Event") -> float:
        """The seconds between two timed events, both of which have happened."""
        return call("cudaEventElapsedTime", start.handle.value, self.handle.value) / 1e3


@dataclass(frozen=True)
class Stream:
    """Every method but `synchronize` queues work and returns at once."""

    handle: int

    def copy(self, target: DeviceArray | np.ndarray, source: DeviceArray | np.ndarray) -> None:
        assert (target.shape, target.dtype) == (source.shape, source.dtype)
        to, from_ = (
            a.ctypes.data if isinstance(a, np.ndarray) else a.pointer for a in (target, source)
        )
        kind = runtime().cudaMemcpyKind.cudaMemcpyDefault
        call("cudaMemcpyAsync", to, from_, source.nbytes, kind, self.handle)

    def zero(self, target: DeviceArray) -> None:
        call("cudaMemsetAsync", target.pointer, 0, target.nbytes, self.handle)

    def fill(self, image: DeviceArray, rows: range, columns: range, level: int) -> None:
        """Set a rectangle of one uint8[1, height, width, 3] image."""
        if rows and columns:
            pitch = 3 * image.shape[2]
            start = image.pointer + rows.start * pitch + 3 * columns.start
            call("cudaMemset2DAsync", start, pitch, level, 3 * len(columns), len(rows), self.handle)

    def follow(self, other: "Stream") -> None:
        """Start nothing more until `other` has done what it holds now."""
        if other != self:
            self.wait(Event(other))

    def wait(self, event: Event) -> None:
        """Start nothing more until `event` has happened."""
        call("cudaStreamWaitEvent", self.handle, event.handle.value, 0)

    def synchronize(self) -> None:
        Event(self).synchronize()

    def capture(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        """Record what `enqueue` queues as a CUDA graph, and return the function that replays it."""
        enqueue()  # The first call allocates and picks kernels, which a capture forbids.
        self.synchronize()
        mode = runtime().cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        with nothing_freed():
            call("cudaStreamBeginCapture", self.handle, mode)
            try:
                enqueue()
            except BaseException:
                # Ending a spoilt capture fails too, and must not hide why it was spoilt.
                runtime().cudaStreamEndCapture(self.handle)
                runtime().cudaGetLastError()
                raise
            graph = _Handle(call("cudaStreamEndCapture", self.handle), "cudaGraphDestroy")
        ready = _Handle(call("cudaGraphInstantiate", graph.value, 0), "cudaGraphExecDestroy")
        # A launch waits where the driver's queue is full.
        return lambda: _call_blocking("cudaGraphLaunch", ready.value, self.handle)


_streams: dict[str, Stream] = {}


def stream(role: str = "compute") -> Stream:
    """The stream for a role. It is never freed, as PyTorch and ONNX Runtime keep its handle."""
    if role not in _streams:
        handle = call("cudaStreamCreateWithFlags", runtime().cudaStreamNonBlocking)
        _streams[role] = Stream(int(handle))
    return _streams[role]


def uploaded(array: np.ndarray) -> DeviceArray:
    """Copy to the device and wait. This is for setting up, and too slow for a loop."""
    copy = empty(array.shape, array.dtype)
    array = np.ascontiguousarray(array)
    stream().copy(copy, array)
    stream().synchronize()
    return copy
