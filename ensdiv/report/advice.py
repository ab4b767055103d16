"""What to try after a verdict."""

from collections.abc import Iterator
from math import ceil, inf
from shlex import quote

from ensdiv.analysis import coverage
from ensdiv.analysis.comparison import Comparison
from ensdiv.report import repairs
from ensdiv.report.wording import class_loss, count, is_outside, listed, measure, more_of, share
from ensdiv.verdict import Check, Judgement
from ensdiv.verdict.blame import blame
from ensdiv.verdict.bounds import Bound

OBSTACLES = {
    "not timed": "Run `ensdiv bench` on the export, or give its file as --bench.",
    "simulated": "Run `ensdiv bench` on the target, and give its file as --bench.",
    "another device": "If the timed one is the target, give its file as --bench.",
    "cascade too sure": "Its other members ran on under 5% of the frames. Time harder --data.",
    "too few samples": "Give `ensdiv bench` --samples 1000, which a p99 takes.",
}
"""What to do about each `LatencyCheck.obstacle`."""

MOST_ASKED = 5
"""The most classes or parts that one sentence asks for more images of."""


def next_steps(comparison: Comparison) -> Iterator[str]:
    judgements = comparison.judgements
    if comparison.at_chance:
        yield "Correct the labels and sweep again: until then, no figure here means anything."
        return
    is_unfinished = coverage.is_unfinished(comparison.joined)
    if comparison.doubts or (comparison.missing and not is_unfinished):
        yield "First settle what is listed as missing: until then, nothing that it names can pass."
    if is_unfinished:
        yield "Finish the sweep, or judge only what is there with --conditions."
    commands = list(repairs.commands(comparison))
    yield from commands
    if not judgements:
        yield "Sweep another variant, or name what to judge against with --reference."
    elif comparison.verdict == "fail":
        yield from _remedies(comparison, judgements[0], bool(commands))
    elif comparison.verdict == "inconclusive":
        yield from _more_evidence(comparison, [c for j in judgements for c in j.checks])
    if any(j.too_slow for j in judgements):
        yield f"Find what fits: `ensdiv select --budget {comparison.limits.max_latency_ms:g}ms`."
    for obstacle in dict.fromkeys(j.latency.obstacle for j in judgements if j.latency):
        if obstacle:
            yield f"Latency was not judged ({obstacle}). {OBSTACLES[obstacle]}"
    if simulated := dict.fromkeys(j.case.variant for j in judgements if j.case.simulated):
        yield f"Before signing, sweep {listed(simulated)} on the target, not in simulation."


def _remedies(comparison: Comparison, worst: Judgement, can_repair: bool) -> Iterator[str]:
    case, joined = worst.case, comparison.joined
    if worst.only_diversity_failed:
        yield _diversity_advice(comparison)
    yield from _bound_advice(comparison, worst)
    found = blame(comparison.table, worst, comparison.by_class)
    if not found:
        return
    ran, before = (
        joined.variants[v].executions[found.member] for v in (case.variant, case.reference)
    )
    mended = (j for j in comparison.judgements if case.variant in j.case.repaired_from)
    if ran.precision in (before.precision, "fp32"):
        yield f"Find what changed in {found.member} since {case.reference}: it lost no precision."
    elif all(j.verdict == "fail" for j in mended if j.case.members == case.members):
        members = " and ".join((found.member, *found.others))
        keep = "Or keep" if can_repair else "Keep"
        yield f"{keep} {members} in a higher precision than {ran.precision}, and sweep again."
    # Against an earlier release, it is no comfort that a variant matches its own FP32.
    peers = [
        j
        for j in comparison.judgements
        if (j.case.members, j.case.retrained) == (case.members, case.retrained)
    ]
    if passed := [j.case.variant for j in peers if j.verdict == "pass"]:
        yield f"The same members pass in {listed(passed)}."
    elif unfailed := [
        j.case.variant
        for j in peers
        if j.verdict == "inconclusive" and not j.case.missing and not any(map(is_outside, j.checks))
    ]:
        yield f"The same members fail no check in {listed(unfailed)}, but have not passed yet."


def _bound_advice(comparison: Comparison, worst: Judgement) -> Iterator[str]:
    """Whether quantization is why a floor or a ceiling failed."""
    case = worst.case
    failed = (check.rule for check in worst.checks if check.verdict == "fail")
    rule = next((rule for rule in failed if isinstance(rule, Bound)), None)
    if rule is None:
        return
    before = comparison.levels.get(rule.key(case.reference, case.subject))
    name = rule.requirement or rule.name
    if before and rule.low <= before.value <= rule.high:
        yield f"{case.reference} scores within {name}, so it is {case.variant} that lost it."
    elif before:
        yield f"{case.reference} misses {name} too, so it takes better members."


def _diversity_advice(comparison: Comparison) -> str:
    """Advice for a failure of diversity alone. It may hide a loss in a class or a member."""
    failed = [j for j in comparison.judgements if j.only_diversity_failed]
    losses = [
        (check, j.case)
        for j in failed
        for check in j.worst_classes
        if check.change.high < 0 or check.change.estimate < check.rule.low
    ]
    if losses:
        check, case = min(losses, key=lambda pair: pair[0].change.high)
        name = check.rule.label if check.rule.unit == "image" else quote(str(check.rule.class_name))
        return (
            f"Keep the limits on diversity until you know why it moved. {class_loss(check, case)} "
            f"If that class matters, give it its own limit: --class-limit {name}=1."
        )
    blamed = (blame(comparison.table, j, comparison.by_class) for j in failed)
    accuracy = comparison.joined.task.metrics.accuracy
    if member := next((b.member for b in blamed if b and b.metric == accuracy), None):
        lost = f"{member} lost {measure(comparison)}"
        return f"Keep the limits on diversity until you know why it moved: {lost}."
    if any(check.became_shared for j in failed for check in j.checks):
        return "Keep the limits on diversity: the members now fail together more often."
    return (
        "No class and no member shows a loss. Decide whether the safety case needs this "
        "diversity, and if not, widen its limits."
    )


def _probable_losses(undecided: list[Check]) -> Iterator[str]:
    """For each class or part, the fewest more of it that would decide one of its guards."""
    guards = [check for check in undecided if check.rule.is_guard and share(check.rule)]
    needs: dict[str | None, str] = {}
    for check in sorted(guards, key=lambda check: check.more_of_its_own or inf):
        more, what = check.more_of_its_own, share(check.rule)
        needs.setdefault(what, f"about {more_of(more, check.rule)}" if more else f"more {what}")
    if asked := list(needs.values()):
        rest = f" verdict.json has {len(asked) - MOST_ASKED} more." if asked[MOST_ASKED:] else ""
        yield (
            f"Add {listed(asked[:MOST_ASKED])}, from new groups if they have any: the loss there "
            f"is probably real, and not yet proven.{rest}"
        )


def _more_evidence(comparison: Comparison, checks: list[Check]) -> Iterator[str]:
    undecided = [
        check for check in checks if check.verdict == "inconclusive" and not check.lacks_condition
    ]
    yield from _probable_losses(undecided)
    undecided = [check for check in undecided if not (check.rule.is_guard and share(check.rule))]
    needs = sorted(c.more_images or inf for c in undecided if c.more_images or not c.undefined)
    if finite := [int(need) for need in needs if need < inf]:
        half, most = finite[(len(finite) - 1) // 2], finite[-1]
        groups, images = comparison.joined.groups.count, len(comparison.joined.images)
        which = "the undecided check" if len(needs) == 1 else count(len(finite), "undecided check")
        yield f"Sweep about {count(most, 'more image')} to decide {which}." + (
            f" About {half:,} would decide half of them." if half < most / 2 else ""
        )
        if groups < 0.95 * images:
            yield (
                f"They must be new groups, about {ceil(most * groups / images):,} like these. More "
                "images of the same groups add little."
            )
    if len(finite) < len(needs):
        yield "A figure sits right at its limit, where more images may never decide it."
    if len(needs) < len(undecided):
        yield "For an undefined check, sweep images on which the members are not always alike."
