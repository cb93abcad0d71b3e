"""A time after which training stops at a checkpoint."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_end: ContextVar[float] = ContextVar("end", default=float("inf"))


class OutOfTime(Exception):
    """Nothing is lost: the run goes on when it is resumed."""


@contextmanager
def until(end: float) -> Iterator[None]:
    """`end` is by `time.time`, so that several processes can share it."""
    token = _end.set(end)
    try:
        yield
    finally:
        _end.reset(token)


def check(needed: float = 0) -> None:
    """Raise `OutOfTime` unless so many seconds are left."""
    if time.time() + needed > _end.get():
        raise OutOfTime
