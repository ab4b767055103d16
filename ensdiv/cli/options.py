"""Options that several commands share."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ensdiv.errors import UserError

Folder = Annotated[Path, Argument(help="A folder that export wrote.")]
ImagenetC = Annotated[
    Path | None, Option(help="The ImageNet-C folder.", show_default="generate the corruptions")
]
Calib = Annotated[Path | None, Option(help="Calibration photos for INT8. No labels are needed.")]
Precision = Annotated[
    str | None,
    Option(help="Of fp32,fp16,int8,fp8,int8-plain.", show_default="fp32,fp16; int8 with --calib"),
]
Conditions = Annotated[str | None, Option(help="Such as clean,fog,contrast:4.", show_default="all")]
Limit = Annotated[int | None, Option(help="Images a condition: a seeded, class-balanced sample.")]
Variants = Annotated[str | None, Option(help="Such as fp32,int8.", show_default="all exported")]
Batch = Annotated[int | None, Option(help="Images a batch.", show_default="by device")]
MaxBatch = Annotated[int | None, Option(help="The engines' largest batch.", show_default="64")]

BACKEND = Option(help="auto, tensorrt, onnxruntime or torch.")
DEVICE = Option(help="auto, cuda or cpu.")
DATA = Option(help="Labelled photos, as <class>/<file>.")


def assignments(texts: Iterable[str] | None, flag: str, example: str) -> dict[str, str]:
    """Read repeated KEY=VALUE options."""
    pairs = [text.rpartition("=") for text in texts or ()]
    if not all(key and value for key, _, value in pairs):
        raise UserError(f"{flag} needs a name and a value, as in {flag} {example}.")
    return {key.strip(): value.strip() for key, _, value in pairs}
