"""The CSV files and `verdict.json`. Outside scripts read these: add to them, rename nothing."""

import csv
import json
from dataclasses import asdict
from functools import cache
from math import isfinite
from pathlib import Path

from ensdiv import __version__
from ensdiv.analysis.class_validation import wrong_orders
from ensdiv.analysis.comparison import Comparison
from ensdiv.analysis.outcomes import Outcome, support, worst_result
from ensdiv.analysis.selection import run_digests
from ensdiv.conditions import CLEAN
from ensdiv.console import printable
from ensdiv.metrics.averages import MEAN_ALL
from ensdiv.metrics.estimate import z95
from ensdiv.records.info import FP32, TF32
from ensdiv.report import advice, data_coverage, headline, provable, requirements, wording
from ensdiv.storage import atomic, write_text
from ensdiv.storage.paths import shown
from ensdiv.verdict import Check, Judgement
from ensdiv.verdict.blame import blame
from ensdiv.verdict.bounds import Bound

COLUMNS = (
    *("variant", "subject", "condition", "metric"),
    *("value", "images", "delta", "delta_low", "delta_high"),
)
CLASS_COLUMNS = (
    *("variant", "subject", "condition", "class", "name"),
    *("recall", "images", "groups", "delta", "delta_low", "delta_high"),
)
MOST_CLASS_ROWS = 1_000_000
"""What a spreadsheet opens. The paper's study would have six times as many."""


def write_metrics(comparison: Comparison, path: Path) -> None:
    """An undefined figure is `nan`. A row without a reference has empty deltas."""
    text = cache(as_cell)
    basis = ["model-labelled agreement, not accuracy"] if comparison.joined.model_labelled else []
    grouped = comparison.joined.groups.count < len(comparison.joined.images)
    references = {FP32: TF32} | comparison.joined.references  # FP32's deltas may be an audit's.
    named = bool(set(comparison.joined.references.values()) - {FP32})
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        optional = {"basis": basis, "groups": grouped, "reference": named}
        writer.writerow((*COLUMNS, *filter(optional.get, optional)))
        for key, row in comparison.table.items():
            change = row.change
            deltas = (change.estimate, change.low, change.high) if change else ()
            cells = [f"{delta:.12g}" for delta in deltas] or ["", "", ""]
            cells += basis
            if grouped:
                cells.append(str(row.groups))
            if named:
                cells.append(text(references.get(key.variant, "")) if change else "")
            writer.writerow((*map(text, key), f"{row.value:.12g}", row.images, *cells))


def write_classes(comparison: Comparison, path: Path) -> None:
    """Write `classes.csv`. Past `MOST_CLASS_ROWS`, it omits corruptions where all classes pass."""
    by_class, text, z = comparison.by_class, cache(as_cell), z95(comparison.joined.looks)
    recalls = by_class.recalls
    if sum(len(recall.value) for recall in recalls.values()) > MOST_CLASS_ROWS:
        failed = {
            (j.case.variant, check.rule.member or j.case.subject, check.rule.condition)
            for j in comparison.judgements
            for check in j.checks
            if check.verdict != "pass" and check.rule.label is not None
        }
        always = (str(CLEAN), MEAN_ALL, *comparison.joined.slices)
        recalls = {key: r for key, r in recalls.items() if key[2] in always or key in failed}
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(name.replace("image", by_class.unit) for name in CLASS_COLUMNS)
        for key, recall in recalls.items():
            classes, start = recall.classes, list(map(text, key))
            ends = () if recall.change is None else map(recall.change_at, (0, -z, z))
            columns = (classes.labels, classes.images, classes.groups, recall.value, *ends)
            for label, images, groups, value, *deltas in zip(
                *(c.tolist() for c in columns), strict=True
            ):
                cells = [f"{delta:.6g}" for delta in deltas] or ["", "", ""]
                name = text(by_class.names.get(label, ""))
                writer.writerow((*start, label, name, f"{value:.6g}", images, groups, *cells))


def write_coverage(comparison: Comparison, path: Path) -> None:
    unit, text = comparison.by_class.unit, cache(as_cell)
    start = 1 if unit == "image" else 0
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(
            ("class", "name", "slice", "thin", *(f"{unit}s", "images", "groups")[start:])
        )
        for c in comparison.coverage:
            sizes = (c.units, c.images, c.groups)[start:]
            writer.writerow((c.label, text(c.name), text(c.slice), int(c.is_thin), *sizes))


def write_verdict(comparison: Comparison, path: Path) -> None:
    """Changes and their limits are fractions. An undefined or unbounded number is null."""
    joined, excluded = comparison.joined, comparison.by_class.excluded
    document = {
        "verdict": comparison.verdict,
        "summary": headline.summary(comparison),
        "tested": headline.tested(comparison),
        "proven": list(provable.proven(comparison)),
        "simulated": any(judgement.case.simulated for judgement in comparison.judgements),
        "model_labelled": joined.model_labelled,
        "corruptions": asdict(joined.corruptions),
        "own_corruptions": {name: asdict(made) for name, made in joined.own_corruptions.items()},
        "images": len(joined.images),
        "groups": joined.groups.count,
        "skipped": joined.skipped,
        "looks": joined.looks,
        "repairs_tried": len(joined.repairs),
        "conditions": [str(condition) for condition in joined.conditions],
        "slices": list(joined.slices),
        "test_set": list(data_coverage.sentences(comparison)),
        "missing": comparison.missing,
        "excluded_classes": comparison.limits.exclude_classes or [],
        "class_orders": [
            {"member": order.member, "variant": order.variant, "classes": order.classes}
            for order in (wrong_orders(joined, excluded) if comparison.doubts else ())
        ],
        "notes": comparison.notes,
        "next_steps": list(advice.next_steps(comparison)),
        "limits": asdict(comparison.limits),
        "limits_from": comparison.limits_from,
        "runs": [str(run.folder) for run in joined.runs],
        "run_hashes": run_digests(joined),
        "ensdiv": __version__,
        "requirements": [
            {
                "id": id,
                "text": own[0].requirement.text,
                "result": worst_result(own),
                "results": [_outcome(comparison, outcome) for outcome in own],
            }
            for id, own in requirements.by_id(comparison).items()
        ],
        "ensembles": [_judgement(comparison, judgement) for judgement in comparison.judgements],
        "baselines": [_judgement(comparison, judgement) for judgement in comparison.baselines],
    }
    document = shown(document) | {"limits": document["limits"]}  # Those are read back.
    document["harmful_layers"] = list(map(asdict, comparison.harms))  # A name may look like a path.
    write_text(path, json.dumps(document, indent=2, allow_nan=False) + "\n")


def _judgement(comparison: Comparison, judgement: Judgement) -> dict[str, object]:
    case, culprit = judgement.case, blame(comparison.table, judgement, comparison.by_class)
    return {
        "ensemble": case.subject,
        "variant": case.variant,
        "reference": case.reference,
        "verdict": judgement.verdict,
        "simulated": case.simulated,
        "only_diversity_failed": judgement.only_diversity_failed,
        "repair": case.repair,
        "blame": culprit.member if culprit else None,
        "missing": case.missing,
        "undefined_kappa": wording.undefined_kappa(comparison, case),
        "checks": [check_entry(check) for check in judgement.checks],
        "worst_classes": [check_entry(check) for check in judgement.worst_classes],
        "latency": judgement.latency.entry if judgement.latency else None,
        "one_engine_latency": judgement.latency and judgement.latency.of_one_engine.entry,
    }


def _outcome(comparison: Comparison, outcome: Outcome) -> dict[str, object]:
    case, checks = outcome.case, []
    for check in outcome.checks:
        images, groups = support(comparison.joined, case.variant, check.rule)
        checks.append(check_entry(check) | {"images": images, "groups": groups})

    def result(of: Outcome) -> dict[str, object]:
        findings = list(requirements.findings(comparison, of))
        return {
            "result": of.result,
            "findings": findings,
            "latency": of.latency and of.latency.entry,
        }

    return {
        "ensemble": case.subject,
        "variant": case.variant,
        **result(outcome),
        "checks": checks,
        "one_engine": result(outcome.of_one_engine) if outcome.latency else None,
    }


def check_entry(check: Check) -> dict[str, object]:
    rule, change = check.rule, check.change
    entry: dict[str, object] = {
        "metric": rule.metric,
        "condition": rule.condition,
        "verdict": check.verdict,
        "settled_by_rates": check.settled,
        "value": _finite(check.paired.value),
        "reference_value": _finite(check.paired.reference),
        "images": check.paired.images,
        **({} if rule.unit == "image" else {"images": None, f"{rule.unit}s": check.paired.images}),
        "groups": check.paired.groups,
        "relative": rule.relative,
        "change": _finite(change.estimate),
        "change_low": _finite(change.low),
        "change_high": _finite(change.high),
        "limit_low": _finite(rule.low),
        "limit_high": _finite(rule.high),
        "more_images": check.more_images,
        "more_of_its_own": check.more_of_its_own,
        "guard": rule.is_guard,
        "member": rule.member,
        "class": rule.label,
        "class_name": rule.class_name,
        "part": rule.part,
        "requirement": rule.requirement,
    }
    if isinstance(rule, Bound):
        entry |= dict.fromkeys(("reference_value", "change", "change_low", "change_high"))
        entry |= {
            "metric": "confusion" if rule.taken_for_name else rule.metric,
            "bound": rule.name,
            "value_low": _finite(change.low),
            "value_high": _finite(change.high),
            "taken_for": rule.taken_for_name,
        }
    return entry


def _finite(number: float) -> float | None:
    return number if isfinite(number) else None


def as_cell(name: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running a name as a formula."""
    name = printable(name)
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
