"""`ensdiv corrupt`."""

from pathlib import Path
from typing import Annotated

import typer

from ensdiv.errors import UserError


def corrupt(
    photos: Annotated[Path, typer.Argument(help="A folder of photos, or one photo.")],
    out: Annotated[
        Path, typer.Option(help="The folder to write, or for one photo a .png or .jpg file.")
    ],
    conditions: Annotated[str, typer.Option(help="Such as fog,contrast:4.")] = "all",
    seed: Annotated[int, typer.Option(help="Selects the random draws.")] = 0,
    keep_size: Annotated[
        bool, typer.Option("--keep-size", help="Corrupt whole frames, not 224x224 crops.")
    ] = False,
    device: Annotated[str, typer.Option(help="cpu, cuda or cuda:N.")] = "cpu",
) -> None:
    """Write corrupted photos in ImageNet-C's layout, or a contact sheet of one photo."""
    if not photos.exists():
        raise UserError(f"{photos} does not exist. Give a folder of photos, or one photo.")

    from rich.console import Console
    from rich.progress import Progress

    from ensdiv.corruptions.folder import write_folder
    from ensdiv.corruptions.sheet import write_sheet

    if not photos.is_dir():
        write_sheet(photos, out, conditions, seed=seed, keep_size=keep_size, device=device)
        typer.echo(f"Wrote a contact sheet to {out}")
        return
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Corrupting", total=None)
        count = write_folder(
            photos,
            out,
            conditions,
            seed=seed,
            keep_size=keep_size,
            device=device,
            progress=lambda done, total: bar.update(task, completed=done, total=total),
        )
    typer.echo(f"Wrote {count:,} generated images to {out}")
