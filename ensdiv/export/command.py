"""`ensdiv export`: bring a folder of graphs up to date."""

import gc
import shlex
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ensdiv.build import build, describe_shares
from ensdiv.console import say
from ensdiv.corruptions.generate import check_frame
from ensdiv.data.calibration_copies import patterns_of
from ensdiv.data.own_fit import not_given
from ensdiv.data.photos import Photo
from ensdiv.data.ready_frame import ready_frame
from ensdiv.device import cuda
from ensdiv.errors import UserError
from ensdiv.export.calibration import gather
from ensdiv.export.check import describe_error
from ensdiv.export.framing import choose_frame, describe, what_changes
from ensdiv.export.graphs import REVISION, MemberExport, file_stem
from ensdiv.export.sources import checked_sources
from ensdiv.export.variants import plan_variants
from ensdiv.formats.card import Card, in_frame
from ensdiv.formats.frame import Frame
from ensdiv.formats.manifest import (
    Exported,
    Manifest,
    Source,
    is_quantized,
    number_format,
    versions,
)
from ensdiv.formats.repair import ENDING
from ensdiv.formats.targets import read_target
from ensdiv.graph.probe import probe_file
from ensdiv.members.own_onnx import OwnOnnx
from ensdiv.options.declare import with_options
from ensdiv.options.export import ExportOptions
from ensdiv.options.frame import FitOptions, spell
from ensdiv.options.recipe import Recipe
from ensdiv.records.info import keeps_size
from ensdiv.runners.backend import why_unusable
from ensdiv.storage import exclusive, read_json
from ensdiv.storage.ownership import claim, is_ours
from ensdiv.tasks import Task, task_for


@with_options
def export(
    members: Sequence[str | Source],
    out: str | Path,
    *,
    recipe: Recipe = Recipe(),  # noqa: B008
    plans: Iterable[str | Path] = (),
    mixes: Mapping[str, Mapping[str, str]] | None = None,
    engines: bool = True,
    options: ExportOptions,
) -> Manifest:
    """Write each member's ONNX graphs and a manifest, and engines too where TensorRT can run.

    `precision` defaults to FP32 and FP16, and INT8 as well if there are `calib` photos.
    `target` is the chip's profile, which travels in the manifest to where the engines are built.
    A change of `scales` calibrates nothing again.
    """
    precision, calib, scales = options.precision, options.calib, options.scales
    out, chip = Path(out), read_target(options.target) if options.target else None
    sources = checked_sources(members)
    task = task_for(*sources.values())
    adopted = {name: _own_quantized(source) for name, source in sources.items()}
    own = {name: graph for name, graph in adopted.items() if graph}
    if precision is None:
        precision = ("fp16", "int8") if calib else "fp16"
    variants = plan_variants(list(sources), precision, mixes or {})
    for name, graph in own.items():
        if all(chosen[name] != graph.precision for chosen in variants.values()):
            raise UserError(
                f"{sources[name].quantized} is {graph.precision}. Add that to --precision."
            )
    needed = {  # TF32 runs the FP32 graph.
        name: list(dict.fromkeys(v[name] for v in variants.values() if v[name] != "tf32"))
        for name in sources
    }
    if chip:
        chip.require(number_format(p) for precisions in needed.values() for p in precisions)
    to_plan = [
        (name, p)
        for name in sources
        for p in needed[name]
        if is_quantized(p) and not (name in own and own[name].precision == p)
    ]
    calibration = gather(options, recipe, plans)
    if to_plan and not calib and not calibration.plans:
        raise _needs_photos(*to_plan[0])

    claim([out / "manifest.json", *files_of(out, needed)])
    found = _inspect(sources, options, task, calibration.photos)
    weights, calibration = found.weights, calibration.in_frame(found.frame)
    for name, graph in own.items():
        size = found.cards[name].size
        if graph.size not in (None, size):
            raise UserError(
                f"{sources[name].quantized} takes {spell(graph.size or size)}, and {name} takes "
                f"{spell(size)}. Give a quantized graph of that member, or its --input-size."
            )
        graph.size = size
    planned = {(plan.weights, plan.precision) for plan in calibration.plans}
    if not planned <= {(weights[name], p) for name, p in to_plan}:
        raise UserError(
            "A --plan fits none of these members' weights and precisions. Leave it out."
        )
    for name, p in to_plan:
        if (weights[name], p) in planned:
            continue
        if not calib:
            raise _needs_photos(name, p)
        if "plain" not in (sources[name].recipe or recipe.name, p.partition("-")[2]):
            fix = "Calibrate with --search-conditions clean, or with --recipe plain"
            check_frame(found.frame.size, calibration.conditions(recipe), fix)

    with exclusive(out):
        path = out / "manifest.json"
        earlier = read_json(path, Manifest) if path.exists() else None
        if earlier and earlier.frame.is_own and not options.fit:
            raise not_given(earlier.frame, f"The photos of {out}")
        kept = _reusable(out, earlier, weights, found.frame) if earlier else {}
        patterns = patterns_of(calibration.photos, calibration.decoding)
        of_repairs, repair_patterns = dict[str, int](), tuple[str, ...]()
        if earlier and earlier.repairs:
            of_repairs, repair_patterns = earlier.calibration, earlier.patterns
        manifest = Manifest(
            kept,
            variants,
            found.classes,
            versions(),
            found.class_names,
            of_repairs | calibration.seen,
            calib=str(Path(calib).resolve()) if calib else None,
            recipe=recipe,
            target=chip,
            finished=False,
            scales=scales,
            corruptions={name: f.address for name, f in calibration.functions.items()},
            frame=found.frame,
            task=task.name,
            calib_labels=str(Path(options.calib_labels).resolve())
            if options.calib_labels
            else None,
            repairs=earlier.repairs if earlier else (),
            patterns=tuple(dict.fromkeys(repair_patterns + patterns)),
        )
        manifest.save(out)
        for name, source in sources.items():
            card = found.cards[name]
            say("\n  ".join((name, *describe(card, found.frame))))
            job = MemberExport(
                source, weights[name], card, out, calibration, kept.get(name), own.get(name), scales
            )
            manifest = export_member(job, needed[name], manifest)
            del job
            gc.collect()  # Its graphs have cycles, which would keep the weights.
        in_order = {name: manifest.members[name] for name in sources}
        manifest = replace(manifest, members=in_order, finished=True).with_repaired_variants()
        if manifest.variants.keys() == variants.keys():
            manifest = replace(manifest, calibration=calibration.seen, patterns=patterns)
        for name in earlier.variants if earlier else ():
            if name.endswith(ENDING) and name not in manifest.variants:
                say(f"{name} is no longer a variant, as one of its graphs has changed.")
        manifest.save(out)

    if not engines:
        return manifest
    gpu = cuda.find_gpu()
    elsewhere = chip and gpu and chip.mismatch(gpu.name, gpu.capability)
    problem = elsewhere or why_unusable("tensorrt", gpu)
    if problem:
        say(f"No engines were built. {problem}")
        say(f"Where it can run: ensdiv build {shlex.quote(str(out))}")
        return manifest
    return build(out, max_batch=options.max_batch)


def files_of(folder: Path, precisions: dict[str, list[str]]) -> Iterator[Path]:
    for member in precisions:
        for precision in precisions[member]:
            graph = folder / f"{file_stem(member)}.{precision}.onnx"
            yield from (graph, graph.with_suffix(".onnx.data"), probe_file(graph))
            if is_quantized(precision):
                yield graph.with_suffix(".plan.json")


def _reusable(
    folder: Path, earlier: Manifest, weights: dict[str, str], frame: Frame
) -> dict[str, Exported]:
    before = earlier.members
    # The new manifest may drop these, and in a folder of an earlier release only it lists them.
    graphs = [graph for member in before.values() for graph in member.graphs.values()]
    listed = (folder / item.file for graph in graphs for item in (graph, graph.engine) if item)
    claim(filter(is_ours, listed))
    if change := what_changes(earlier.frame, frame):
        say(change)
    if dropped := [name for name in before if name not in weights]:
        say(f"Not named now, so no longer members of {folder}: {', '.join(dropped)}")
    kept = {name: member for name, member in before.items() if weights.get(name) == member.weights}
    redone = [name for name in before if name in weights and name not in kept]
    if redone and not change:
        say(
            f"The graphs of {', '.join(redone)} are made again, as the weights or the way to read "
            "them have changed, as when branches are now merged or the frame is now antialiased."
        )
    return kept


def _own_quantized(source: Source) -> OwnOnnx | None:
    path = source.quantized
    if not path:
        return None
    graph = task_for(source).members.load_graph(path, source)
    if not is_quantized(graph.precision):
        raise UserError(
            f"No layer of {path} has both its input and its weight quantized, so TensorRT would "
            "run it all in float. Put Q/DQ nodes on both."
        )
    return graph


def export_member(job: MemberExport, precisions: list[str], manifest: Manifest) -> Manifest:
    name, start = job.source.member, time.perf_counter()
    manifest = replace(manifest, members={**manifest.members, name: job.describe()})
    for precision in precisions:
        if graph := job.graph(precision):
            manifest = manifest.with_graph(name, precision, graph)
            manifest.save(job.folder)
            say(
                f"  {graph.file} took {time.perf_counter() - start:.0f} s. "
                f"{describe_shares(graph.mac_shares)}.\n"
                f"    {describe_error(graph.error)}"
            )
        else:
            say(f"  {manifest.graph(name, precision).file}: up to date")
        for problem in manifest.graph(name, precision).problems:
            say(f"    Warning: {problem}")
        start = time.perf_counter()
    graphs = (manifest.graph(name, precision) for precision in precisions)
    if older := [graph.file for graph in graphs if graph.revision < REVISION]:
        how = "may feed uint8 into a Shape node, which TensorRT may refuse"
        if job.own:
            how += ", and your quantized graph keeps its FP32 layers"
        say(
            f"  Kept from an earlier ensdiv, so that stored runs stay valid: {', '.join(older)}. "
            f"Those {how}. To renew one, "
            "delete it and repeat the export. Its plan is kept, and it is swept again."
        )
    return manifest


@dataclass(frozen=True)
class _Inspected:
    frame: Frame
    weights: dict[str, str]
    cards: dict[str, Card]
    classes: int
    class_names: tuple[str, ...] | None


def _inspect(
    sources: dict[str, Source], options: FitOptions, task: Task, photos: Sequence[Photo]
) -> _Inspected:
    """Load each member once before any is exported, so that a mistake shows at the start."""
    weights, cards, classes = {}, {}, {}
    for name, source in sources.items():
        member = task.members.load(source)
        weights[name], classes[name] = member.digest(), (member.classes, member.class_names)
        cards[name] = card = member.card
        flags = card.missing_flags
        if flags:
            raise _needs_input(name, flags)
    task.members.check_classes(classes)
    frame = choose_frame(cards.values(), options, task)
    frame = ready_frame(frame, options, keeps_size(task.name), photos)
    for name, card in cards.items():
        weights[name], cards[name] = in_frame(weights[name], card, frame)
    return _Inspected(frame, weights, cards, *next(iter(classes.values())))


def _needs_input(member: str, flags: list[str]) -> UserError:
    usual = {"--input-size": "224", "--mean": "0.485,0.456,0.406", "--std": "0.229,0.224,0.225"}
    return UserError(
        f"Nothing says what input {member} was trained on, and a guess would measure another "
        f"model. Give its {', '.join(flags)}. For a model that was fed as most ImageNet models "
        f"are, that is: {' '.join(f'{flag} {usual[flag]}' for flag in flags)}"
    )


def _needs_photos(member: str, precision: str) -> UserError:
    return UserError(
        f"{precision} needs calibration photos for {member}. Pass --calib DIR, with 32 or more "
        "photos like those it will see, but not those it is evaluated on. They need no labels."
    )
