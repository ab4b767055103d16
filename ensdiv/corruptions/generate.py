"""`corrupt`: check the input, and run a condition's program where the images are."""

import sys
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, TypeVar, Union

import numpy as np

from ensdiv.conditions import CORRUPTIONS, SEVERITIES, Condition
from ensdiv.conditions import GENERATOR_VERSION as GENERATOR_VERSION
from ensdiv.corruptions.draws import salt
from ensdiv.corruptions.severities import program_for
from ensdiv.device import cuda
from ensdiv.device.cpu import cores
from ensdiv.errors import UserError, unknown
from ensdiv.native import cpu, gpu
from ensdiv.native.program import Program

if TYPE_CHECKING:
    from torch import Tensor

MIN_SIDE, MAX_SIDE = 32, 4096

Pixels = TypeVar("Pixels", np.ndarray, "Tensor")
Keys = Union[Sequence[int], np.ndarray, "Tensor"]


def corrupt(
    images: Pixels, name: str, severity: int, keys: Keys, jpeg: bool = True, *, seed: int = 0
) -> Pixels:
    """Corrupt uint8 RGB images [N, H, W, 3], a NumPy array or a tensor, into a new one like it.

    `keys` has one integer an image. An image's randomness depends on its key, `seed`, `name` and
    `severity`, and on nothing else. With `jpeg`, the result goes through a JPEG of quality 85, as
    the published files did. On CUDA the work is queued on the current stream, and only the first
    call for a condition and size waits for the device.
    """
    _check(images, name, severity, seed)
    count, height, width, _ = images.shape
    keys = _checked_keys(keys, count)
    program = program_for(name, int(severity), height, width, bool(jpeg))
    own_salt = salt(seed, name, severity)
    if isinstance(images, np.ndarray):
        return _on_cpu(program, images, keys, own_salt)
    if images.is_cuda:
        return _on_cuda(program, images, keys, own_salt)
    if images.is_meta:
        return images.new_empty(images.shape)
    corrupted = _on_cpu(program, images.numpy(force=True), keys, own_salt)
    return sys.modules["torch"].from_numpy(corrupted).to(images.device)


def _on_cpu(program: Program, images: np.ndarray, keys: Any, salt: int) -> np.ndarray:
    keys = keys.long().numpy(force=True) if _is_tensor(keys) else keys
    return cpu.run(program, images, keys, salt, cores())


def _on_cuda(program: Program, images: "Tensor", keys: Any, salt: int) -> "Tensor":
    """PyTorch allocates all memory, so it is not reused before its current stream is done."""
    import torch

    def array(tensor: "Tensor", dtype: type = np.uint8) -> cuda.DeviceArray:
        return cuda.DeviceArray(tensor.data_ptr(), tuple(tensor.shape), np.dtype(dtype), tensor)

    keys = torch.as_tensor(keys, device=keys.device if _is_tensor(keys) else "cpu").long()
    with torch.cuda.device(images.device):
        if keys.is_cpu:
            # A private pinned copy: the caller may overwrite its own before the upload runs.
            pinned = torch.empty(len(keys), dtype=torch.int64, device="cpu", pin_memory=True)
            keys = pinned.copy_(keys)
        keys = array(keys.to(images.device, non_blocking=True).contiguous(), np.int64)
        out = images.new_empty(images.shape)
        scratch = array(images.new_empty(gpu.scratch_bytes(program, len(images))))
        stream = cuda.Stream(torch.cuda.current_stream().cuda_stream)
        kernels = gpu.kernels_on(images.device.index)
        kernels.run(program, array(images.contiguous()), array(out), scratch, stream, keys, salt)
    return out


def check_size(height: int, width: int, subject: str = "An image") -> None:
    if min(height, width) < MIN_SIDE or max(height, width) > MAX_SIDE:
        raise UserError(
            f"{subject} is {width}x{height} pixels, and corruptions need sides from {MIN_SIDE} to "
            f"{MAX_SIDE}. Resize it."
        )


def check_frame(size: tuple[int, int], conditions: Iterable[Condition], fix: str) -> None:
    if min(size) < MIN_SIDE and any(c.corruption in CORRUPTIONS for c in conditions):
        raise UserError(
            f"The frame is {size[0]}x{size[1]}, and ImageNet-C's corruptions need {MIN_SIDE} "
            f"pixels a side. {fix}."
        )


def _check(images: Any, name: str, severity: int, seed: int) -> None:
    if name not in CORRUPTIONS:
        raise unknown("corruption", str(name), CORRUPTIONS)
    if not _is_integer(severity) or severity not in SEVERITIES:
        raise UserError(f"There is no severity {severity!r}. Use an integer from 1 to 5.")
    if not _is_integer(seed):
        raise UserError(f"The seed is {seed!r}. Use an integer.")
    if not (isinstance(images, np.ndarray) or _is_tensor(images)):
        raise UserError(
            f"The images are of type {type(images).__name__}. Pass a uint8 NumPy array or tensor "
            "[N, H, W, 3]."
        )
    if _type_name(images) != "uint8" or images.ndim != 4 or images.shape[3] != 3:
        raise UserError(
            f"The images are {images.dtype} {list(images.shape)}. Pass uint8 [N, H, W, 3]: RGB "
            "from 0 to 255, channels last."
        )
    check_size(*images.shape[1:3])


def _checked_keys(keys: Any, count: int) -> Any:
    """A tensor stays on its device, as reading it would wait. Anything else becomes int64."""
    if not _is_tensor(keys):
        values = np.asarray(keys, dtype=object)
        if not all(_is_integer(key) and -(2**63) <= key < 2**63 for key in values.flat):
            raise UserError("Some keys are not integers that fit in int64. Use up to 63 bits.")
        keys = values.astype(np.int64)
    if not _type_name(keys).startswith(("int", "uint")):
        raise UserError(f"The keys are {keys.dtype}. Pass integers.")
    if keys.shape != (count,):
        raise UserError(
            f"There are {count} images, and keys of shape {list(keys.shape)}. Pass one key for "
            "each image."
        )
    return keys


def _is_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _is_tensor(value: object) -> bool:
    """Test without importing PyTorch: if `value` is a tensor, it has been imported already."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _type_name(array: Any) -> str:
    return str(array.dtype).removeprefix("torch.")
