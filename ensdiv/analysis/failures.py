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


def still_failed(
    earlier: Iterable[Failure], joined: Joined, judgements: Sequence[Judgement]
) -> tuple[Failure, ...]:
    """The failures of this comparison, and those `earlier` ones that it did not judge again."""
    made = list(zip(_as_failures(joined, judgements), judgements, strict=True))
    judged = {now.comparison: set(now.conditions) for now, _ in made}
    kept = [f for f in earlier if not judged.get(f.comparison, set()) >= set(f.conditions)]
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
        yield Failure(
            digest(case.subject, ran),
            {member: sides[0][member].graph for member in case.members if member in sides[0]},
            tuple(map(str, case.conditions)),
            f"{case.variant} failed against {case.reference} in the comparison of {folders}.",
        )
