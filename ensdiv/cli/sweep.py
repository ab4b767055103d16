"""`ensdiv sweep`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ensdiv.cli import data_options, options
from ensdiv.errors import UserError


def sweep(
    folder: options.Folder,
    data: Annotated[Path, options.DATA],
    out: Annotated[Path, Option(help="The run to write, or to resume.")],
    imagenet_c: options.ImagenetC = None,
    conditions: options.Conditions = None,
    variants: options.Variants = None,
    ensemble: options.Ensembles = None,
    study: options.Study = None,
    limit: options.Limit = None,
    seed: options.Seed = 0,
    keep_logits: Annotated[
        str, Option(help="Images a condition that keep full logits, or all.")
    ] = "1000",
    until_decided: options.UntilDecided = False,
    dry_run: options.DryRun = False,
    labels: data_options.Labels = None,
    class_map: data_options.ClassMap = None,
    unlabelled: data_options.Unlabelled = False,
    skip_unreadable: data_options.SkipUnreadable = False,
    crop_pct: data_options.CropPct = None,
    interpolation: data_options.Interpolation = None,
    backend: Annotated[str, options.BACKEND] = "auto",
    device: Annotated[str, options.DEVICE] = "auto",
    batch: options.Batch = None,
    workers: Annotated[
        int | None, Option(help="Decoding threads.", show_default="all cores")
    ] = None,
    compile: Annotated[
        bool | None, Option(help="Use torch.compile.", show_default="in a long sweep on a GPU")
    ] = None,
    shard: Annotated[str | None, Option(help="This job's part of an array, as in 3/8.")] = None,
    devices: options.Devices = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Run every variant over the photos in each condition. Repeat the command to resume."""
    if not (keep_logits.lower() == "all" or keep_logits.isdecimal()):
        raise UserError(f"--keep-logits is {keep_logits!r}. Give a number of images, or all.")

    from ensdiv.sweep import sweep

    ensembles, combiners, limits = options.ensembles_from(ensemble, study)
    sweep(
        folder,
        data,
        out,
        imagenet_c=imagenet_c,
        conditions=conditions,
        variants=variants,
        ensembles=ensembles,
        combiners=combiners,
        limits=limits,
        limit=limit,
        seed=seed,
        keep_logits=int(keep_logits) if keep_logits.isdecimal() else None,
        backend=backend,
        device=device,
        batch=batch,
        workers=workers,
        until_decided=until_decided,
        dry_run=dry_run,
        labels=labels,
        class_map=class_map,
        unlabelled=unlabelled,
        skip_unreadable=skip_unreadable,
        crop_pct=crop_pct,
        interpolation=interpolation,
        compile=compile,
        shard=shard,
        devices=devices,
        scheduler=scheduler,
    )
