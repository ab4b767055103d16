"""Refuse a member's source that cannot be loaded, before anything is downloaded."""

from pathlib import Path

import timm

from ensdiv.errors import UserError, unknown
from ensdiv.formats.manifest import Source
from ensdiv.members.wrong_kind import refuse_engine, refuse_torchvision

JAX = (".npz", ".npy")
"""The endings of JAX checkpoints."""


def check_source(source: Source) -> None:
    for file in (source.model, source.checkpoint, source.quantized):
        refuse_engine(file or "")
    for file in (source.checkpoint, source.quantized, source.model if source.is_onnx else None):
        if file and not Path(file).is_file():
            raise UserError(f"The file {file} does not exist. Check its path.")
    lengths = {len(source.mean or ()), len(source.std or ())}
    in_range = all(abs(m) <= 1 for m in source.mean or ()) and all(
        0 < s <= 1 for s in source.std or ()
    )
    if lengths not in ({0}, {3}) or not in_range:
        raise UserError(
            f"Give {source.member} both --mean and --std, for pixels that run from 0 to 1, as in "
            "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225. Divide values for 0 to 255 by 255."
        )
    if source.weights and (not source.checkpoint or source.checkpoint.lower().endswith(JAX)):
        raise UserError(
            f"--weights chooses within a PyTorch checkpoint, and {source.member} has none."
        )
    if not (source.form or source.segmenter) and (
        source.class_names or {source.pad, source.nms_iou} != {None}
    ):
        raise UserError(
            f"--class-names, --pad and --nms-iou are for detectors, and two for segmenters. Give "
            f"{source.member} its --detector or --segmenter, or leave them out."
        )
    if source.is_onnx:
        if stray := sorted(source.options.keys() - {"output"}):
            raise UserError(f"{source.model} is an ONNX file, so leave out its option {stray[0]}.")
        return
    if "output" in source.options:
        raise UserError(f"--output chooses within an ONNX file, and {source.member} is none.")
    if Path(source.model).is_file():
        raise UserError(
            f"{source.model} does not say which architecture it is. Put timm's name for it first, "
            f"as in resnet50={source.model}."
        )
    if not source.is_local and source.model.startswith((".", "/", "~")):
        raise UserError(f"{source.model} is not a folder with a config.json. Check its path.")
    if source.is_local or "/" in source.model:
        if source.checkpoint or source.options:
            raise UserError(
                f"A checkpoint or options go with a timm name, not with {source.model}."
            )
    elif not timm.is_model(source.model):
        refuse_torchvision(source.model)
        raise unknown(
            "timm model", source.model, timm.list_models(), hint="See timm.list_models()."
        )
    elif not source.checkpoint and not timm.is_model_pretrained(source.model):
        tags = timm.list_pretrained(source.model.partition(".")[0] + ".*")
        raise UserError(
            f"timm has no pretrained weights called {source.model}. Give your own as "
            f"{source.model}=FILE" + (f", or choose from: {', '.join(tags)}." if tags else ".")
        )
