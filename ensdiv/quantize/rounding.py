"""The rounding that Q/DQ nodes stand for: symmetric, and with scales that FP16 can hold."""

import zlib
from base64 import b64decode, b64encode

import numpy as np
import torch

from ensdiv.errors import UserError
from ensdiv.formats.plan import Learned, Plan
from ensdiv.graph.operators import dequantize, quantize
from ensdiv.quantize.sites import Layer

LARGEST = {"int8": 127.0, "fp8": 448.0}
_TYPES = {"int8": torch.int8, "fp8": torch.float8_e4m3fn}


def storable(scale: np.ndarray | float) -> np.ndarray:
    """Round up to FP16. Rounded down, a tiny scale would clip, or be 0, which TensorRT rejects."""
    scale = np.asarray(scale, np.float64)
    nearest = scale.astype(np.float16)
    up = np.nextafter(nearest, np.float16(np.inf))
    return np.where((nearest < scale) | (nearest == 0), up, nearest).astype(np.float32)


def rounded(x: torch.Tensor, scale: torch.Tensor, precision: str, axis: int = 0) -> torch.Tensor:
    zero = torch.zeros((), dtype=_TYPES[precision], device=x.device)
    return dequantize(quantize(x, scale, zero, axis=axis), scale, axis=axis)


def rounded_weight(
    layer: Layer, precision: str, balanced: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The weight on its grid, and the grid's scale for each output channel."""
    scales = storable(np.abs(layer.matrix).max((1, 2)) / LARGEST[precision])
    if balanced and layer.matrix.shape[2] > 1:
        steps = scales[:, None, None]
        return (_balanced(layer.matrix / steps) * steps).reshape(layer.shape), scales
    weight = rounded(torch.tensor(layer.weight), torch.tensor(scales), precision, layer.output_axis)
    return weight.numpy(), scales


def planned_weight(layer: Layer, plan: Plan) -> tuple[np.ndarray, np.ndarray]:
    """The same, as the plan rounds it."""
    weight, scales = rounded_weight(layer, plan.precision, plan.balanced)
    learned = plan.learned.get(layer.name, Learned()).rounding
    if learned:
        steps = layer.by_output(scales)
        weight = (np.rint(weight / steps) + unpacked(learned, layer)).clip(-127, 127) * steps
    return weight, scales


def _balanced(exact: np.ndarray) -> np.ndarray:
    """Round to whole numbers, such that each kernel's errors add up to at most a half.

    Neighbouring pixels are alike, so it is mostly that sum which reaches the output. This is the
    largest remainder method: the weights that are nearest to the next number up are rounded up.
    """
    below = np.floor(exact)
    remainders = exact - below
    places = np.argsort(np.argsort(-remainders, kind="stable"))
    return (below + (places < remainders.sum(2, keepdims=True).round())).clip(-127, 127)


def packed(steps: np.ndarray) -> str:
    """Small whole numbers as text, at about a bit each."""
    return b64encode(zlib.compress(steps.clip(-128, 127).astype(np.int8).tobytes())).decode()


def unpacked(text: str, layer: Layer) -> np.ndarray:
    try:
        return np.frombuffer(zlib.decompress(b64decode(text)), np.int8).reshape(layer.shape)
    except (ValueError, zlib.error) as error:
        raise UserError(
            f"The plan's learned rounding of {layer.name} is damaged. Restore the plan, or delete "
            "it and calibrate again."
        ) from error


def short(vector: torch.Tensor) -> list[float]:
    """With as many digits as a plan keeps."""
    return [float(f"{x:.5g}") for x in vector.tolist()]


def bias_correction(layer: Layer, weight: np.ndarray, input_means: np.ndarray) -> np.ndarray:
    """The bias that restores each output channel's mean once `weight` replaces the layer's own.

    On an image of low contrast, the shift of that mean is most of the weights' error.
    """
    lost = layer.weight - weight
    lost = lost.T if layer.output_axis else lost.reshape(*lost.shape[:2], -1).sum(2)
    means = input_means.reshape(-1, lost.shape[1])  # one row for each group of a convolution
    return np.einsum("goi,gi->go", lost.reshape(len(means), -1, lost.shape[1]), means).reshape(-1)
