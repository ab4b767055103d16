"""`ensdiv bench`: time each member and ensemble of an export, in each variant."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ensdiv.bench.measure import SingleStream, Stopwatch, Workload
from ensdiv.bench.one_engine import obstacle, one_engine
from ensdiv.bench.sensors import Sensors, find_sensors
from ensdiv.build import build
from ensdiv.console import say
from ensdiv.data.decode import Decoding, read_photo
from ensdiv.data.depth import FULL
from ensdiv.data.photos import files_of, find_data, stratified_sample
from ensdiv.data.ready_frame import ready_frame
from ensdiv.device import cuda
from ensdiv.errors import UserError
from ensdiv.formats.manifest import Manifest, ensembles_of, is_quantized, versions
from ensdiv.graph.probe import read_probe
from ensdiv.options.corruptions import Given
from ensdiv.options.data import DataOptions
from ensdiv.options.declare import changed, with_options
from ensdiv.options.sweep import SHARD_SIZE, CombiningOptions
from ensdiv.options.timing import Settings
from ensdiv.records import Combiner, Member, ensemble_name
from ensdiv.records.combiner import PLAIN_MEAN, checked
from ensdiv.records.info import REFERENCES, TF32, keeps_size
from ensdiv.records.shipment import WHOLE, Stage, stages_of
from ensdiv.records.timings import FILE, ONE_ENGINE, Timing, Timings
from ensdiv.runners import Backend, ModelId, Runner, choose_backend
from ensdiv.runners.joined import main_width
from ensdiv.storage import digest, exclusive, read_json, write_json
from ensdiv.storage.paths import shown
from ensdiv.storage.signatures import holds_timings
from ensdiv.tasks import task_of

IMAGES = 64

Combiners = Mapping[str, Mapping[str, Combiner]]
"""Combiners by variant, and then by ensemble."""


@with_options
def bench(
    folder: str | Path,
    data: str | Path | None = None,
    out: str | Path | None = None,
    *,
    ensembles: Iterable[Iterable[str]] | None = None,
    combiners: Mapping[str, Combiner] | None = None,
    settings: Settings = Settings(),  # noqa: B008
    reuse: bool = False,
    fit: Given | None = None,
    reading: DataOptions | None = None,
    options: CombiningOptions,
) -> Timings:
    """Write the timings to `out`, or to the export's `bench.json`, where `compare` finds them.

    `ensembles` defaults to every pair, and all the members together. With `reuse`, timings of the
    same things on the same device are kept. `fit` is the user's function for the `data`, and
    `reading` has a sweep's boxes, fit and bit depth.
    """
    folder, chosen = Path(folder), choose_backend(options.backend, options.device)
    manifest, out = Manifest.open(folder), Path(out or folder / FILE)
    if out.is_dir():
        raise UserError(f"--out {out} is a folder. Give a file, such as {out / FILE}.")
    if out.exists() and not holds_timings(out):
        raise UserError(
            f"{out} is in the way: it holds no timings. Move it, or give another --out."
        )
    names, groups = manifest.choose(options.variants), ensembles_of(manifest.members, ensembles)
    if ensembles is None and len(manifest.members) > 2:
        groups += (tuple(sorted(manifest.members)),)
    combiners = checked(combiners, groups, manifest.task)
    plain = options.plain_reference and bool(combiners)
    by_variant = {name: {} if plain and name in REFERENCES else combiners for name in names}
    workloads = list(_workloads(manifest, groups, by_variant))
    stages = _stages(chosen, manifest, workloads, settings)
    reading = changed(reading or DataOptions(), {"fit": fit} if fit else {})
    images, origin = _images(folder, manifest, data, reading, workloads)
    say(f"Back end: {chosen}. {chosen.reason}")
    if chosen.name == "tensorrt":
        manifest = build(folder, variants=names)
    keys = manifest.used(names)
    batches = _batches(chosen, manifest, keys, settings)
    executions = chosen.executions(manifest, names)
    libraries = {name: version for name, version in versions().items() if name != "ensdiv"}
    made_from = digest(repr((executions, groups, by_variant, stages, settings, origin, libraries)))
    with suppress(OSError, UserError):
        earlier = read_json(out, Timings) if reuse else None
        # Timings that recorded no hardware stay current on a GPU that its name tells apart.
        same_gpu = earlier and earlier.hardware in (None, chosen.hardware)
        if earlier and same_gpu and earlier.made_from == made_from:
            say(f"The timings in {out} are up to date.")
            return earlier

    sensors = find_sensors() if chosen.gpu else Sensors()
    if chosen.gpu:
        if sensors.lacking:
            say(f"Not measured, as no sensor gives it: {' and '.join(sensors.lacking)}.")
        images, pageable = cuda.pinned(images.shape, np.uint8), images
        images[:] = pageable
    watch = Stopwatch(manifest, images, settings, sensors)
    samples = settings.samples or (1000 if chosen.gpu else 20)
    # What a cascade saves on a batch depends on how a program regroups the frames that go on.
    batched = [work for work in workloads if work.schedule == "in turn" and not work.is_cascade]
    with exclusive(folder):  # Two at once would slow each other.
        loaded, runners, megabytes = _load(chosen, folder, manifest, keys)
        say(f"Latency of {len(workloads)} cases, on {samples:,} frames or more each.")
        cases = {work: [runners[key] for key in work.keys] for work in workloads}
        single = watch.single_stream(cases, samples)
        del cases, runners
        offline = [watch.offline(batched, chosen, loaded, batch) for batch in batches]
        del loaded
        joined, untimed = _one_engines(watch, chosen, folder, manifest, stages, samples)
    single |= joined

    timings = {
        work: Timing(
            work.variant,
            work.subject,
            work.schedule,
            simulated=any(executions[work.variant][m].simulated for m, _ in work.keys),
            throughput=tuple(rates[work] for rates in offline if work in rates),
            device_megabytes=sum(megabytes[key] for key in work.keys)
            if megabytes and work not in joined
            else None,
            **vars(single[work]),
        )
        for work in single
    }
    timings = _against_fp16(timings)
    warnings = list(_warnings(timings, watch, sensors, real=bool(data or manifest.calibration)))
    warnings += (*untimed, *_not_as_shipped(manifest, keys))
    if chosen.name == "tensorrt":
        warnings += _tuned_elsewhere(manifest, keys, chosen)
    if chosen.gpu and chosen.gpu.doubt:
        warnings.append(chosen.gpu.doubt)
    result = Timings(
        chosen.name,
        chosen.device,
        {name: Member(m.family, m.weights) for name, m in manifest.members.items()},
        executions,
        tuple(timings.values()),
        versions(),
        shown(origin),
        combiners,
        tuple(shown(warnings)),
        made_from,
        hardware=chosen.hardware,
        cpu_model=chosen.cpu_model,
        plain_reference=plain,
    )
    write_json(out, result)
    say(f"The timings are in {out}.")
    return result


def _not_as_shipped(manifest: Manifest, keys: Iterable[ModelId]) -> Iterator[str]:
    for member, precision in keys:
        graph = manifest.graph(member, precision)
        yield from (f"In {graph.file}, {problem}" for problem in graph.problems)
        share = graph.mac_shares.get("fp32", 0)
        if is_quantized(precision) and share >= 0.01:
            yield (
                f"{graph.file} computes {share:.0%} of its MACs in FP32, so it is slower than an "
                "engine that has those layers in FP16."
            )


def _workloads(
    manifest: Manifest, groups: Sequence[Sequence[str]], by_variant: Combiners
) -> Iterator[Workload]:
    for variant, combiners in by_variant.items():
        precisions = manifest.precisions(variant)
        for member in manifest.members:
            yield Workload(variant, member, "in turn", ((member, precisions[member]),))
        for group in groups:
            name, keys = ensemble_name(group), tuple((m, precisions[m]) for m in group)
            work = Workload(variant, name, "in turn", keys, combiners.get(name, PLAIN_MEAN))
            yield work
            if len(group) - work.is_cascade > 1:
                yield replace(work, schedule="concurrent")


def _stages(
    backend: Backend,
    manifest: Manifest,
    workloads: Sequence[Workload],
    settings: Settings,
) -> dict[Workload, Stage]:
    """The ensembles to time as one engine. A cascade is never one."""
    ensembles = [w for w in workloads if w.schedule == "concurrent" and not w.is_cascade]
    if task_of(manifest).ship.picks:  # Even one member then ships as more than its own graph.
        ensembles += [w for w in workloads if len(w.keys) == 1]
    ensembles = [w for w in ensembles if TF32 not in dict(w.keys).values()]  # It is not shipped.
    if settings.one_engine is False or not ensembles:
        return {}
    cause = obstacle(backend)
    if cause:
        if settings.one_engine:
            raise UserError(f"The one engine cannot be timed, as {cause}, or pass --no-one-engine.")
        say(f"The one engine is not timed, as {cause}.")
        return {}
    stages = {}
    for work in ensembles:
        stage = stages_of(work.keys, work.combiner, manifest)[WHOLE]
        stages[replace(work, schedule=ONE_ENGINE, combiner=PLAIN_MEAN)] = stage
    return stages


def _one_engines(
    watch: Stopwatch,
    backend: Backend,
    folder: Path,
    manifest: Manifest,
    stages: Mapping[Workload, Stage],
    samples: int,
) -> tuple[dict[Workload, SingleStream], list[str]]:
    """Time each ensemble as one engine, one at a time to save memory. Also return any failures."""
    timed: dict[Workload, SingleStream] = {}
    failures = []
    for work, stage in stages.items():
        say(f"Latency of {work}, as one engine.")
        try:
            with one_engine(backend, folder, manifest, stage) as runner:
                timed |= watch.single_stream({work: [runner]}, samples, main_width(stage))
            del runner
        except UserError as error:  # It must not cost the timings that are already made.
            failures.append(f"{work} was not timed as one engine. {error}")
        if backend.gpu:
            cuda.release()
    return timed, failures


def _images(
    folder: Path,
    manifest: Manifest,
    data: str | Path | None,
    reading: DataOptions,
    workloads: Sequence[Workload],
) -> tuple[np.ndarray, str]:
    if data:
        found = (
            task_of(manifest).labels.read(data, manifest, reading)
            if reading.box
            else find_data(data)
        )
        photos = stratified_sample(found.photos)[: min(IMAGES, manifest.frame.at_most(SHARD_SIZE))]
        frame = ready_frame(manifest.frame, reading, keeps_size(manifest.task), photos)
        decoding = Decoding(reading.bit_depth or FULL, turned_tiffs=True)
        images = np.stack([read_photo(file, frame, decoding) for file in files_of(photos)])
        fitted = f", with {frame}" if frame.is_own else ""
        return images, f"{len(images)} {'crops' if reading.box else 'photos'} of {data}{fitted}"
    if any(work.is_cascade for work in workloads):
        raise UserError("A cascade's speed depends on the photos. Pass --data.")
    images = read_probe(folder / manifest.graph(*workloads[0].keys[0]).file)[0]
    kind = "calibration photos" if manifest.calibration else "synthetic images"
    return images, f"the export's {len(images)} {kind}"


def _batches(
    backend: Backend, manifest: Manifest, keys: Sequence[ModelId], settings: Settings
) -> list[int]:
    largest = backend.largest_batch(manifest, keys, max(settings.batches or (1,)))
    small, large = map(manifest.frame.at_most, (8, 64))
    large = largest if backend.name == "tensorrt" else large
    usual = (1, small, large) if backend.gpu else (1, small)
    asked = usual if settings.batches is None else settings.batches
    return sorted({batch for batch in asked if batch <= largest})


def _load(
    backend: Backend, folder: Path, manifest: Manifest, keys: Sequence[ModelId]
) -> tuple[dict[ModelId, Any], dict[ModelId, Runner], dict[ModelId, float]]:
    """Return each member's weights, a runner for one image on its own stream, and its megabytes."""
    if backend.gpu:
        backend.open(folder, manifest, *keys[0], 1)  # The libraries' own memory is no member's.
    loaded: dict[ModelId, Any] = {}
    runners: dict[ModelId, Runner] = {}
    megabytes = {}
    # Where the memory is the system's, what is free also follows the page cache and every program.
    own_memory = backend.gpu and not backend.gpu.shares_memory
    for key in keys:
        free = cuda.free_bytes() if own_memory else 0
        weights = backend.load(folder, manifest, [key])
        loaded |= weights
        runners |= backend.runners(weights, 1, manifest.widths, role=f"member {key[0]}")
        if own_memory:
            megabytes[key] = (free - cuda.free_bytes()) / 1e6
        elif backend.name == "tensorrt":
            megabytes[key] = weights[key].device_bytes(1) / 1e6
    if backend.gpu and not megabytes:
        say("Device memory is not measured: the GPU shares the system's. TensorRT states its own.")
    return loaded, runners, megabytes


def _against_fp16(timings: Mapping[Workload, Timing]) -> dict[Workload, Timing]:
    fp16 = {(t.subject, t.schedule): t for t in timings.values() if t.variant == "fp16"}

    def against(own: Timing) -> Timing:
        base = fp16.get((own.subject, own.schedule))
        if not base:
            return own
        throughput = tuple(
            replace(ours, speed_over_fp16=ours.images_per_second / theirs.images_per_second)
            for ours, theirs in zip(own.throughput, base.throughput, strict=True)
        )
        ratio = base.end_to_end.mean_ms / own.end_to_end.mean_ms
        return replace(own, speed_over_fp16=ratio, throughput=throughput)

    return {work: against(timing) for work, timing in timings.items()}


def _tuned_elsewhere(
    manifest: Manifest, keys: Sequence[ModelId], backend: Backend
) -> Iterator[str]:
    engines = list(filter(None, (manifest.graph(*key).engine for key in keys)))
    here = backend.hardware and backend.hardware.power_mode
    modes = {e.hardware.power_mode for e in engines if e.hardware and e.hardware.power_mode}
    others = sorted(modes - {here})
    if here and others:
        yield (
            f"The engines' kernels were chosen in power mode {' and '.join(others)}, and timed in "
            f"{here}. To choose them anew, delete the .engine files and repeat `ensdiv build`."
        )
    batch = max(engine.tuned_batch or engine.max_batch for engine in engines)
    if batch > 1:
        yield (
            f"The engines' kernels were chosen for batch {batch}, so latency at batch 1 may not be "
            "their best. Build with a board's --target, or with --max-batch 1."
        )


def _warnings(
    timings: Mapping[Workload, Timing], watch: Stopwatch, sensors: Sensors, real: bool
) -> Iterator[str]:
    if not real:
        yield "The images were synthetic, and power follows the data. Pass --data."
    if watch.unstable:
        worst = max(watch.unstable, key=watch.unstable.__getitem__)
        yield (
            f"{len(watch.unstable)} of the {len(timings)} cases were unstable: the repeats of "
            f"{worst} differ by {watch.unstable[worst] - 1:.0%}. Stop other work, fix the clocks, "
            "or raise --duration."
        )
    if sensors.throttled_by:
        yield f"The GPU was throttled by {' and '.join(sorted(sensors.throttled_by))}."
    for work, timing in timings.items():
        ratios = {1: timing.speed_over_fp16}
        ratios |= {at.batch: at.speed_over_fp16 for at in timing.throughput if at.batch > 1}
        slow = [f"{r:.2f}× at batch {batch}" for batch, r in ratios.items() if r and r <= 1]
        if slow and len(work.keys) == 1 and is_quantized(work.keys[0][1]):
            simulated = ", as simulated" if timing.simulated else ""
            yield f"{work} is no faster than in fp16{simulated}: {', '.join(slow)}."
