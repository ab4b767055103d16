"""No graph enters the manifest before it has reproduced PyTorch."""

from pathlib import Path

import numpy as np

from ensdiv.console import say
from ensdiv.errors import UserError
from ensdiv.manifest import is_quantized
from ensdiv.probe import TOLERANCE, distance, probe_file
from ensdiv.runners import infer
from ensdiv.runners.onnxruntime import cpu_runner
from ensdiv.storage import atomic

NOISY = 0.75
"""Past this distance a quantized graph has little to do with its member."""


def check(path: Path, precision: str, images: np.ndarray, expected: np.ndarray) -> float:
    """Run the file at batch sizes 1 and 3, as it was traced at 2. Return its distance."""
    runner = cpu_runner(path, precision)
    logits = np.concatenate(
        [infer(runner, part, expected.shape[1]) for part in np.split(images, [1])]
    )
    error = distance(logits, expected, expected)
    if not np.isfinite(error) or error > TOLERANCE.get(precision, np.inf):
        fix = "Try another release of torch or timm." if precision == "fp32" else "Use fp32 for it."
        raise UserError(
            f"{path} does not reproduce PyTorch: its error is {error:.2g} times the difference "
            f"between images. {fix}"
        )
    # Quantization's loss is for the sweep to measure, and no reason to withhold the graph.
    if is_quantized(precision) and error > NOISY:
        say(f"    Warning: {path.name} is far from PyTorch ({error:.2f}). Expect it to fail.")
    with atomic(probe_file(path)) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, images=images, logits=logits, reference=expected)
    return error
