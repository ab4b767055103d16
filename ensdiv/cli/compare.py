"""`ensdiv compare` and `ensdiv import`."""

from pathlib import Path
from typing import Annotated, Any

import typer


def _limit(help: str, default: str) -> Any:
    # The defaults live in `Limits`, whose import `--help` should not wait for.
    return typer.Option(help=help, show_default=default, rich_help_panel="Limits")


Bench = Annotated[
    Path | None,
    typer.Option(help="Timings from `ensdiv bench`.", show_default="the export's, or the run's"),
]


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
    svg: Annotated[bool, typer.Option("--svg", help="Also save the figures as files.")] = False,
    bench: Bench = None,
    clean_loss_percent: Annotated[float | None, _limit("Relative clean top-1 loss.", "1")] = None,
    mean_drop_points: Annotated[float | None, _limit("Mean corrupted top-1 drop.", "1")] = None,
    worst_drop_points: Annotated[float | None, _limit("Drop in any one condition.", "3")] = None,
    joint_error_points: Annotated[float | None, _limit("Rise in joint error.", "1")] = None,
    kappa_shift: Annotated[float | None, _limit("Change in error consistency.", "0.05")] = None,
    diversity_percent: Annotated[float | None, _limit("Relative diversity change.", "15")] = None,
    max_latency: Annotated[str | None, _limit("p99 latency, as in 12ms.", "none")] = None,
) -> None:
    """Say whether accuracy and diversity survived. Exits 0 pass, 1 fail, 3 inconclusive.

    Limits that a study recorded in the first run take the place of the defaults.
    """
    from rich.console import Console

    from ensdiv.compare import compare, print_summary

    given = {
        "clean_loss_percent": clean_loss_percent,
        "mean_drop_points": mean_drop_points,
        "worst_drop_points": worst_drop_points,
        "joint_error_points": joint_error_points,
        "kappa_shift": kappa_shift,
        "diversity_percent": diversity_percent,
        "max_latency": max_latency,
    }
    limits = {name: value for name, value in given.items() if value is not None}
    with Console(stderr=True).status("Comparing"):
        comparison = compare(
            runs,
            out,
            limits=limits,
            reference=reference,
            conditions=conditions,
            shared_images=shared_images,
            svg=svg,
            bench=bench,
        )
    print_summary(comparison, Console())
    raise typer.Exit(comparison.exit_status)


def import_logits(
    logits: Annotated[
        Path, typer.Argument(help="Holds VARIANT/MEMBER/CONDITION.npz: logits, labels, ids.")
    ],
    out: Annotated[Path, typer.Option(help="The run to write.")],
    ensemble: Annotated[
        list[str] | None,
        typer.Option(help="Members, as in a+b+c. Repeat for more.", show_default="every pair"),
    ] = None,
    family: Annotated[
        list[str] | None,
        typer.Option(help="MEMBER=FAMILY. Repeat for more.", show_default="from the name"),
    ] = None,
    like: Annotated[
        Path | None, typer.Option(help="A run whose corrupted images these logits saw too.")
    ] = None,
    keep_logits: Annotated[
        str, typer.Option(help="Images a condition that keep full logits, or all.")
    ] = "1000",
) -> None:
    """Make a run from logits that another program wrote."""
    from ensdiv.console import say
    from ensdiv.importing import import_logits

    pairs = [text.rpartition("=") for text in family or ()]
    if not all(member and name for member, _, name in pairs):
        raise typer.BadParameter("write MEMBER=FAMILY, as in mine=CNN.", param_hint="--family")
    if not (keep_logits == "all" or keep_logits.isdecimal()):
        raise typer.BadParameter("give a whole number, or all.", param_hint="--keep-logits")
    imported = import_logits(
        logits,
        out,
        ensembles=[text.split("+") for text in ensemble] if ensemble else None,
        families={member: name for member, _, name in pairs},
        like=like,
        keep_logits=None if keep_logits == "all" else int(keep_logits),
    )
    info = imported.run.info
    say(f"Members: {', '.join(f'{name} ({m.family})' for name, m in info.members.items())}")
    say(f"Variants: {', '.join(info.variants)}")
    say(f"Conditions: {len(info.conditions)}. Images: {len(imported.run.images):,}.")
    for gap in imported.left_out:
        say(f"Left out {gap}")
    say(f"Next: ensdiv compare {out}")
