"""The commands that read runs: `compare`, `repair`, `select` and `ship`."""

import shlex
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from rich.console import Console
from typer import Argument, Exit, Option

from ensdiv.cli.flags import Given, Runs, flags
from ensdiv.cli.help import Command
from ensdiv.console import say
from ensdiv.errors import UserError
from ensdiv.options.analysis import CompareOptions, SelectOptions
from ensdiv.options.corruptions import OwnCorruptionOptions
from ensdiv.options.limits import Limits
from ensdiv.options.repair import RepairOptions
from ensdiv.options.ship import ShipOptions


class Withdrawing(Command):
    """A mistyped flag stops `compare` before it starts, and must not leave an old pass either."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, list(args))
        except Exception:
            if "--help" not in args:
                ctx.resilient_parsing = ctx.ignore_unknown_options = True
                stray = super().parse_args(ctx, args)
                with suppress(UserError):  # The mistyped flag is what to report.
                    _withdraw(ctx.params, stray)
            raise


def _withdraw(typed: Given, stray: list[str]) -> None:
    """`stray` has the words that no parameter took, of which any may be the run or the study."""
    from ensdiv.formats.report_files import folder_of, withdraw, withdraw_study

    if "study" in typed and not typed["out"]:
        for word in filter(None, [typed["study"], *stray]):
            withdraw_study(word)
        return
    words = [*(typed.get("runs") or ()), *stray]
    runs = [Path(word) for word in words if Path(word, "run.json").is_file()]
    if folder := folder_of(runs, typed["out"], typed.get("reference")):
        withdraw(folder)


@flags(given=CompareOptions, limits=Limits, own=OwnCorruptionOptions)
def compare(
    runs: Runs,
    out: Annotated[
        Path | None, Option(help="Where to write.", show_default="the first run", metavar="DIR")
    ] = None,
    reset_limit: Annotated[
        list[str] | None,
        Option(
            help="A limit to take back, as in max_latency or classes.stop. Repeat for more.",
            show_default="none",
            rich_help_panel="Limits",
            metavar="NAME",
        ),
    ] = None,
    *,
    given: Given,
    limits: Given,
    own: Given,
) -> None:
    """Say whether accuracy and diversity survived. Exits 0 pass, 1 fail, 3 inconclusive.

    A run keeps the limits that it is given, here or by a study, in place of the defaults.
    """
    from ensdiv.compare import compare, print_summary
    from ensdiv.ranking import Ranker

    rank = Ranker(OwnCorruptionOptions(**own).corruptions, CompareOptions(**given).fit)
    reset = reset_limit or ()
    comparison = compare(runs, out, limits=limits, reset_limits=reset, rank_layers=rank, **given)
    print_summary(comparison, Console())
    raise Exit(comparison.exit_status)


@flags(given=RepairOptions)
def repair(
    runs: Annotated[
        list[Path], Argument(help="The run to repair, and that of its reference if it is another.")
    ],
    *,
    given: Given,
) -> None:
    """Calibrate the members that lost again, as VARIANT-repaired. Exits with that one's verdict."""
    from ensdiv.compare import print_summary
    from ensdiv.repair import repair

    repaired = repair(runs, **given)
    if repaired.comparison:
        print_summary(repaired.comparison, Console())
    say(f"\n{repaired}")
    raise Exit(repaired.exit_status)


@flags(given=SelectOptions)
def select(
    runs: Runs,
    budget: Annotated[
        str, Option(help="The most p99 latency at batch 1, as in 12ms.", metavar="TIME")
    ],
    out: Annotated[
        Path | None,
        Option(
            help="The study file to write, as in choice.toml.", show_default="none", metavar="FILE"
        ),
    ] = None,
    *,
    given: Given,
) -> None:
    """Choose members, precisions and a combiner within a latency budget, from stored logits."""
    from ensdiv.select import print_selection, select

    with Console(stderr=True).status("Searching"):
        selection = select(runs, budget, out, **given)
    print_selection(selection, Console())
    say(f"\nWrote {runs[0] / 'selection.json'}")
    if out:
        say(f"Next: ensdiv run {shlex.quote(str(out))}")


@flags(given=ShipOptions)
def ship(
    source: Annotated[Path, Argument(help="A folder that export wrote, or a study file.")],
    out: Annotated[Path, Option(help="The folder to write.", metavar="DIR")],
    *,
    given: Given,
) -> None:
    """Write a judged ensemble as one checked ONNX graph, with a card that says what it is."""
    from ensdiv.ship import ship

    ship(source, out, **given)
    say(f"Next, on the target: ensdiv build {shlex.quote(str(out))}")
    say("To judge that engine, sweep the shipment there, and give its run to `ensdiv card`.")
