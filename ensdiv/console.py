"""What the long-running steps tell the user."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

console = Console(highlight=False)
"""Set `console.quiet` to silence ensdiv."""

LOG_EVERY = 30.0
"""Seconds between progress lines where there is no terminal to redraw."""


def say(text: str) -> None:
    console.print(text, markup=False, emoji=False, soft_wrap=True)


@contextmanager
def progress(total: int) -> Iterator[Callable[[int], None]]:
    """Show images/s and time left. Yields the function that counts finished images."""
    live = console.is_terminal or console.is_jupyter
    columns = BarColumn(), TaskProgressColumn(), TextColumn("{task.description}")
    with Progress(*columns, console=console, disable=not live, refresh_per_second=2) as bar:
        task = bar.add_task("", total=total)
        start = logged = time.perf_counter()
        done = 0

        def advance(images: int) -> None:
            nonlocal done, logged
            done += images
            now = time.perf_counter()
            rate = done / (now - start)
            left = timedelta(seconds=round((total - done) / rate))
            status = f"{done:,}/{total:,} images, {rate:,.1f} images/s, {left} left"
            bar.update(task, completed=done, description=status)
            if not live and now - logged > LOG_EVERY:
                logged = now
                say(status)

        yield advance


@contextmanager
def quiet() -> Iterator[None]:
    before, console.quiet = console.quiet, True
    try:
        yield
    finally:
        console.quiet = before
