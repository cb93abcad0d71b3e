"""Progress bars and the log. Both go to standard error; where that is no terminal, a bar becomes lines."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from tailwise.common.borrowing import borrowed

SECONDS_BETWEEN_LINES = 30
_is_hushed = ContextVar("is_hushed", default=False)
log = logging.getLogger("tailwise")
log.addFilter(lambda record: record.levelno >= logging.ERROR or not _is_hushed.get())
console = Console(stderr=True, markup=False, highlight=False, emoji=False)


def silence() -> None:
    """Leave all but errors to another process."""
    log.setLevel(logging.ERROR)


@contextmanager
def hushed() -> Iterator[None]:
    """Within the block, this thread logs only errors."""
    token = _is_hushed.set(True)
    try:
        yield
    finally:
        _is_hushed.reset(token)


@borrowed
def only_errors_from(*libraries: str) -> Iterator[None]:
    """Within the block, those libraries' loggers are quiet. The caller's program gets them back as they were."""
    levels = {logger: logger.level for logger in map(logging.getLogger, libraries)}
    for logger in levels:
        logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


def is_silent() -> bool:
    return _is_hushed.get() or not log.isEnabledFor(logging.WARNING)


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


@contextmanager
def bar(title: str, total: int | None, done: int = 0) -> Iterator[Callable[[float], None]]:
    """Show progress with the time left, and yield the function that advances it."""
    if not (console.is_terminal or console.is_jupyter):
        yield _Lines(title, total, done)
        return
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
        disable=is_silent(),
    ) as progress:
        task = progress.add_task(title, total=total, completed=done)
        yield lambda amount: progress.advance(task, amount)


class _Lines:
    """What a log file gets in place of a bar."""

    def __init__(self, title: str, total: int | None, done: float) -> None:
        self._title, self._total, self._first, self._done = title, total, done, done
        self._started = self._logged = time.monotonic()

    def __call__(self, amount: float) -> None:
        self._done += amount
        now = time.monotonic()
        if now < self._logged + SECONDS_BETWEEN_LINES or self._done == self._first:
            return
        self._logged = now
        if not self._total:
            log.info(f"{self._title}: {self._done:,.0f} so far")
            return
        left = (now - self._started) / (self._done - self._first) * max(0, self._total - self._done)
        log.info(f"{self._title}: {self._done / self._total:.0%}, {duration(left)} left")
