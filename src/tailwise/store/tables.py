"""NumPy columns as Parquet, and large arrays as .npy files. Both are written and read a part at a time."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tailwise.catalogue import columns
from tailwise.common import arrays

_ROWS = 2**15
NAMES, TEXT = "names", "text"  # the kinds of a column of objects: sets of strings, or strings


def _encoded(text: str) -> bytes:
    """A file's name need not be valid Unicode."""
    return text.encode(errors="surrogatepass")


def _decoded(content: bytes) -> str:
    return content.decode(errors="surrogatepass")


def _as_arrow(column: np.ndarray, kind: str | None) -> Any:
    if kind == TEXT:
        return pa.array(map(_encoded, column), pa.binary(), size=len(column))
    if kind == NAMES:
        return pa.array(columns.mapped(lambda names: sorted(map(_encoded, names)), column), pa.list_(pa.binary()))
    column = np.ascontiguousarray(column)
    if column.dtype.kind == "S" or (column.ndim > 1 and column.dtype == np.uint8):
        size = column.itemsize * int(np.prod(column.shape[1:]))
        return pa.Array.from_buffers(pa.binary(size), len(column), [None, pa.py_buffer(column.tobytes())])
    return pa.array(column) if column.ndim == 1 else pa.FixedSizeListArray.from_arrays(column.ravel(), column.shape[1])


def _as_numpy(array: Any, kind: Any) -> np.ndarray:
    if kind == TEXT:
        return columns.objects(map(_decoded, array.to_pylist()))
    if kind == NAMES:
        return columns.mapped(lambda names: frozenset(map(_decoded, names)), map(tuple, array.to_pylist()))
    if pa.types.is_fixed_size_binary(array.type):
        return np.frombuffer(array.buffers()[1], kind, len(array), array.offset * array.type.byte_width)
    if pa.types.is_fixed_size_list(array.type):
        return array.flatten().to_numpy().reshape(len(array), array.type.list_size)
    return array.to_numpy(zero_copy_only=False)


def write(file: IO[bytes], table: Mapping[str, np.ndarray], kinds: Mapping[str, str]) -> None:
    """`kinds` are those of the columns of objects."""

    def batch(start: int, rows: int) -> Any:
        return pa.table({name: _as_arrow(table[name][start : start + rows], kinds.get(name)) for name in table})

    with pq.ParquetWriter(file, batch(0, 0).schema, compression="none", write_statistics=False) as writer:
        for start in range(0, len(next(iter(table.values()))), _ROWS):
            writer.write_table(batch(start, _ROWS))


def read(path: Path, kinds: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """`kinds` names the columns, each with its NumPy type or its kind of object."""
    with pq.ParquetFile(path, pre_buffer=False) as file:
        length, start, table = file.metadata.num_rows, 0, {}
        for name, kind in kinds.items():
            is_object = isinstance(kind, str) and kind in (NAMES, TEXT)
            table[name] = np.empty(length, object) if is_object else arrays.empty((length,), kind)
        for batch in file.iter_batches(_ROWS, columns=list(kinds), use_threads=False):
            for name, kind in kinds.items():
                table[name][start : start + len(batch)] = _as_numpy(batch[name], kind)
            start += len(batch)
    pa.default_memory_pool().release_unused()
    return table


def write_array(file: IO[bytes], length: int, rows: Callable[[slice], np.ndarray]) -> None:
    """`rows` gives any run of them."""
    none = rows(slice(0, 0))
    header = {"descr": none.dtype.str, "fortran_order": False, "shape": (length, *none.shape[1:])}
    np.lib.format.write_array_header_1_0(file, header)
    for part in arrays.slices(length, int(np.prod(none.shape[1:]))):
        file.write(np.ascontiguousarray(rows(part)).data)


def mapped(path: Path) -> np.ndarray:
    return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
