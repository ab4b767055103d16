"""Compile one graph, with the calls that TensorRT 10.3, 11 and RTX have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ensdiv.device import cuda
from ensdiv.errors import UserError
from ensdiv.formats.frame import IMAGENET
from ensdiv.formats.hardware import with_power_mode
from ensdiv.formats.manifest import INPUT
from ensdiv.runners.tensorrt import is_rtx, logger, version
from ensdiv.storage import atomic, digest

OFFLINE_TARGET = "SM120"
"""What TensorRT-RTX compiles for where there is no GPU."""


class NotBuilt(UserError):
    """The graph parsed, and the builder gave no engine for it."""


@dataclass(frozen=True)
class Profile:
    """An engine takes from 1 to `max_batch` images."""

    max_batch: int
    tuned_batch: int | None = None
    """What kernels are chosen for. None is `max_batch`."""
    workspace_megabytes: int | None = None
    """The most scratch memory that a layer may take. None is all that the GPU has."""


def compile_graph(
    trt: Any,
    graph: Path,
    profile: Profile,
    gpu: cuda.Gpu | None,
    inputs: Mapping[str, Sequence[int]] | None = None,
    tf32: bool = False,
) -> tuple[Any, list[str]]:
    """Return the serialized engine, and the builder's log line for each of its layers.

    `inputs` has one image's shape in each input. The default is ImageNet's frame.
    """
    log = logger(trt)
    log.errors.clear()
    log.layers.clear()
    log.reported.clear()
    builder = trt.Builder(log)
    # The graph's casts and Q/DQ nodes decide every type, and no builder flag but TF32 does.
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, log)
    if not parser.parse_from_file(str(graph)):
        cause = parser.get_error(0) if parser.num_errors else " ".join(log.errors)
        raise UserError(f"{version(trt)} rejects {graph}: {cause}\nUse another --backend for it.")

    config = builder.create_builder_config()
    (config.set_flag if tf32 else config.clear_flag)(trt.BuilderFlag.TF32)  # It is on by default.
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    shapes = builder.create_optimization_profile()
    batches = 1, profile.tuned_batch or profile.max_batch, profile.max_batch
    for name, shape in (inputs or {INPUT: IMAGENET.shape}).items():
        shapes.set_shape(name, *((batch, *shape) for batch in batches))
    config.add_optimization_profile(shapes)
    if profile.workspace_megabytes:
        config.set_memory_pool_limit(
            trt.MemoryPoolType.WORKSPACE, profile.workspace_megabytes << 20
        )

    timed_on = with_power_mode(str(gpu), gpu.hardware if gpu else None)
    kind = "tf32-timing" if tf32 else "timing"  # No TF32 kernel may reach FP32 through a cache.
    cache, cache_file = None, graph.with_name(f"{kind}-{digest(version(trt), timed_on)[:12]}.cache")
    if is_rtx(trt):  # It times no kernels, so it has no cache.
        config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)  # for CUDA graphs
        config.num_compute_capabilities = 1
        target = getattr(trt.ComputeCapability, "CURRENT" if gpu else OFFLINE_TARGET)
        config.set_compute_capability(target, 0)
    else:
        cache = config.create_timing_cache(cache_file.read_bytes() if cache_file.exists() else b"")
        if cache is None or not config.set_timing_cache(cache, False):
            raise UserError(f"TensorRT cannot use the timing cache {cache_file}. Delete it.")

    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise NotBuilt(
            f"{version(trt)} could not build {graph}: {' '.join(log.errors[-2:])}\n"
            "If it ran out of memory, lower --max-batch."
        )
    if cache is not None:
        with atomic(cache_file) as scratch:
            scratch.write_bytes(config.get_timing_cache().serialize())
    return engine, list(log.layers)
