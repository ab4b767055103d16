"""What the members are for. The stages ask a run's task for all that is particular to it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from ensdiv.errors import UserError
from ensdiv.formats.manifest import CLASSIFICATION, DETECTION, SEGMENTATION, Manifest, Source
from ensdiv.metrics.metric import Metric
from ensdiv.metrics.rule import OF_MEMBER
from ensdiv.options.limits import Limits
from ensdiv.options.sweep import ImportOptions
from ensdiv.records import RunInfo
from ensdiv.records.shipment import Stage
from ensdiv.tasks import parts


@dataclass
class Task:
    """Each part is imported when it is first used, so that `compare` needs no torch."""

    name: str
    """As an export and a run record it."""
    package: str
    """The folder of its parts."""
    member: str
    """What messages call one of its members."""
    claims: Callable[[Source], bool]
    """Whether a source is such a member."""

    @cached_property
    def members(self) -> parts.Members:
        return self._part("members").Members()

    @cached_property
    def labels(self) -> parts.Labels:
        return self._part("labels").Labels()

    @cached_property
    def scores(self) -> parts.Scores:
        return self._part("scores").Scores()

    @cached_property
    def metrics(self) -> parts.Metrics:
        return self._part("metrics").Metrics()

    @cached_property
    def report(self) -> parts.Report:
        return self._part("report").Report()

    @cached_property
    def ship(self) -> parts.Ship:
        return self._part("ship").Ship()

    def _part(self, name: str) -> Any:
        return import_module(f"{self.package}.{name}")

    def check_limits(self, limits: Limits) -> None:
        limits.refuse(f"{self.member}s", *self.metrics.foreign_limits)


DEFAULT = Task(CLASSIFICATION, "ensdiv.tasks.classification", "classifier", lambda source: True)

TASKS = {
    CLASSIFICATION: DEFAULT,
    DETECTION: Task(
        DETECTION, "ensdiv.tasks.detection", "detector", lambda source: bool(source.form)
    ),
    SEGMENTATION: Task(
        SEGMENTATION, "ensdiv.tasks.segmentation", "segmenter", lambda source: source.segmenter
    ),
}


def task_of(stored: Manifest | RunInfo | Stage | None) -> Task:
    name = stored.task if stored else DEFAULT.name
    if name not in TASKS:
        raise UserError(f"These members are for {name}, which is new to this ensdiv. Upgrade it.")
    return TASKS[name]


def task_for(*sources: Source) -> Task:
    """The last in `TASKS` that claims any of them."""
    return next((t for t in reversed(TASKS.values()) if any(map(t.claims, sources))), DEFAULT)


def task_to_import(folder: Path, options: ImportOptions) -> Task:
    """Only classifiers' files hold their own labels. The others differ in their suffix."""
    has_arrays = folder.match("*.np[yz]") or any(folder.rglob("*.np[yz]"))
    if options.labels and Path(options.labels).suffix.lower() != ".json" and has_arrays:
        return TASKS[SEGMENTATION]
    if options.ignore or options.class_names:
        raise UserError("--ignore and --class-names need masks as --labels. Give those.")
    return DEFAULT if options.labels is None else TASKS[DETECTION]


def metric_named(name: str) -> Metric:
    """A name means the same in every task that has it."""
    name = name.removeprefix(OF_MEMBER).partition(":")[0]  # `iou:car` is `iou`, of one class.
    return next(t.metrics.table[name] for t in TASKS.values() if name in t.metrics.table)
