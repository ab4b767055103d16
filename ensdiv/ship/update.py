"""`ensdiv card`: bring a shipment's card up to date with a run of the shipment itself."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ensdiv.analysis import run_limits
from ensdiv.analysis.run_limits import RunLimits, together
from ensdiv.compare import compare
from ensdiv.errors import UserError
from ensdiv.options.declare import FilePath
from ensdiv.records import Run
from ensdiv.records.info import IMPORTED
from ensdiv.records.shipment import CARD_JSON, CARD_MARKDOWN, FILE, Shipment
from ensdiv.records.shipment_files import engines_on_card, recover
from ensdiv.ship import blockers, ties
from ensdiv.ship.basis import Basis, ran_on, standing
from ensdiv.ship.card import EnsembleCard, as_reasons, judged_on, write_card
from ensdiv.ship.evidence import evidence_of
from ensdiv.ship.request import Request
from ensdiv.ship.run_verdict import unjudged
from ensdiv.ship.scope import Scope
from ensdiv.storage import exclusive, read_json, write_json
from ensdiv.storage.ownership import claim
from ensdiv.verdict import overall


def update_card(
    folder: str | Path, runs: Sequence[str | Path] = (), *, bench: FilePath = None
) -> EnsembleCard:
    """Judge a run of the shipment in `folder` against its FP32, and put that on its card.

    `runs` are the sweep or the import of the shipment, and those that hold the FP32. The report
    goes into the former. Without `runs`, the card is only checked against the folder's files.
    """
    folder = Path(folder)
    recover(folder)
    if not ((folder / FILE).is_file() and (folder / CARD_JSON).is_file()):
        raise UserError(f"{folder} lacks {FILE} or {CARD_JSON}. Give the --out of `ensdiv ship`.")
    shipment = read_json(folder / FILE, Shipment)
    shipment.made_from(folder)
    with exclusive(folder):
        claim([folder / CARD_JSON])  # An edited card would pass its edits on as ours.
        card = read_json(folder / CARD_JSON, EnsembleCard)
        ties.require_as_on_card(folder, shipment, card)
        engines = ties.engines_in(folder, shipment)
        if card.basis and engines_on_card(folder) and card.basis.files != engines:
            card = _withdrawn(card, card.basis)
            write_card(card, folder)
        if runs:
            claim([folder / CARD_MARKDOWN])
            card = _judged(folder, shipment, card, list(map(Run.open, runs)), bench)
            write_card(card, folder)
    return card


def require_no_failure(folder: Path, request: Request) -> None:
    """Stop before a new card of the same graphs replaces one on which the shipment failed.

    The run that remembers the failure may be a copy on the board.
    """
    try:
        card = read_json(folder / CARD_JSON, EnsembleCard)
    except (OSError, UserError):
        return
    is_same = {member.name: member.graph_sha256 for member in card.members} == request.graphs
    failed = [b for b in card.history if b.verdict == "fail" and (b.files or not b.ran_on)]
    if is_same and failed and card.verdict == "fail":
        raise UserError(
            f"{request} failed in the run {failed[-1].run}, and a new card in {folder} would not "
            "say so. Mend that and repeat `ensdiv card`, or give another --out."
        )


def _withdrawn(card: EnsembleCard, basis: Basis) -> EnsembleCard:
    """The card without the verdict on an engine that is gone. A failure stays one."""
    gone = f"{' or '.join(basis.files)} is gone, or is no longer the engine that was judged."
    return replace(
        card,
        verdict="fail" if card.verdict == "fail" else "not covered",
        reasons=(f"{gone} Sweep the shipment again, and give that run to `ensdiv card`.",),
        simulated=None,
        judged=None,
        basis=None,
        earlier=card.history,
    )


def _judged(
    folder: Path, shipment: Shipment, card: EnsembleCard, runs: list[Run], bench: FilePath
) -> EnsembleCard:
    origin, whole = shipment.made_from(folder), list(shipment.stages.values())[-1]
    own = [run for run in runs if ties.is_evidence(run)]
    if len(own) != 1 or len(runs) < 2:
        raise UserError(
            f"Give the run that {folder} was shipped on, and one run of the shipment itself: that "
            f"of `ensdiv sweep {folder}`, or an import with --sha256."
        )
    references = [ties.as_reference(run, origin, card) for run in runs if run is not own[0]]
    run = ties.as_judged(own[0], origin, card, references)
    kind, files = ties.what_ran(run, folder, shipment, card)
    history = card.history
    limits = together([RunLimits.of(each.folder) for each in (*references, run)]).limits
    if gaps := [gap for earlier in history for gap in earlier.scope.gaps(references, run, limits)]:
        raise _covers_less(folder, gaps)

    if not (run.folder / run_limits.FILE).is_file():  # Or it would take this verdict's for its own.
        write_json(run.folder / run_limits.FILE, RunLimits.of(run.folder))
    joined = compare([*references, run], run.folder, bench=bench).joined
    name = next(filter(joined.is_shipped, joined.variants))  # A second FP32 is judged too.
    verdict = json.loads((run.folder / "verdict.json").read_bytes())
    entries = {(e["ensemble"], e["variant"]): e for e in verdict["ensembles"]}
    entry = entries[card.ensemble, name]
    each = [RunLimits.of(one.folder) for one in (*references, run)]
    held = replace(together(each), failures=tuple(f for one in each for f in one.failures))
    if gaps := [g for one in references for g in unjudged(one, RunLimits.of(one.folder), verdict)]:
        raise _covers_less(folder, gaps)
    if not entry["checks"]:
        raise _covers_less(folder, entry["missing"])

    shipped = origin.export, origin.members, origin.variant, card.combiner
    request = Request(folder, *shipped, run, raw=whole.raw)
    latency = blockers.shipped_latency(request, entry)
    evidence = evidence_of(request, run, held, verdict, entry)
    stated = evidence.independent or any(r.info.options.get("independent") for r in references)
    evidence = replace(evidence, latency=latency, independent=stated)
    found = list(blockers.of_entry(entry, latency))
    for (ensemble, other), beside in entries.items():
        if ensemble == card.ensemble and other != name and beside["verdict"] != "pass":
            found.append(("inconclusive", f"{other} was not shown to equal {beside['reference']}."))
    found += blockers.elsewhere(request, held) if entry["verdict"] != "fail" else ()
    found += blockers.guessing(request, evidence, verdict["groups"])

    execution = evidence.executions[origin.members[0]]
    basis = Basis(
        kind,
        overall([entry["verdict"], *(outcome for outcome, _ in found)]),
        evidence.run,
        None if execution.backend == IMPORTED else ran_on(execution, shipment.target),
        Scope.of(max((*references, run), key=lambda one: len(one.images.slices)), verdict),
        files,
    )
    history = tuple(earlier for earlier in history if earlier != basis)
    found += standing((*history, basis))
    card = replace(
        card,
        verdict=overall([entry["verdict"], *(outcome for outcome, _ in found)]),
        reasons=as_reasons((reason for _, reason in found), evidence),
        earlier=history,
    )
    return judged_on(card, whole, evidence, basis)


def _covers_less(folder: Path, gaps: Sequence[str]) -> UserError:
    return UserError(
        f"The card in {folder} stays as it is, as the new verdict would cover less. "
        f"{' '.join(dict.fromkeys(gaps))} Use the images, conditions and limits that the card has, "
        "or ship anew."
    )
