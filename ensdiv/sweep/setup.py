"""What a sweep is about to run, settled before anything is loaded, and what `run.json` says."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from ensdiv.analysis import run_validation
from ensdiv.build import build, shortfall, unverified
from ensdiv.build.profiles import gpu_batch
from ensdiv.console import say
from ensdiv.data import calibration_copies
from ensdiv.data.own_fit import function_of
from ensdiv.device.cpu import cores
from ensdiv.errors import UserError
from ensdiv.formats.manifest import TF32, Manifest, is_quantized, versions
from ensdiv.options.data import DataOptions
from ensdiv.options.frame import FitOptions
from ensdiv.options.sweep import SweepOptions
from ensdiv.records import Execution, Member, Run, RunInfo
from ensdiv.records.info import CALIBRATED_ON, FP32
from ensdiv.runners import Backend, ModelId, choose_backend
from ensdiv.sweep.inputs import NO_PASS, Inputs, calibrated_on, describe_slices
from ensdiv.tasks import Task, task_of

COMPILE_FROM_MACS = 6e16
"""A member's MACs in a sweep from which compiling pays: about five minutes of an H100."""

CPU_BATCH = 8


@dataclass(frozen=True)
class Setup:
    """The back end, the export and the batch size, as settled on the machine with the device."""

    folder: Path
    manifest: Manifest
    backend: Backend
    executions: dict[str, dict[str, Execution]]
    """How each member runs: by variant, and then by member."""
    versions: dict[str, str]
    batch: int
    largest_batch: int | None
    """The largest batch that ensdiv may choose. None if `batch` is the user's, and so stays."""
    workers: int | None


@dataclass(frozen=True)
class Sweep:
    """All that a worker needs."""

    setup: Setup
    inputs: Inputs
    run: Run
    earlier: Run | None = None
    """The variants that the folder held before this command, whose units may spare some work."""

    @property
    def task(self) -> Task:
        return task_of(self.run.info)

    @property
    def threads(self) -> int:
        return self.setup.workers or cores()

    def models(self, variants: Iterable[str]) -> list[ModelId]:
        """What these variants run, each once. A variant's are in the order of the run's members."""
        precisions, ran = self.setup.manifest.precisions, self.run.info.variants
        names = dict.fromkeys(variants)
        return list(dict.fromkeys((m, precisions(name)[m]) for name in names for m in ran[name]))


def variants_of(manifest: Manifest, options: SweepOptions) -> list[str]:
    """The variants that run on every image. With a TF32 reference, FP32 only audits some."""
    chosen = manifest.choose(options.variants)
    if options.reference != TF32:
        return chosen
    return [TF32, *(name for name in chosen if name not in (FP32, TF32))]


def prepare(folder: Path, variants: list[str], options: SweepOptions) -> Setup:
    """Choose the back end and the batch. With TensorRT, missing or stale engines are built."""
    backend, batch = choose_backend(options.backend, options.workers_device), options.batch
    tensorrt = backend.name == "tensorrt"
    manifest = build(folder, variants=variants) if tensorrt else Manifest.open(folder)
    largest = backend.largest_batch(manifest, manifest.used(variants), batch)
    usual = gpu_batch(manifest.frame) if backend.gpu else manifest.frame.at_most(CPU_BATCH)
    usual = largest if tensorrt else usual
    ran, most = backend.executions(manifest, variants), None if batch else largest
    return Setup(folder, manifest, backend, ran, versions(), batch or usual, most, options.workers)


def compiling(setup: Setup, images: int, compile: bool | None) -> Setup:
    """Decide on `torch.compile`. It rounds differently, so it is recorded in the executions."""
    backend = setup.backend
    if compile and backend.name != "torch":
        raise UserError(f"--compile is for --backend torch, and this is {backend.name}.")
    if compile is None and backend.name == "torch" and backend.gpu:
        macs = [sum(setup.manifest.graph(*key).macs.values()) for key in setup.manifest.used()]
        compile = images * sum(macs) / len(macs) >= COMPILE_FROM_MACS
    if not compile:
        return setup
    say("The members go through torch.compile. --no-compile starts sooner.")
    executions = {
        variant: {
            member: replace(ran, version=f"{ran.version}, compiled")
            if ran.artefact == setup.manifest.members[member].weights  # timm's module, no graph
            else ran
            for member, ran in members.items()
        }
        for variant, members in setup.executions.items()
    }
    return replace(setup, backend=replace(backend, compiles=True), executions=executions)


def describe(
    setup: Setup,
    inputs: Inputs,
    options: SweepOptions,
    ensembles: tuple[tuple[str, ...], ...],
    breaks: tuple[int, ...],
) -> RunInfo:
    manifest = setup.manifest
    given = options.part(DataOptions) | {name: str(path) for name, path in options.paths().items()}
    imagenet_c, _ = given.pop("imagenet_c"), given.pop("conditions")  # These have fields.
    functions = manifest.corruptions | {name: f.address for name, f in inputs.functions.items()}
    given["corruptions"] = functions or None
    given |= {name: getattr(inputs.frame, name) for name in options.part(FitOptions)}
    if inputs.frame.is_own:  # No option has this name, so no stored path can be taken for one.
        given["own_fit"] = function_of(inputs.frame).address
    for flag in ("partial_labels", "independent", "skip_calibration", "skip_training"):
        given[flag] = given[flag] or None  # Earlier runs lack them.
    keys = _as_json({name: value for name, value in given.items() if value is not None})
    if options.reference == TF32:
        keys |= {"reference": TF32, "audit": options.audit}
    if manifest.calib:
        keys |= {"calib": manifest.calib, "recipe": _as_json(asdict(manifest.recipe))}
        if manifest.calib_labels:
            keys["calib_labels"] = manifest.calib_labels
        if manifest.scales != "fp16":
            keys["scales"] = manifest.scales
    return RunInfo(
        members={name: Member(m.family, m.weights, m.card) for name, m in manifest.members.items()},
        ensembles=ensembles,
        variants=setup.executions,
        conditions=inputs.conditions,
        corruptions=inputs.corruptions,
        preprocessing=inputs.preprocessing,
        image_list=inputs.images.digest(),
        shard_size=options.shard_size,
        keep_logits=options.kept_of(len(inputs.images)),
        versions=setup.versions,
        classes=len(inputs.images.names) or manifest.classes,
        imagenet_c=imagenet_c or None,
        notes=(*inputs.notes, *_notes(setup, inputs)),
        breaks=breaks,
        model_labelled=inputs.model_labelled,
        skipped=inputs.skipped,
        missed_slices=inputs.missed_slices,
        export=str(setup.folder),
        options=keys,
        hardware=setup.backend.hardware,
        cpu_model=setup.backend.cpu_model,
        task=manifest.task,
        own_corruptions=inputs.own_corruptions,
        frame=inputs.frame,
        stratified=bool(options.limit),
        training=inputs.training,
        repairs=manifest.repairs,
    )


def _as_json(keys: dict[str, Any]) -> dict[str, Any]:
    """As JSON gives them back, so that a stored description equals a new one."""
    return {name: list(v) if isinstance(v, tuple) else v for name, v in keys.items()}


def announce(sweep: Sweep) -> None:
    setup, inputs, info = sweep.setup, sweep.inputs, sweep.run.info
    say(f"Back end: {setup.backend}. {setup.backend.reason}")
    say(inputs.describe())
    say(f"Fit: {inputs.frame}.")
    if info.of_shipment and str(inputs.frame) != str(setup.manifest.frame):
        say(f"Warning: `ensdiv card` will refuse this run, as the card has {setup.manifest.frame}.")
    if info.audited:
        say(
            f"The reference is {TF32}. True {FP32} audits it on the first "
            f"{info.audited.images:,} images of each condition."
        )
    if slices := describe_slices(inputs.photos):
        say(f"Slices, with their clean images: {slices}.")
    simulated = [v for v, ran in info.variants.items() if any(e.simulated for e in ran.values())]
    if simulated:
        say(f"Simulated, not run on TensorRT's kernels: {', '.join(simulated)}.")
    for note in (note for note in info.notes if CALIBRATED_ON not in note):
        say(f"Warning: {note}")
    of_variants = (
        found for v in info.variants for found in run_validation.of_variant(sweep.run, v)
    )
    for text in dict([*run_validation.of_run(sweep.run), *of_variants]):
        say(f"{NO_PASS} {text}")


def _notes(setup: Setup, inputs: Inputs) -> Iterator[str]:
    manifest = setup.manifest
    used = manifest.used(setup.executions)
    for member, precision in used:
        graph = manifest.graph(member, precision)
        yield from (f"In {graph.file}, {problem}" for problem in graph.problems)
        if setup.backend.name == "tensorrt":
            yield from filter(None, (shortfall(graph, precision), unverified(graph)))
    quantized = any(is_quantized(precision) for _, precision in used)
    if quantized and manifest.calib and str(inputs.frame) != str(manifest.frame):
        yield (
            f"The photos have {inputs.frame}, but the calibration photos had {manifest.frame}. "
            "Export with the sweep's --fit, --crop-pct and --interpolation, to calibrate alike."
        )
    overlap = calibrated_on(manifest, inputs.photos, inputs.folders) if quantized else []
    if overlap:
        yield (
            f"{len(overlap):,} of the {len(inputs.photos):,} images, such as {overlap[0]}, were "
            f"{CALIBRATED_ON}. Calibrate on others."
        )
    elif quantized:
        alike = calibration_copies.finding(inputs.photos, manifest.patterns, inputs.decoding)
        yield from filter(None, [alike])
