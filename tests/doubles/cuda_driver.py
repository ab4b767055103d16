"""CUDA's driver on the imaginary GPU of `cuda_runtime`.

It runs the source's own `__CUDACC__` branch, a thread at a time. The last thread goes first, where
a CPU's build starts with the first, so a thread that relied on another would give other pixels.
"""

import ctypes
import subprocess

import pytest

from ensdiv.native.build import FLAGS, source, zig
from ensdiv.native.program import signatures

real = pytest.importorskip("cuda.bindings.driver")
OK = real.CUresult.CUDA_SUCCESS

BUILT_IN = """
#define __CUDACC__
#define __global__
#define __device__
#define __forceinline__ inline
#define __clzll __builtin_clzll
#define __ffsll __builtin_ffsll
#define abs __builtin_abs
#define floorf __builtin_floorf
#define fmaf __builtin_fmaf
#define rintf __builtin_rintf
template <typename T> T min(T a, T b) { return b < a ? b : a; }
template <typename T> T max(T a, T b) { return a < b ? b : a; }
static void atomicAdd(int* count, int more) { *count += more; }
static struct { unsigned x, y; } blockIdx, blockDim, threadIdx;
"""

LAUNCHER = """
struct {name}_arguments {{ {fields} }};
extern "C" void {name}_save({name}_arguments* saved, void** given) {{ *saved = {{ {reads} }}; }}
extern "C" void {name}_run({name}_arguments* saved, int columns, int rows, int threads) {{
    blockDim.x = threads;
    for (blockIdx.y = rows; blockIdx.y--;)
        for (blockIdx.x = columns; blockIdx.x--;)
            for (threadIdx.x = threads; threadIdx.x--;) {name}({uses});
}}
"""


def build(folder):
    text = BUILT_IN + source()
    for name, kinds in signatures().items():
        numbered = list(enumerate(["Grid", *kinds]))
        text += LAUNCHER.format(
            name=name,
            fields=" ".join(f"{kind} a{i};" for i, kind in numbered),
            reads=", ".join(f"*({kind}*)given[{i}]" for i, kind in numbered),
            uses=", ".join(f"saved->a{i}" for i, _ in numbered),
        )
    command = [*zig(), *FLAGS, "-O1", "-", "-o", folder / "threads.so"]
    subprocess.run(command, input=text.encode(), check=True)
    return folder / "threads.so"


class FakeDriver:
    def __init__(self, runtime, library):
        self._runtime, self._library = runtime, ctypes.CDLL(str(library))
        self.launches = 0

    def cuModuleLoadData(self, image):
        assert image.startswith(b"\x7fELF")
        return OK, self._library

    def cuModuleGetFunction(self, module, name):
        return OK, [getattr(module, f"{name.decode()}_{part}") for part in ("save", "run")]

    def cuLaunchKernel(
        self, function, columns, rows, depth, threads, tall, deep, shared, stream, arguments, extra
    ):
        assert 0 < columns < 2**31 and 0 < rows < 2**16 and 0 < threads <= 1024
        assert (depth, tall, deep, shared, extra) == (1, 1, 1, 0, 0)
        (save, run), saved = function, (ctypes.c_uint64 * 32)()
        save(saved, ctypes.c_void_p(arguments))
        self._runtime.enqueue(stream, lambda: run(saved, columns, rows, threads))
        self.launches += 1
        return (OK,)
