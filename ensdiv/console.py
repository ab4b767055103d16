"""What the long-running steps tell the user."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from datetime import timedelta
from time import perf_counter
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column

T = TypeVar("T")

console = Console(highlight=False)
"""Set `console.quiet` to silence ensdiv."""

REDRAW_EVERY = 0.5
LOG_FIRST, LOG_EVERY = 10.0, 30.0
"""Seconds before the first line of progress and between the others, where there is no terminal."""

_showing = ContextVar("showing", default=False)


def say(text: str) -> None:
    console.print(printable(text), markup=False, emoji=False, soft_wrap=True)


def first_few(names: Sequence[object], most: int) -> str:
    """Such as `a, b, c and 4 more`."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more


def printable(text: str) -> str:
    """With control characters spelled out, so that no name in it can steer a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], text)


@contextmanager
def progress(total: int, doing: str = "", unit: str = "images") -> Iterator[Callable[[int], None]]:
    """Show how much is done and the time left. Yields the function that counts what is finished.

    A step inside another shows nothing, as the outer one's time left includes it.
    """
    if _showing.get():
        yield lambda finished: None
        return
    live = console.is_terminal or console.is_jupyter
    text = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True))
    # No thread redraws it, as that would take the GIL in the middle of a timed frame.
    bar = Progress(BarColumn(12), text, console=console, auto_refresh=False, transient=True)
    start, done, title = perf_counter(), 0, f"{doing}: " if doing else ""
    task = bar.add_task(f"{title}0 of {total:,} {unit}", total=total)
    due = start + (REDRAW_EVERY if live else LOG_FIRST)

    def advance(finished: int) -> None:
        nonlocal done, due
        done, now = done + finished, perf_counter()
        if not done or now <= due:
            return
        rate = done / (now - start)
        left = timedelta(seconds=round(max(total - done, 0) / rate))
        speed = f"{rate:,.1f} a second, " if unit == "images" else ""
        status = f"{title}{done:,} of {total:,} {unit}, {speed}{left} left"
        if live:
            due = now + REDRAW_EVERY
            bar.update(task, completed=done, description=status, refresh=True)
        elif done < total:
            due = now + LOG_EVERY
            say(status)

    _showing.set(True)
    try:
        with bar if live else nullcontext():
            yield advance
    finally:
        _showing.set(False)


def tracked(items: Iterable[T], total: int, doing: str, unit: str) -> Iterator[T]:
    """The items, with `progress` shown as each is dealt with."""
    with progress(total, doing, unit) as advance:
        for item in items:
            yield item
            advance(1)


@contextmanager
def quiet() -> Iterator[None]:
    before, console.quiet = console.quiet, True
    try:
        yield
    finally:
        console.quiet = before
