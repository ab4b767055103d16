"""What a sweep of a shipment runs. Its graphs or engines take the place of the members'."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path

from ensdiv.build import build_shipment
from ensdiv.build.profiles import gpu_batch
from ensdiv.console import say
from ensdiv.errors import UserError
from ensdiv.formats.manifest import versions
from ensdiv.options.declare import changed, flag_of
from ensdiv.options.sweep import JobOptions, SweepOptions
from ensdiv.records import Combiner, RunInfo, ensemble_name
from ensdiv.records.combiner import checked
from ensdiv.records.info import FP32
from ensdiv.records.shipment import FILE, Origin, Shipment, Stage, as_shipped
from ensdiv.records.shipment_files import recover
from ensdiv.runners import Backend, choose_backend, joined, tensorrt
from ensdiv.storage import digest, read_json
from ensdiv.sweep.setup import CPU_BATCH, Setup


@dataclass(frozen=True)
class ShippedSetup(Setup):
    """In its `manifest`, each member has the shipped graph that computes it."""

    shipment: Shipment

    @property
    def stages(self) -> list[Stage]:
        return list(self.shipment.stages.values())

    def load(self) -> joined.Chain:
        graphs, stages = self.shipment.graphs.values(), self.stages
        if not self.backend.gpu:
            paths = (as_shipped(self.folder, graph) for graph in graphs)
            return joined.chain_on_cpu(list(map(joined.on_cpu, paths, stages)))
        paths = (as_shipped(self.folder, graph.engine) for graph in graphs if graph.engine)
        engines = [tensorrt.LoadedEngine(tensorrt.library(), p, stages[0].frame) for p in paths]
        return joined.chain_on_tensorrt(engines, stages, self.batch)


def origin_in(folder: Path) -> Origin | None:
    """What the shipment in `folder` was made from, or None if it holds no shipment."""
    recover(folder)
    if not (folder / FILE).is_file():
        return None
    return read_json(folder / FILE, Shipment).made_from(folder)


def settled(
    origin: Origin,
    options: JobOptions,
    ensembles: Iterable[Iterable[str]] | None,
    combiners: Mapping[str, Combiner] | None,
    out: Path,
) -> JobOptions:
    """The options, with those of the shipment's run in place of the defaults."""
    _refuse_others(origin, options, list(ensembles or ()), combiners)
    with suppress(OSError):
        if not read_json(out / "run.json", RunInfo).of_shipment:
            raise UserError(
                f"{out} holds a run of members, which this would replace. Give the shipment's "
                "run an --out of its own."
            )
    flags = {entry.name: flag_of(entry) for entry in fields(options)}
    given = {flags[e.name] for e in fields(options) if getattr(options, e.name) != e.default}
    if options.group or options.group_pattern:  # Either replaces the other.
        given |= {flags["group"], flags["group_pattern"]}
    taken = {name: value for name, value in origin.options.items() if flags[name] not in given}
    if taken:
        say(f"As in the run that it was shipped on: {', '.join(flags[name] for name in taken)}.")
    if absent := [flag for flag in origin.flags if flag not in given]:
        say(
            f"Warning: that run had {' and '.join(absent)} too. Without that, the two may not pair."
        )
    return changed(options, taken | {"plain_reference": origin.plain_reference})


def _refuse_others(
    origin: Origin,
    options: JobOptions,
    ensembles: list[Iterable[str]],
    combiners: Mapping[str, Combiner] | None,
) -> None:
    """Stop for what would run or judge something else than was shipped."""
    subject, asked = ensemble_name(origin.members), checked(combiners, ensembles)
    is_alone = "A shipment is swept without its reference, so leave out"
    refusals = {
        f"{is_alone} --reference.": options.reference != FP32,
        f"{is_alone} --until-decided.": options.until_decided,
        f"{is_alone} --unlabelled, and give its run as --labels.": options.unlabelled,
        f"The shipment is of {subject} alone. Leave out --ensemble and --study.": (
            ensembles and subject not in map(ensemble_name, ensembles)
        ),
        f"The combiner of {subject} is inside the shipped graph. Leave out --study.": (
            asked and asked.get(subject) != origin.combiners.get(subject)
        ),
    }
    for message in filter(refusals.get, refusals):
        raise UserError(message)


def prepare(folder: Path, variants: list[str], options: SweepOptions) -> ShippedSetup:
    """Choose the back end and the batch. With TensorRT, missing or stale engines are built."""
    backend = _backend(options)
    shipment = build_shipment(folder) if backend.gpu else read_json(folder / FILE, Shipment)
    origin = shipment.made_from(folder)
    if variants != [origin.variant]:
        raise UserError(f"The shipment is in {origin.variant} alone. Leave out --variants.")
    manifest, made_by = origin.export, []
    for file, graph in shipment.graphs.items():
        as_shipped(folder, graph)
        made_by.append(graph.engine.sha256 if backend.gpu and graph.engine else graph.sha256)
        for member, precision in shipment.stages[file].computed.values():
            manifest = manifest.with_graph(member, precision, graph)
    manifest = replace(manifest, variants=origin.export.variants)
    executions = {
        member: replace(
            backend.execution(manifest, member, precision),
            artefact=digest(made_by),
            graph=origin.export.graph(member, precision).sha256,
            made_by=tuple(made_by),
        )
        for member, precision in manifest.used()
    }
    largest = backend.largest_batch(manifest, manifest.used(), options.batch)
    usual = gpu_batch(manifest.frame) if backend.gpu else manifest.frame.at_most(CPU_BATCH)
    batch, ran = options.batch or min(usual, largest), {origin.variant: executions}
    return ShippedSetup(
        folder, manifest, backend, ran, versions(), batch, None, options.workers, shipment
    )


def _backend(options: SweepOptions) -> Backend:
    backend = choose_backend(options.backend, options.workers_device)
    if backend.name != ("tensorrt" if backend.gpu else "onnxruntime"):
        raise UserError(
            "A shipment runs with TensorRT on a GPU, or with ONNX Runtime on a CPU, and not with "
            f"{backend}. Give --backend tensorrt, or --backend onnxruntime --device cpu."
        )
    return backend
