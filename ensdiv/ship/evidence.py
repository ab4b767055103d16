"""What a card tells of the run that judged the ensemble."""

import csv
from dataclasses import dataclass
from math import isfinite
from typing import Any

from ensdiv.analysis.run_limits import RunLimits
from ensdiv.formats.hardware import Hardware
from ensdiv.formats.repair import number_of
from ensdiv.records import Execution, Run
from ensdiv.ship.request import Request
from ensdiv.ship.requirements import Traced, traced
from ensdiv.storage import file_digest
from ensdiv.tasks import task_of

THRESHOLD = "score_threshold"

Entry = dict[str, Any]
"""A part of `verdict.json`."""


@dataclass(frozen=True)
class Figure:
    """A fraction, and its change from the reference."""

    value: float | None
    delta: float | None


@dataclass(frozen=True)
class Evidence:
    """The run, and how it was judged."""

    run: str
    """The name of its folder."""
    run_sha256: str
    verdict_sha256: str
    reference: str | None
    simulated: bool
    model_labelled: bool
    images: int
    conditions: tuple[str, ...]
    slices: tuple[str, ...]
    limits: dict[str, Any]
    executions: dict[str, Execution]
    """How each member ran."""
    hardware: Hardware | None
    latency: dict[str, Any] | None
    """As in `verdict.json`, where there was a limit on it."""
    figures: dict[str, dict[str, Figure]]
    """The figures by condition, and then by metric."""
    notes: tuple[str, ...]
    loosened: tuple[str, ...] = ()
    """A sentence on each limit that is wider than its default, or than the run once had it."""
    independent: bool = False
    """The user stated that the images are independent."""
    score_threshold: float | None = None
    """The score from which its answers counted, in a task that has one."""
    repairs_tried: int = 0
    repair: int = 0
    """Which of those made what is shipped, from 1, or 0 if none did."""
    requirements: tuple[Traced, ...] = ()
    test_set: tuple[str, ...] = ()
    """Sentences on what the images cover thinly, and on their check against the training set."""


def evidence_of(
    request: Request, run: Run, held: RunLimits, verdict: Entry, entry: Entry | None
) -> Evidence:
    foreign = task_of(run.info).metrics.foreign_limits
    swept = request.records_in(run)
    ran = {member: swept.info.variants[request.variant][member] for member in request.members}
    figures = _figures(request, entry["variant"] if entry else request.variant, run, verdict)
    thresholds = [own.pop(THRESHOLD).value for own in figures.values() if THRESHOLD in own]
    return Evidence(
        run=run.folder.resolve().name,
        run_sha256=file_digest(run.folder / "run.json"),
        verdict_sha256=file_digest(run.folder / "verdict.json"),
        reference=entry["reference"] if entry else None,
        simulated=bool(entry and entry["simulated"]) or any(e.simulated for e in ran.values()),
        model_labelled=verdict["model_labelled"],
        images=min(verdict["images"], len(swept.images)),
        conditions=tuple(verdict["conditions"]),
        slices=tuple(verdict.get("slices", ())),
        limits={k: v for k, v in verdict["limits"].items() if k not in foreign},
        executions=ran,
        hardware=run.info.hardware,
        latency=None,
        figures=figures,
        notes=tuple(verdict["notes"]),
        loosened=tuple(held.loosened()),
        independent=held.independent or bool(run.info.options.get("independent")),
        score_threshold=next(iter(thresholds), None),
        repairs_tried=len(run.info.repairs),
        repair=number_of(request.variant, {m: e.graph for m, e in ran.items()}, run.info.repairs),
        requirements=tuple(traced(request, verdict)),
        test_set=tuple(verdict.get("test_set", ())),
    )


def _figures(request: Request, name: str, run: Run, verdict: Entry) -> dict[str, dict[str, Figure]]:
    """`name` is the variant's in the verdict, such as `int8@shipped`."""
    conditions = verdict["conditions"]

    def number(cell: str) -> float | None:
        return float(cell) if cell and isfinite(float(cell)) else None

    # The others are of all the members' answers, which a cascade does not always have.
    listed = list(task_of(run.info).ship.figures)
    metrics = listed if request.combiner.first is None else listed[:1]
    figures: dict[str, dict[str, Figure]] = {}
    with (run.folder / "metrics.csv").open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            # An apostrophe keeps a spreadsheet from running a name as a formula.
            ours = row["subject"] in (request.subject, f"'{request.subject}")
            wanted = row["metric"] in (*metrics, THRESHOLD) and row["condition"] in conditions
            if ours and wanted and row["variant"] == name:
                figure = Figure(number(row["value"]), number(row["delta"]))
                figures.setdefault(row["condition"], {})[row["metric"]] = figure
    return figures
