"""Validate each exported graph against PyTorch, or against the user's own ONNX."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import onnx_ir as ir
import torch

from ensdiv.console import say
from ensdiv.device.torch_flags import exact_fp32
from ensdiv.errors import UserError
from ensdiv.formats.manifest import is_quantized
from ensdiv.graph.half import to_half
from ensdiv.graph.interpreter import Interpreter
from ensdiv.graph.layers import quantized_nodes
from ensdiv.graph.probe import SET_TOLERANCE, TOLERANCE, distance, probe_file, rounding_limit
from ensdiv.runners import infer
from ensdiv.runners.onnxruntime import cpu_runner
from ensdiv.storage import atomic

NOISY = 0.75
"""Past this distance a quantized graph has little to do with its member."""

FAINT = 0.01
"""Logits that vary by less than this share of their size can be drowned by any rounding."""


def check(
    path: Path, precision: str, images: np.ndarray, expected: np.ndarray, unordered: int = 0
) -> float:
    """Run the file at batch sizes 1 and 3, as it was traced at 2. Return its distance."""

    def run(optimise: bool) -> np.ndarray:
        runner, classes = cpu_runner(path, precision, optimise), expected.shape[1]
        return np.concatenate([infer(runner, part, classes) for part in np.split(images, [1])])

    logits = run(optimise=True)
    error = distance(logits, expected, expected, unordered)
    limit = SET_TOLERANCE if unordered and precision == "fp16" else TOLERANCE.get(precision, np.inf)
    if not np.isfinite(error) or error > limit:
        fix = "Try another release of torch or timm." if precision == "fp32" else "Use fp32 for it."
        if np.isfinite(error) and expected.std(0).mean() < FAINT * np.abs(expected).mean():
            fix = "Its logits hardly depend on the image: check that its weights are trained ones."
        raise UserError(
            f"{path} does not reproduce its source: its error is {error:.2g} times the difference "
            f"between images. {fix}"
        )
    if is_quantized(precision):
        # A large error may be quantization's or the simulator's. Running node by node tells which.
        literal = run(optimise=False)
        limit = rounding_limit(precision, literal, expected, unordered)
        if distance(logits, literal, expected, unordered) > limit:
            raise UserError(
                f"ONNX Runtime's optimiser changes what {path} computes, so its simulation would "
                "be wrong. Try another release of onnxruntime."
            )
    # Quantization's loss is for the sweep to measure, and no reason to withhold the graph.
    if is_quantized(precision) and error > NOISY:
        say(f"  Warning: {path.name} is far from the original model. Expect it to fail.")
    with atomic(probe_file(path)) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, images=images, logits=logits, reference=expected)
    return error


def describe_error(error: float) -> str:
    """A sentence that states the distance that `check` returned."""
    size = f"{max(error, 1e-4):.{2 if error < 0.01 else 1}%}"
    return f"Its logits match the original model's to within {size} of their spread."


@torch.no_grad()
@exact_fp32()
def halved(
    model: ir.Model,
    precision: str,
    too_large: Collection[str],
    images: np.ndarray,
    reference: np.ndarray,
    unordered: int = 0,
) -> ir.Model | None:
    """A user's quantized graph with the rest in FP16, unless that changes more than rounding does.

    `reference` is the float member's logits on `images`.
    """
    half = model.clone()
    to_half(half, too_large, quantized_nodes(half.graph))
    before, after = (Interpreter(m)(torch.from_numpy(images)).numpy() for m in (model, half))
    limit = rounding_limit(precision, before, reference, unordered)
    return half if distance(after, before, reference, unordered) <= limit else None
