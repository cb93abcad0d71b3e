"""The processes that `torchrun` starts, and what they share. In a lone process, all of this does nothing."""

import atexit
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from tailwise.common import progress
from tailwise.common.errors import TailwiseError

Value = TypeVar("Value")
_apart = ContextVar("apart", default=False)


def join() -> None:
    """Meet the other ranks, if `torchrun` started this process. From then on, only the first speaks."""
    if _apart.get() or not dist.is_available() or not dist.is_torchelastic_launched():
        return
    if not dist.is_initialized():
        # A rank may wait for another's whole share of a study. If one dies, torchrun stops the rest.
        has_nccl = torch.cuda.is_available() and dist.is_nccl_available()
        if has_nccl and local_rank() < torch.cuda.device_count():
            torch.cuda.set_device(local_rank())
        dist.init_process_group("cpu:gloo,cuda:nccl" if has_nccl else "gloo", timeout=timedelta(days=100))
        atexit.register(lambda: dist.destroy_process_group() if dist.is_initialized() else None)
    if rank():
        progress.silence()


def count() -> int:
    return dist.get_world_size() if not _apart.get() and dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if count() > 1 else 0


def local_rank() -> int:
    """Among the processes on this machine."""
    return int(os.environ["LOCAL_RANK"]) if dist.is_available() and dist.is_torchelastic_launched() else 0


def writes() -> bool:
    return rank() == 0


@contextmanager
def apart() -> Iterator[None]:
    """Within the block, this rank works as a lone process would."""
    token = _apart.set(True)
    try:
        yield
    finally:
        _apart.reset(token)


def wait() -> None:
    """Until every rank has come this far."""
    mean(torch.zeros(1))


def once(write: Callable[..., object], *arguments: object) -> None:
    """The first rank calls `write`: after the others have read what it replaces, and before they go on."""
    wait()
    if writes():
        write(*arguments)
    wait()


@contextmanager
def in_turn() -> Iterator[None]:
    """One rank of each machine runs the block first, so that the others find its downloads and caches."""
    if local_rank():
        wait()
    try:
        yield
    except TailwiseError:  # which the others will meet too, and which the caller may catch
        if not local_rank():
            wait()
        raise
    if not local_rank():
        wait()


def mean(value: Tensor) -> Tensor:
    """The mean over the ranks of a floating-point tensor that needs no gradient."""
    if count() == 1:
        return value
    dist.all_reduce(total := value.clone(memory_format=torch.contiguous_format))
    return total / count()


def agreed(value: Tensor) -> Tensor:
    """The first rank's `value`. Devices need not round alike."""
    if count() > 1:
        dist.broadcast(value := value.clone(memory_format=torch.contiguous_format), 0)
    return value


def gathered(value: Value) -> list[Value]:
    """Every rank's `value`."""
    values: list[Any] = [value] * count()
    if count() > 1:
        dist.all_gather_object(values, value)
    return values


def in_step(values: Iterable[Value]) -> Iterator[list[Value]]:
    """The next of every rank's `values`, again and again, until all have run out."""
    values = iter(values)
    while found := [value for own in gathered(list(islice(values, 1))) for value in own]:
        yield found


def share(rows: np.ndarray, least: int = 1) -> np.ndarray:
    """This rank's part of `rows`. The first are repeated until all parts are equal, and at least `least` long."""
    return np.resize(rows, (count(), max(least, -(-len(rows) // count()))))[rank()]


def spread(function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
    """`function(rows)`, of which each rank computes a part."""
    return np.concatenate(gathered(function(share(rows))))[: len(rows)]


def own(rng: np.random.Generator) -> np.random.Generator:
    """A generator for this rank's part of the work. `rng` stays in step on all of them."""
    return rng if count() == 1 else rng.spawn(count())[rank()]
