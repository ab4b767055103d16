"""Errors for models that cannot be members, with what to give in their place."""

import re
from collections.abc import Sequence
from pathlib import Path

from ensdiv.errors import UserError

AS_ONNX = "Export it with torch.onnx.export, and give the .onnx file with its --mean and --std."
ONE_ROW = (
    "A member gives one row of class scores for each image: give a classifier, or an ONNX file "
    "with its --detector or with --segmenter."
)
AS_QUANTIZED = (
    "Its loss shows only against the FP32 model. Give that as the member, and the quantized one as "
    "an ONNX file with Q/DQ nodes, as in mine.onnx --quantized mine=mine-int8.onnx --precision "
    "int8. For any other format, save the logits of both and use `ensdiv import`."
)


def refuse_engine(file: str) -> None:
    if Path(file).suffix.lower() in (".engine", ".plan", ".trt"):
        raise UserError(
            f"{file} is a TensorRT engine, which has no FP32 weights to measure against. Give the "
            "ONNX file that it was built from. To judge this very engine, save its logits and use "
            "`ensdiv import`."
        )


def refuse_torchvision(name: str) -> None:
    """Raise if this name, which timm lacks, is one of torchvision's models."""
    from torchvision import models

    if name.lower() not in models.list_models():
        return
    home = models.get_model_builder(name).__module__
    for part, kind in ("segmentation", "a segmenter"), ("detection", "a detector"):
        if part in home:
            raise UserError(f"{name} is {kind}, from torchvision. {ONE_ROW}")
    raise UserError(f"{name} is an architecture of torchvision's, which timm lacks. {AS_ONNX}")


def about_keys(keys: Sequence[str]) -> str:
    """The fix for a checkpoint that has these keys, of which its architecture knows nothing."""

    def has(pattern: str) -> bool:
        return any(re.search(rf"(^|\.)({pattern})\.", key) for key in keys)

    if any(re.search(r"zero_point$|_packed_params|fake_quant|_quantizer\.", key) for key in keys):
        return f"Those are the keys of a model that is already quantized. {AS_QUANTIZED}"
    if has(r"decode_head|segmentation_head|aux_classifier|classifier\.0\.convs"):
        return f"Those are a segmenter's keys. {ONE_ROW}"
    if has("roi_heads|rpn|bbox_head|regression_head"):
        return f"Those are a detector's keys. {ONE_ROW}"
    if has(r"features\.\d+|encoder\.layers|trunk_output"):
        return f"Those look like the keys of torchvision's version, which is not timm's. {AS_ONNX}"
    return f"Check the architecture's name and options. If the network is your own: {AS_ONNX}"
