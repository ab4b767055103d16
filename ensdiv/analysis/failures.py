"""Failures beside other runs, which a run remembers until that very comparison is made again.

A later `compare` of the run alone replaces the verdict, and must not make `ship` forget the board.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ensdiv.analysis.join import Joined
from ensdiv.storage import digest
from ensdiv.verdict import Judgement


@dataclass(frozen=True)
class Failure:
    comparison: str
    """A hash of the subject, and of the graphs and the devices on both sides."""
    graphs: dict[str, str | None]
    """The hash of each member's graph in the variant that failed."""
    conditions: tuple[str, ...]
    text: str
    images: int = 0

    def repeats(self, earlier: "Failure") -> bool:
        covers = set(self.conditions) >= set(earlier.conditions) and self.images >= earlier.images
        return self.comparison == earlier.comparison and covers


def still_failed(
    earlier: Iterable[Failure], joined: Joined, judgements: Sequence[Judgement]
) -> tuple[Failure, ...]:
    """The failures of this comparison, and those `earlier` ones that it did not decide again."""
    made = list(zip(_as_failures(joined, judgements), judgements, strict=True))
    decided = [now for now, judgement in made if judgement.verdict != "inconclusive"]
    kept = [failure for failure in earlier if not any(now.repeats(failure) for now in decided)]
    failed = (now for now, judgement in made if judgement.verdict == "fail")
    return (*kept, *failed)


def _as_failures(joined: Joined, judgements: Sequence[Judgement]) -> Iterator[Failure]:
    folders = " and ".join(run.folder.resolve().name for run in joined.runs)
    for case in (judgement.case for judgement in judgements):
        sides = [joined.variants[name].executions for name in (case.variant, case.reference)]
        ran = [
            [(side[m].precision, side[m].graph, side[m].device) for m in case.members if m in side]
            for side in sides
        ]
        # A shipment's failure is not mended by a pass of its members, nor by another program's.
        how = {e.backend for e in sides[0].values() if joined.is_shipped(case.variant)}
        yield Failure(
            digest(case.subject, ran, *sorted(how)),
            {member: sides[0][member].graph for member in case.members if member in sides[0]},
            tuple(map(str, case.conditions)),
            f"{case.variant} failed against {case.reference} in the comparison of {folders}.",
            len(joined.images),
        )
