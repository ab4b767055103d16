"""`ensdiv compare` and `ensdiv import`."""

from pathlib import Path
from typing import Annotated, Any

import typer


def _limit(help: str, default: str) -> Any:
    # The defaults live in `Limits`, whose import `--help` should not wait for.
    return typer.Option(help=help, show_default=default, rich_help_panel="Limits")


def compare(
    runs: Annotated[list[Path], typer.Argument(help="Folders that sweep or import wrote.")],
    out: Annotated[
        Path | None, typer.Option(help="Where to write.", show_default="the first run")
    ] = None,
    reference: Annotated[
        str | None,
        typer.Option(help="A variant, an earlier run, or VARIANT@RUN.", show_default="fp32"),
    ] = None,
    conditions: Annotated[
        str | None, typer.Option(help="Judge only these, as in clean,fog,contrast:4.")
    ] = None,
    shared_images: Annotated[
        bool, typer.Option("--shared-images", help="Use only the images that all runs have.")
    ] = False,
    clean_loss_percent: Annotated[float | None, _limit("Relative clean top-1 loss.", "1")] = None,
    mean_drop_points: Annotated[float | None, _limit("Mean corrupted top-1 drop.", "1")] = None,
    worst_drop_points: Annotated[float | None, _limit("Drop in any one condition.", "3")] = None,
    joint_error_points: Annotated[float | None, _limit("Rise in joint error.", "1")] = None,
    kappa_shift: Annotated[float | None, _limit("Change in error consistency.", "0.05")] = None,
    diversity_percent: Annotated[float | None, _limit("Relative diversity change.", "15")] = None,
) -> None:
    """Say whether accuracy and diversity survived. Exits 0 pass, 1 fail, 3 inconclusive."""
    from rich.console import Console

    from ensdiv.compare import compare, print_summary
    from ensdiv.verdict import Limits

    given = {
        "clean_loss_percent": clean_loss_percent,
        "mean_drop_points": mean_drop_points,
        "worst_drop_points": worst_drop_points,
        "joint_error_points": joint_error_points,
        "kappa_shift": kappa_shift,
        "diversity_percent": diversity_percent,
    }
    limits = Limits(**{name: value for name, value in given.items() if value is not None})
    with Console(stderr=True).status("Comparing"):
        comparison = compare(
            runs,
            out,
            limits=limits,
            reference=reference,
            conditions=conditions,
            shared_images=shared_images,
        )
    print_summary(comparison, Console())
    raise typer.Exit(comparison.exit_status)
