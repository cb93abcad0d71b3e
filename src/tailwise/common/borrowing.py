"""Borrowing a library's process-wide settings, so that threads that train and predict at once leave them as found."""

import threading
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager


def borrowed(change: Callable[..., Iterator[None]]) -> Callable[..., AbstractContextManager[None]]:
    """Like `contextmanager`, but the first thread to enter makes the change and the last to leave undoes it."""
    lock, users, undoing = threading.Lock(), Counter[Hashable](), dict[Hashable, ExitStack]()

    @contextmanager
    def block(*arguments: Hashable) -> Iterator[None]:
        with lock:
            if not users[arguments]:
                undoing[arguments] = ExitStack()
                undoing[arguments].enter_context(contextmanager(change)(*arguments))
            users[arguments] += 1
        try:
            yield
        finally:
            with lock:
                users[arguments] -= 1
                if not users[arguments]:
                    undoing.pop(arguments).close()

    return block


@borrowed
def without_warnings() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore"):
        yield
