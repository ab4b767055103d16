"""The CUDA runtime, on host memory, with streams that are as asynchronous as CUDA allows.

Queued work happens at random later moments, or only when something waits for it. So a missing
event, or a buffer that is reused too soon, gives wrong numbers here as it could on a GPU.
Its calls hold Python's lock where those of cuda-python 12.6.2 to 12.9.0 do.
"""

import ctypes
import random
import threading
import time
from collections import Counter, deque
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import ClassVar
from weakref import WeakValueDictionary

import numpy as np
import pytest

real = pytest.importorskip("cuda.bindings.runtime")
OK = real.cudaError_t.cudaSuccess

RELEASE_THE_LOCK = {
    *("cudaMalloc", "cudaFree", "cudaHostAlloc", "cudaFreeHost", "cudaMemcpyAsync"),
    *("cudaMemsetAsync", "cudaStreamWaitEvent", "cudaStreamSynchronize", "cudaDeviceSynchronize"),
}
"""Those with `with nogil` in their runtime.pyx."""


def view(pointer, shape, dtype):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, (ctypes.c_char * size).from_address(pointer))


@dataclass
class Point:
    """One recording of an event. A wait holds on to it, whatever is recorded later."""

    stream: int = 0
    at: float = 0
    happened: bool = True


class Handle:
    """Like cuda-python's, it converts to the address that C takes."""

    converted: ClassVar = WeakValueDictionary()

    def __int__(self):
        self.converted[id(self)] = self
        return id(self)


@dataclass
class Event(Handle):
    timed: bool
    point: Point


@dataclass
class Graph(Handle):
    works: list


class FakeRuntime:
    def __init__(self, seed):
        self.name = b"Imaginary GPU"
        self.capability = 12, 0
        self.multiprocessors, self.integrated = 132, False
        self.capacity = 1 << 40
        self.calls, self.streams_using = Counter(), {}
        self._random = random.Random(seed)
        self._lazy = seed == 0
        self._caller = threading.local()
        self._memory, self._on_device = {}, {}
        self._streams, self._speeds, self._captures = {0: deque()}, {0: 0}, {}

    def __getattr__(self, name):
        original = getattr(real, name)  # Whatever is used must exist in cuda-python.
        if not hasattr(type(self), f"_{name}"):
            assert isinstance(original, (int, type)), f"{name} has no double"
            return original

        return partial(self._call, name, name not in RELEASE_THE_LOCK)

    def call_unlocked(self, name, *handles):
        objects = (Handle.converted.get(handle, handle) for handle in handles)
        return self._call(name, False, *objects)[0].value

    def _call(self, name, holds_lock, *arguments):
        self.calls[name] += 1
        self._caller.holds_lock = holds_lock
        try:
            result = getattr(self, f"_{name}")(*arguments)
        except MemoryError:
            return real.cudaError_t.cudaErrorMemoryAllocation, 0
        finally:
            self._caller.holds_lock = False
        return (OK,) if result is None else (OK, result)

    def spend(self, seconds):
        """For work that takes time. No Python runs meanwhile, if the call that waits is locked."""
        library = ctypes.PyDLL if getattr(self._caller, "holds_lock", False) else ctypes.CDLL
        library(None).usleep(int(1e6 * seconds))

    def enqueue(self, stream, work):
        if stream in self._captures:
            self._captures[stream].append(work)
            return
        self._streams[stream].append(work)
        for other, queue in self._streams.items():
            while queue and self._random.random() < self._speeds[other]:
                self._step(other)

    def is_capturing(self, stream):
        return stream in self._captures

    def holds(self, pointer, size):
        return any(p <= pointer and pointer + size <= p + len(m) for p, m in self._memory.items())

    def drain(self, stream):
        while self._streams[stream]:
            self._step(stream)

    def _step(self, stream):
        self._streams[stream].popleft()()

    def _reach(self, point):
        while not point.happened:
            self._step(point.stream)

    def _cudaGetDeviceCount(self):
        return 1

    def _cudaSetDevice(self, device):
        assert device == 0

    def _cudaGetDeviceProperties(self, device):
        properties = {
            "name": self.name,
            "major": self.capability[0],
            "minor": self.capability[1],
            "multiProcessorCount": self.multiprocessors,
            "totalGlobalMem": self.capacity,
            "integrated": int(self.integrated),
        }
        assert set(properties) <= set(dir(real.cudaDeviceProp))
        return SimpleNamespace(**properties)

    def _cudaDeviceGetPCIBusId(self, length, device):
        return b"0000:3B:00.0".ljust(length, b"\0")

    def _cudaGetLastError(self):
        pass

    def _cudaMemGetInfo(self):
        return self.capacity - sum(self._on_device.values())

    def _cudaMalloc(self, size):
        if size > self._cudaMemGetInfo():
            raise MemoryError
        pointer = self._cudaMallocHost(size)
        self._on_device[pointer] = size
        return pointer

    def _cudaMallocHost(self, size):
        assert not self._captures, "allocation during a capture"
        memory = np.full(size, 0xFF, np.uint8)  # NaN, for whoever reads it too soon
        self._memory[memory.ctypes.data] = memory
        return memory.ctypes.data

    def _cudaHostAlloc(self, size, flags):
        return self._cudaMallocHost(size)

    def _cudaFree(self, pointer):
        assert not self._captures, "freeing during a capture"
        self._cudaDeviceSynchronize()
        del self._memory[pointer]
        self._on_device.pop(pointer, None)
        self.streams_using.pop(pointer, None)

    _cudaFreeHost = _cudaFree

    def _cudaDeviceSynchronize(self):
        for stream in self._streams:
            self.drain(stream)

    def _cudaStreamCreateWithFlags(self, flags):
        handle = len(self._streams) + 1
        self._streams[handle] = deque()
        self._speeds[handle] = 0 if self._lazy else self._random.choice([0, 0.2, 1])
        return handle

    def _cudaMemcpyAsync(self, target, source, size, kind, stream):
        pageable = not (self.holds(target, size) and self.holds(source, size))
        assert self.holds(target, size) or self.holds(source, size), "a copy out of bounds"
        self.enqueue(stream, lambda: ctypes.memmove(target, source, size))
        if pageable:
            self.calls["blocking copy"] += 1
            self.drain(stream)

    def _cudaMemsetAsync(self, target, value, size, stream):
        assert self.holds(target, size)
        self.enqueue(stream, lambda: ctypes.memset(target, value, size))

    def _cudaMemset2DAsync(self, target, pitch, value, width, height, stream):
        assert width <= pitch and self.holds(target, pitch * (height - 1) + width)
        rows = range(target, target + pitch * height, pitch)
        self.enqueue(stream, lambda: [ctypes.memset(row, value, width) for row in rows])

    def _cudaEventCreateWithFlags(self, flags):
        return Event(not flags & real.cudaEventDisableTiming, Point())

    def _cudaEventRecord(self, event, stream):
        event.point = point = Point(stream, happened=False)
        self.enqueue(stream, lambda: vars(point).update(happened=True, at=time.perf_counter()))

    def _cudaEventElapsedTime(self, start, end):
        assert start.timed and end.timed and start.point.happened and end.point.happened
        return 1e3 * (end.point.at - start.point.at)

    def _cudaEventSynchronize(self, event):
        assert not self._captures, "a wait during a capture"
        self._reach(event.point)

    def _cudaStreamWaitEvent(self, stream, event, flags):
        self.enqueue(stream, partial(self._reach, event.point))

    def _cudaStreamBeginCapture(self, stream, mode):
        assert stream, "the default stream cannot be captured"
        self._captures[stream] = []

    def _cudaStreamEndCapture(self, stream):
        return self._captures.pop(stream)

    def _cudaGraphInstantiate(self, graph, flags):
        return Graph(list(graph))

    def _cudaGraphLaunch(self, graph, stream):
        for work in graph.works:
            self.enqueue(stream, work)

    def _cudaEventDestroy(self, handle):
        pass

    _cudaGraphDestroy = _cudaGraphExecDestroy = _cudaEventDestroy
