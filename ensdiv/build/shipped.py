"""`ensdiv build` for a folder that `ensdiv ship` wrote."""

import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from ensdiv.build.compile import Profile
from ensdiv.build.engine import Blueprint, build_engine, describe_engine
from ensdiv.build.profiles import Builder
from ensdiv.console import say
from ensdiv.device import cuda
from ensdiv.errors import UserError
from ensdiv.formats.frame import Frame
from ensdiv.formats.manifest import Engine, number_format
from ensdiv.graph.ensemble_probe import Probes, check_joined
from ensdiv.options.declare import with_options
from ensdiv.options.export import BuildOptions
from ensdiv.records.shipment import FILE, Shipment, Stage, as_shipped
from ensdiv.records.shipment_files import engines_on_card, recover
from ensdiv.runners import joined, tensorrt
from ensdiv.storage import exclusive, read_json, write_json
from ensdiv.tasks import task_of


@with_options
def build_shipment(folder: str | Path, *, options: BuildOptions) -> Shipment:
    """Compile each graph whose engine is missing or stale, and check it if a GPU is here."""
    folder = Path(folder)
    recover(folder)
    if not (folder / FILE).is_file():
        raise UserError(f"{folder} has no {FILE}. Give the --out folder of `ensdiv ship`.")
    if options.variants:
        raise UserError(f"{folder} holds the one variant that was shipped. Leave out --variants.")
    shipment = read_json(folder / FILE, Shipment)
    stages = list(shipment.stages.values())
    formats = {number_format(precision) for stage in stages for precision in stage.precisions}
    builder = Builder.here(options, formats, Frame(stages[0].frame[:2]), shipment.target)
    # Many sweeps may read one folder at once, so it is locked only if there is something to do.
    engines = (graph.engine for graph in shipment.graphs.values())
    is_built = all(engine and not builder.why_stale(folder, engine) for engine in engines)
    with nullcontext() if is_built else exclusive(folder):
        shipment = read_json(folder / FILE, Shipment)
        for file, stage in shipment.stages.items():
            graph, start = shipment.graphs[file], time.perf_counter()
            path = as_shipped(folder, graph)
            if graph.engine:
                reason = builder.why_stale(folder, graph.engine)
                if not reason:
                    say(f"{graph.engine.file}: up to date")
                    continue
                if graph.engine.file in engines_on_card(folder):
                    raise UserError(
                        f"{folder / graph.engine.file} {reason}. The card rests on that very "
                        "engine, and another build would not be it. To build one all the same, "
                        f"move it away and run `ensdiv card {folder}`, which takes that verdict "
                        "back."
                    )
                say(f"{graph.engine.file} {reason}, so it is rebuilt.")
            how = stage, graph.macs, Probes.beside(path), builder.profile(graph.engine)
            graph = replace(graph, engine=build_joined(builder.trt, builder.gpu, path, *how))
            shipment = replace(shipment, graphs=shipment.graphs | {file: graph})
            write_json(folder / FILE, shipment)
            precisions = [precision for _, precision in stage.computed.values()]
            say(describe_engine(graph, precisions, time.perf_counter() - start))
    return shipment


def build_joined(
    trt: Any,
    gpu: cuda.Gpu | None,
    path: Path,
    stage: Stage,
    macs: dict[str, int],
    probes: Probes,
    profile: Profile,
) -> Engine:
    def check(engine: tensorrt.LoadedEngine) -> float:
        batches = sorted({1, min(2, profile.max_batch), profile.max_batch})
        call = joined.on_tensorrt(engine, stage)
        what = f"The engine of {path.name}"
        return check_joined(call, stage, probes, batches, what, task_of(stage).ship)

    precisions = [precision for _, precision in stage.computed.values()]
    shapes = {name: tensor.shape for name, tensor in stage.inputs.items()}
    try:
        return build_engine(trt, gpu, Blueprint(path, precisions, macs, shapes, check), profile)
    except cuda.CudaError as error:
        raise UserError(f"The engine of {path.name} does not run: {error}.") from error
