"""An exported member as PyTorch runs it."""

from collections.abc import Callable
from pathlib import Path

import onnx_ir as ir
import torch

from ensdiv.errors import UserError
from ensdiv.export.members import load
from ensdiv.graph.half import widen
from ensdiv.graph.interpreter import Interpreter
from ensdiv.manifest import Manifest, verified


def torch_model(
    folder: Path, manifest: Manifest, name: str, precision: str, device: str
) -> Callable[[torch.Tensor], torch.Tensor]:
    """timm's own module where PyTorch has the precision. Otherwise the exported graph."""
    exported = manifest.members[name]
    native = precision == "fp32" or (precision == "fp16" and device != "cpu")
    if native and not exported.source.is_onnx:
        member = load(exported.source)
        if member.digest() != exported.weights:
            raise UserError(
                f"The weights of {name} changed after its export. Repeat `ensdiv export`."
            )
        dtype = torch.float16 if precision == "fp16" else torch.float32
        member.net.to(dtype=dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return member.to(device)
    model = ir.load(verified(folder, manifest.graph(name, precision)))
    if not native:
        widen(model)
    return Interpreter(model, device)
