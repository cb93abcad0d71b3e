"""Tables whose rows name the model's own samples, as a review's do. The files need not exist any more."""

import os
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tailwise.catalogue.samples import Samples
from tailwise.common.escaping import for_spreadsheet
from tailwise.data.readers import formats, words
from tailwise.data.readers.opening import opening
from tailwise.data.readers.table import Table
from tailwise.trust.doubts import unstamped


class Line(NamedTuple):
    number: int  # in the table
    path: str
    row: int | None  # among the samples
    sample: bytes | None  # its id, if the table has one
    changes: int | None  # and how many changes the model had when that was written


def is_review(table: Table) -> bool:
    return table.column("reason") is not None and table.column("suggestion") is not None


def lines(table: Table, samples: Samples) -> list[Line]:
    """Those that have a path. An id counts for more, since another image may have taken the name."""
    paths, ids = (None if column is None else table.columns[column] for column in map(table.column, ("path", "id")))
    assert paths is not None
    stamps = [unstamped(text) for text in ids] if ids and is_review(table) else [None] * len(paths)
    by_id, wanted = defaultdict[bytes, list[int]](list), set(paths)
    for row in np.flatnonzero(np.isin(samples.ids, [stamp[0] for stamp in stamps if stamp])).tolist():
        by_id[samples.ids[row]].append(row)
    by_name = {
        spelt: row
        for row, name in enumerate(samples["name"])
        for spelt in (name, for_spreadsheet(name))
        if spelt in wanted
    }

    def line(number: int, path: str, stamp: tuple[bytes, int] | None) -> Line:
        if stamp is None:
            return Line(number, path, by_name.get(path), None, None)
        rows = by_id[stamp[0]]  # several, if one file came under several labels
        return Line(number, path, by_name[path] if by_name.get(path) in rows else next(iter(rows), None), *stamp)

    return [line(number, *cells) for number, cells in enumerate(zip(paths, stamps, strict=True)) if cells[0]]


def root_of(data: Any) -> Path:
    """Where its paths start."""
    return Path(data).expanduser().parent if isinstance(data, str | os.PathLike) else Path()


def table_of(data: Any) -> Table | None:
    """`data` as a table, if it is one with a review's column of paths."""
    table = _table(data)
    return table if table is not None and "path" in map(words.plain, table.header or ()) else None


def _table(data: Any) -> Table | None:
    if isinstance(data, list) and data and all(hasattr(row, "suggestion") for row in data):  # from `Model.review`
        return Table.of_columns("the review", dict(zip(data[0]._fields, zip(*data, strict=True), strict=True)))
    if formats.is_frame(data):
        return formats.of_frame(data)
    if isinstance(data, str | os.PathLike) and (path := Path(data).expanduser()).is_file():
        with opening():
            found = formats.read(path, [], lambda cell: False) if path.suffix.lower() in formats.SUFFIXES else {}
        return found.popitem()[1] if len(found) == 1 else None
    return None
