"""An exported member as PyTorch runs it."""

from pathlib import Path

import onnx_ir as ir
import torch

from ensdiv.errors import UserError
from ensdiv.export.members import load
from ensdiv.graph.half import widen
from ensdiv.graph.interpreter import Interpreter
from ensdiv.manifest import Exported
from ensdiv.runners.pytorch import Model


def as_timm_module(exported: Exported, precision: str, device: str) -> Model:
    member = load(exported.source)
    if member.digest() != exported.weights:
        raise UserError(
            f"The weights of {exported.source.member} changed after its export. "
            "Repeat `ensdiv export`."
        )
    dtype = torch.float16 if precision == "fp16" else torch.float32
    member.net.to(dtype=dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return member.to(device)


def as_graph(path: Path, device: str, simulate: bool) -> Model:
    model = ir.load(path)
    if simulate:
        widen(model)
    return Interpreter(model, device)
