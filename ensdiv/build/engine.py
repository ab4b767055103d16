"""Build one engine: compile it, read its layers, validate it, and save TensorRT's reports."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ensdiv.build import layers
from ensdiv.build.compile import OFFLINE_TARGET, Profile, compile_graph
from ensdiv.console import say
from ensdiv.device import cuda
from ensdiv.errors import UserError
from ensdiv.formats.manifest import (
    INPUT,
    TF32,
    Engine,
    Graph,
    artefact_digest,
    is_quantized,
    number_format,
)
from ensdiv.graph.probe import distance, read_probe, rounding_limit
from ensdiv.runners import infer, tensorrt
from ensdiv.storage import atomic, write_text
from ensdiv.storage.ownership import claim, remove

LOG, LAYERS = "log", "layers.json"
"""The suffixes of an engine's two reports: TensorRT's warnings, and its inspector's JSON."""


@dataclass(frozen=True)
class Blueprint:
    """A graph to compile, and how to validate its engine."""

    graph: Path
    precisions: Sequence[str]
    """The precision of each member in the graph."""
    macs: dict[str, int]
    inputs: Mapping[str, Any]
    """The shape of each input, for one image."""
    check: Callable[[tensorrt.LoadedEngine], float]
    """Gives the engine's distance from the graph, or raises if that is too large."""


def build_engine(trt: Any, gpu: cuda.Gpu | None, blueprint: Blueprint, profile: Profile) -> Engine:
    graph, shape = blueprint.graph, blueprint.inputs[INPUT]
    tf32 = TF32 in blueprint.precisions
    path = claim_engine(graph, tf32)
    with _reports_beside(path, trt) as reports, atomic(path) as scratch:
        serialized, log = compile_graph(trt, graph, profile, gpu, blueprint.inputs, tf32)
        scratch.write_bytes(serialized)
        loaded = tensorrt.LoadedEngine(trt, scratch, shape) if gpu else None
        if loaded:
            reports[LAYERS] = loaded.layer_information()
        found = layers.from_inspector(reports[LAYERS]) if loaded else layers.from_log(log)
        shares = layers.mac_shares(found, blueprint.macs)
        computed = {layer.precision for layer in found if layer.multiplies}
        asked = {number_format(p) for p in blueprint.precisions if is_quantized(p)}
        lacking = asked - computed
        if lacking:
            raise UserError(
                f"{tensorrt.version(trt)} built no {min(lacking)} layer for {graph.name}, but "
                f"{layers.describe_shares(shares)}. Use a precision that the GPU has."
            )
        error = blueprint.check(loaded) if loaded else None
    return Engine(
        file=path.name,
        sha256=str(artefact_digest(path)),
        tensorrt=tensorrt.version(trt),
        gpu=built_for(gpu),
        mac_shares=shares,
        layers=sum(layer.is_kernel for layer in found),
        reformats=sum(layer.is_reformat for layer in found),
        error=error,
        hardware=gpu.hardware if gpu else None,
        **asdict(profile),
    )


def claim_engine(graph: Path, tf32: bool) -> Path:
    """Return the engine's path. Raise if it or its reports would replace a file of the user's."""
    # TF32's graph is FP32's, and is named so.
    path = (
        graph.with_suffix("").with_suffix(".tf32.engine") if tf32 else graph.with_suffix(".engine")
    )
    stems = (path.name, f"{path.name}.failed")
    claim([path, *(path.with_name(f"{stem}.{end}") for stem in stems for end in (LOG, LAYERS))])
    return path


def built_for(gpu: cuda.Gpu | None) -> str:
    return str(gpu) if gpu else f"{OFFLINE_TARGET} (compiled without a GPU)"


def describe_engine(graph: Graph, precisions: Sequence[str], seconds: float) -> str:
    """One line that describes a new engine, and one for each warning about its precisions."""
    engine = graph.engine
    assert engine is not None
    checked = "" if engine.error is None else f", {engine.error:.1e} from its graph"
    lines = [
        f"{engine.file}: {layers.describe_shares(engine.mac_shares)}, {engine.layers} layers"
        f"{checked}, {seconds:.0f} s"
    ]
    if warning := next(filter(None, (layers.shortfall(graph, p) for p in precisions)), None):
        lines.append(f"Warning: {warning}")
    return "\n  ".join(filter(None, (*lines, layers.unverified(graph))))


def check_member(
    graph: Path, precision: str, max_batch: int, unordered: int, engine: tensorrt.LoadedEngine
) -> float:
    """The worst distance from the export's logits: at batch 1, 2, the most, and a short batch.

    No engine that can run enters the manifest before it has reproduced its graph.
    """
    images, expected, reference = read_probe(graph)
    classes = expected.shape[1]
    limit, worst = rounding_limit(precision, expected, reference, unordered), 0.0
    for batch in sorted({1, min(2, max_batch), max_batch}):
        [runner] = tensorrt.runners([engine], batch, classes, cuda.stream())
        for size in sorted({batch, batch // 2 + 1}, reverse=True):
            rows = (size + np.arange(size)) % len(images)  # other images at each size
            outputs = infer(runner, images[rows], classes)
            error = distance(outputs, expected[rows], reference, unordered)
            if error > limit:
                raise UserError(
                    f"The engine of {graph.name} does not reproduce it on {size} images at batch "
                    f"{batch}: its distance is {error:.2g}, and the limit {limit:.2g}. Try another "
                    "release of TensorRT, or a wider precision."
                )
            worst = max(worst, error)
    return worst


@contextmanager
def _reports_beside(engine: Path, trt: Any) -> Iterator[dict[str, str]]:
    """Save TensorRT's reports. A failed build's get other names, as any earlier engine stays."""
    reports: dict[str, str] = {}
    failed = f"{engine.name}.failed"

    def keep(stem: str) -> None:
        messages = tensorrt.logger(trt).reported
        reports[LOG] = "".join(f"{message}\n" for message in messages)
        for ending in (LOG, LAYERS):
            for earlier in {stem, failed}:
                remove(engine.with_name(f"{earlier}.{ending}"))
        for ending, text in reports.items():
            write_text(engine.with_name(f"{stem}.{ending}"), text)
        if messages:
            say(f"What TensorRT reported is in {engine.with_name(f'{stem}.{LOG}')}.")

    try:
        yield reports
    except Exception:
        keep(failed)
        raise
    keep(engine.name)
