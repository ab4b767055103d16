"""Each requirement's result, as the terminal, the page and the files give it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from ensdiv.analysis.comparison import Comparison
from ensdiv.analysis.outcomes import RESULTS, Outcome, Result, support, worst_result
from ensdiv.console import first_few
from ensdiv.options.requirements import Requirement
from ensdiv.report import wording
from ensdiv.report.grid import Cell, Grid
from ensdiv.verdict import Check, Verdict

VERDICTS: dict[Result, Verdict | None] = {
    "not met": "fail",
    "not covered": "inconclusive",
    "undecided": "inconclusive",
    "met": "pass",
    "does not apply": None,
}

HEADINGS = ("requirement", "result", "", "check", "change or figure [95% interval]", "limit", "on")

MOST_NAMED = 5


def by_id(comparison: Comparison) -> dict[str, list[Outcome]]:
    found: dict[str, list[Outcome]] = {}
    for outcome in comparison.outcomes:
        found.setdefault(outcome.requirement.id, []).append(outcome)
    return found


def tally(comparison: Comparison) -> Iterator[str]:
    """Such as `Requirements: 3 met, and 1 not met (PER-041).`"""
    results = {id: worst_result(own) for id, own in by_id(comparison).items()}
    counts, parts = Counter(results.values()), []
    for result in filter(counts.get, RESULTS):
        ids = first_few([id for id in results if results[id] == result], MOST_NAMED)
        parts.append(f"{counts[result]} {result} ({ids})")
    if parts:
        yield f"Requirements: {wording.listed(parts)}."


def leading(comparison: Comparison) -> Iterator[Outcome]:
    """For each requirement, each variant's worst ensemble, with the references last."""
    for own in by_id(comparison).values():
        for variant in dict.fromkeys(outcome.case.variant for outcome in own):
            of_variant = (outcome for outcome in own if outcome.case.variant == variant)
            worst = min(of_variant, key=lambda outcome: RESULTS.index(outcome.result))
            if worst.result != "does not apply" or worst_result(own) == worst.result:
                yield worst


def clauses(outcome: Outcome) -> dict[Check, list[str]]:
    """Each limit at its worst, with the places that it was checked in."""
    kinds: dict[object, list[Check]] = {}
    for check in outcome.checks:
        kinds.setdefault(check.rule.moved_to(""), []).append(check)
    return {own[0]: sorted(check.rule.condition for check in own) for own in kinds.values()}


def behind(comparison: Comparison, outcome: Outcome, check: Check) -> str:
    """Such as `212 objects in 90 images of 14 groups`."""
    images, groups = support(comparison.joined, outcome.case.variant, check.rule)
    text, unit = wording.count(images, "image"), check.rule.unit
    if unit != "image":
        text = f"{wording.count(check.paired.images, unit)} in {text}"
    return f"{text} of {wording.count(groups, 'group')}" if groups < images else text


def findings(comparison: Comparison, outcome: Outcome) -> Iterator[str]:
    """Why it has its result, in sentences, the worst first."""
    said = [
        f"{_capital(wording.finding(_unnamed(check)))}, on {behind(comparison, outcome, check)}"
        f"{_among(places)}.{_outlook(check)}"
        for check, places in clauses(outcome).items()
    ]
    if outcome.latency:
        said.append(f"The {wording.latency_finding(outcome.latency)}.")
    first, last = (
        (said, reasons(outcome)) if outcome.result == "not met" else (reasons(outcome), said)
    )
    yield from (*first, *last)


def reasons(outcome: Outcome) -> list[str]:
    """What its figures do not tell."""
    if outcome.result == "does not apply":
        return [f"It limits a change, and {outcome.case.variant} has no such change."]
    if outcome.result == "undecided" and outcome.doubts:
        return ["It cannot be met while something else rules out a pass."]
    return list(outcome.gaps[:MOST_NAMED])


def table(comparison: Comparison, short: dict[str, str]) -> Grid:
    """`short` has the subjects' letters."""
    rows, last = [], None
    for outcome in leading(comparison):
        case, requirement = outcome.case, outcome.requirement
        start = [
            Cell("" if requirement is last else _title(requirement)),
            Cell(outcome.result, VERDICTS[outcome.result]),
            Cell(f"{short[case.subject]} in {case.variant}", detail=case.subject),
        ]
        for cells in _rows(comparison, outcome):
            rows.append([*start, *cells])
            start = [Cell(), Cell(), Cell()]
        last = requirement
    return Grid("Requirements, each at its worst", HEADINGS, rows)


def _rows(comparison: Comparison, outcome: Outcome) -> Iterator[list[Cell]]:
    for check, places in clauses(outcome).items():
        yield [
            Cell(wording.name(_unnamed(check).rule) + _among(places)),
            Cell(wording.measured(check), check=check),
            Cell(wording.limit(check.rule)),
            Cell(behind(comparison, outcome, check)),
        ]
    latency = outcome.latency
    if latency:
        figure = latency.obstacle or f"{wording.ms(latency.p99_ms)} ms"
        yield [Cell("p99 latency"), Cell(figure), Cell(f"{latency.limit_ms:g} ms"), Cell()]
    for reason in reasons(outcome)[:1]:
        yield [Cell(reason), Cell(), Cell(), Cell()]


def _title(requirement: Requirement) -> str:
    return f"{requirement.id}: {requirement.text}" if requirement.text else requirement.id


def _unnamed(check: Check) -> Check:
    """Under its requirement, a check need not repeat the ID."""
    return replace(check, rule=replace(check.rule, requirement=None))


def _among(places: list[str]) -> str:
    return f" (the worst of {first_few(places, MOST_NAMED)})" if places[1:] else ""


def _outlook(check: Check) -> str:
    if check.verdict == "inconclusive" and check.more_images:
        return f" It {wording.outlook(check)}."
    return ""


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]
