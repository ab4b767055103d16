"""The first screen's sentences: what was tested, and why the verdict is what it is."""

from collections import Counter
from collections.abc import Iterator

from ensdiv.analysis.comparison import Comparison
from ensdiv.formats.hardware import with_cpu_model, with_power_mode
from ensdiv.records import Execution, RunInfo
from ensdiv.records.info import UNKNOWN
from ensdiv.report import advice, classes, data_coverage, provable, repairs, requirements, wording
from ensdiv.report.wording import count, listed
from ensdiv.verdict import Check, Judgement
from ensdiv.verdict.judge import WORST_FIRST
from ensdiv.verdict.latency import LatencyCheck

VERBS = {
    "fail": ("fails", "fail"),
    "inconclusive": ("is inconclusive", "are inconclusive"),
    "pass": ("passes", "pass"),
}


def tested(comparison: Comparison) -> str:
    joined = comparison.joined
    paired = [joined.paired_images(name) for name in joined.references or joined.variants]
    conditions = [str(c) for c in joined.conditions if all(c in images for images in paired)]
    where = count(len(joined.conditions), "condition")
    if len(conditions) < len(joined.conditions):
        where = f"{len(conditions)} of {where}"
    if 0 < len(conditions) <= 4:
        where += f" ({', '.join(conditions)})"
    data = f"on {_images(comparison)} in {where}"
    if not comparison.judgements:
        variants = listed(wording.variant_name(comparison, name) for name in joined.variants)
        return f"Measured {count(len(joined.families), 'model')} in {variants}, {data}."
    teams = list(dict.fromkeys(judgement.case.members for judgement in comparison.judgements))
    members = {member for team in teams for member in team}
    if len(teams[0]) == 1:
        who = teams[0][0] if len(teams) == 1 else count(len(teams), "model")
    elif len(teams) == 1:
        who = f"the ensemble of {listed(teams[0])}"
    else:
        who = f"{len(teams)} ensembles of {len(members)} models"
    by_reference: dict[str, list[str]] = {}
    for name, reference in joined.references.items():
        by_reference.setdefault(reference, []).append(wording.variant_name(comparison, name))
    pairs = ", and ".join(
        f"in {listed(names)} against {wording.variant_name(comparison, reference)}"
        for reference, names in by_reference.items()
    )
    return f"Tested {who} {pairs}, {data}."


def why(comparison: Comparison) -> str:
    judgements = comparison.judgements
    if not judgements:
        return "Nothing was judged, as no variant has a reference to be compared with."
    worst, case = judgements[0], judgements[0].case
    if comparison.verdict == "fail":
        who = case.subject
        if len({judgement.case.subject for judgement in judgements}) == 1:
            who = f"The {_noun(worst)}"
        return f"{who} fails in {case.variant} because {reason(worst)}."
    checks: list[Check | LatencyCheck] = [check for j in judgements for check in j.checks]
    checks += [j.latency for j in judgements if j.latency]
    if comparison.verdict == "pass":
        passed = "The one check passes" if len(checks) == 1 else f"All {len(checks):,} checks pass"
        return f"{passed}, with 95% confidence."
    outside = [(j.case, c) for j in judgements for c in j.checks if wording.is_outside(c)]
    if outside:
        case, check = max(outside, key=lambda pair: pair[1].evidence)
        lead = "A loss is probably real" if check.rule.is_guard else "A limit is probably broken"
        return (
            f"{lead}: in {case.variant}, {wording.finding(check)}. That whole "
            "interval is outside the limit, but a failure must also allow for the number of checks."
        )
    if comparison.missing:
        return "Nothing failed, but what is listed as missing rules out a pass."
    undecided = [check for check in checks if check.verdict == "inconclusive"]
    guards = [
        (j.case, c) for j in judgements for c in j.checks if c.rule.is_guard and c.verdict != "pass"
    ]
    if guards:
        case, guard = max(guards, key=lambda pair: pair[1].evidence)
        return (
            f"A loss is probably real, but unproven: in {case.variant}, {wording.finding(guard)}."
        )
    cause = f"in {case.variant}, {reason(worst)}"
    if all(isinstance(check, Check) and check.more_images for check in undecided):
        cause = "there are too few images to tell whether each figure is inside its limit"
    share = f"{len(undecided):,} of the {count(len(checks), 'check')}"
    verb = "is" if len(undecided) == 1 else "are"
    return f"Nothing failed, but {share} {verb} undecided: {cause}."


def deciding(judgement: Judgement) -> Check | LatencyCheck | None:
    """The worst check. None where only what is missing keeps it from passing."""
    worst = next((check for check in judgement.checks if not check.lacks_condition), None)
    for check in (worst, judgement.latency):
        if check and check.verdict == judgement.verdict:
            return check
    return None


def reason(judgement: Judgement) -> str:
    """What gave an ensemble its verdict, as a clause."""
    check = deciding(judgement)
    if check is None:
        return "what is listed as missing rules out a pass"
    return wording.finding(check) if isinstance(check, Check) else wording.latency_finding(check)


def tally(comparison: Comparison) -> Iterator[str]:
    """Each variant's results, and what else must stand beside the verdict."""
    for variant in dict.fromkeys(j.case.variant for j in comparison.judgements):
        own = [j for j in comparison.judgements if j.case.variant == variant]
        verdicts, noun = Counter(judgement.verdict for judgement in own), _noun(own[0])
        counts = [(verdict, verdicts[verdict]) for verdict in WORST_FIRST if verdicts[verdict]]
        parts = [
            f"{count(n, noun) if len(own) > 1 else f'the {noun}'} {VERBS[verdict][n > 1]}"
            for verdict, n in counts
        ]
        said = own == [comparison.judgements[0]] and comparison.verdict == "fail"
        if len(comparison.judgements) > 1 and not said and comparison.verdict != "pass":
            yield f"In {variant}, {listed(parts)}."
    failed = [j for j in comparison.judgements if j.verdict == "fail"]
    if failed and all(judgement.only_diversity_failed for judgement in failed):
        yield f"Diversity alone failed: no {wording.accuracy(comparison)} check did."
    if slow := sum(judgement.too_slow for judgement in failed):
        limit = comparison.limits.latency
        yield f"Over the latency limit of {limit}: {count(slow, _noun(failed[0]))}."
    yield from requirements.tally(comparison)
    yield from repairs.tried(comparison)
    yield from dict.fromkeys(filter(None, (doubt.headline for doubt in comparison.doubts)))
    excluded = comparison.limits.exclude_classes
    if excluded:
        yield f"Excluded on your word, so the verdict does not vouch for: {listed(excluded)}."
    if comparison.joined.model_labelled:
        yield wording.MODEL_LABELLED


def summary(comparison: Comparison) -> str:
    return " ".join((why(comparison), *tally(comparison)))


def too_few(comparison: Comparison) -> list[str]:
    """Why nothing could have passed, where even unchanged answers would leave a check undecided."""
    verdicts = {judgement.verdict for judgement in comparison.judgements}
    if "pass" in verdicts or "inconclusive" not in verdicts:
        return []
    return provable.out_of_reach(provable.Sample.of_comparison(comparison), comparison.limits)


def details(comparison: Comparison) -> dict[str, list[str]]:
    """The sentences under the verdict, by their label. Labels that have none are left out."""
    sentences = {
        "Member": wording.culprits(comparison),
        "Class": list(filter(None, [wording.worst_class(comparison)])),
        "Layers": list(map(repairs.harmful_layers, comparison.harms)),
        "Repairs": list(repairs.repaired(comparison)),
        "Weak": list(classes.weakest(comparison)),
        "Training": [
            s for s in data_coverage.separation(comparison) if not _is_missing(comparison, s)
        ],
        "Missing": list(comparison.missing),
        "Proven": list(provable.proven(comparison)),
        "Images": too_few(comparison),
        "Next": list(advice.next_steps(comparison)),
        "Notes": list(wording.caveats(comparison)),
    }
    return {label: said for label, said in sentences.items() if said}


def setting(comparison: Comparison) -> str:
    """What it ran on, and where the corrupted images came from."""
    places = dict.fromkeys(
        f"{device(ran, variant.sources[0].run.info)} ({ran.backend})"
        for variant in comparison.joined.variants.values()
        for ran in variant.executions.values()
        if ran.device != UNKNOWN
    )
    return (f"Ran on {listed(places)}. " if places else "") + comparison.corruptions


def device(ran: Execution, info: RunInfo) -> str:
    return with_power_mode(with_cpu_model(ran.device, info.cpu_model), info.hardware)


def _is_missing(comparison: Comparison, sentence: str) -> bool:
    return any(sentence in text for text in comparison.missing)


def _noun(judgement: Judgement) -> str:
    return "ensemble" if len(judgement.case.members) > 1 else "model"


def _images(comparison: Comparison) -> str:
    joined = comparison.joined
    images = count(len(joined.images), "image")
    finished = [variant.finished for variant in joined.variants.values()]
    used = {int(masks[c].sum()) for masks in finished for c in joined.conditions if c in masks}
    if used != {len(joined.images)}:
        images = " to ".join(f"{n:,}" for n in sorted({min(used), max(used)})) + f" of {images}"
    groups = joined.groups.count
    if groups < len(joined.images):
        images += f" from {count(groups, 'group')}"
    return images
