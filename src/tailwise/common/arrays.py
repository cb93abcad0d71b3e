"""Arrays that may be larger than memory."""

import shutil
import tempfile
from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from tailwise.common import files
from tailwise.common.errors import TailwiseError

IN_MEMORY_BYTES = 2**25
_AT_A_TIME = 2**20  # numbers


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """A large one is mapped from a nameless file in the cache folder, which goes when the array does."""
    if (size := int(np.prod(shape)) * np.dtype(dtype).itemsize) <= IN_MEMORY_BYTES:
        return np.empty(shape, dtype)
    (folder := files.cache_folder()).mkdir(parents=True, exist_ok=True)
    files.check_writable(folder)
    if shutil.disk_usage(folder).free < size:
        raise TailwiseError(
            f"This needs {size / 1e9:.1f} GB in {folder}. Free some space, or set TAILWISE_CACHE to a folder on "
            "another disk."
        )
    with tempfile.TemporaryFile(dir=folder) as file:
        kind = np.dtype(dtype)
        return np.asarray(np.memmap(file, kind.base, "w+", shape=(*shape, *kind.shape)))


def slices(rows: int, width: int) -> Iterator[slice]:
    """Runs of rows, of `width` numbers each, that are small enough to work on in memory."""
    size = max(1, _AT_A_TIME // max(1, width))
    return (slice(start, start + size) for start in range(0, rows, size))


def taken(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`array[rows]`, mapped if it is large."""
    result = empty((len(rows), *array.shape[1:]), array.dtype)
    for part in slices(len(rows), int(np.prod(array.shape[1:]))):
        result[part] = array[rows[part]]
    return result


def by_first_appearance(values: np.ndarray) -> np.ndarray:
    """Numbers from 0 that equal values share, and that do not depend on what the values are called."""
    _, first, numbers = np.unique(values, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[numbers]


def turns(numbers: np.ndarray) -> np.ndarray:
    """How many rows of the same number come before each."""
    order, result = np.argsort(numbers, kind="stable"), np.empty(len(numbers), np.int64)
    result[order] = np.arange(len(numbers)) - np.searchsorted(numbers[order], numbers[order])
    return result


def rows_by_number(numbers: np.ndarray, least: int = 1) -> list[np.ndarray]:
    """The ascending rows of each number that occurs at least so often."""
    sizes = np.bincount(numbers)
    rows = np.flatnonzero(sizes[numbers] >= least)
    ends = sizes[sizes >= least].cumsum()
    return np.split(rows[np.argsort(numbers[rows], kind="stable")], ends[:-1]) if len(rows) else []
