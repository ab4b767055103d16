"""Call the CUDA runtime without the GIL, whichever cuda-python is installed.

Up to 12.9.0 it holds the GIL in most calls, so one that waits for the GPU stops every thread.
Later versions release the GIL around the C function of its Cython layer. So does ctypes.
"""

import ctypes
from collections.abc import Callable
from functools import cache


def call_unlocked(name: str, *handles: int) -> int:
    """For a function that takes only handles. Returns its `cudaError_t`."""
    return _c_function(name)(*map(ctypes.c_void_p, handles))


@cache
def _c_function(name: str) -> Callable[..., int]:
    from cuda.bindings import cyruntime

    capsule, python = cyruntime.__pyx_capi__[name], ctypes.pythonapi
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    signature = name_of(("PyCapsule_GetName", python))(capsule)
    address = address_of(("PyCapsule_GetPointer", python))(capsule, signature)
    return ctypes.CFUNCTYPE(ctypes.c_int)(address)
