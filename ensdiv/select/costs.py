"""How long each candidate takes: as timed where it was, and otherwise as a sum."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from ensdiv.analysis.join import Joined
from ensdiv.analysis.speeds import Speeds
from ensdiv.analysis.speedup import LEAST_SAVING, saving
from ensdiv.errors import UserError
from ensdiv.formats.manifest import is_quantized
from ensdiv.records.combiner import PLAIN_MEAN
from ensdiv.records.info import TF32, Execution
from ensdiv.records.timings import FILE, Schedule, Speed
from ensdiv.select.candidates import Candidate, Part


@dataclass(frozen=True)
class Costs:
    timed: dict[tuple[Part, ...], Speed]
    """Single parts, and the ensembles that were timed with all their members running."""
    statistic: str
    notes: tuple[str, ...]

    @property
    def parts(self) -> list[Part]:
        return [parts[0] for parts in self.timed if len(parts) == 1]

    @cached_property
    def not_paying(self) -> dict[Part, float]:
        """The quantized parts that save little of FP16's time, and the share that they save."""
        savings = {p: saving(self.timed[p,]) for p in self.parts if is_quantized(p.precision)}
        return {
            p: saved for p, saved in savings.items() if saved is not None and saved < LEAST_SAVING
        }

    def is_estimated(self, candidate: Candidate) -> bool:
        return candidate.parts not in self.timed or candidate.combiner.first is not None

    def is_simulated(self, candidate: Candidate) -> bool:
        return any(self.timed[part,].timing.simulated for part in candidate.parts)

    def ms(self, candidate: Candidate) -> float:
        """The latency to compare with the budget. A cascade counts all of its members."""
        if self.is_estimated(candidate):
            return self.summed_ms(candidate)
        return self._ms(candidate.parts, self.statistic)

    def schedule(self, candidate: Candidate) -> Schedule | None:
        if self.is_estimated(candidate):
            return None
        speed = self.timed[candidate.parts]
        return speed.timing.schedule if len(candidate.parts) > 1 or speed.one_engine else None

    def one_engine_ms(self, candidate: Candidate) -> float | None:
        if self.is_estimated(candidate):
            return None
        speed = self.timed[candidate.parts]
        if not speed.one_engine:
            return None
        return replace(speed, timing=speed.one_engine).ms(self.statistic)

    def summed_ms(self, candidate: Candidate) -> float:
        return sum(self._ms((part,), self.statistic) for part in candidate.parts)

    def mean_ms(self, candidate: Candidate, escalated: float = 1.0) -> float:
        if not self.is_estimated(candidate):
            return self._ms(candidate.parts, "mean")
        return sum(
            self._ms((part,), "mean")
            * (1 if part.member == candidate.combiner.first else escalated)
            for part in candidate.parts
        )

    def _ms(self, parts: tuple[Part, ...], statistic: str) -> float:
        ms = self.timed[parts].ms(statistic)
        assert ms is not None
        return ms


def costs_of(joined: Joined, speeds: Speeds) -> Costs:
    """Each member in each precision counts once, from the first variant that has its timing.

    A variant that was repaired comes last, so that its repair takes its place.
    """
    if len({speed.timed_on for speed in speeds.found.values()}) > 1:
        raise UserError(
            f"The timings are from {speeds.timed_on}, and cannot be added. Give the target's as "
            "--bench."
        )
    parts: dict[tuple[str, str], Part] = {}
    timed: dict[tuple[Part, ...], Speed] = {}
    was_repaired = {repair.of for repair in joined.repairs}
    for name in sorted(joined.variants, key=was_repaired.__contains__):
        for member, ran in joined.variants[name].executions.items():
            is_new = (member, ran.precision) not in parts and ran.precision != TF32
            if is_new and (name, member) in speeds.found:
                part = parts[member, ran.precision] = Part(member, ran.precision, name)
                timed[part,] = speeds.found[name, member]
    if not parts:
        cause = f"There are no timings of the members of {joined.runs[0].folder}."
        fix = f"Run `ensdiv bench` on their export, or give its {FILE} as --bench."
        raise UserError(" ".join((cause, *speeds.notes, fix)))
    for (name, subject), speed in speeds.found.items():
        roster, executions = joined.variants[name].roster, joined.variants[name].executions
        members = roster.members_of(subject)
        found = (parts.get((member, executions[member].precision)) for member in members)
        same = tuple(p for p in found if p and _ran(joined, p).graph == executions[p.member].graph)
        if roster.combiners.get(subject, PLAIN_MEAN).first is None and len(same) == len(members):
            timed.setdefault(same, speed)
    notes = [*speeds.notes, *_left_out(joined, parts), *_repaired(joined, parts.values())]
    if speeds.statistic != "p99":
        notes.append(
            f"The budget is held against the {speeds.statistic}, as some timing has too few "
            "samples for a p99. Time for longer before relying on it."
        )
    return Costs(timed, speeds.statistic, tuple(dict.fromkeys(notes)))


def _ran(joined: Joined, part: Part) -> Execution:
    return joined.variants[part.variant].executions[part.member]


def _repaired(joined: Joined, parts: Iterable[Part]) -> Iterator[str]:
    made = {r.graphs[m] for r in joined.repairs for m, recipe in r.recipes.items() if recipe}
    for part in (part for part in parts if _ran(joined, part).graph in made):
        yield (
            f"{part.member} in {part.precision} is a repaired graph, and a study calibrates it "
            "with the export's recipe. If the study's run fails, repair that too."
        )


def _left_out(joined: Joined, parts: dict[tuple[str, str], Part]) -> Iterator[str]:
    for name, variant in joined.variants.items():
        for member, ran in variant.executions.items():
            part = parts.get((member, ran.precision))
            if ran.precision == TF32:
                yield f"Not searched: {TF32}, which cannot be shipped."
            elif part is None:
                yield f"Not searched, having no timing: {member} in {ran.precision}."
            elif ran != _ran(joined, part):
                yield f"{member} in {ran.precision} is that of {part.variant}, not of {name}."
