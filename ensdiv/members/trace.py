"""PyTorch to FP32 ONNX."""

import ast
import logging
import warnings
from collections import Counter

import onnx_ir as ir
import torch

from ensdiv.device.torch_flags import exact_fp32
from ensdiv.errors import UserError
from ensdiv.formats.frame import IMAGENET, Frame
from ensdiv.formats.manifest import INPUT, OUTPUT
from ensdiv.graph.layers import PRODUCTS
from ensdiv.members.shrinking import SHRINKING

OPSET = 20
"""The first with Gelu. Opset 23 brings an Attention node that TensorRT cannot build in FP32."""

TRACED_BATCH = 2


def trace(member: torch.nn.Module, name: str, frame: Frame = IMAGENET) -> ir.Model:
    return traced(member, torch.zeros(TRACED_BATCH, *frame.shape, dtype=torch.uint8), name)


def traced(member: torch.nn.Module, batch: torch.Tensor, name: str) -> ir.Model:
    # Spelled out, attention has static shapes in the pattern that TensorRT fuses.
    fused = [module for module in member.modules() if getattr(module, "fused_attn", False)]
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    try:
        logger.setLevel(logging.ERROR)
        for module in fused:
            module.fused_attn = False  # type: ignore[assignment]
        # torch.export reads the older TF32 flags, which raises if the caller set the newer ones.
        with warnings.catch_warnings(), exact_fp32():
            warnings.simplefilter("ignore", FutureWarning)  # torch's, about its own internals
            program = torch.onnx.export(
                member,
                (batch,),
                input_names=[INPUT],
                output_names=[OUTPUT],
                dynamic_shapes=({0: torch.export.Dim("batch")},),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise UserError(
            f"PyTorch cannot export {name} to ONNX: {cause}\nTry a newer torch, or another model."
        ) from error
    finally:
        logger.setLevel(level)
        for module in fused:
            module.fused_attn = True  # type: ignore[assignment]
    assert program is not None
    _register_lost_constants(program.model.graph)
    _name_layers(program.model.graph)
    return program.model


def _register_lost_constants(graph: ir.Graph) -> None:
    """The exporter gives the bounds of several Clips of one tensor one name, and keeps only one."""
    for node in graph:
        for value in filter(None, node.inputs):
            if value.const_value is not None and not (value.is_initializer() or value.producer()):
                value.name = f"{value.name}_of_{node.name}"
                graph.register_initializer(value)


def _name_layers(graph: ir.Graph) -> None:
    """Name products after their modules, as in `layer1.0.conv1`, and drop the tracer's notes."""
    seen: Counter[str] = Counter()
    for node in graph:
        scopes = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))
        if "shrink" in scopes:
            node.name = f"{SHRINKING}{node.name}"
        elif node.op_type in PRODUCTS:
            weight = (node.inputs[1] and node.inputs[1].name) or ""
            if weight.endswith(".weight"):
                name = weight.removesuffix(".weight")
            else:
                name = scopes[-2] if len(scopes) > 1 and scopes[-2] else node.op_type
            name = name.removeprefix("net.")
            node.name = f"{name}_{seen[name]}" if seen[name] else name
            seen[name] += 1
        node.metadata_props.clear()  # stack traces, with the paths of this installation
    graph.metadata_props.clear()
