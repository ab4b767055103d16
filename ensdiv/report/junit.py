"""`junit.xml`: a test case for each ensemble and variant, and for each requirement of each."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ensdiv.analysis.comparison import Comparison
from ensdiv.report import headline, requirements, wording
from ensdiv.storage import write_text
from ensdiv.storage.paths import shown
from ensdiv.verdict import Judgement, Verdict

TAGS = {"fail": "failure", "inconclusive": "error"}
"""Inconclusive is not `skipped`, which CI systems count as a success."""

NO_TIME = "0"
"""Some CI systems require a duration. The cases are all judged at once, and have none."""

MOST_CHECKS = 20
"""The most checks that one test case lists."""


def write_junit(comparison: Comparison, path: Path) -> None:
    root = Element("testsuites", name="ensdiv")
    suite = SubElement(root, "testsuite", name="ensdiv")
    for judgement in comparison.judgements:
        case, lines = judgement.case, _evidence(comparison, judgement)
        name = f"{case.subject} in {case.variant}"
        _add(suite, name, judgement.verdict, headline.reason(judgement), lines)
    for outcome in comparison.outcomes:
        case, verdict = outcome.case, requirements.VERDICTS[outcome.result]
        if verdict and not (outcome.is_of_reference and comparison.judgements):
            name = f"{outcome.requirement.id}: {case.subject} in {case.variant}"
            said = list(requirements.findings(comparison, outcome))
            message = f"It is {outcome.result}. {said[0]}"
            _add(suite, name, verdict, message, filter(None, [outcome.requirement.text, *said]))
    # What is missing may belong to no ensemble, and must not leave every case green.
    if comparison.missing or not comparison.judgements:
        message = " ".join(comparison.missing) or headline.why(comparison)
        _add(suite, "the comparison is complete", "inconclusive", message, comparison.notes)
    for element in (root, suite):
        element.set("tests", str(len(suite)))
        element.set("time", NO_TIME)
        for tag in TAGS.values():
            element.set(f"{tag}s", str(len(suite.findall(f"*/{tag}"))))
    indent(root)
    write_text(path, f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, "unicode")}\n')


def _add(suite: Element, name: str, verdict: Verdict, message: str, lines: Iterable[str]) -> None:
    case = SubElement(suite, "testcase", classname="ensdiv", name=_printable(name), time=NO_TIME)
    if verdict in TAGS:
        said = _printable(f"{verdict}: {message}")
        body = SubElement(case, TAGS[verdict], type=verdict, message=said)
    else:
        body = SubElement(case, "system-out")
    body.text = "\n".join(map(_printable, lines))


def _evidence(comparison: Comparison, judgement: Judgement) -> Iterator[str]:
    yield f"Judged {wording.against(comparison, judgement.case.variant)}."
    yield from filter(None, [wording.culprit(comparison, judgement)])
    yield from judgement.case.missing
    latency = judgement.latency
    if latency:
        yield f"{latency.verdict}: {wording.latency_finding(latency)}."
    for check in judgement.checks[:MOST_CHECKS]:
        yield f"{check.verdict}: {wording.finding(check)}."
    rest = judgement.checks[MOST_CHECKS:]
    if rest:
        yield f"verdict.json has {wording.count(len(rest), 'more check')}."


def _printable(text: str) -> str:
    """XML cannot hold control characters, even as references."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in shown(text))
