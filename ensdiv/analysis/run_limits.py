"""`limits.json`: whatever limits a run was given, which it keeps until the user replaces them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from math import inf
from pathlib import Path
from typing import Any

from ensdiv.analysis.bounds import bounds_of
from ensdiv.analysis.class_names import by_label, labels_of
from ensdiv.analysis.failures import Failure
from ensdiv.analysis.requirements import check_requirements
from ensdiv.conditions import Condition
from ensdiv.errors import UserError, unknown
from ensdiv.formats.report_files import PREVIOUS
from ensdiv.formats.toml_files import read_table
from ensdiv.options.durations import milliseconds
from ensdiv.options.limits import BOUNDS, Limits
from ensdiv.options.requirements import Requirement
from ensdiv.records import Images, Run
from ensdiv.storage import FORMAT, read_json, write_json
from ensdiv.storage.migrations import limits_in
from ensdiv.tasks import Task

FILE = "limits.json"

CLASSES, EXCLUDED, INDEPENDENT = "classes", "exclude_classes", "independent"

REQUIREMENTS = "requirements"

TABLES = (CLASSES, *BOUNDS)

DEFAULTS = asdict(Limits())

Entries = dict[str, Any]
"""Limits by name. Each row of a table has its own, as in `classes.stop` and `floors.top1`.

A requirement is one entry, as in `requirements.PER-041`, so that an edit replaces it whole.
"""


@dataclass(frozen=True)
class RunLimits:
    given: Entries = field(default_factory=dict)
    """The limits in force. Any other limit has its default."""
    tightest: Entries = field(default_factory=dict)
    """The tightest that each has been, where that is tighter than its default.

    A requirement stands here clause by clause.
    """
    study: Entries = field(default_factory=dict)
    """What a study last gave, which tells an edit of it from a repeat."""
    failures: tuple[Failure, ...] = ()
    dropped: tuple[str, ...] = ()
    """The conditions and slices that an earlier sweep finished, and the latest left out."""
    format: int = FORMAT

    @classmethod
    def of(cls, run: Path) -> "RunLimits":
        if (run / FILE).is_file():
            return read_json(run / FILE, cls)
        limits = cls()
        with suppress(OSError, ValueError, KeyError, TypeError):
            limits = limits.with_study(Limits(**limits_in(run / "run.json", run)))
        for verdict in (run / PREVIOUS / "verdict.json", run / "verdict.json"):
            with suppress(OSError, ValueError, KeyError, TypeError):
                limits = limits.updated(stated(Limits(**limits_in(verdict, run))))
        return limits

    def save(self, run: Path) -> None:
        before = self.of(run)
        if self == before and ((run / FILE).is_file() or self == RunLimits()):
            return
        try:
            write_json(run / FILE, self)
        except OSError as error:
            if self.given != before.given:
                raise UserError(
                    f"{run} cannot keep the limits that it is given ({error.strerror}). Make it "
                    "writable, or use a copy."
                ) from error

    @property
    def independent(self) -> bool:
        return INDEPENDENT in self.given

    @property
    def limits(self) -> Limits:
        def within(table: str) -> Entries:
            parts = ((*name.partition("."), value) for name, value in self.given.items())
            return {name: value for head, _, name, value in parts if head == table}

        plain = {name: value for name, value in self.given.items() if name in DEFAULTS}
        tables: Entries = {table: within(table) or None for table in TABLES}
        tables[REQUIREMENTS] = list(within(REQUIREMENTS).values())
        return Limits(**plain, **tables, exclude_classes=list(within(EXCLUDED)))

    def checked(self, task: Task, images: Images | None) -> Limits:
        """Refuses a limit of another task, or on a class that the `images` lack."""
        limits = self.limits
        try:
            task.check_limits(limits)
            bounds_of(limits, task, images)
            check_requirements(limits, task)
            if images is not None:
                by_label(limits.classes, images)
                labels_of(limits.exclude_classes, images)
        except UserError as error:
            raise UserError(
                f"{error} If the run was given that limit earlier, take it back with `ensdiv "
                "compare --reset-limit`."
            ) from error
        return limits

    def updated(self, entries: Entries) -> "RunLimits":
        """A copy with these entries. A value of None takes a limit back."""
        given = {name: v for name, v in (self.given | entries).items() if v is not None}
        tightest = self.tightest | _tighter(_clauses(given), self.tightest)
        return replace(self, given=given, tightest=tightest)

    def respelt(self, limits: Limits, images: Images) -> list[str]:
        """The entries on the classes of `limits`, which may go by another name or by an index."""
        labels = labels_of(limits.classes, images)
        return [
            f"{CLASSES}.{name}"
            for name in (self.limits.classes or () if labels else ())
            if labels_of([name], images) <= labels
        ]

    def with_study(self, limits: Limits | None) -> "RunLimits":
        """A study loosens a limit only by a new value, and not by a repeat or an omission."""
        if limits is None:
            return self
        study = stated(limits)
        new = {name: value for name, value in study.items() if value != self.study.get(name)}
        tighter = _tighter(dict.fromkeys(self.study) | study, self.given)
        return replace(self.updated(new | tighter), study=study)

    def with_sweep(self, run: Run) -> "RunLimits":
        """Note what the run that is stored in its folder has, and this one has not."""

        def parts(of: Run) -> set[str]:
            return {
                *map(str, of.info.conditions),
                *(f"--slice {name}" for name in of.images.slices),
            }

        dropped = set(self.dropped)
        with suppress(UserError):
            before = Run.open(run.folder)
            left_out = (c for c in before.info.conditions if c not in run.info.conditions)
            unfinished = {str(c) for c in left_out if not _is_finished(before, c)}
            dropped |= parts(before) - unfinished
        return replace(self, dropped=tuple(sorted(dropped - parts(run))))

    def not_kept_by(self, limits: Limits) -> list[str]:
        """The names of those that are tighter here than in `limits`."""
        theirs = stated(limits)
        return sorted(_tighter(dict.fromkeys(theirs) | self.given, theirs))

    def loosened(self) -> Iterator[str]:
        """A sentence on each limit that is wider than its default, or than it once was."""
        given = _clauses(self.given)
        for name in sorted(given.keys() | self.tightest.keys()):
            now = given.get(name, DEFAULTS.get(name))
            was = self.tightest.get(name, DEFAULTS.get(name))
            if _width(name, now) <= _width(name, was) or name == INDEPENDENT:
                continue
            if name.startswith(EXCLUDED):
                yield f"The class {name.partition('.')[2]} need not be recognised."
            elif now is None:
                yield f"The limit {name} of {_spelt(was)} was taken back."
            else:
                yield f"The limit {name} was loosened from {_spelt(was)} to {_spelt(now)}."


def together(runs: Sequence[RunLimits]) -> RunLimits:
    """The first run's limits, tightened wherever another run was given a tighter one."""
    joint = runs[0]
    for other in runs[1:]:
        joint = joint.updated(_tighter(other.given, joint.given))
    for name in (name for run in runs for name in _tighter(run.given, joint.given)):
        if name.startswith(REQUIREMENTS):
            raise UserError(
                f"The runs have different requirements under the ID {name.partition('.')[2]}. "
                "Give the one that holds, with --requirements."
            )
    return joint


def names_held(names: Iterable[str], runs: Iterable[RunLimits]) -> Iterator[str]:
    """The entries that go by these `names`. A table, such as `classes`, stands for all its rows."""
    held = [name for run in runs for name in run.given]
    known = [*held, *DEFAULTS, INDEPENDENT]
    for name in names:
        if name not in known:
            raise unknown("limit", name, known)
        yield from (entry for entry in held if name in (entry, entry.partition(".")[0]))


def entries_of(limits: Mapping[str, Any]) -> Entries:
    """The entries for some fields of `Limits`, as the user typed them."""
    stray = limits.keys() - DEFAULTS.keys()
    if stray:
        raise unknown("limit", min(stray), DEFAULTS)
    if isinstance(limits.get(REQUIREMENTS), str | Path):
        limits = {**limits, REQUIREMENTS: _requirements_in(Path(limits[REQUIREMENTS]))}
    values = asdict(Limits(**limits))
    return (
        {name: values[name] for name in limits if name not in (*TABLES, EXCLUDED, REQUIREMENTS)}
        | {f"{table}.{name}": v for table in TABLES for name, v in (values[table] or {}).items()}
        | {f"{EXCLUDED}.{name}": True for name in values[EXCLUDED] or ()}
        | {f"{REQUIREMENTS}.{table['id']}": table for table in values[REQUIREMENTS] or ()}
    )


def stated(limits: Limits) -> Entries:
    return entries_of({name: v for name, v in asdict(limits).items() if v != DEFAULTS[name]})


def _requirements_in(file: Path) -> Any:
    document = read_table(file) if file.is_file() else {}
    tables = document.pop(REQUIREMENTS, None)
    for key, others in document.items():
        for table in others if isinstance(others, list) else [others]:
            if isinstance(table, dict) and "id" in table:
                raise UserError(
                    f"In {file}, {table['id']} is under [[{key}]], where it would not be judged. "
                    f"Write [[{REQUIREMENTS}]]."
                )
    if not tables:
        raise UserError(f"{file} is not a file with [[{REQUIREMENTS}]]. See docs/requirements.md.")
    return tables


def _is_finished(run: Run, condition: Condition) -> bool:
    stopping = run.info.stopping
    stop = stopping.stops[str(condition)] if stopping and stopping.stops else len(run.images)
    return any(len(run.finished(variant, condition)) >= stop for variant in run.info.variants)


def _spelt(value: Any) -> str:
    return value if isinstance(value, str) else f"{value:g}"


def _tighter(entries: Entries, others: Entries) -> Entries:
    """The entries that ask for something which `others` do not."""
    theirs = _clauses(others)
    return {
        name: value
        for name, value in entries.items()
        if any(_width(n, v) < _width(n, theirs.get(n)) for n, v in _clauses({name: value}).items())
    }


def _clauses(entries: Entries) -> Entries:
    """With each requirement taken apart into limits that can be wider or tighter."""
    found: Entries = {}
    for name, value in entries.items():
        is_requirement = name.startswith(f"{REQUIREMENTS}.") and value is not None
        found |= Requirement.read(value).clauses() if is_requirement else {name: value}
    return found


def _width(name: str, value: Any) -> float:
    """How wide a limit is: a wider one lets more pass. None stands for the default."""
    value = DEFAULTS.get(name) if value is None else value
    if name.startswith((EXCLUDED, INDEPENDENT)):
        return bool(value)
    if value is None:
        return inf
    if name.startswith("floors."):
        return -value
    return milliseconds(value, name) if name == "max_latency" else value
