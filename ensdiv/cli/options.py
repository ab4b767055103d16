"""Options that several commands share."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ensdiv.errors import UserError

Folder = Annotated[Path, Argument(help="A folder that export wrote.")]
ImagenetC = Annotated[
    Path | None,
    Option(help="ImageNet-C, as folders or tars.", show_default="generate the corruptions"),
]
Calib = Annotated[Path | None, Option(help="Calibration photos for INT8. No labels are needed.")]
Precision = Annotated[
    str | None,
    Option(help="Of fp32,fp16,int8,fp8,int8-plain.", show_default="fp32,fp16; int8 with --calib"),
]
Conditions = Annotated[str | None, Option(help="Such as clean,fog,contrast:4.", show_default="all")]
Seed = Annotated[int, Option(help="Decides the sample and the generated corruptions.")]
Limit = Annotated[int | None, Option(help="Images a condition: a seeded, class-balanced sample.")]
Variants = Annotated[str | None, Option(help="Such as fp32,int8.", show_default="all exported")]
Batch = Annotated[int | None, Option(help="Images a batch.", show_default="the fastest")]
MaxBatch = Annotated[int | None, Option(help="The engines' largest batch.", show_default="64")]
Target = Annotated[str | None, Option(help="orin, thor, h100, or a profile's file.")]
Ensembles = Annotated[
    list[str] | None,
    Option(help="Members, as in a+b+c. Repeat for more.", show_default="every pair"),
]
Study = Annotated[
    str | None, Option(help="A study file to take ensembles, combiners and limits from.")
]
UntilDecided = Annotated[
    bool, Option("--until-decided", help="Stop each condition once its checks are settled.")
]
DryRun = Annotated[bool, Option("--dry-run", help="Estimate time and disk, and store nothing.")]
Devices = Annotated[str | None, Option(help="GPUs to share the sweep, as in 0,1.")]
Scheduler = Annotated[str | None, Option(help="The address of a Dask scheduler to join.")]

BACKEND = Option(help="auto, tensorrt, onnxruntime or torch.")
DEVICE = Option(help="auto, cuda or cpu.")
DATA = Option(help="Photos: <class>/<file>, a flat folder with --labels, or Parquet.")


def ensembles_from(names: list[str] | None, study: str | None) -> tuple[Any, Any, Any]:
    """The ensembles, combiners and limits that `--ensemble` or `--study` gives."""
    if study is None:
        return [name.split("+") for name in names] if names else None, None, None
    if names:
        raise UserError("--study names the ensembles. Leave --ensemble out.")

    from ensdiv.study import read_study

    read = read_study(study)
    return read.ensembles, read.combiners, read.limits


def assignments(texts: Iterable[str] | None, flag: str, example: str) -> dict[str, str]:
    """Read repeated KEY=VALUE options."""
    pairs = [text.rpartition("=") for text in texts or ()]
    if not all(key and value for key, _, value in pairs):
        raise UserError(f"{flag} needs a name and a value, as in {flag} {example}.")
    return {key.strip(): value.strip() for key, _, value in pairs}
