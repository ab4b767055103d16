"""Run a program on the CPU's cores, with the kernels that were compiled when ensdiv was built."""

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

from ensdiv.native.library import library
from ensdiv.native.program import Buffer, Program, Seed

SCRATCH_BYTES = 1 << 30
"""The scratch memory of all threads together. It limits their number only for very large frames."""


class _Launch(ctypes.Structure):
    _fields_ = (("kernel", ctypes.c_void_p), ("arguments", ctypes.POINTER(ctypes.c_void_p)))


class _Batch(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("keys", "results")),
        *((name, ctypes.c_uint64) for name in ("count", "result_bytes", "next")),
    )


class _Input(ctypes.Structure):
    _fields_ = (("rows", ctypes.c_void_p), ("given", ctypes.c_void_p), ("bytes", ctypes.c_uint64))


def run(
    program: Program,
    inputs: np.ndarray | list[np.ndarray],
    keys: np.ndarray | None = None,
    salt: int = 0,
    threads: int = 1,
) -> np.ndarray:
    """Each input's result. The int64 `keys`, one an input, and the `salt` decide any random draws.

    A list has an array for each of the program's inputs. Each thread makes one call, in which it
    takes row after row without the GIL.
    """
    inputs = list(map(np.ascontiguousarray, inputs if isinstance(inputs, list) else [inputs]))
    count, given = len(inputs[0]), list(zip(inputs, program.inputs, strict=True))
    assert all(array.nbytes == count * buffer.nbytes for array, buffer in given)
    keys = np.zeros(count, np.int64) if keys is None else np.ascontiguousarray(keys, np.int64)
    results = np.empty((count, *program.result.shape), program.result.dtype)
    batch = _Batch(keys.ctypes.data, results.ctypes.data, count, program.result.nbytes)
    kernels = library()
    starts, size = program.layout(1)

    def work() -> None:
        # Zeros, as spare lanes multiply what lies in the gaps by 0, and a NaN would survive that.
        scratch, key = np.zeros(size, np.uint8), ctypes.c_uint64()
        base, seed = scratch.ctypes.data, Seed(ctypes.addressof(key), salt)

        def address(item: Buffer | np.ndarray) -> int:
            return base + starts[item] if isinstance(item, Buffer) else item.ctypes.data

        bound = [
            (ctypes.cast(getattr(kernels, one.kernel), ctypes.c_void_p), one.bound(address, seed))
            for one in program.launches
        ]
        launches = (_Launch * len(bound))(*(_Launch(*call) for call in bound))
        rows = (_Input * len(given))(*(_Input(address(a), address(b), b.nbytes) for a, b in given))
        ends = ctypes.byref(key), ctypes.c_void_p(address(program.result))
        kernels.run(ctypes.byref(batch), launches, len(bound), rows, len(given), *ends)

    helpers = min(threads, count, SCRATCH_BYTES // size) - 1
    others = [_helpers(os.getpid()).submit(work) for _ in range(helpers)]
    try:
        work()
    finally:
        for other in others:
            if not other.cancel():
                other.result()
    return results


@cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """One thread pool for each process, since starting threads would cost 5% of each batch."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="kernels")
