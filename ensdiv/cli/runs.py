"""The commands that make a run: `sweep`, `import`, `run` and `demo`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ensdiv.cli.flags import (
    DATA,
    Ensembles,
    Given,
    Study,
    assignments,
    ensembles_from,
    flags,
)
from ensdiv.console import console, say
from ensdiv.options.analysis import ReleaseOptions
from ensdiv.options.export import ExportOptions
from ensdiv.options.sweep import ImportOptions, JobOptions, SweepOptions


@flags(given=JobOptions)
def sweep(
    folder: Annotated[Path, Argument(help="A folder that export or ship wrote.")],
    data: Annotated[Path, DATA],
    out: Annotated[Path, Option(help="The run to write, or to resume.", metavar="DIR")],
    ensemble: Ensembles = None,
    study: Study = None,
    *,
    given: Given,
) -> None:
    """Run every variant over the photos in each condition. Repeat the command to resume."""
    from ensdiv.sweep import sweep

    sweep(folder, data, out, **ensembles_from(ensemble, study, "limits", "exclude") | given)


@flags(given=ImportOptions)
def import_logits(
    logits: Annotated[
        Path, Argument(help="Holds VARIANT/MEMBER/CONDITION.npz of logits, or .json of boxes.")
    ],
    out: Annotated[Path, Option(help="The run to write.", metavar="DIR")],
    ensemble: Ensembles = None,
    family: Annotated[
        list[str] | None,
        Option(
            help="MEMBER=FAMILY. Repeat for more.", show_default="from the name", metavar="NAME"
        ),
    ] = None,
    like: Annotated[
        Path | None,
        Option(help="A run whose corrupted images these logits saw too.", metavar="RUN"),
    ] = None,
    *,
    given: Given,
) -> None:
    """Make a run from logits, or COCO result files, that another program wrote."""
    from ensdiv.importing import import_logits

    ensembles, families = (
        ensembles_from(ensemble, None)["ensembles"],
        assignments(family, "--family", "a=CNN"),
    )
    imported = import_logits(
        logits, out, ensembles=ensembles, families=families, like=like, **given
    )
    info = imported.run.info
    say(f"Members: {', '.join(f'{name} ({m.family})' for name, m in info.members.items())}")
    say(f"Variants: {', '.join(info.variants)}")
    say(f"Conditions: {len(info.conditions)}. Images: {len(imported.run.images):,}.")
    groups = imported.run.images.groups
    if groups:
        say(f"Groups: {len(set(groups)):,}.")
    for note in info.notes:
        say(f"Note: {note}")
    for gap in imported.left_out:
        say(f"Left out {gap}")
    say(f"Next: ensdiv compare {out}")


@flags(exporting=ExportOptions, sweeping=SweepOptions, release=ReleaseOptions)
def run(
    study: Annotated[str, Argument(help="A TOML study file, or paper or demo.")],
    data: Annotated[Path | None, DATA] = None,
    out: Annotated[
        Path | None, Option(help="The run.", show_default="runs/STUDY", metavar="DIR")
    ] = None,
    engines: Annotated[
        Path | None, Option(help="The export.", show_default="engines/STUDY", metavar="DIR")
    ] = None,
    *,
    exporting: Given,
    sweeping: Given,
    release: Given,
) -> None:
    """Export, build, sweep and compare, skipping what is up to date. Exits as compare does."""
    from ensdiv.compare import print_summary
    from ensdiv.study import run

    settings = exporting | sweeping | release | ({"data": data} if data else {})
    comparison = run(study, out, engines, **settings)
    print_summary(comparison, console)
    raise Exit(comparison.exit_status)


def demo(
    out: Annotated[Path, Option(help="The run to write.", metavar="DIR")] = Path("runs/demo"),
    engines: Annotated[Path, Option(help="The export to write.", metavar="DIR")] = Path(
        "engines/demo"
    ),
) -> None:
    """Show plain INT8 failing on two real CNNs and bundled photos. Exits 0 whatever the verdict."""
    from ensdiv.compare import print_summary
    from ensdiv.demo import demo

    print_summary(demo(out, engines), console)
