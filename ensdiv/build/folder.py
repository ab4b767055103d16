"""`ensdiv build`: bring a folder's engines up to date."""

import time
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ensdiv.build import layers
from ensdiv.build.check import check
from ensdiv.build.compile import OFFLINE_TARGET, Profile, compile_graph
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
from ensdiv.targets import Target, read_target

MAX_BATCH = 64
FP8_FROM = 89


def build(
    folder: str | Path,
    *,
    max_batch: int | None = None,
    variants: str | Iterable[str] | None = None,
    target: str | Path | None = None,
) -> Manifest:
    """Compile each graph whose engine is missing or stale, and check the engine if a GPU is here.

    `max_batch` and `target` override the profile that an engine has, or else the export's target.
    """
    folder = Path(folder)
    manifest, asked = Manifest.open(folder), read_target(target) if target else None
    if max_batch is not None and not 1 <= max_batch <= 1024:
        raise UserError(f"--max-batch is {max_batch}, but it must be from 1 to 1,024.")
    formats = {number_format(precision) for _, precision in manifest.used(variants)}
    if asked:
        asked.require(formats)
    trt, gpu = tensorrt.library(), cuda.find_gpu()
    if gpu:
        _require_fit(gpu, formats, asked)
    else:
        say(f"There is no GPU: engines are compiled for {OFFLINE_TARGET}, and not run or checked.")
    exported_for = manifest.target
    if gpu and exported_for and (other := exported_for.mismatch(gpu.name, gpu.capability)):
        say(f"{other} Its profile is not applied here.")
        exported_for = None

    def profile(engine: Engine | None) -> Profile:
        kept = engine if engine and (engine.gpu == _built_for(gpu) or not exported_for) else None
        return _profile(asked or kept or exported_for, max_batch)

    def why_stale(engine: Engine) -> str | None:
        return _why_stale(folder, engine, trt, gpu, profile(engine))

    # Many sweeps may read one folder at once, so it is locked only if there is something to do.
    engines = [manifest.graph(*key).engine for key in manifest.used(variants)]
    if all(engine and not why_stale(engine) for engine in engines):
        say("\n".join(f"{engine.file}: up to date" for engine in engines if engine))
        return manifest
    with exclusive(folder):
        manifest = Manifest.open(folder)
        for member, precision in manifest.used(variants):
            graph = manifest.graph(member, precision)
            if graph.engine:
                if not (reason := why_stale(graph.engine)):
                    say(f"{graph.engine.file}: up to date")
                    continue
                say(f"{graph.engine.file} {reason}, so it is rebuilt.")
            start, path = time.perf_counter(), verified(folder, graph)
            engine = _build(trt, gpu, path, precision, graph.macs, profile(graph.engine))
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
    profile: Profile,
) -> Engine:
    serialized, log = compile_graph(trt, graph, profile, gpu)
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
        error = check(loaded, graph, precision, profile.max_batch) if loaded else None
    return Engine(
        file=path.name,
        sha256=str(artefact_digest(path)),
        tensorrt=tensorrt.version(trt),
        gpu=_built_for(gpu),
        mac_shares=shares,
        layers=sum(layer.is_kernel for layer in found),
        reformats=sum(layer.is_reformat for layer in found),
        error=error,
        **asdict(profile),
    )


def _require_fit(gpu: cuda.Gpu, formats: set[str], target: Target | None) -> None:
    if target and (other := target.mismatch(gpu.name, gpu.capability)):
        raise UserError(f"{other} Build on the target itself, or leave --target out.")
    if "fp8" in formats and int(gpu.capability.removeprefix("SM")) < FP8_FROM:
        raise UserError(
            f"The {gpu} has no FP8, which starts at SM{FP8_FROM}. Leave it out of --variants."
        )


def _profile(base: Target | Engine | None, max_batch: int | None) -> Profile:
    if base is None:
        return Profile(max_batch or MAX_BATCH)
    most = max_batch or base.max_batch
    return Profile(most, base.tuned_batch and min(base.tuned_batch, most), base.workspace_megabytes)


def _why_stale(
    folder: Path, engine: Engine, trt: Any, gpu: cuda.Gpu | None, profile: Profile
) -> str | None:
    if engine.gpu != _built_for(gpu):
        return f"is for another GPU: {engine.gpu}, not {_built_for(gpu)}"
    if engine.tensorrt != tensorrt.version(trt):
        return f"is from another version: {engine.tensorrt}, not {tensorrt.version(trt)}"
    if engine.max_batch != profile.max_batch:
        return f"is for batches of up to {engine.max_batch}, not {profile.max_batch}"
    if _profile(engine, None) != profile:
        return "is tuned for another batch or workspace"
    if artefact_digest(folder / engine.file) != engine.sha256:
        return "is missing or damaged"
    return None


def _built_for(gpu: cuda.Gpu | None) -> str:
    return str(gpu) if gpu else f"{OFFLINE_TARGET} (compiled without a GPU)"
