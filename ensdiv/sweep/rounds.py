"""`sweep --until-decided`: take images in doubling rounds, until the verdict is settled."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, replace

from ensdiv.compare import scope
from ensdiv.compare.join import FP32, join
from ensdiv.compare.tabulate import tabulate
from ensdiv.conditions import CLEAN, Condition
from ensdiv.console import say
from ensdiv.errors import UserError
from ensdiv.records import Run, Stopping
from ensdiv.verdict import Judgement, Limits, judge

FIRST_ROUND = 512
"""Nothing passes the default limits on fewer, and every further look widens all intervals."""


def round_breaks(images: int) -> tuple[int, ...]:
    """Where each round but the last ends."""
    ends = (FIRST_ROUND << doublings for doublings in range(images.bit_length()))
    return tuple(end for end in ends if end < images)


def until_decided(
    run: Run, limits: Limits, advance: Callable[[Mapping[Condition, int]], object]
) -> Run:
    """`advance(wanted)` stores whatever is missing of each condition's first `wanted` images.

    Each round is judged on its own images, however many more are stored. So a sweep that was
    killed goes through its rounds again, computes nothing twice, and stops at the same places.
    """
    if FP32 not in run.info.variants or len(run.info.variants) < 2:
        raise UserError(
            f"--until-decided judges variants against {FP32}, but this sweep has only "
            f"{', '.join(run.info.variants)}. Sweep {FP32} and another, or leave the flag out."
        )
    looks = (*round_breaks(len(run.images)), len(run.images))
    assert set(looks) <= {span.stop for span in run.shards}, "info.breaks lacks round_breaks"

    def described(stops: Mapping[Condition, int] | None) -> Run:
        stopping = Stopping(looks, {str(c): n for c, n in stops.items()} if stops else None)
        return replace(run, info=replace(run.info, stopping=stopping, limits=asdict(limits)))

    stops: dict[Condition, int] = {}
    wanted = dict.fromkeys(run.info.conditions, looks[0])
    while wanted != stops:
        growing = [condition for condition in wanted if wanted[condition] != stops.get(condition)]
        most = max(wanted[condition] for condition in growing)
        say(f"Next round: up to {most:,} images, in {len(growing)} of {len(wanted)} conditions.")
        advance(stops := wanted)
        described(None).save()
        wanted = next_round(_judge(described(stops), limits), stops, looks)
    ended = described(stops)
    ended.save()
    share = sum(stops.values()) / (len(stops) * len(run.images))
    say(f"Stopped after {share:.1%} of the full sweep: more images are not needed, or not there.")
    return ended


def next_round(
    judgements: Iterable[Judgement], stops: Mapping[Condition, int], looks: Sequence[int]
) -> dict[Condition, int]:
    """How many images each condition needs next. An ensemble that has failed needs no more."""
    undecided = [
        check.rule
        for judgement in judgements
        if judgement.verdict != "fail"
        for check in judgement.checks
        if check.verdict == "inconclusive"
    ]
    alone = {rule.condition for rule in undecided}
    # A mean rests on the images that all conditions share, so it grows with the shortest.
    shortest = min(stops.values()) if any(rule.is_mean for rule in undecided) else 0
    following = dict(zip(looks, (*looks[1:], looks[-1]), strict=True))
    wanted = {c: following[n] if str(c) in alone or n == shortest else n for c, n in stops.items()}
    if CLEAN in wanted:
        wanted[CLEAN] = max(wanted.values())  # Retention needs each image clean too.
    return wanted


def _judge(run: Run, limits: Limits) -> tuple[Judgement, ...]:
    """As `compare` will, apart from latency, which no further image can decide."""
    joined = join([run])
    table, means = tabulate(joined, judged_only=True)
    cases = list(scope.cases(joined, means))
    return judge(table, cases, replace(limits, max_latency=None), joined.looks)
