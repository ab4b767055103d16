"""Look up the run's verdict on the exact graphs that are to be shipped."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

from ensdiv.analysis.run_limits import RunLimits
from ensdiv.compare import compare
from ensdiv.conditions import spell
from ensdiv.console import say
from ensdiv.errors import UserError
from ensdiv.formats.report_files import PREVIOUS
from ensdiv.options.limits import Limits
from ensdiv.records import Run
from ensdiv.records.combiner import PLAIN_MEAN
from ensdiv.records.info import FP32, REFERENCES
from ensdiv.ship import blockers
from ensdiv.ship.evidence import Evidence, evidence_of
from ensdiv.ship.request import Request
from ensdiv.ship.scope import Scope
from ensdiv.storage import file_digest
from ensdiv.storage.migrations import run_hashes
from ensdiv.verdict import overall

Outcome = Literal["pass", "fail", "inconclusive", "reference", "not covered"]
"""A verdict, or why there is none: the others were judged against it, or the run is not of it."""


@dataclass(frozen=True)
class RunVerdict:
    outcome: Outcome
    reasons: tuple[str, ...]
    """Why it is not a pass."""
    evidence: Evidence | None = None
    scope: Scope | None = None
    """It comes with the `evidence`."""

    @property
    def is_cleared(self) -> bool:
        return self.outcome in ("pass", "reference")


def run_verdict(request: Request) -> RunVerdict:
    run = request.run
    if run is None:
        return RunVerdict("not covered", ("No --run was given.",))
    gaps = (*_gaps(request, request.records_in(run)), *request.outdated)
    if gaps:
        return RunVerdict("not covered", gaps)
    held = RunLimits.of(run.folder)
    try:
        verdict = _current_verdict(request, run, held)
        if gaps := tuple(unjudged(run, held, verdict)):
            return RunVerdict("not covered", gaps)
        return _read(request, run, held, verdict)
    except (ValueError, KeyError, TypeError, IndexError) as error:
        raise UserError(
            f"A verdict on {run.folder} is damaged ({error!r}). Repeat `ensdiv compare`."
        ) from error


def _current_verdict(request: Request, run: Run, held: RunLimits) -> dict[str, Any]:
    """The run's verdict, made again if it is stale, unless other runs are part of it."""
    path = run.folder / "verdict.json"
    if path.is_file():
        verdict, own = json.loads(path.read_bytes()), file_digest(run.folder / "run.json")
        # Only the first run's variants are sure to keep their names.
        if run_hashes(verdict, own)[:1] != [own]:
            raise UserError(
                f"The verdict in {run.folder} is not of that run as it is now. Repeat `ensdiv "
                "compare`, with that run first."
            )
        answered = held.independent and any("--independent" in gap for gap in verdict["missing"])
        if verdict["runs"][1:] or (Limits(**verdict["limits"]) == held.limits and not answered):
            return verdict
    elif (run.folder / PREVIOUS / path.name).is_file():
        raise UserError(
            f"The last comparison of {run.folder} did not finish, so it has no verdict. Repeat "
            "`ensdiv compare`."
        )
    say(f"{run.folder} has no verdict under the limits that it holds, so it is compared now.")
    compare(run.folder, bench=request.bench)
    return json.loads(path.read_bytes())


def unjudged(run: Run, held: RunLimits, verdict: dict[str, Any]) -> Iterator[str]:
    if names := held.not_kept_by(Limits(**verdict["limits"])):
        yield (
            f"The verdict in {run.folder} has wider limits than the run: {', '.join(names)}. "
            "Repeat its `ensdiv compare`."
        )
    if held.dropped:
        yield (
            f"The last sweep of {run.folder} left out what an earlier one had: "
            f"{', '.join(held.dropped)}. Sweep with that again, or into a new folder."
        )
    if left_out := [c for c in run.info.conditions if str(c) not in verdict["conditions"]]:
        yield (
            f"The verdict in {run.folder} leaves out {spell(left_out)}. Repeat `ensdiv compare` "
            "without --conditions."
        )


def _gaps(request: Request, run: Run) -> Iterator[str]:
    if run.info.of_shipment:
        yield f"{run.folder} is of an earlier shipment. Give it to `ensdiv card` with that one."
        return
    if request.variant not in run.info.variants:
        yield f"{run.folder} has no variant {request.variant}. Give the run that swept it."
        return
    info = run.info_of(request.variant)
    if request.subject not in info.subjects:
        yield f"{run.folder} has no results for {request.subject}."
        return
    for member, precision in request.models:
        swept, graph = (
            info.variants[request.variant][member],
            request.manifest.graph(member, precision),
        )
        if not swept.graph:
            yield (
                f"The logits of {member} were imported, so nothing ties them to {graph.file}. Ship "
                "on a sweep, and then give an import with --sha256 to `ensdiv card`."
            )
        elif swept.graph != graph.sha256:
            yield f"{run.folder} swept another graph of {member} than {graph.file} is now."
    swept_as = info.combiners.get(request.subject, PLAIN_MEAN)
    if swept_as.terms(request.members) != request.combiner.terms(request.members):
        yield f"{run.folder} has another combiner of {request.subject}: {swept_as}."


def _read(request: Request, run: Run, held: RunLimits, verdict: dict[str, Any]) -> RunVerdict:
    entries = verdict["ensembles"]
    entry = next((e for e in entries if blockers.is_of(request, e["ensemble"], e["variant"])), None)
    if entry and not entry["checks"]:
        return RunVerdict("not covered", tuple(entry["missing"]))
    if entry and request.variant != FP32 and entry["reference"] not in REFERENCES:
        gap = (
            f"The verdict in {run.folder} judges {request.variant} against {entry['reference']}, "
            f"and not against its own {FP32}. Repeat `ensdiv compare` without --reference."
        )
        return RunVerdict("not covered", (gap,))
    if entry:
        latency = blockers.shipped_latency(request, entry)
        found = list(blockers.of_entry(entry, latency))
    elif request.variant == FP32 and all(e["variant"] != FP32 for e in entries):
        latency = blockers.reference_latency(request, run, held)
        found = [("inconclusive", gap) for gap in verdict["missing"]]
        found += blockers.reference_bounds(request, held, verdict)
        if latency and latency["verdict"] != "pass":
            found.append((latency["verdict"], blockers.slow(latency, "What is shipped")))
    else:
        gap = (
            f"The verdict in {run.folder} does not judge {request}. If its reference is in another "
            f"run, give both to `ensdiv compare`, with {run.folder} first."
        )
        return RunVerdict("not covered", (gap,))
    evidence = evidence_of(request, run, held, verdict, entry)
    found += blockers.beside(request, entries)
    found += blockers.elsewhere(request, held)
    found += blockers.guessing(request, evidence, verdict.get("groups") or evidence.images)

    outcome: Outcome = overall([entry["verdict"] if entry else "pass", *(v for v, _ in found)])
    reasons = tuple(dict.fromkeys(reason for _, reason in found))
    if outcome == "pass" and not entry:
        outcome, reasons = "reference", (f"{FP32} is what other variants are judged against.",)
    return RunVerdict(outcome, reasons, replace(evidence, latency=latency), Scope.of(run, verdict))
