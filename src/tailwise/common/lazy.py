"""A value that is made when it is first needed."""

import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class Lazy(Generic[Value]):
    """Call it for the value, from any thread. A pickle holds the value itself."""

    def __init__(self, make: Callable[[], Value]) -> None:
        self._make, self._made, self._lock = make, list[Value](), threading.Lock()

    def __call__(self) -> Value:
        with self._lock:
            if not self._made:
                self._made.append(self._make())
        return self._made[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return ready, (self(),)


def ready(value: Value) -> Lazy[Value]:
    return Lazy(lambda: value)
