"""Cutting a data set down: a subset of its classes, a reserve, a long tail, the tasks of a stream.

All use NumPy's legacy generator with fixed seeds, the papers' where they have one, so they are the same in every run.
"""

from typing import TypeVar

import numpy as np

from tailwise.common.errors import TailwiseError
from tailwise.data.listing import Labelled

Data = TypeVar("Data", bound=Labelled)


def class_order(classes: int) -> np.ndarray:
    return np.random.RandomState(1993).permutation(classes)


def subset_of_classes(data: Data, count: int) -> Data:
    if count > len(data.classes):
        raise TailwiseError(f"Cannot keep {count} classes: the data has {len(data.classes)}.")
    return data.with_classes([data.classes[label] for label in sorted(class_order(len(data.classes))[:count])])


def reserve(data: Data, count: int) -> tuple[Data, Data]:
    """The rest, and `count` images of each class. Taken before a long tail is cut, those can score the rare classes."""
    if (least := int(data.counts.min())) <= count:
        name = data.classes[data.counts.argmin()]
        raise TailwiseError(f"Cannot reserve {count:,} images of each class: {name!r} has only {least:,}.")
    rng = np.random.RandomState(1)
    held = np.concatenate([rng.permutation(rows)[:count] for rows in data.rows_by_class()])
    return data.select(np.setdiff1d(np.arange(len(data)), held)), data.select(np.sort(held))


def long_tail_counts(head: int, classes: int, ratio: float) -> list[int]:
    # In exactly this form: a per-class ratio raised to a power ends on 4, not 5, for CIFAR-100.
    return [max(1, int(head * (1 / ratio) ** (rank / max(1, classes - 1)))) for rank in range(classes)]


def long_tail(data: Data, ratio: float) -> Data:
    """Keep all of the first class, and exponentially fewer of the others, down to 1/`ratio` of it."""
    rng = np.random.RandomState(0)
    counts = long_tail_counts(int(data.counts[0]), len(data.classes), ratio)
    kept = [rng.permutation(rows)[:count] for rows, count in zip(data.rows_by_class(), counts, strict=True)]
    return data.select(np.sort(np.concatenate(kept)))


def task_sizes(classes: int, tasks: int, base: int = 0) -> list[int]:
    """A base task, if any, and then `tasks` equal ones. Leftover classes go to the earliest of those."""
    if tasks < 1 or base < 0:
        raise TailwiseError("A stream needs at least one task, and its base cannot be negative.")
    if tasks > classes - base:
        after = f" after a base of {base}" if base else ""
        raise TailwiseError(f"Cannot make {tasks} tasks{after} from {classes} classes.")
    size, leftover = divmod(classes - base, tasks)
    sizes = [base] * (base > 0) + [size + (task < leftover) for task in range(tasks)]
    if sizes[0] < 2:
        raise TailwiseError("The first task needs two classes or more. Use fewer tasks, or a base of 2.")
    return sizes


def split_into_tasks(data: Labelled, tasks: int, base: int, order: str) -> list[list[str]]:
    """The class names of each task: largest classes first if "ordered", else in the papers' fixed shuffle."""
    labels = np.argsort(-data.counts, kind="stable") if order == "ordered" else class_order(len(data.classes))
    ends = np.cumsum(task_sizes(len(data.classes), tasks, base))
    return [[data.classes[label] for label in task] for task in np.split(labels, ends[:-1])]
