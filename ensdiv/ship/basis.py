"""What a card's verdict rests on, and which of its earlier verdicts still stand."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from ensdiv.formats.targets import Target
from ensdiv.records import Execution
from ensdiv.ship.blockers import Objection
from ensdiv.ship.run_verdict import Outcome
from ensdiv.ship.scope import Scope

Kind = Literal[
    "simulated members",
    "members",
    "this graph",
    "members on the target",
    "stated members",
    "stated graph",
    "stated engine",
    "this engine",
]
"""From the furthest from what is deployed to the nearest."""

_WORDS: dict[Kind, str] = {
    "simulated members": "simulated members, each by itself",
    "members": "its members, each by itself",
    "this graph": "this very graph, run as one",
    "members on the target": "its members on the target, each as an engine of its own",
    "stated members": "outputs that the user states to be of its members' graphs",
    "stated graph": "outputs that the user states to be of this graph",
    "stated engine": "outputs that the user states to be of this engine",
    "this engine": "this very engine",
}


@dataclass(frozen=True)
class Basis:
    kind: Kind
    verdict: Outcome
    """What this evidence shows by itself."""
    run: str
    """The name of its folder."""
    ran_on: str | None
    """The back end and the device. None if another program ran it."""
    scope: Scope
    files: dict[str, str]
    """The SHA-256 of each of the shipment's files that it is of. Members' runs are of none."""

    def __str__(self) -> str:
        hashes = " and ".join(f"{name} has the SHA-256 {sha}" for name, sha in self.files.items())
        where = f", with {self.ran_on}" if self.ran_on else ""
        return f"{_WORDS[self.kind]}{where}, in the run {self.run}{hashes and ', where '}{hashes}"

    def sentences(self) -> Iterator[str]:
        yield f"The verdict rests on {self}."
        if not self.ran_on:
            yield (
                "ensdiv DID NOT RUN them, so the program, its device and its preprocessing are not "
                "checked. It was ensdiv that joined the members' outputs."
            )

    def settles(self, earlier: "Basis") -> bool:
        """Only a repeat that passes mends a failure. A doubt yields to nearer evidence too."""
        repeats = (self.kind, self.ran_on) == (earlier.kind, earlier.ran_on)
        if earlier.verdict == "fail":
            return repeats and self.verdict == "pass"
        return repeats or get_args(Kind).index(self.kind) > get_args(Kind).index(earlier.kind)


def ran_on(execution: Execution, target: Target | None) -> str:
    on_another = execution.backend == "tensorrt" and target and not _is_on(execution, target)
    remark = f", which is not the target {target.name}" if target and on_another else ""
    return f"{execution.backend} on the {execution.device}{remark}"


def kind_of_members(execution: Execution, simulated: bool, target: Target | None) -> Kind:
    """Without a target in the export, no device is known to be it."""
    if simulated:
        return "simulated members"
    on_target = execution.backend == "tensorrt" and target and _is_on(execution, target)
    return "members on the target" if on_target else "members"


def standing(history: Sequence[Basis]) -> Iterator[Objection]:
    """Objections from the verdicts before the last, unless a later one has settled them."""
    for place, basis in enumerate(history[:-1]):
        if any(later.settles(basis) for later in history[place + 1 :]):
            continue
        if basis.verdict == "fail":
            yield "fail", f"The failure in the run {basis.run} stands until its like passes."
        elif basis.verdict == "inconclusive":
            yield "inconclusive", f"The verdict on {basis} was inconclusive, and still counts."


def _is_on(execution: Execution, target: Target) -> bool:
    return any(f"({name}{end}" in execution.device for name in target.capabilities for end in ",)")
