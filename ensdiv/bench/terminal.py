"""Timings as tables."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ensdiv.records.timings import Latency, Timing, Timings

Cells = dict[str, str | None]


def print_timings(timings: Timings, console: Console) -> None:
    def say(text: str) -> None:
        console.print(Text(text), soft_wrap=True)

    every = timings.timings
    say(f"\nTimed on the {timings.device_and_mode} with {timings.backend}, on {timings.images}.")
    tables = {
        "Latency at batch 1, end to end, in ms": [(t, _single_stream(t)) for t in every],
        "Throughput, with the batch in memory": [(t, row) for t in every for row in _offline(t)],
    }
    paced = every[0].paced
    if paced:
        title = f"At {paced.rate_hz:g} frames/s, from each due time, in ms"
        tables[f"{title}; deadline {paced.deadline_ms:.3g} ms"] = [(t, _paced(t)) for t in every]
    for title, rows in tables.items():
        if rows:
            say(f"\n{title}")
            console.print(_table(rows))
    if any(timing.simulated for timing in every):
        say("* Simulated: this says nothing of that precision's speed in TensorRT.")
    if any(timing.end_to_end.p99_9_ms is None for timing in every):
        say("p50, p90, p99 and p99.9 need --samples of 20, 100, 1,000 and 10,000.")
    for warning in timings.warnings:
        say(f"Warning: {warning}")


def _single_stream(timing: Timing) -> Cells:
    return {
        **_latency(timing.end_to_end),
        "device mean": _number(timing.device.mean_ms if timing.device else None),
        "× fp16": _shown(timing.speed_over_fp16, ".2f"),
        "MB": _shown(timing.device_megabytes, ",.0f"),
        "went on": _shown(timing.escalated, ".0%"),
    }


def _paced(timing: Timing) -> Cells:
    assert timing.paced
    return {**_latency(timing.paced.latency), "missed": f"{timing.paced.missed:,}"}


def _offline(timing: Timing) -> Iterator[Cells]:
    for at in timing.throughput:
        yield {
            "batch": str(at.batch),
            "images/s": _number(at.images_per_second),
            "TFLOP/s": _number(at.teraflop_per_second),
            "× fp16": _shown(at.speed_over_fp16, ".2f"),
            "W": _number(at.watts),
            "J/image": _number(at.joules_per_image),
        }


def _latency(latency: Latency) -> Cells:
    names = ("mean", "p50", "p90", "p99", "p99.9", "max")
    values = {name: getattr(latency, f"{name.replace('.', '_')}_ms") for name in names}
    return {"frames": f"{latency.samples:,}", **{k: _number(v) for k, v in values.items()}}


def _table(rows: Sequence[tuple[Timing, Cells]]) -> Table:
    """A table of the rows, without the columns that are empty throughout."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    columns = [name for name in rows[0][1] if any(row[name] for _, row in rows)]
    table.add_column("", overflow="fold")
    table.add_column("", no_wrap=True)
    for name in columns:
        table.add_column(name, justify="right", no_wrap=True)
    by_subject = defaultdict(list)
    for timing, row in rows:
        schedule = "" if timing.schedule == "in turn" else f", {timing.schedule}"
        by_subject[timing.subject + schedule].append((timing, row))
    for subject, own in by_subject.items():
        for i, (timing, row) in enumerate(own):
            variant = f"{timing.variant}*" if timing.simulated else timing.variant
            cells = "" if i else subject, variant
            table.add_row(*map(Text, (*cells, *(row[name] or "–" for name in columns))))
    return table


def _number(value: float | None) -> str | None:
    return _shown(value, ",.0f" if value and value >= 100 else "#.3g")


def _shown(value: float | None, form: str) -> str | None:
    return None if value is None else format(value, form)
