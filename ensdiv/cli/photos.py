"""The commands that look at photos: `corrupt` and `doctor`."""

from pathlib import Path
from typing import Annotated

from rich.console import Console
from rich.progress import Progress
from typer import Argument, Option, echo

from ensdiv.cli.flags import Given, flags
from ensdiv.console import console, say
from ensdiv.errors import UserError
from ensdiv.options.data import CorruptOptions, DataOptions


@flags(given=CorruptOptions)
def corrupt(
    photos: Annotated[Path, Argument(help="A folder of photos, or one photo.")],
    out: Annotated[
        Path,
        Option(help="The folder to write, or for one photo a .png or .jpg file.", metavar="PATH"),
    ],
    conditions: Annotated[str, Option(help="Such as fog,contrast:4.", metavar="LIST")] = "all",
    *,
    given: Given,
) -> None:
    """Write corrupted photos in ImageNet-C's layout, or a contact sheet of one photo."""
    if not photos.exists():
        raise UserError(f"{photos} does not exist. Give a folder of photos, or one photo.")

    from ensdiv.corruptions.folder import write_folder
    from ensdiv.corruptions.sheet import write_sheet

    if not photos.is_dir():
        write_sheet(photos, out, conditions, **given)
        echo(f"Wrote a contact sheet to {out}")
        return
    errors = Console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task = bar.add_task("Corrupting", total=None)

        def progress(done: int, total: int) -> None:
            bar.update(task, completed=done, total=total)

        count = write_folder(photos, out, conditions, progress=progress, **given)
    echo(f"Wrote {count:,} generated images to {out}")


@flags(given=DataOptions)
def doctor(
    export: Annotated[
        Path | None, Argument(help="An export folder, whose classes the labels must fit.")
    ] = None,
    data: Annotated[
        Path | None, Option(help="Check these photos, not the installation.", metavar="PATH")
    ] = None,
    *,
    given: Given,
) -> None:
    """List what is installed and usable here, or check a data set, and give each fix."""
    from ensdiv.doctor import doctor, examine

    if data is None and (export or given.keys() - {"seed"}):
        raise UserError("These options are for checking data. Give the photos as --data too.")
    usable, width = True, 10 if data else 21
    for finding in examine(data, export, **given) if data else doctor():
        mark = "no" if not finding.usable else "!!" if finding.warning else "ok"
        console.print(mark, style="green" if mark == "ok" else "yellow", end="  ")
        say(f"{finding.subject:{width}}  {finding.detail}")
        usable &= finding.usable
    if data and not usable:
        raise UserError(f"{data} is not ready for a sweep. Mend what is marked `no`.")
