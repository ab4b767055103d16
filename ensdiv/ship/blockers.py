"""Everything that keeps an ensemble from being shipped as a pass."""

from collections.abc import Iterator
from typing import Any

from scipy.special import bdtrc

from ensdiv.analysis.join import join
from ensdiv.analysis.run_limits import RunLimits
from ensdiv.analysis.speeds import speeds
from ensdiv.records import Run
from ensdiv.records.info import FP32, REFERENCES
from ensdiv.ship.evidence import Entry, Evidence
from ensdiv.ship.request import Request
from ensdiv.tasks import task_of
from ensdiv.verdict import Verdict
from ensdiv.verdict.latency import LatencyCheck

Objection = tuple[Verdict, str]
"""The best verdict that is left, and why."""

LEAST_HIT_RATE = 0.05
"""However many classes there are, a hit rate below this counts as guessing."""


def of_entry(entry: Entry, latency: Entry | None) -> Iterator[Objection]:
    if latency and latency["verdict"] != "pass":
        if latency["verdict"] != "fail" and entry["latency"]["verdict"] == "fail":
            yield "fail", slow(entry["latency"], "As separate engines, it")
        yield latency["verdict"], slow(latency, "What is shipped")
    yield from _unmet(entry["checks"])
    yield from (("inconclusive", gap) for gap in entry["missing"])


def shipped_latency(request: Request, entry: Entry) -> Entry | None:
    """The latency check of what is shipped: the one engine, and not the separate ones."""
    latency = entry.get("latency")
    if latency and request.is_one_engine:
        untimed = {"verdict": "inconclusive", "p99_ms": None, "obstacle": "not timed"}
        return entry.get("one_engine_latency") or latency | untimed
    return latency


def reference_latency(request: Request, run: Run, held: RunLimits) -> Entry | None:
    """Check the reference against the latency limit, which `compare` does not do."""
    limit = held.limits.max_latency_ms
    if limit is None:
        return None
    timed = speeds(join([request.records_in(run)]), request.bench)
    check = LatencyCheck(limit, timed.found.get((FP32, request.subject)))
    return (check.of_one_engine if request.is_one_engine else check).entry


def reference_bounds(request: Request, held: RunLimits, verdict: Entry) -> Iterator[Objection]:
    """Hold the reference to the floors and ceilings, although it loses nothing."""
    if not (any(held.limits.targets()) or held.limits.requirements):
        return
    own = (e for e in verdict["baselines"] if e["variant"] in REFERENCES)
    entry = next((e for e in own if e["ensemble"] == request.subject), None)
    if entry:
        yield from of_entry(entry, None)
    else:
        yield "inconclusive", f"{FP32} was not held to its floors. Compare the run by itself."


def beside(request: Request, entries: list[Entry]) -> Iterator[Objection]:
    """Objections from the same variant as it ran on another device, such as `int8@orin`."""
    for entry in entries:
        name = entry["variant"]
        if entry["ensemble"] == request.subject and name.startswith(f"{request.variant}@"):
            for verdict, reason in of_entry(entry, shipped_latency(request, entry)):
                yield verdict, f"{name} did not pass. {reason}"


def elsewhere(request: Request, held: RunLimits) -> Iterator[Objection]:
    """Objections from failures of these very graphs in comparisons with other runs."""
    for failure in held.failures:
        if failure.graphs == request.graphs:
            yield "fail", f"{failure.text} Mend that, and repeat the comparison."


def guessing(request: Request, evidence: Evidence, groups: int) -> Iterator[Objection]:
    """Object if the hit rate is no better than chance. Limits are on changes, so they miss that."""
    task = task_of(request.manifest)
    metric = task.metrics.table[task.metrics.hit_rate]
    best = max(
        (figures[metric.name].value or 0 for figures in evidence.figures.values()), default=0
    )
    count = min(groups, evidence.images)
    chance = max(task.ship.chance(request.manifest.classes), LEAST_HIT_RATE)
    if bdtrc(round(best * count) - 1, count, chance) > 0.025:
        yield (
            "inconclusive",
            f"A {metric.words} of {best:.1%} on {count:,} images does not show that it is better "
            "than guessing. Check the labels, or add images.",
        )


def is_of(request: Request, subject: str, variant: str) -> bool:
    return (subject, variant) == (request.subject, request.variant)


def _unmet(checks: list[Entry]) -> Iterator[Objection]:
    verbs: dict[Verdict, str] = {"fail": "failed", "inconclusive": "could not be decided"}
    for verdict, verb in verbs.items():
        if found := [check for check in checks if check["verdict"] == verdict]:
            worst = found[0]
            whose = "".join(f" of {worst[k]}" for k in ("class_name", "member") if worst.get(k))
            what = worst.get("requirement") or worst.get("bound") or f"{worst['metric']}{whose}"
            yield (
                verdict,
                f"{len(found)} of the {len(checks)} checks {verb}, such as that on {what} in "
                f"{worst['condition']}.",
            )


def slow(latency: dict[str, Any], what: str) -> str:
    limit = f"{latency['limit_ms']:g} ms"
    if latency["verdict"] == "fail":
        return f"{what} has a p99 latency of {latency['p99_ms']:.4g} ms, over {limit}."
    return f"{what} was not held to the latency limit of {limit} ({latency['obstacle']})."
