"""A comparison's results as Arrow tables, and `newly-wrong.csv`."""

import csv
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa

from ensdiv.analysis.class_names import class_names
from ensdiv.analysis.comparison import Comparison
from ensdiv.analysis.outcomes import support
from ensdiv.conditions import CLEAN
from ensdiv.console import first_few
from ensdiv.data import regression_set as columns
from ensdiv.data.files import File, whole
from ensdiv.data.run_frames import locate
from ensdiv.errors import UserError
from ensdiv.report import wording
from ensdiv.report.files import as_cell, check_entry
from ensdiv.storage import atomic
from ensdiv.storage.paths import relative

_TEXT, _NUMBER, _COUNT = pa.string(), pa.float64(), pa.int64()

METRICS = pa.schema(
    dict.fromkeys(("variant", "subject", "condition", "metric"), _TEXT)
    | {"value": _NUMBER, "images": _COUNT}
    | dict.fromkeys(("delta", "delta_low", "delta_high"), _NUMBER)
    | {"groups": _COUNT}
)
CHECKS = pa.schema(
    dict.fromkeys(("variant", "subject", "reference", "verdict", "requirement"), _TEXT)
    | dict.fromkeys(("metric", "condition", "class_name", "taken_for", "member", "part"), _TEXT)
    | dict.fromkeys(("value", "value_low", "value_high", "reference_value"), _NUMBER)
    | dict.fromkeys(("change", "change_low", "change_high", "limit_low", "limit_high"), _NUMBER)
    | dict.fromkeys(("relative", "guard"), pa.bool_())
    | dict.fromkeys(("images", "groups", "more_images"), _COUNT)
    | {"finding": _TEXT}
)
NEWLY_WRONG = pa.schema(
    dict.fromkeys(("variant", "subject", "condition", "id", "path", "class", "answer"), _TEXT)
    | {"lost": _COUNT}
)


def metrics(comparison: Comparison) -> pa.Table:
    rows = []
    for key, row in comparison.table.items():
        change = row.change
        deltas = (change.estimate, change.low, change.high) if change else (None, None, None)
        rows.append((*key, row.value, row.images, *deltas, row.groups))
    return pa.table(list(map(list, zip(*rows, strict=True))), schema=METRICS)


def checks(comparison: Comparison) -> pa.Table:
    rows = []
    for judgement in comparison.judgements:
        case, latency = judgement.case, judgement.latency
        whose = {"variant": case.variant, "subject": case.subject, "reference": case.reference}
        for check in judgement.checks:
            row = whose | check_entry(check) | {"finding": wording.finding(check)}
            if not check.rule.part:
                row["images"], row["groups"] = support(comparison.joined, case.variant, check.rule)
            rows.append(row)
        if latency:
            row = whose | {"verdict": latency.verdict, "finding": wording.latency_finding(latency)}
            rows.append(
                row | {"metric": "p99_ms", "value": latency.p99_ms, "limit_high": latency.limit_ms}
            )
    return pa.Table.from_pylist(rows, CHECKS)


def newly_wrong(comparison: Comparison) -> pa.Table:
    """A row for each variant, subject, condition, image and class."""
    joined, lost = comparison.joined, comparison.lost
    if not lost:
        return NEWLY_WRONG.empty_table()
    found = np.concatenate([each.images for each in lost.values()])
    key = np.repeat(np.arange(len(lost)), [len(each.images) for each in lost.values()])
    whose = [pa.array(map(str, part), _TEXT).take(key) for part in zip(*lost, strict=True)]
    rows, place = np.unique(found["image"], return_inverse=True)
    ids, names = [joined.images.ids[row] for row in rows], class_names(joined.images)
    highest = max(found[part].max(initial=0) for part in ("label", "answer"))
    spelt = pa.array([names.get(label, f"class {label}") for label in range(highest + 1)])
    answers = pa.array(found["answer"], mask=found["answer"] < 0)
    of_images = (pa.array(texts, _TEXT).take(place) for texts in (ids, _paths(comparison, ids)))
    classes = spelt.take(pa.array(found["label"])), spelt.take(answers)
    return pa.table([*whose, *of_images, *classes, found["lost"].astype("i8")], schema=NEWLY_WRONG)


def write_newly_wrong(comparison: Comparison, path: Path) -> None:
    """A row for each image that a judged ensemble newly gets wrong anywhere."""
    joined, images, info = (
        comparison.joined,
        comparison.joined.images,
        comparison.joined.runs[0].info,
    )
    judged = {(j.case.variant, j.case.subject) for j in comparison.judgements}
    by_place, places = defaultdict[str, list[np.ndarray]](list), defaultdict[int, list[str]](list)
    for (variant, subject, condition), lost in comparison.lost.items():
        if (variant, subject) in judged:
            by_place[f"{variant} {condition}"].append(lost.images["image"])
    for place, found in by_place.items():
        for row in np.unique(np.concatenate(found)).tolist():
            places[row].append(place)
    rows = sorted(places, key=images.ids.__getitem__)
    ids, names = [images.ids[row] for row in rows], class_names(images)
    root = columns.root_of(info.data or "")
    table: dict[str, Sequence[object]] = {
        columns.ID: ids,
        columns.WHERE: [first_few(places[row], 10) for row in rows],
        "file": [relative(file, root) if file else "" for file in _paths(comparison, ids)],
    }
    if joined.task.labels.unit != "image":
        labels = info.options.get("labels")
        with suppress(UserError):
            earlier = columns.RegressionSet.at(labels)
            labels = earlier.labels(root) if earlier else labels
        table[columns.LABELS] = [relative(str(labels), root) if labels else ""] * len(rows)
    else:
        heading = columns.MODEL_LABEL if joined.model_labelled else columns.LABEL
        table[heading] = images.labels[rows].tolist()
        table["name"] = [names.get(label, "") for label in images.labels[rows].tolist()]
    for swept in (run.images for run in reversed(joined.runs)):
        own = {columns.SLICE + name: values for name, values in swept.slices.items()}
        own |= {columns.GROUP: swept.groups} if swept.groups else {}
        row_of = {id: row for row, id in enumerate(swept.ids)}
        table |= {name: [values[row_of[id]] for id in ids] for name, values in own.items()}
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        lines = (table, *zip(*table.values(), strict=True))
        csv.writer(file).writerows([as_cell(str(cell)) for cell in line] for line in lines)


def _paths(comparison: Comparison, ids: list[str]) -> list[str | None]:
    """Of the clean photos. None where a photo is not at hand, or is not a file of its own."""
    files: dict[str, File] = {}
    for data in filter(None, (run.info.data for run in comparison.joined.runs)):
        with suppress(OSError, UserError):
            files = files or (locate(data, CLEAN, ids) if ids else {})
    found = (whole(files[id]) if id in files else None for id in ids)
    return [file if isinstance(file, str) else None for file in found]
