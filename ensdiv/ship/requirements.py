"""What a card tells of each requirement."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ensdiv.analysis.outcomes import RESULTS, Result
from ensdiv.ship.request import Request

_UNJUDGED: dict[str, Any] = {
    "result": "not covered",
    "findings": ["It was not judged."],
    "checks": [],
}


@dataclass(frozen=True)
class Traced:
    id: str
    text: str
    result: Result
    findings: tuple[str, ...]
    checks: tuple[dict[str, Any], ...]
    """As in `verdict.json`, each with its figure, its interval, its images and its groups."""


def traced(request: Request, verdict: dict[str, Any]) -> Iterator[Traced]:
    """Each requirement at its worst, on any device that ran the variant, such as `int8@orin`."""
    for requirement in verdict.get("requirements", ()):
        found = [
            entry | ((request.is_one_engine and entry["one_engine"]) or {})
            for entry in requirement["results"]
            if entry["ensemble"] == request.subject
            and entry["variant"].partition("@")[0] == request.variant
        ]
        worst = min(found, key=lambda entry: RESULTS.index(entry["result"]), default=_UNJUDGED)
        findings, checks = tuple(worst["findings"]), tuple(worst["checks"])
        yield Traced(requirement["id"], requirement["text"], worst["result"], findings, checks)
