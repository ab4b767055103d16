"""`ensdiv select`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ensdiv.cli.compare import Bench


def select(
    runs: Annotated[list[Path], Argument(help="Folders that sweep or import wrote.")],
    budget: Annotated[str, Option(help="The most p99 latency at batch 1, as in 12ms.")],
    out: Annotated[
        Path | None, Option(help="The study file to write, as in choice.toml.", show_default="none")
    ] = None,
    by: Annotated[str, Option(help="mean or worst top-1, or joint error.")] = "mean",
    combiner: Annotated[
        str | None,
        Option(
            help="Insist on an ensemble, joined by mean, temperature, weighted or cascade.",
            show_default="whatever is best",
        ),
    ] = None,
    max_members: Annotated[int, Option(help="The largest ensemble to try.")] = 3,
    conditions: Annotated[
        str | None, Option(help="Choose by these, as in clean,fog.", show_default="the run's")
    ] = None,
    bench: Bench = None,
) -> None:
    """Choose members, precisions and a combiner within a latency budget, from stored logits."""
    from rich.console import Console

    from ensdiv.console import say
    from ensdiv.select import print_selection, select

    with Console(stderr=True).status("Searching"):
        selection = select(
            runs,
            budget,
            out,
            by=by,
            combiner=combiner,
            max_members=max_members,
            conditions=conditions,
            bench=bench,
        )
    print_selection(selection, Console())
    say(f"\nWrote {runs[0] / 'selection.json'}")
    if out:
        say(f"Next: ensdiv run {shlex.quote(str(out))}")
