"""Tables that are built once on the host and then kept on each device that asks for them."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor


def on_device(build: Callable[..., np.ndarray]) -> Callable[..., Tensor]:
    """Turn `build(*args)` into a cached `table(device, *args)`, which callers must not modify.

    NumPy does the arithmetic, so every device gets the same bits. The upload blocks, so a table
    is ready for any stream.
    """

    @lru_cache(maxsize=64)
    def table(device: torch.device, *args: object) -> Tensor:
        return torch.from_numpy(np.array(build(*args), order="C")).to(device)

    return table
