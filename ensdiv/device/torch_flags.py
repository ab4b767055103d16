"""PyTorch's process-wide switches that trade FP32's precision for speed."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Lock

import torch

_SWITCHES = (
    *(("generic", "all"), ("cuda", "all"), ("mkldnn", "all")),
    *((backend, op) for backend in ("cuda", "mkldnn") for op in ("matmul", "conv", "rnn")),
)
"""Each `fp32_precision`, after those that it inherits from where it is "none"."""

_lock, _restore, _users = Lock(), ExitStack(), 0


@contextmanager
def exact_fp32() -> Iterator[None]:
    """Turn off TF32, which is on by default for convolutions, and bfloat16.

    cuDNN's autotuning is off too, as a resumed sweep must get the same kernels. The caller's
    settings come back when the last thread leaves.
    """
    global _users
    with _lock:
        if not _users:
            _restore.enter_context(_switched_off())
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _restore.close()


@contextmanager
def with_tf32() -> Iterator[None]:
    """As `exact_fp32`, but a GPU's convolutions and matrix products take TF32."""
    with exact_fp32():
        try:
            torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
            yield
        finally:
            torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False


@contextmanager
def _switched_off() -> Iterator[None]:
    """Set both of PyTorch's interfaces: the older one raises on being read if they disagree."""
    newer = {}
    for switch in _SWITCHES:  # With its parents cleared, each shows its own value.
        newer[switch] = torch._C._get_fp32_precision_getter(*switch)
        torch._C._set_fp32_precision_setter(*switch, "none")
    cudnn, matmul = torch.backends.cudnn, torch.get_float32_matmul_precision()
    try:
        tf32 = cudnn.allow_tf32
    except RuntimeError:  # It disagrees with what was just cleared.
        tf32 = True
    kernels = cudnn.enabled, cudnn.benchmark, cudnn.deterministic
    try:
        torch.set_float32_matmul_precision("highest")
        cudnn.allow_tf32 = False
        cudnn.enabled, cudnn.benchmark, cudnn.deterministic = True, False, True
        yield
    finally:
        cudnn.enabled, cudnn.benchmark, cudnn.deterministic = kernels
        torch.set_float32_matmul_precision(matmul)
        cudnn.allow_tf32 = tf32
        for switch, precision in newer.items():  # last, as the older interface writes these too
            torch._C._set_fp32_precision_setter(*switch, precision)
