"""Turn written requirements into rules on a run's own figures."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from ensdiv.analysis.bounds import bound_on, of_class, places_of
from ensdiv.analysis.class_names import by_label, class_names
from ensdiv.conditions import ALL_CONDITIONS, CLEAN, Condition, in_order
from ensdiv.console import first_few
from ensdiv.errors import UserError
from ensdiv.metrics.averages import MEAN_ALL
from ensdiv.metrics.rule import Rule, slice_rule, within
from ensdiv.options.declare import changed
from ensdiv.options.limits import Limits
from ensdiv.options.requirements import LATENCY, Requirement
from ensdiv.records import Images
from ensdiv.tasks import Task
from ensdiv.verdict.case import Gap
from ensdiv.verdict.classes import ByClass


@dataclass(frozen=True)
class Required:
    rules: list[Rule] = field(default_factory=list)
    """Each has its `requirement`. Those on a figure itself are a `Bound`."""
    gaps: list[Gap] = field(default_factory=list)
    """What no rule could be made of, such as a class without images."""


def check_requirements(limits: Limits, task: Task) -> None:
    """Refuse what is wrong whatever the data, such as a metric of another task."""
    for requirement in limits.requirements or ():
        for target in requirement.targets():
            bound_on(target, task)
        for name in sorted(requirement.limit.keys() & task.metrics.foreign_limits):
            raise UserError(
                f"The limit {name} of the requirement {requirement.id} does not apply to "
                f"{task.member}s. Leave it out."
            )


def required(
    limits: Limits,
    task: Task,
    images: Images,
    conditions: Collection[Condition],
    slices: Mapping[str, np.ndarray],
) -> Required:
    """`slices` has each one's images, as bool[image]."""
    check_requirements(limits, task)
    found, data = Required(), _Data(task, images, in_order(conditions), slices)
    for requirement in limits.requirements or ():
        # Class by class, so that one without images does not hide the failure of another.
        by_class = [replace(requirement, classes=[name]) for name in requirement.classes]
        for part in by_class or [requirement]:
            try:
                for rule in dict.fromkeys(data.rules(part)):
                    found.rules.append(replace(rule, requirement=requirement.id))
            except UserError as error:
                found.gaps.append(Gap(requirement.id, str(error)))
    return found


@dataclass(frozen=True)
class _Data:
    task: Task
    images: Images
    conditions: tuple[Condition, ...]
    slices: Mapping[str, np.ndarray]

    def rules(self, requirement: Requirement) -> Iterator[Rule]:
        places = self._places(requirement)
        for target in requirement.targets():
            bound = of_class(bound_on(target, self.task), target, self.task, self.images)
            yield from (replace(bound, condition=place) for place in places or [str(CLEAN)])
        if requirement.class_limit:
            yield from self._class_limit(requirement.classes[0], requirement.class_limit, places)
        for name, value in requirement.limit.items():
            if name != LATENCY:
                yield from self._limit(name, float(value), places)

    def _places(self, requirement: Requirement) -> list[str]:
        """Empty if it names none. A place that the data lacks stays, and is then not covered."""
        conditions = [p for text in requirement.conditions for p in self._named(text)]
        slices = [part for text in requirement.slices for part in self._slices_named(text)]
        if not slices:
            return conditions
        return [within(c, part) for c in conditions or [str(CLEAN)] for part in slices]

    def _named(self, text: str) -> list[str]:
        return self._slices_named(text) if "=" in text else [*places_of(text, self.conditions)]

    def _slices_named(self, text: str) -> list[str]:
        def plain(name: str) -> list[str]:
            return [word.strip().casefold() for word in name.split("=", 1)]

        if text in self.slices:
            return [text]
        wanted = plain(text)
        found = [part for part in self.slices if plain(part)[: len(wanted)] == wanted]
        if not found:
            fix = f"The slices are {first_few([*self.slices], 10)}." if self.slices else ""
            raise UserError(f"There is no slice {text}. {fix or 'Sweep with --slice.'}")
        return found

    def _class_limit(self, name: str, points: float, places: list[str]) -> Iterator[Rule]:
        """Without places, it holds wherever `--class-limit` does."""
        (label,) = by_label({name: points}, self.images)
        mean = [MEAN_ALL] if self.conditions[1:] else []
        slices = (part for part in self._clean_slices if label in self._labels(part))
        by_class = ByClass(names=class_names(self.images), unit=self.task.labels.unit)
        for place in places or [*map(str, self.conditions), *slices, *mean]:
            yield by_class.rule(label, place, points)

    def _limit(self, name: str, value: float, places: list[str]) -> Iterator[Rule]:
        """The rules that change with this limit are the ones that it sets."""

        def rules(value: float, conditions: Collection[Condition]) -> list[Rule]:
            limits, metrics = changed(Limits(), {name: value}), self.task.metrics
            slices = (part for part in self._clean_slices if len(self._labels(part)))
            return [
                *metrics.rules(limits, list(conditions), is_ensemble=True),
                *(slice_rule(metrics.table[metrics.accuracy], limits, part) for part in slices),
            ]

        conditions = ALL_CONDITIONS[:2] if places else self.conditions
        others = set(rules(value / 2, conditions))
        own = [rule for rule in rules(value, conditions) if rule not in others]
        if not own:
            raise UserError(f"None of the conditions is one that {name} is about.")
        yield from [rule.moved_to(place) for rule in own for place in places] or own

    @property
    def _clean_slices(self) -> list[str]:
        return list(self.slices) if CLEAN in self.conditions else []

    def _labels(self, part: str) -> np.ndarray:
        return self.images.units(self.slices[part])[0]
