"""`ensdiv sweep`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ensdiv.cli import options
from ensdiv.errors import UserError


def sweep(
    folder: options.Folder,
    data: Annotated[Path, options.DATA],
    out: Annotated[Path, Option(help="The run to write, or to resume.")],
    imagenet_c: options.ImagenetC = None,
    conditions: options.Conditions = None,
    variants: options.Variants = None,
    ensemble: Annotated[
        list[str] | None,
        Option(help="Members, as in a+b+c. Repeat for more.", show_default="every pair"),
    ] = None,
    limit: options.Limit = None,
    seed: Annotated[int, Option(help="Decides the sample and the generated corruptions.")] = 0,
    keep_logits: Annotated[
        str, Option(help="Images a condition that keep full logits, or all.")
    ] = "1000",
    backend: Annotated[str, options.BACKEND] = "auto",
    device: Annotated[str, options.DEVICE] = "auto",
    batch: options.Batch = None,
    workers: Annotated[
        int | None, Option(help="Decoding threads.", show_default="all cores")
    ] = None,
) -> None:
    """Run every variant over the photos in each condition. Repeat the command to resume."""
    if not (keep_logits.lower() == "all" or keep_logits.isdecimal()):
        raise UserError(f"--keep-logits is {keep_logits!r}. Give a number of images, or all.")

    from ensdiv.sweep import sweep

    sweep(
        folder,
        data,
        out,
        imagenet_c=imagenet_c,
        conditions=conditions,
        variants=variants,
        ensembles=[text.split("+") for text in ensemble] if ensemble else None,
        limit=limit,
        seed=seed,
        keep_logits=int(keep_logits) if keep_logits.isdecimal() else None,
        backend=backend,
        device=device,
        batch=batch,
        workers=workers,
    )
