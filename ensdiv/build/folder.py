"""`ensdiv build`: bring a folder's engines up to date."""

import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ensdiv.build import layers
from ensdiv.build.check import check
from ensdiv.build.compile import OFFLINE_TARGET, compile_graph
from ensdiv.console import say
from ensdiv.errors import UserError
from ensdiv.manifest import (
    Engine,
    Graph,
    Manifest,
    artefact_digest,
    is_quantized,
    number_format,
    verified,
)
from ensdiv.runners import cuda, tensorrt
from ensdiv.storage import atomic, exclusive

MAX_BATCH = 64


def build(
    folder: str | Path, *, max_batch: int | None = None, variants: str | Iterable[str] | None = None
) -> Manifest:
    """Compile each graph whose engine is missing or stale, and check the engine if a GPU is here.

    Without `max_batch` an engine keeps the one that it has, and a new one gets 64.
    """
    folder = Path(folder)
    Manifest.open(folder)
    if max_batch is not None and not 1 <= max_batch <= 1024:
        raise UserError(f"--max-batch is {max_batch}, but it must be from 1 to 1,024.")
    trt, gpu = tensorrt.library(), cuda.find_gpu()
    if not gpu:
        say(f"There is no GPU: engines are compiled for {OFFLINE_TARGET}, and not run or checked.")
    with exclusive(folder):
        manifest = Manifest.open(folder)
        for member, precision in manifest.used(variants):
            graph = manifest.graph(member, precision)
            batch = max_batch or (graph.engine.max_batch if graph.engine else MAX_BATCH)
            if graph.engine:
                if not (reason := _why_stale(folder, graph.engine, trt, gpu, batch)):
                    say(f"{graph.engine.file}: up to date")
                    continue
                say(f"{graph.engine.file} {reason}, so it is rebuilt.")
            start = time.perf_counter()
            engine = _build(trt, gpu, verified(folder, graph), precision, graph.macs, batch)
            manifest = manifest.with_graph(member, precision, replace(graph, engine=engine))
            manifest.save(folder)
            checked = "" if engine.error is None else f", {engine.error:.1e} from its graph"
            say(
                f"{engine.file}: {describe_shares(engine.mac_shares)}, {engine.layers} layers"
                f"{checked}, {time.perf_counter() - start:.0f} s"
            )
            if warning := shortfall(manifest.graph(member, precision), precision):
                say(f"  Warning: {warning}")
    return manifest


def shortfall(graph: Graph, precision: str) -> str | None:
    """Says so if an engine has less of its precision than its graph asks for."""
    engine, wanted = graph.engine, number_format(precision)
    if not engine or engine.mac_shares.get(wanted, 0) >= graph.mac_shares.get(wanted, 0) - 0.01:
        return None
    return (
        f"{engine.file} runs {describe_shares(engine.mac_shares)}, where its graph asks for "
        f"{describe_shares(graph.mac_shares)}."
    )


def describe_shares(shares: dict[str, float]) -> str:
    largest_first = sorted(shares.items(), key=lambda item: -item[1])
    return "MACs " + " + ".join(f"{share:.1%} {precision}" for precision, share in largest_first)


def _build(
    trt: Any,
    gpu: cuda.Gpu | None,
    graph: Path,
    precision: str,
    macs: dict[str, int],
    max_batch: int,
) -> Engine:
    serialized, log = compile_graph(trt, graph, max_batch, gpu)
    path = graph.with_suffix(".engine")
    with atomic(path) as scratch:
        scratch.write_bytes(serialized)
        loaded = tensorrt.LoadedEngine(trt, scratch) if gpu else None
        found = (
            layers.from_inspector(loaded.layer_information()) if loaded else layers.from_log(log)
        )
        shares = layers.mac_shares(found, macs)
        computed = {layer.precision for layer in found if layer.multiplies}
        if is_quantized(precision) and number_format(precision) not in computed:
            raise UserError(
                f"{tensorrt.version(trt)} built no {number_format(precision)} layer for "
                f"{graph.name}, but {describe_shares(shares)}. Use a precision that the GPU has."
            )
        error = check(loaded, graph, precision, max_batch) if loaded else None
    return Engine(
        file=path.name,
        sha256=str(artefact_digest(path)),
        tensorrt=tensorrt.version(trt),
        gpu=_target(gpu),
        max_batch=max_batch,
        mac_shares=shares,
        layers=sum(layer.is_kernel for layer in found),
        reformats=sum(layer.is_reformat for layer in found),
        error=error,
    )


def _why_stale(
    folder: Path, engine: Engine, trt: Any, gpu: cuda.Gpu | None, max_batch: int
) -> str | None:
    if engine.gpu != _target(gpu):
        return f"is for another GPU: {engine.gpu}, not {_target(gpu)}"
    if engine.tensorrt != tensorrt.version(trt):
        return f"is from another version: {engine.tensorrt}, not {tensorrt.version(trt)}"
    if engine.max_batch != max_batch:
        return f"is for batches of up to {engine.max_batch}, not {max_batch}"
    if artefact_digest(folder / engine.file) != engine.sha256:
        return "is missing or damaged"
    return None


def _target(gpu: cuda.Gpu | None) -> str:
    return str(gpu) if gpu else f"{OFFLINE_TARGET} (compiled without a GPU)"
