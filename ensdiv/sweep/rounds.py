"""`sweep --until-decided`: take images in doubling rounds, until the verdict is settled."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace

from ensdiv.analysis.comparison import doubted, judged
from ensdiv.analysis.early_stopping import stands_for_all, stopped_too_soon
from ensdiv.analysis.join import join
from ensdiv.analysis.run_limits import RunLimits
from ensdiv.analysis.tabulate import tabulate
from ensdiv.conditions import CLEAN, Condition
from ensdiv.console import say
from ensdiv.errors import UserError
from ensdiv.formats.card import Card
from ensdiv.records import Images, Run, Stopping
from ensdiv.sweep.work import Item, split
from ensdiv.verdict import Check, Judgement, Limits

FIRST_ROUND = 512
"""Images or groups in the first round. Nothing passes the default limits on fewer."""

Stops = Mapping[Condition, int]
"""How many images, from the first, each condition has."""


def round_breaks(images: int, groups: Sequence[str] | None = None) -> tuple[int, ...]:
    """Where each round but the last ends. With `groups`, rounds count those."""
    if groups is not None:
        stops = sorted({group: row + 1 for row, group in enumerate(groups)}.values())
        return tuple(stops[count - 1] for count in round_breaks(len(stops)))
    ends = (FIRST_ROUND << doublings for doublings in range(images.bit_length()))
    return tuple(end for end in ends if end < images)


def looks_at(images: Images) -> tuple[int, ...]:
    """The rounds' ends at which the images so far are a fair sample, and can settle a verdict."""
    ends = (*round_breaks(len(images), images.groups), len(images))
    return tuple(end for end in ends if stands_for_all(images, end))


def already_decided(run: Run, limits: Limits, items: Sequence[Item]) -> Run | None:
    """The stored run, if it is this one, has ended, and lacks none of `items` before its stops."""
    with suppress(UserError):
        stored = Run.open(run.folder)
        stopping = stored.info.stopping
        same = stored.info == replace(run.info, stopping=stopping, limits=asdict(limits))
        same &= stored.images.table() == run.images.table()
        same &= _cards(stored) == _cards(run)
        if same and stopping and stopping.stops and stopping.looks == looks_at(run.images):
            stops = {c: stopping.stops[str(c)] for c in run.info.conditions}
            if split(run, items, stops)[0]:
                return None
            if not (stopped_too_soon(stored) and _not_failed(_judge(stored, limits))):
                say(f"The records in {run.folder} already reach where the sweep stopped.")
                return stored
    return None


def _cards(run: Run) -> dict[str, Card | None]:
    return {name: member.card for name, member in run.info.members.items()}


def until_decided(run: Run, limits: Limits, advance: Callable[[Stops], object]) -> Run:
    """Sweep round by round. `advance(stops)` stores what is missing of that many images of each.

    Each round is judged on its own images, however many more are stored. So a sweep that was
    killed goes through its rounds again, computes nothing twice, and stops at the same places.
    """
    reference = run.info.reference
    if reference not in run.info.variants or len(run.info.variants) < 2:
        raise UserError(
            f"--until-decided judges variants against {reference}, but this sweep has only "
            f"{', '.join(run.info.variants)}. Sweep {reference} and another, or leave the flag out."
        )
    looks = looks_at(run.images)
    assert set(looks) <= {span.stop for span in run.shards}, "info.breaks lacks round_breaks"

    def described(stops: Stops | None) -> Run:
        stopping = Stopping(looks, {str(c): n for c, n in stops.items()} if stops else None)
        return replace(run, info=replace(run.info, stopping=stopping, limits=asdict(limits)))

    def play(stops: Stops) -> Sequence[Judgement]:
        advance(stops)
        described(None).save()
        return _judge(described(stops), limits)

    stops = play_rounds(run.info.conditions, looks, play, _announce)
    ended = described(stops)
    ended.save()
    share = sum(stops.values()) / (len(stops) * len(run.images))
    say(f"Stopped after {share:.1%} of the full sweep: more images are not needed, or not there.")
    return ended


def play_rounds(
    conditions: Iterable[Condition],
    looks: Sequence[int],
    play: Callable[[Stops], Sequence[Judgement]],
    announce: Callable[[Stops, Stops], None] = lambda before, after: None,
) -> Stops:
    """Return where each condition stops. `play(stops)` judges on that many images of each."""
    stops: Stops = {}
    wanted = dict.fromkeys(conditions, looks[0])
    while wanted != stops:
        announce(stops, wanted)
        stops = wanted
        judgements = _not_failed(play(stops))
        checks = [check for judgement in judgements for check in judgement.checks]
        undecided = [check for check in checks if check.verdict == "inconclusive"]
        # What looks like a failure goes first, as a failure settles its whole variant.
        wanted = _grown([check for check in undecided if check.evidence > 0], stops, looks)
        if wanted == stops:
            wanted = _grown(undecided, stops, looks)
        # Checks that pass settle nothing while a doubt rules out the pass.
        if wanted == stops and any(judgement.case.missing for judgement in judgements):
            following = min((end for end in looks if end > min(stops.values())), default=looks[-1])
            wanted = {condition: max(end, following) for condition, end in stops.items()}
    return stops


def _not_failed(judgements: Sequence[Judgement]) -> list[Judgement]:
    """The judgements of the variants that can still pass."""
    failed = {j.case.variant for j in judgements if j.verdict == "fail"}
    return [j for j in judgements if j.case.variant not in failed]


def _grown(checks: Sequence[Check], stops: Stops, looks: Sequence[int]) -> dict[Condition, int]:
    """The stops, with one more round for the conditions that these checks depend on."""
    alone = {check.rule.swept_in for check in checks}
    # A mean rests on the images that all conditions share, so it grows with the shortest.
    shortest = min(stops.values()) if any(check.rule.is_mean for check in checks) else 0
    following = dict(zip(looks, (*looks[1:], looks[-1]), strict=True))
    wanted = {c: following[n] if str(c) in alone or n == shortest else n for c, n in stops.items()}
    if CLEAN in wanted:
        wanted[CLEAN] = max(wanted.values())  # Retention needs each image clean too.
    return wanted


def _announce(before: Stops, after: Stops) -> None:
    growing = [images for condition, images in after.items() if images != before.get(condition)]
    say(f"Next round: up to {max(growing):,} images, in {len(growing)} of {len(after)} conditions.")


def _judge(run: Run, limits: Limits) -> tuple[Judgement, ...]:
    """Judge as `compare` will, without latency and the audit, which no more images can decide."""
    joined = join([run])
    tables = tabulate(joined, judged_only=True, limits=limits)
    found = doubted(joined, tables, limits, RunLimits.of(run.folder).independent)
    return judged(joined, tables, limits, found, None)[2]
