"""Measure every variant, one condition at a time, so that memory does not grow with the study."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ensdiv.analysis.bounds import bounds_of
from ensdiv.analysis.compatible import require_same_bytes
from ensdiv.analysis.divergence import divergences
from ensdiv.analysis.join import Joined
from ensdiv.analysis.regressions import LostAnswers, lost_answers
from ensdiv.analysis.requirements import Required, required
from ensdiv.analysis.thresholds import Thresholds
from ensdiv.analysis.validation import Evidence
from ensdiv.analysis.variant import Variant, scores_of
from ensdiv.conditions import CLEAN, Condition
from ensdiv.console import progress
from ensdiv.device.cpu import cores
from ensdiv.metrics.averages import MEAN_ALL, MEAN_CORRUPTED, MEAN_MAIN, Averages
from ensdiv.metrics.drift import mean_kl
from ensdiv.metrics.estimate import Estimate, Paired, from_zero, z95
from ensdiv.metrics.figures import Figures, Roster
from ensdiv.metrics.groups import Groups
from ensdiv.metrics.recall import Classes
from ensdiv.metrics.rule import within
from ensdiv.metrics.table import Key, Table, rows
from ensdiv.options.limits import Limits
from ensdiv.records import Records, ensemble_name
from ensdiv.verdict.bounds import Bound, Levels
from ensdiv.verdict.classes import Recalls

MAX_READERS = 4
"""The most reader threads. Each holds a condition in memory, and one thread measures them all."""

AT_ONCE = 21 * 3 * 50_000
"""Subjects × variants × images in one reading of the records. More take several readings."""

HEADLINE = (str(CLEAN), MEAN_CORRUPTED)
"""Where the first screen gives accuracy."""

Leads = dict[tuple[str, str, str], tuple[str, Paired]]
"""By variant, ensemble and condition: its best member, and its accuracy paired with that one's."""


@dataclass(frozen=True)
class Tables:
    table: Table = field(default_factory=dict)
    recalls: Recalls = field(default_factory=dict)
    means: dict[str, Figures] = field(default_factory=dict)
    """For each variant that has means over its conditions: those that were asked for."""
    evidence: Evidence = field(default_factory=Evidence)
    lost: LostAnswers = field(default_factory=dict)
    required: Required = field(default_factory=Required)
    bounds: Sequence[Bound] = ()
    """The floors and ceilings, with those of `required`."""
    levels: Levels = field(default_factory=dict)
    """The figures of `bounds`, and accuracy in `HEADLINE`."""
    leads: Leads = field(default_factory=dict)


def tabulate(
    joined: Joined,
    judged_only: bool = False,
    keep: Collection[str] = (),
    limits: Limits = Limits(),  # noqa: B008
) -> Tables:
    """`judged_only` leaves out the figures that no check uses. `keep` names those for `means`."""
    swept = {condition for run in joined.runs for condition in run.info.conditions}
    asked = required(limits, joined.task, joined.images, swept, joined.slices)
    bounds = bounds_of(limits, joined.task, joined.images, swept)
    bounds += [rule for rule in asked.rules if isinstance(rule, Bound)]
    tables = Tables(required=asked, bounds=bounds)
    variants, thresholds = joined.variants.values(), Thresholds(joined, limits.score_threshold)
    judged_only = judged_only and not (bounds or asked.rules)  # They may be on any figure.
    ensembles = list(dict.fromkeys(name for v in variants for name in v.roster.groups))
    subjects = AT_ONCE // (len(variants) * len(joined.images))
    members = max(len(variant.roster.members) for variant in variants)  # They are in every reading.
    size = max(1, subjects - members, subjects // 4)
    starts = range(0, len(ensembles) or 1, size)
    with progress(len(starts) * len(joined.conditions), "Comparing", "steps") as advance:
        for start in starts:
            some = ensembles[start : start + size]
            reading = _Reading(joined, some, not start, judged_only, tables, thresholds)
            for loaded in _read_ahead(reading):
                reading.add(loaded)
                advance(1)
            reading.finish(keep)
    return tables


@dataclass(frozen=True)
class _Loaded:
    condition: Condition
    records: dict[str, list[Records]]
    kl: dict[str, dict[str, np.ndarray]]
    """Variant, then subject: float32[image], NaN for an image without logits."""


@dataclass(frozen=True)
class _Measured:
    figures: Figures
    hits: dict[str, np.ndarray]
    """By subject, for each image: whether it is right, or in what share of the conditions."""


_NOTHING = _Measured({}, {})


@dataclass(frozen=True)
class _Sample:
    """A set of images, with each way to divide its answers."""

    groups: Groups
    classes: Classes
    sizes: tuple[Classes, ...]
    slices: tuple[Classes, ...]
    """One for each column."""

    @classmethod
    def of(cls, joined: Joined, images: np.ndarray) -> "_Sample":
        groups = joined.groups.among(images)
        labels, holder = joined.images.units(images)
        divide = partial(Classes, groups=groups.among(holder), photos=len(groups.codes))
        columns: dict[str, np.ndarray] = defaultdict(lambda: np.empty(len(images), object))
        for part, among in joined.slices.items():
            columns[part.partition("=")[0]][among] = part
        sizes = tuple(map(divide, joined.task.labels.kinds(joined.images, images)))
        slices = tuple(divide(names[images][holder].astype(str)) for names in columns.values())
        return cls(groups, divide(labels), sizes, slices)


@dataclass
class _Totals:
    """One variant's figures on one set of images, as the conditions stream past."""

    figures: Averages
    hits: dict[str, np.ndarray] = field(default_factory=dict)
    conditions: int = 0

    def add(self, condition: Condition, measured: _Measured) -> None:
        self.figures.add(condition, measured.figures)
        self.hits = {s: self.hits.get(s, 0) + h.astype("u2") for s, h in measured.hits.items()}
        self.conditions += 1

    def means(self) -> dict[str, _Measured]:
        shares = {subject: (h / self.conditions).astype("f4") for subject, h in self.hits.items()}
        means = self.figures.means().items()
        return {name: _Measured(mean, shares if name == MEAN_ALL else {}) for name, mean in means}


class _Reading:
    """One reading of all the records, for the members and for some of the ensembles."""

    def __init__(
        self,
        joined: Joined,
        ensembles: list[str],
        first: bool,
        judged_only: bool,
        tables: Tables,
        thresholds: Thresholds,
    ) -> None:
        self.joined, self._first, self._judged_only, self._tables = (
            joined,
            first,
            judged_only,
            tables,
        )
        self._rosters = {
            name: _narrowed(v.roster, ensembles) for name, v in joined.variants.items()
        }
        self._paired = {name: joined.paired_images(name) for name in joined.variants}
        shared = {
            name: np.all([*masks.values()], 0) for name, masks in self._paired.items() if masks
        }
        self._shared = {name: images for name, images in shared.items() if images.any()}
        self._totals: dict[tuple[object, ...], _Totals] = defaultdict(
            lambda: _Totals(Averages(joined.task.metrics.main_figures, joined.task.metrics.table))
        )
        self._clean: _Loaded | None = None
        self._thresholds = thresholds
        self._answered: dict[tuple[str, Condition, bytes], Any] = {}
        self._photos = np.zeros(len(joined.images), "u4")
        self._samples: dict[bytes, _Sample] = {}

    def load(self, condition: Condition) -> _Loaded:
        records = {
            name: list(variant.records(condition, self._rosters[name].subjects))
            for name, variant in self.joined.variants.items()
        }
        with_kl = self._first and not self._judged_only
        return _Loaded(condition, records, divergences(self.joined, condition) if with_kl else {})

    def add(self, loaded: _Loaded) -> None:
        joined, condition = self.joined, loaded.condition
        seen = self._photos if joined.is_from_photos(condition) else None
        require_same_bytes(loaded.records, condition, joined.images, seen)
        self._loaded, self._measured = loaded, dict[tuple[str, bytes], _Measured]()
        self._answered = {key: kept for key, kept in self._answered.items() if key[1] == CLEAN}
        sums: dict[tuple[object, ...], _Measured] = {}
        for name, variant in joined.variants.items():
            images = self._paired[name].get(condition)
            if images is None:
                images = variant.finished.get(condition)
                if images is not None:
                    self._write(name, str(condition), images, self._alone(name, images), _NOTHING)
                continue
            self._write(name, str(condition), images, *self._pair(name, images))
            for place, among in self._slices_in(condition).items():
                among = among & images
                if among.any():
                    self._write(name, place, among, *self._pair(name, among))
            if name in self._shared:
                sums |= zip(self._sides(name), self._pair(name, self._shared[name]), strict=False)
            reference = joined.references.get(name)
            if reference and not self._judged_only:
                sides = self._scores(name, images), self._scores(reference, images)
                found = lost_answers(joined, *sides, images, loaded.records[name])
                for subject, lost in found.items():
                    self._tables.lost[name, subject, condition] = lost
            if self._first:
                self._tables.evidence.add(joined, name, condition, loaded.records, images)
        for side, measured in sums.items():
            self._totals[side].add(condition, measured)
        if condition == CLEAN:
            self._clean = loaded

    def finish(self, keep: Collection[str]) -> None:
        self._measured.clear()
        means = {side: self._totals.pop(side).means() for side in list(self._totals)}
        joined = self.joined
        has_main_mean = joined.task.metrics.has_main_mean(joined.images, joined.model_labelled)
        for name, images in self._shared.items():
            own, reference, *_ = *(means[side] for side in self._sides(name)), {}
            for mean in (m for m in own if m != MEAN_MAIN or has_main_mean):
                self._write(name, mean, images, own[mean], reference.get(mean, _NOTHING))
            kept = {key: e for key, e in own[MEAN_ALL].figures.items() if key[1] in keep}
            self._tables.means[name] = self._tables.means.get(name, {}) | kept

    def _slices_in(self, condition: Condition) -> dict[str, np.ndarray]:
        """By place: every slice of the clean images, and any other that a requirement names."""
        asked = {rule.condition for rule in self._tables.required.rules}
        places = {within(str(condition), part): among for part, among in self.joined.slices.items()}
        return {p: among for p, among in places.items() if condition == CLEAN or p in asked}

    def _sides(self, name: str) -> list[tuple[object, ...]]:
        """What a variant's means and its reference's are of. Variants mostly share the latter."""
        over = self._shared[name].tobytes(), *self._paired[name]
        reference = self.joined.references.get(name)
        return [(name, reference, *over), *([(reference, None, *over)] if reference else [])]

    def _write(
        self, name: str, condition: str, images: np.ndarray, own: _Measured, reference: _Measured
    ) -> None:
        z, sample = z95(self.joined.looks), self._sample(images)
        done = () if self._first else self._rosters[name].members
        of_classes = {bound.figure for bound in self._tables.bounds if bound.counts_a_class}
        figures = {
            (subject, metric): estimate
            for (subject, metric), estimate in own.figures.items()
            if subject not in done and metric not in of_classes
        }
        declared = self.joined.task.metrics.table
        self._write_levels(name, condition, images, own.figures)
        kl = {key: figures.pop(key) for key in list(figures) if key[1] == "kl"}
        self._tables.table.update(
            rows(name, condition, figures, reference.figures, z, sample.groups, declared)
        )
        if kl:
            kept = self._sample(images & self._with_logits(name)).groups
            self._tables.table.update(rows(name, condition, kl, {}, z, kept, declared))
        # On clean images, each slice has rows and limits of its own.
        is_clean = condition == str(CLEAN) or "=" in condition
        parts = sample.sizes if is_clean else sample.sizes + sample.slices
        for subject in (subject for subject in own.hits if subject not in done):
            hits = own.hits[subject], reference.hits.get(subject)
            self._tables.recalls[name, subject, condition] = replace(
                sample.classes.recalls(*hits), parts=tuple(part.recalls(*hits) for part in parts)
            )

    def _write_levels(
        self, name: str, condition: str, images: np.ndarray, figures: Figures
    ) -> None:
        joined, roster, groups = self.joined, self._rosters[name], self._sample(images).groups
        z, accuracy = z95(joined.looks), joined.task.metrics.accuracy
        table = joined.task.metrics.table
        wanted = {accuracy: (groups, table[accuracy].range)} if condition in HEADLINE else {}
        for bound in (bound for bound in self._tables.bounds if bound.condition == condition):
            own = groups
            if bound.counts_a_class:
                labels, holder = joined.images.units(images)
                own = groups.among(holder[labels == bound.label])
            wanted[bound.figure] = own, table[bound.metric].range
        for (subject, figure), estimate in figures.items():
            if figure in wanted:
                level = from_zero(estimate, z, *wanted[figure])
                self._tables.levels[Key(name, subject, condition, figure)] = level
        for ensemble in roster.groups if condition in HEADLINE else ():
            if (ensemble, accuracy) in figures:
                best = max(roster.members_of(ensemble), key=lambda m: figures[m, accuracy].value)
                sides = figures[ensemble, accuracy], figures[best, accuracy]
                lead = Paired.of(*sides, z, groups, table[accuracy].range)
                self._tables.leads[name, ensemble, condition] = best, lead

    def _of_classes(self, name: str, images: np.ndarray, hits: dict[str, np.ndarray]) -> Figures:
        """The recalls and the confusions that have a bound, each on its own class's units."""
        joined, figures = self.joined, Figures()
        bounds = [bound for bound in self._tables.bounds if bound.counts_a_class]
        if not bounds:
            return figures
        labels, answers = joined.images.units(images)[0], {}
        if any(bound.taken_for is not None for bound in bounds):
            predicted = joined.task.metrics.predicted(self._scores(name, images)[1])
            answers = dict(zip(hits, predicted, strict=False))
        for bound in bounds:
            own, other = labels == bound.label, bound.taken_for
            counted = hits if other is None else {s: given == other for s, given in answers.items()}
            if own.any():
                figures |= {(s, bound.figure): Estimate.mean(c[own]) for s, c in counted.items()}
        return figures

    def _sample(self, images: np.ndarray) -> _Sample:
        key = images.tobytes()
        if key not in self._samples:
            self._samples[key] = _Sample.of(self.joined, images)
        return self._samples[key]

    def _with_logits(self, name: str) -> np.ndarray:
        variants = self.joined.variants
        return variants[name].kept & variants[self.joined.references[name]].kept

    def _alone(self, name: str, images: np.ndarray) -> _Measured:
        """A variant's own figures. They are cached, so a reference is measured only once."""
        key = (name, images.tobytes())
        if key not in self._measured:
            variant, task, clean = self.joined.variants[name], self.joined.task.metrics, None
            if self._clean and _has_clean(variant, images):
                clean = self._scores(name, images, self._clean)[1]
            roster, scores = self._scores(name, images)
            hits = dict(zip(roster.subjects, task.hits(scores), strict=True))
            figures = task.measure(roster, scores, clean, self._judged_only)
            self._measured[key] = _Measured(figures | self._of_classes(name, images, hits), hits)
        return self._measured[key]

    def _pair(self, name: str, images: np.ndarray) -> tuple[_Measured, _Measured]:
        """A variant's figures, its drift among them, and its reference's."""
        own = self._alone(name, images)
        reference = self.joined.references.get(name)
        if reference is None:
            return own, _NOTHING
        drift = self.joined.task.metrics.drift(
            self._scores(name, images), self._scores(reference, images)
        )
        for subject, kl in self._loaded.kl.get(name, {}).items():
            known = kl[images & self._with_logits(name)]
            if len(known):
                drift[subject, "kl"] = mean_kl(known)
        return replace(own, figures=own.figures | drift), self._alone(reference, images)

    def _scores(
        self, name: str, images: np.ndarray, loaded: _Loaded | None = None
    ) -> tuple[Roster, Any]:
        """As the task's `answers`."""
        roster, loaded = self._rosters[name], loaded or self._loaded
        key = (name, loaded.condition, images.tobytes())
        if key not in self._answered:
            scores = scores_of(loaded.records[name], images)
            self._answered[key] = self._thresholds.answers(name, roster, scores, images)
        return roster, self._answered[key]


def _has_clean(variant: Variant, images: np.ndarray) -> bool:
    return CLEAN in variant.finished and variant.finished[CLEAN][images].all()


def _narrowed(roster: Roster, ensembles: Collection[str]) -> Roster:
    return replace(
        roster, ensembles=tuple(e for e in roster.ensembles if ensemble_name(e) in ensembles)
    )


def _read_ahead(reading: _Reading) -> Iterator[_Loaded]:
    """Conditions in order. Reading Parquet and the arithmetic on logits both release the GIL."""
    readers = min(cores(), MAX_READERS)
    pool = ThreadPoolExecutor(readers, thread_name_prefix="read")
    ahead: deque[Future[_Loaded]] = deque()
    try:
        for condition in reading.joined.conditions:
            ahead.append(pool.submit(reading.load, condition))
            if len(ahead) > readers:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
