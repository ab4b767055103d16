"""`ensdiv export` and `ensdiv build`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ensdiv.cli.options import Calib, Folder, MaxBatch, Precision, Variants, assignments
from ensdiv.errors import UserError, unknown


def _quantization(help: str, default: str | bool = True) -> Any:
    return Option(help=help, show_default=default, rich_help_panel="Quantization")


def export(
    members: Annotated[
        list[str],
        Argument(help="timm names, NAME=CHECKPOINT, or Hugging Face repositories or folders."),
    ],
    out: Annotated[Path, Option(help="The folder to write.")],
    precision: Precision = None,
    calib: Calib = None,
    num_classes: Annotated[int | None, Option(help="Of your checkpoints' heads.")] = None,
    family: Annotated[
        list[str] | None,
        Option(help="MEMBER=FAMILY. Repeat for more.", show_default="from the graph"),
    ] = None,
    mix: Annotated[
        list[str] | None,
        Option(help="A variant with one precision a member, in their order: NAME=int8,fp16."),
    ] = None,
    max_batch: MaxBatch = None,
    recipe: Annotated[str, _quantization("robust, or plain for min-max.")] = "robust",
    search_conditions: Annotated[
        str | None, _quantization("What plans are judged on.", "eight")
    ] = None,
    max_kl: Annotated[float | None, _quantization("Mean KL budget of the search.", "0.02")] = None,
    max_worst_kl: Annotated[
        float | None, _quantization("The same in any condition.", "0.08")
    ] = None,
    plan: Annotated[
        list[Path] | None, _quantization("Apply this plan, and do not calibrate.")
    ] = None,
) -> None:
    """Write checked ONNX graphs in each precision, and engines where TensorRT can run."""
    from ensdiv.manifest import Source
    from ensdiv.quantize.plan import Recipe

    sources = [Source.parse(text) for text in members]
    names = [source.member for source in sources]
    families = assignments(family, "--family", "mine=CNN")
    if stray := [name for name in families if name not in names]:
        raise unknown("member in --family:", stray[0], names)
    mixes = {
        name: text.split(",") for name, text in assignments(mix, "--mix", "a=int8,fp16").items()
    }
    if any(len(precisions) != len(names) for precisions in mixes.values()):
        raise UserError(f"A --mix needs {len(names)} precisions: for {', '.join(names)}.")
    given: dict[str, Any] = {
        "conditions": search_conditions and tuple(search_conditions.split(",")),
        "max_kl": max_kl,
        "max_worst_kl": max_worst_kl,
    }
    how = Recipe(
        recipe.lower(), **{key: value for key, value in given.items() if value is not None}
    )

    from ensdiv.export import export

    export(
        [replace(s, num_classes=num_classes, family=families.get(s.member)) for s in sources],
        out,
        precision=precision,
        calib=calib,
        recipe=how,
        plans=plan or (),
        mixes={
            name: dict(zip(names, precisions, strict=True)) for name, precisions in mixes.items()
        },
        max_batch=max_batch,
    )


def build(folder: Folder, max_batch: MaxBatch = None, variants: Variants = None) -> None:
    """Compile TensorRT engines for this machine's GPU, and check them."""
    from ensdiv.build import build

    build(folder, max_batch=max_batch, variants=variants)
