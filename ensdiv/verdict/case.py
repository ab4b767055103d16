"""What is judged."""

from dataclasses import dataclass, field

from ensdiv.conditions import Condition
from ensdiv.metrics.averages import MEAN_ALL
from ensdiv.metrics.rule import Rule
from ensdiv.records import ensemble_name
from ensdiv.tasks import DEFAULT
from ensdiv.tasks.parts import Metrics
from ensdiv.verdict.bounds import Bound


@dataclass(frozen=True)
class Gap:
    """Something that a requirement is about, and that the data does not cover."""

    requirement: str
    why: str

    def __str__(self) -> str:
        return f"The requirement {self.requirement} is not covered. {self.why}"


@dataclass(frozen=True)
class Case:
    """What is judged: an ensemble in one variant, or a member where there is no ensemble."""

    variant: str
    reference: str
    members: tuple[str, ...]
    conditions: tuple[Condition, ...]
    """The conditions in which the variant and the reference both have results."""
    simulated: bool = False
    missing: tuple[str, ...] = ()
    """What should have been measured and was not. Any of it rules out a pass."""
    has_every_condition: bool = True
    slices: tuple[str, ...] = ()
    metrics: Metrics = field(default_factory=lambda: DEFAULT.metrics, compare=False, repr=False)
    empty_slices: tuple[str, ...] = ()
    """The slices without objects, such as empty roads, where only false alarms can change."""
    retrained: bool = False
    """Its reference is an earlier release with other weights, which it may well improve on."""
    bounds: tuple[Bound, ...] = ()
    """The floors and ceilings that its figures cover. The others are among `missing`."""
    repair: int = 0
    """Which repair made it, from 1. A later one needs more evidence to pass."""
    repaired_from: tuple[str, ...] = ()
    """The variants that it descends from, whose raised guards it must clear."""
    required: tuple[Rule, ...] = ()
    """The requirements' limits on a change that its figures cover. Their floors are in `bounds`."""
    gaps: tuple[Gap, ...] = ()
    uncovered: tuple[str, ...] = ()
    """That part of `missing` which is only about one floor or requirement, such as `gaps`."""

    @property
    def subject(self) -> str:
        return ensemble_name(self.members)

    @property
    def accuracy(self) -> str:
        return self.metrics.accuracy

    @property
    def guarded(self) -> tuple[str, ...]:
        """What a member is guarded on. AP alone would not see scores sink below the threshold."""
        return tuple(dict.fromkeys((self.accuracy, self.metrics.hit_rate)))

    @property
    def scopes(self) -> list[str]:
        """Where a class or a member is looked at: each condition and slice, and their mean."""
        has_mean = len(self.conditions) > 1 and self.has_every_condition
        single = [*map(str, self.conditions), *self.slices]
        return [*single, MEAN_ALL] if has_mean else single
