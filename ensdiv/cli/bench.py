"""`ensdiv bench`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ensdiv.cli import options
from ensdiv.errors import UserError


def bench(
    folder: options.Folder,
    data: Annotated[
        Path | None, Option(help="Photos to time on.", show_default="four from the export")
    ] = None,
    out: Annotated[
        Path | None, Option(help="The JSON file.", show_default="FOLDER/bench.json")
    ] = None,
    variants: options.Variants = None,
    ensemble: options.Ensembles = None,
    study: options.Study = None,
    rate: Annotated[float | None, Option(help="Also pace frames, so many a second.")] = None,
    deadline: Annotated[
        str | None, Option(help="For a paced frame, as in 33ms.", show_default="one frame")
    ] = None,
    duration: Annotated[str, Option(help="The least time for each figure.")] = "3s",
    samples: Annotated[
        int | None, Option(help="The fewest frames for each.", show_default="1,000; 20 on a CPU")
    ] = None,
    batches: Annotated[
        str | None, Option(help="For throughput, as in 1,8,64, or none.", show_default="by device")
    ] = None,
    backend: Annotated[str, options.BACKEND] = "auto",
    device: Annotated[str, options.DEVICE] = "auto",
) -> None:
    """Measure latency, throughput, memory and power, for each member and ensemble."""
    sizes = [] if (batches or "none").lower() == "none" else str(batches).split(",")
    if not all(size.strip().isdecimal() for size in sizes):
        raise UserError(f"--batches is {batches!r}. Give numbers, as in 1,8,64, or none.")

    from ensdiv.bench import Settings, bench, print_timings
    from ensdiv.console import console

    asked = None if batches is None else tuple(map(int, sizes))
    settings = Settings(duration, samples, asked, rate, deadline)
    ensembles, combiners, _ = options.ensembles_from(ensemble, study)
    timings = bench(
        folder,
        data,
        out,
        variants=variants,
        ensembles=ensembles,
        combiners=combiners,
        settings=settings,
        backend=backend,
        device=device,
    )
    print_timings(timings, console)
