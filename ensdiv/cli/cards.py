"""The command that reads a shipment: `card`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ensdiv.console import say


def card(
    folder: Annotated[Path, Argument(help="A folder that ship wrote.")],
    runs: Annotated[
        list[Path] | None,
        Argument(help="The run that has its FP32, and a sweep or an import of the shipment."),
    ] = None,
    bench: Annotated[
        Path | None,
        Option(help="Timings, for a latency limit.", show_default="the runs'", metavar="FILE"),
    ] = None,
) -> None:
    """Put the verdict on a shipment's own run on its card. Exits 0 pass, 1 fail, 3 otherwise.

    Without runs, it checks the shipment's files against the card.
    """
    from ensdiv.ship import update_card

    updated = update_card(folder, runs or (), bench=bench)
    say(f"{updated.ensemble} in {updated.variant}, as the card in {folder} has it now:")
    say("\n".join(updated.summary()))
    if runs and updated.basis:
        say(f"The report is in the run {updated.basis.run}.")
    raise Exit(updated.exit_status)
