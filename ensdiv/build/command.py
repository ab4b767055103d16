"""`ensdiv build`: bring a folder's engines up to date."""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from ensdiv.build.compile import NotBuilt
from ensdiv.build.engine import Blueprint, build_engine, check_member, claim_engine, describe_engine
from ensdiv.build.profiles import Builder
from ensdiv.console import say
from ensdiv.device import cuda
from ensdiv.errors import UserError
from ensdiv.formats.manifest import INPUT, TF32, Manifest, is_quantized, number_format, verified
from ensdiv.options.declare import with_options
from ensdiv.options.export import BuildOptions
from ensdiv.runners import ModelId
from ensdiv.storage import exclusive


@with_options
def build(folder: str | Path, *, options: BuildOptions) -> Manifest:
    """Compile each graph whose engine is missing or stale, and check the engine if a GPU is here.

    `max_batch` and `target` override the profile that an engine has, or else the export's target.
    An engine that fails does not stop the others: the error comes once all have been tried.
    """
    folder = Path(folder)
    manifest = Manifest.open(folder)
    variants = manifest.choose(options.variants)
    formats = {number_format(precision) for _, precision in manifest.used(variants)}
    builder = Builder.here(options, formats, manifest.frame, manifest.target)

    # Many sweeps may read one folder at once, so it is locked only if there is something to do.
    engines = [manifest.graph(*key).engine for key in manifest.used(variants)]
    if all(engine and not builder.why_stale(folder, engine) for engine in engines):
        say("\n".join(f"{engine.file}: up to date" for engine in engines if engine))
        return manifest
    failures: dict[ModelId, str] = {}
    with exclusive(folder):
        manifest = Manifest.open(folder)
        for member, precision in manifest.used(variants):
            claim_engine(folder / manifest.graph(member, precision).file, precision == TF32)
        for member, precision in manifest.used(variants):
            graph = manifest.graph(member, precision)
            if graph.engine:
                reason = builder.why_stale(folder, graph.engine)
                if not reason:
                    say(f"{graph.engine.file}: up to date")
                    continue
                say(f"{graph.engine.file} {reason}, so it is rebuilt.")
            start = time.perf_counter()
            try:
                path, profile = verified(folder, graph), builder.profile(graph.engine)
                card = manifest.members[member].card
                unordered = card.unordered if card else 0
                check = partial(check_member, path, precision, profile.max_batch, unordered)
                inputs = {INPUT: manifest.frame.shape}
                blueprint = Blueprint(path, [precision], graph.macs, inputs, check)
                engine = build_engine(builder.trt, builder.gpu, blueprint, profile)
            except (UserError, cuda.CudaError) as error:
                cause = str(error)
                if isinstance(error, cuda.CudaError):
                    cause = f"The engine of {graph.file} does not run: {error}."
                elif isinstance(error, NotBuilt):
                    cause += _scales_advice(manifest, member, precision)
                failures[member, precision] = cause
                say(f"The engine of {graph.file} failed. The cause is given at the end.")
                continue
            graph = replace(graph, engine=engine)
            manifest = manifest.with_graph(member, precision, graph)
            manifest.save(folder)
            say(describe_engine(graph, [precision], time.perf_counter() - start))
    if failures:
        raise _failed(manifest, variants, failures)
    return manifest


def _failed(manifest: Manifest, variants: list[str], failures: dict[ModelId, str]) -> UserError:
    keys = manifest.used(variants)
    whole = [name for name in variants if failures.keys().isdisjoint(manifest.used([name]))]
    outcome = f"{len(failures)} of the {len(keys)} engines failed."
    if len(failures) < len(keys):
        outcome += " The others are built and kept."
    if whole:
        outcome += f" To go on with them, give `bench` and `sweep` --variants {','.join(whole)}."
    return UserError("\n".join((*failures.values(), outcome)))


def _scales_advice(manifest: Manifest, member: str, precision: str) -> str:
    """See NVIDIA/TensorRT#4832."""
    if not is_quantized(precision) or manifest.scales == "fp32":
        return ""
    source = manifest.members[member].source
    own = " A graph that you quantized yourself needs that change in your own tool."
    return (
        " Some GPUs, such as Orin's, fail on quantized graphs with FP16 scales: repeat the export "
        f"as `ensdiv export --scales fp32`.{own if source.quantized or source.is_onnx else ''}"
    )
