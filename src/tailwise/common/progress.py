"""Progress bars and the log. Both go to standard error; bars appear only on a terminal."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

log = logging.getLogger("tailwise")
console = Console(stderr=True, markup=False, highlight=False, emoji=False)


def silence() -> None:
    """Leave all but errors to another process."""
    log.setLevel(logging.ERROR)


@contextmanager
def hushed() -> Iterator[None]:
    """The same, within the block."""
    level = log.level
    silence()
    try:
        yield
    finally:
        log.setLevel(level)


def is_silent() -> bool:
    return not log.isEnabledFor(logging.WARNING)


@contextmanager
def bar(title: str, total: int | None, done: int = 0) -> Iterator[Callable[[float], None]]:
    """Show a bar with the time left, and yield the function that advances it."""
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("left"),
        console=console,
        transient=True,
        redirect_stdout=False,
        speed_estimate_period=600,
        disable=is_silent() or not (console.is_terminal or console.is_jupyter),
    ) as progress:
        task = progress.add_task(title, total=total, completed=done)
        yield lambda amount: progress.advance(task, amount)
