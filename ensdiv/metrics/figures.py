"""The subjects of a variant, and their figures in one condition."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from ensdiv.metrics.estimate import Estimate
from ensdiv.records import Combiner, ensemble_name

Figures = dict[tuple[str, str], Estimate]
"""By subject and metric."""


@dataclass(frozen=True)
class Roster:
    """What the rows of a `Scores` stand for: members, then ensembles."""

    members: tuple[str, ...]
    ensembles: tuple[tuple[str, ...], ...]
    combiners: Mapping[str, Combiner] = field(default_factory=dict)

    @cached_property
    def subjects(self) -> tuple[str, ...]:
        return (*self.members, *self.groups)

    @cached_property
    def groups(self) -> dict[str, list[int]]:
        """Each ensemble's members as rows, in the order of its name."""
        return {
            ensemble_name(ensemble): [self.members.index(name) for name in sorted(ensemble)]
            for ensemble in self.ensembles
        }

    def members_of(self, subject: str) -> list[str]:
        """In the order of an ensemble's name. A member stands for itself."""
        rows = self.groups.get(subject)
        return [self.members[row] for row in rows] if rows else [subject]

    def pairs_by(self, families: Mapping[str, str]) -> dict[tuple[str, ...], list[str]]:
        """The ensembles of two, by their members' families, such as `("CNN", "ViT")`."""
        kinds: dict[tuple[str, ...], list[str]] = {}
        for members in self.ensembles:
            if len(members) == 2:
                kind = tuple(sorted(families[member] for member in members))
                kinds.setdefault(kind, []).append(ensemble_name(members))
        return dict(sorted(kinds.items()))
