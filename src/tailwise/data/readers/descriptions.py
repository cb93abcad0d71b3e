"""The words that the user gives to classes, as pairs or in a table."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tailwise.common.errors import TailwiseError
from tailwise.data import names
from tailwise.data.readers import formats
from tailwise.data.readers.opening import opening
from tailwise.data.readers.table import as_text

Pairs = Mapping[str, str] | Iterable[tuple[str, str]]
_CLASS, _TEXT = ("class", "label", "name", "class name", "category"), ("description", "text", "prompt", "caption")
_LONGEST = 2000  # letters


def described(pairs: Pairs, table: Any) -> dict[str, str]:
    """By the names as they were typed."""
    if isinstance(pairs, str):
        raise TailwiseError('Give each description with its class, as in describe={"Scarf": "a knitted scarf"}.')
    given = [("", *pair) for pair in (pairs.items() if isinstance(pairs, Mapping) else pairs)]
    result: dict[str, str] = {}
    for where, typed, words in [*(_rows(table) if table is not None else ()), *given]:
        name, text = names.clean(as_text(typed)), " ".join(as_text(words).split())
        if not name:
            raise TailwiseError(f"{where}The description {text!r} is for no class. Give the class's name with it.")
        if not any(map(str.isalnum, text)):
            raise TailwiseError(
                f"{where}The description of {name!r} is empty. Say what it looks like, or leave it out."
            )
        if len(text) > _LONGEST:
            raise TailwiseError(f"{where}The description of {name!r} has over {_LONGEST:,} letters. Make it one line.")
        if result.setdefault(name, text) != text:
            raise TailwiseError(f"{where}The class {name!r} has two descriptions. Keep one.")
    return result


def _rows(data: Any) -> Iterator[tuple[str, str, str]]:
    if formats.is_frame(data):
        tables = [formats.of_frame(data)]
    elif isinstance(data, str | os.PathLike):
        with opening():
            found = formats.read(Path(data).expanduser(), [*_CLASS, *_TEXT], lambda cell: False)
        tables = [table for table in found.values() if table.columns]
    else:
        raise TailwiseError("The descriptions must be a table's file or a DataFrame. Pass a dictionary as `describe`.")
    if not any(map(len, tables)):
        raise TailwiseError(f"{data} holds no descriptions. It needs a header 'class,description' and a row below it.")
    for table in tables:
        name, text = (next((c for c in map(table.column, usual) if c is not None), None) for usual in (_CLASS, _TEXT))
        if name is None or text is None:
            raise table.refusal("needs the columns 'class' and 'description'", "Give it that header.")
        for row, cells in enumerate(zip(table.columns[name], table.columns[text], strict=True)):
            if any(cells):
                yield f"{table.where(row)}: ", *cells
