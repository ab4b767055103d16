"""`corrupt`: check the input, split the batch, apply a recipe and the JPEG step."""

from collections.abc import Sequence
from numbers import Integral

import numpy as np
import torch
from torch import Tensor

from ensdiv.conditions import CORRUPTIONS, SEVERITIES
from ensdiv.corruptions.draws import Draws, initial_states
from ensdiv.corruptions.jpeg import IMAGENET_C_QUALITY, round_trip
from ensdiv.corruptions.recipes import RECIPES
from ensdiv.errors import UserError, unknown

GENERATOR_VERSION = 1
"""Raised whenever the same arguments would give other pixels. Only equal versions pair."""

MIN_SIDE, MAX_SIDE = 32, 4096

_GPU_PIXELS = 256 * 224 * 224  # A step: enough to hide the kernel launches, and bounded in memory.

Keys = Sequence[int] | np.ndarray | Tensor


def corrupt(
    images: Tensor, name: str, severity: int, keys: Keys, jpeg: bool = True, *, seed: int = 0
) -> Tensor:
    """Corrupt uint8 RGB images [N, H, W, 3] on their own device, into a new tensor.

    `keys` has one integer an image. An image's randomness depends on its key, `seed`, `name` and
    `severity`, and on nothing else. With `jpeg`, the result goes through a JPEG of quality 85, as
    the published files did. On CUDA the work is queued on the current stream, and only the first
    call for a condition and size waits for the device.
    """
    _check(images, name, severity, seed)
    count, height, width, _ = images.shape
    states = initial_states(_upload_keys(keys, count, images.device), seed, name, severity)
    recipe = RECIPES[name][severity - 1]
    # One image fills a core's cache, and taken alone it cannot be rounded differently by batch.
    step = 1 if images.is_cpu else max(1, _GPU_PIXELS // (height * width))

    corrupted = images.new_empty(images.shape)
    for start in range(0, count, step):
        part = slice(start, start + step)
        pixels = recipe(images[part].contiguous(), Draws(states[part]))
        corrupted[part] = round_trip(pixels, IMAGENET_C_QUALITY) if jpeg else pixels
    return corrupted


def check_size(height: int, width: int, subject: str = "An image") -> None:
    if min(height, width) < MIN_SIDE or max(height, width) > MAX_SIDE:
        raise UserError(
            f"{subject} is {width}x{height} pixels, and corruptions need sides from {MIN_SIDE} to "
            f"{MAX_SIDE}. Resize it."
        )


def _check(images: Tensor, name: str, severity: int, seed: int) -> None:
    if name not in CORRUPTIONS:
        raise unknown("corruption", str(name), CORRUPTIONS)
    if not _is_integer(severity) or severity not in SEVERITIES:
        raise UserError(f"There is no severity {severity!r}. Use an integer from 1 to 5.")
    if not _is_integer(seed):
        raise UserError(f"The seed is {seed!r}. Use an integer.")
    if not isinstance(images, Tensor):
        raise UserError(
            f"The images are of type {type(images).__name__}. Pass a uint8 tensor [N, H, W, 3], "
            "for example from torch.from_numpy."
        )
    if images.dtype != torch.uint8 or images.ndim != 4 or images.shape[3] != 3:
        raise UserError(
            f"The images are {images.dtype} {list(images.shape)}. Pass uint8 [N, H, W, 3]: RGB "
            "from 0 to 255, channels last."
        )
    check_size(*images.shape[1:3])


def _is_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _upload_keys(keys: Keys, count: int, device: torch.device) -> Tensor:
    """int64 [count] on `device`, without waiting for it."""
    if not isinstance(keys, Tensor):
        values = np.asarray(keys, dtype=object)
        if not all(_is_integer(key) and -(2**63) <= key < 2**63 for key in values.flat):
            raise UserError("Some keys are not integers that fit in int64. Use up to 63 bits.")
        keys = torch.from_numpy(values.astype(np.int64))
    if keys.is_floating_point() or keys.is_complex() or keys.dtype == torch.bool:
        raise UserError(f"The keys are {keys.dtype}. Pass integers.")
    if keys.shape != (count,):
        raise UserError(
            f"There are {count} images, and keys of shape {list(keys.shape)}. Pass one key for "
            "each image."
        )
    keys = keys.long()
    if keys.is_cpu and device.type == "cuda":
        # A private pinned copy: the caller may overwrite its own before the upload runs.
        pinned = torch.empty(count, dtype=torch.int64, device="cpu", pin_memory=True)
        return pinned.copy_(keys).to(device, non_blocking=True)
    return keys.to(device)
