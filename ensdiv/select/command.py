"""`ensdiv select` as a function."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast, get_args

import numpy as np

from ensdiv.analysis import coverage
from ensdiv.analysis.join import Joined, join
from ensdiv.analysis.selection import (
    FILE,
    Method,
    Objective,
    Option,
    Selection,
    run_digests,
    store_selection,
)
from ensdiv.analysis.speeds import speeds
from ensdiv.analysis.validation import at_chance, dependence
from ensdiv.conditions import CLEAN
from ensdiv.errors import UserError
from ensdiv.options.analysis import SelectOptions
from ensdiv.options.declare import with_options
from ensdiv.options.durations import milliseconds
from ensdiv.report.page import add_selection
from ensdiv.select.candidates import Candidate, Trial, candidates_of, pareto_front, split
from ensdiv.select.costs import Costs, costs_of
from ensdiv.select.counts import count_answers
from ensdiv.select.fitting import fitted
from ensdiv.select.rescoring import can_judge, measure, weighed
from ensdiv.select.study_file import claim_study, write_study
from ensdiv.storage import exclusive, file_digest
from ensdiv.storage.ownership import claim

OBJECTIVES: tuple[Objective, ...] = get_args(Objective)
"""In the order of `Trial.merits`."""


@with_options
def select(
    runs: str | Path | Sequence[str | Path],
    budget: str,
    out: str | Path | None = None,
    *,
    options: SelectOptions,
) -> Selection:
    """Choose on half of the source images, and report on the other half. Nothing is inferred.

    `budget` is a latency such as `12ms`, and `out` the study file to write.
    The result is also stored in the first run, and added to its report.
    """
    budget_ms, conditions = milliseconds(budget, "--budget"), options.conditions
    if out is not None:
        claim_study(Path(out))
    folders = [Path(runs)] if isinstance(runs, str | Path) else [Path(run) for run in runs]
    joined = join(folders, conditions=conditions)
    claim([joined.runs[0].folder / FILE])
    if doubts := at_chance(joined):
        raise UserError(doubts[0])
    costs = costs_of(joined, speeds(joined, options.bench))
    candidates = [
        c for c in candidates_of(costs.parts, options.max_members) if can_judge(joined, c)
    ]
    by = cast(Objective, options.by)
    selection = _choose(joined, costs, candidates, budget_ms, by, options.combiner)

    folder, gaps = joined.runs[0].folder, []
    with exclusive(folder):
        if out is not None:
            backend = next(iter(costs.timed.values())).backend
            gaps = write_study(Path(out), joined, selection, backend, split(joined, costs.parts)[0])
        store_selection(selection, folder)
        if not add_selection(selection, folder / "report.html"):
            gaps.append(f"{folder} has no report yet. That of `ensdiv compare` will show this.")
    return replace(selection, notes=(*selection.notes, *gaps))


def _choose(
    joined: Joined,
    costs: Costs,
    candidates: list[Candidate],
    budget_ms: float,
    by: Objective,
    method: str | None,
) -> Selection:
    affordable = _worth_it(costs, candidates, _affordable(costs, candidates, budget_ms, method))
    fitting, held_out = split(joined, costs.parts)
    if not all(len(joined.images.units(side)[0]) for side in (fitting, held_out)):
        raise UserError(
            f"One half of the images holds no {joined.task.labels.unit}. Sweep more images."
        )
    gives_logits = joined.task.scores.gives_logits
    judge: Callable[..., Sequence[Trial]] = count_answers if gives_logits else measure
    fit = fitted if gives_logits else weighed
    counts = judge(joined, candidates, fitting)
    merits = np.array([(-costs.ms(c), *t.merits) for c, t in zip(candidates, counts, strict=True)])
    front = [candidates[row] for row in pareto_front(merits)]

    def rank(candidate: Candidate, count: Trial) -> tuple[float, ...]:
        return count.merits[OBJECTIVES.index(by)], *count.merits, -costs.ms(candidate)

    ranks = list(map(rank, candidates, counts))
    best = max(affordable, key=ranks.__getitem__)
    choice, combined = candidates[best], {}
    if ensembles := [row for row, c in enumerate(candidates) if len(c.parts) > 1]:
        within = sorted(set(ensembles) & set(affordable))
        ensemble = candidates[max(within or ensembles, key=ranks.__getitem__)]
        first = min(ensemble.parts, key=lambda part: costs.mean_ms(Candidate((part,))))
        combined = fit(joined, ensemble, first.member, fitting)
        if method:
            if method not in combined:
                cause = (
                    "No threshold makes a cascade as accurate as the plain mean, as its first "
                    "member is wrong even when sure."
                    if gives_logits
                    else f"{joined.task.member.title()}s are joined by {' or '.join(combined)}."
                )
                raise UserError(f"{cause} Choose another --combiner.")
            choice = combined[cast(Method, method)]
        elif within:
            # A cascade is fitted to match the mean, so any lead that it has here is luck.
            rivals = [c for name, c in combined.items() if name != "cascade"]
            ranked = zip(map(rank, rivals, judge(joined, rivals, fitting)), rivals, strict=True)
            _, choice = max([(ranks[best], choice), *ranked], key=lambda pair: pair[0])

    shown = [choice, *front, *combined.values()]
    results = judge(joined, shown, held_out)

    def option(candidate: Candidate) -> Option:
        name: Method = next((name for name, c in combined.items() if c == candidate), "mean")
        own, plain = (results[shown.index(c)] for c in (candidate, Candidate(candidate.parts)))
        return _option(joined, costs, candidate, name, own, plain)

    files = {speed.file.resolve() for speed in costs.timed.values()}
    return Selection(
        choice=option(choice),
        front=tuple(map(option, front)),
        combined=tuple(map(option, combined.values())),
        budget_ms=budget_ms,
        by=by,
        statistic=costs.statistic,
        timed_on=next(iter(costs.timed.values())).timed_on,
        searched=len(candidates),
        members=tuple(joined.families),
        conditions=tuple(map(str, joined.conditions)),
        fitting_images=int(fitting.sum()),
        held_out_images=int(held_out.sum()),
        model_labelled=joined.model_labelled,
        notes=(*_notes(joined, costs), *costs.notes),
        runs=run_digests(joined),
        task=joined.task.name,
        timings={str(file): file_digest(file) for file in sorted(files)},
    )


def _affordable(
    costs: Costs, candidates: list[Candidate], budget_ms: float, method: str | None
) -> list[int]:
    cost = costs.summed_ms if method == "cascade" else costs.ms
    ms = {row: cost(c) for row, c in enumerate(candidates) if len(c.parts) > 1 or not method}
    if not ms:
        raise UserError("--combiner needs an ensemble whose members have timings. Leave it out.")
    if rows := [row for row in ms if ms[row] <= budget_ms]:
        return rows
    fastest = min(ms, key=ms.__getitem__)
    names = " with ".join(f"{p.member} in {p.precision}" for p in candidates[fastest].parts)
    raise UserError(
        f"{'No ensemble' if method else 'Nothing'} fits {budget_ms:g} ms: the fastest, {names}, "
        f"takes about {ms[fastest]:.4g} ms ({costs.statistic}). Raise --budget."
    )


def _worth_it(costs: Costs, candidates: list[Candidate], affordable: list[int]) -> list[int]:
    """Without those in which FP16 could replace a member that gains little from being quantized."""

    def precisions(row: int) -> dict[str, str]:
        return {part.member: part.precision for part in candidates[row].parts}

    fitting = {tuple(precisions(row).items()) for row in affordable}
    return [
        row
        for row in affordable
        if not any(
            tuple((precisions(row) | {part.member: "fp16"}).items()) in fitting
            for part in candidates[row].parts
            if part in costs.not_paying
        )
    ]


def _option(
    joined: Joined, costs: Costs, candidate: Candidate, method: Method, own: Trial, plain: Trial
) -> Option:
    escalated = own.escalation if method == "cascade" else None
    swept_simulated = (joined.variants[p.variant].is_simulated([p.member]) for p in candidate.parts)
    return Option(
        precisions={part.member: part.precision for part in candidate.parts},
        method=method,
        combiner=candidate.combiner,
        latency_ms=costs.ms(candidate),
        mean_latency_ms=costs.mean_ms(candidate, escalated.estimate if escalated else 1),
        estimated=costs.is_estimated(candidate),
        simulated=costs.is_simulated(candidate) or any(swept_simulated),
        mean=own.mean,
        worst=own.worst,
        worst_condition=str(joined.conditions[own.by_condition.argmin()]),
        joint_error=own.joint_error,
        gain=None if method == "mean" else own.gain_over(plain),
        escalated=escalated,
        schedule=costs.schedule(candidate),
        one_engine_ms=costs.one_engine_ms(candidate),
    )


def _notes(joined: Joined, costs: Costs) -> Iterator[str]:
    yield from coverage.provisos(joined)
    yield from (doubt.text for doubt in dependence(joined) if doubt.headline)
    if joined.model_labelled:
        yield "Such labels favour the members and precisions that made them."
    if joined.conditions == (CLEAN,):
        yield "Robustness had no say: there is no corrupted condition."
    for part, saved in costs.not_paying.items():
        yield (
            f"{part.member} saves only {saved:.0%} of its time in fp16 by being {part.precision}, "
            "so fp16 is chosen for it wherever that was swept and fits."
        )
    if simulated := [p.precision for p in costs.parts if costs.is_simulated(Candidate((p,)))]:
        yield (
            f"Timings of {', '.join(dict.fromkeys(simulated))} are simulated, and say nothing of "
            "the target's speed. Run `ensdiv bench` there, and give its file as --bench."
        )
