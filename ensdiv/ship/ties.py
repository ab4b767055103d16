"""Tie a shipment's files to its card, and later runs to those files. All else is refused."""

from dataclasses import replace
from pathlib import Path

from ensdiv.errors import UserError
from ensdiv.formats.repair import merged
from ensdiv.records import Run
from ensdiv.records.combiner import PLAIN_MEAN
from ensdiv.records.info import FP32, IMPORTED
from ensdiv.records.shipment import FILE, Origin, Shipment, as_shipped
from ensdiv.ship.basis import Kind
from ensdiv.ship.card import EnsembleCard
from ensdiv.storage import file_digest
from ensdiv.tasks import task_of


def require_as_on_card(folder: Path, shipment: Shipment, card: EnsembleCard) -> None:
    for name, sha256 in card.files.items():
        if not (folder / name).is_file() or file_digest(folder / name) != sha256:
            raise UserError(
                f"{folder / name} is missing, or is not the file that the card describes. Copy the "
                "whole folder again, or repeat `ensdiv ship`."
            )
    for graph in shipment.graphs.values():
        as_shipped(folder, graph)
    export, whole = shipment.made_from(folder).export, list(shipment.stages.values())[-1]
    members = [(name, export.graph(name, precision).sha256) for name, precision in export.used()]
    names = task_of(whole).ship.class_names(whole) or card.class_names
    on_card = [(member.name, member.graph_sha256) for member in card.members], card.class_names
    if (members, names) != on_card:
        raise UserError(f"{folder / FILE} is not of this card's shipment. Repeat `ensdiv ship`.")


def engines_in(folder: Path, shipment: Shipment) -> dict[str, str]:
    """The SHA-256 of each graph's engine as it is now, or nothing unless all are there."""
    engines = [graph.engine for graph in shipment.graphs.values()]
    found = {e.file: e.sha256 for e in engines if e and (folder / e.file).is_file()}
    is_whole = all(file_digest(folder / name) == sha256 for name, sha256 in found.items())
    return found if is_whole and len(found) == len(engines) else {}


def is_evidence(run: Run) -> bool:
    """Whether it is a shipment's run or an import, and not a sweep of members."""
    ran = (e for members in run.info.variants.values() for e in members.values())
    return run.info.of_shipment or any(execution.backend == IMPORTED for execution in ran)


def as_reference(run: Run, origin: Origin, card: EnsembleCard) -> Run:
    """The run with its reference alone, which must be the FP32 that the shipment came from."""
    info, fix = run.info, "Give the run that it was shipped on, or the one that has its FP32."
    ran = info.variants.get(info.reference, {})
    for member in origin.members:
        if member not in ran or ran[member].graph != origin.export.graph(member, FP32).sha256:
            raise UserError(f"{run.folder} has not swept the shipment's {member} in {FP32}. {fix}")
    if card.ensemble not in info.subjects:
        raise UserError(f"{run.folder} has no results for {card.ensemble}. {fix}")
    if not card.input.is_of(info.preprocessing):
        raise UserError(
            f"{run.folder} has {info.preprocessing}, and the card says {card.input.preprocessing}. "
            f"{fix}"
        )
    return replace(run, info=replace(info, variants={info.reference: ran}))


def as_judged(run: Run, origin: Origin, card: EnsembleCard, references: list[Run]) -> Run:
    """The run with the shipped variant alone, and with what an import does not know of that."""
    variant, info = origin.variant, run.info
    if variant not in info.variants or card.ensemble not in run.info_of(variant).subjects:
        raise UserError(
            f"{run.folder} has no results for {card.ensemble} in {variant}. Give the run of this "
            f"shipment, or import with --variant {variant} and --ensemble {card.ensemble}."
        )
    combiner = info.combiners_of(variant).get(card.ensemble, PLAIN_MEAN)
    if combiner.terms(origin.members) != card.combiner.terms(origin.members):
        raise UserError(
            f"In {run.folder}, {card.ensemble} has another combiner than was shipped: {combiner}. "
            "Sweep this shipment, or import with --like and the run that it was shipped on."
        )
    graphs = {member.name: member.graph_sha256 for member in card.members}
    ran = {m: replace(e, graph=graphs.get(m, "")) for m, e in info.variants[variant].items()}
    repairs = merged(origin.export.repairs, [r for other in references for r in other.info.repairs])
    earlier = [note for basis in card.history for note in basis.scope.calibrated_on]
    earlier += [note for other in references for note in other.info.calibrated_on]
    notes = tuple(dict.fromkeys((*info.notes, *earlier)))
    info = replace(info, variants={variant: ran}, of_shipment=True, repairs=repairs, notes=notes)
    if not info.training and origin.training and origin.training.among(run.images.ids):
        info = replace(info, training=origin.training)  # Its leaks hold, whatever else was added.
    return replace(run, info=info)


def what_ran(
    run: Run, folder: Path, shipment: Shipment, card: EnsembleCard
) -> tuple[Kind, dict[str, str]]:
    """Which of the shipment's files gave the run's records, and their hashes."""
    ran = {m.name: run.info.variants[card.variant][m.name] for m in card.members}
    engines, first = engines_in(folder, shipment), next(iter(ran.values()))
    if first.backend != IMPORTED:
        graphs = tuple(graph.sha256 for graph in shipment.graphs.values())
        if first.made_by == graphs:
            return "this graph", card.files
        if engines and first.made_by == tuple(engines.values()):
            return "this engine", engines
        what = "engine" if first.backend == "tensorrt" else "graph"
        raise UserError(
            f"{run.folder} is of another {what} than {folder} holds now: {first.made_by[0]}. Every "
            "build gives another engine. Repeat `ensdiv sweep` of this folder, or bring that "
            f"{what} back with the whole of its folder."
        )
    if silent := [member for member, execution in ran.items() if not execution.made_by]:
        raise UserError(
            f"Nothing ties the outputs of {silent[0]} in {run.folder} to the shipment. Import them "
            "with the --sha256 of the graph or the engine that made them."
        )
    # A member may name all of a shipment's files, but must name the one that computes it.
    graph_of = {m: file for file, s in shipment.stages.items() for m, _ in s.computed.values()}
    engine_of = dict(zip(shipment.graphs, engines.values(), strict=False))
    own = {member.name: member.graph_sha256 for member in card.members}
    known = {*card.files.values(), *engines.values(), *own.values()}
    for sha256 in (h for execution in ran.values() for h in execution.made_by if h not in known):
        raise UserError(
            f"{run.folder} states the hash {sha256}, which is of no graph or engine in {folder}. "
            "For an engine that you built yourself, state the hash of the graph that it came from."
        )
    if all(engine_of.get(graph_of[m]) in e.made_by for m, e in ran.items()):
        return "stated engine", engines
    wholes = {m: {card.files[file], engine_of.get(file)} for m, file in graph_of.items()}
    if all(wholes[m].intersection(e.made_by) for m, e in ran.items()):
        return "stated graph", card.files
    for member in (m for m, e in ran.items() if {own[m], *wholes[m]}.isdisjoint(e.made_by)):
        raise UserError(
            f"No hash that {run.folder} states for {member} is of a file that computes {member}. "
            f"Import it with the --sha256 of {graph_of[member]}, or of its own graph."
        )
    return "stated members", {}
