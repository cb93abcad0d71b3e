"""Opening a label file, or a DataFrame, as tables."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tailwise.common.errors import TailwiseError
from tailwise.data.readers import text, words, workbooks
from tailwise.data.readers.holding import content_of, text_of
from tailwise.data.readers.table import Table
from tailwise.data.shelves import Shelf

_WORKBOOKS, _JSON_LINES = (".xlsx", ".xlsm", ".xls", ".ods"), (".jsonl", ".ndjson")
_NO_TABLES = (".xml", ".yaml", ".yml", ".mat", ".pkl", ".npy", ".h5", ".hdf5", ".pt", ".db", ".sqlite", ".gz", ".pdf")
SUFFIXES = (".csv", ".tsv", ".txt", ".json", *_JSON_LINES, *_WORKBOOKS)


def read(
    path: Path, flagged: Sequence[str], is_file: Callable[[str], bool], shelf: Shelf | None = None
) -> dict[str, Table]:
    """The file's one table under "", or several under their sheets' or keys' names."""
    suffix, shelf = path.suffix.lower(), shelf or Shelf()
    if suffix in _WORKBOOKS:
        sheets = workbooks.read(content_of(path, shelf), path)
        names = {name: f"{path}, sheet {name!r}" if len(sheets) > 1 else str(path) for name in sheets}
        return {
            n: Table.of_lines(names[n], list(enumerate(rows, 1)), flagged, is_file, "row") for n, rows in sheets.items()
        }
    if suffix == ".numbers":
        raise TailwiseError(f"{path} is in Apple's own format. Export it as CSV in UTF-8.")
    if suffix in _NO_TABLES:
        raise TailwiseError(
            f"{path} is in no format that tailwise reads. Pass its folder, or a table of paths and labels."
        )
    content = text_of(path, shelf)
    if suffix in (".json", *_JSON_LINES):
        return _json(content, str(path))
    return {"": text.read(content, str(path), flagged, is_file)}


def is_frame(data: Any) -> bool:
    """Of pandas, Polars or Arrow."""
    return hasattr(data, "columns")


def of_frame(frame: Any) -> Table:
    """Row by row as it stands, whatever its index."""
    if hasattr(frame, "to_pydict"):
        return Table.of_columns("the DataFrame", frame.to_pydict())
    if len(set(frame.columns)) < len(frame.columns):
        raise TailwiseError("The DataFrame has two columns of one name. Rename or drop one.")
    if hasattr(frame, "iloc") and (named := [name for name in frame.index.names if name and name not in frame]):
        frame = frame.reset_index(named)
    return Table.of_columns("the DataFrame", {name: frame[name].to_list() for name in frame.columns})


def _json(content: str, name: str) -> dict[str, Table]:
    """An array of records, an object of such arrays, or one record after another."""
    decoder, values, end, content = json.JSONDecoder(), [], 0, content.rstrip()
    try:
        while end < len(content):
            while content[end].isspace():
                end += 1
            value, end = decoder.raw_decode(content, end)
            values.append(value)
    except json.JSONDecodeError as error:
        raise TailwiseError(f"{name}, line {error.lineno}: this is not valid JSON ({error.msg}).") from error
    except RecursionError as error:
        raise TailwiseError(f"{name} is nested too deeply to be a table.") from error
    if len(values) == 1 and isinstance(values[0], list):
        values = values[0]
    elif len(values) == 1 and isinstance(values[0], dict):
        parts = {key: part for key, part in values[0].items() if isinstance(part, list) and part and _are_records(part)}
        if {"images", "annotations"} <= parts.keys():
            raise TailwiseError(f"{name} is like COCO, but has no categories.")
        if values[0] and all(map(words.names_image, values[0])):
            return {"": Table.of_columns(name, {"path": values[0].keys(), "label": values[0].values()}, "record")}
        if parts:
            return {key: _records(part, f"{name}, under {key!r}") for key, part in parts.items()}
    if not _are_records(values):
        raise TailwiseError(f'{name} must hold records, such as {{"file_name": "a.jpg", "label": "cat"}}.')
    return {"": _records(values, name)}


def _are_records(values: list[Any]) -> bool:
    return all(isinstance(value, dict) for value in values)


def _records(records: list[dict[str, Any]], name: str) -> Table:
    keys = dict.fromkeys(key for record in records for key in record)
    if {"data", "annotations"} <= keys.keys():
        raise TailwiseError(f"{name} is Label Studio's nested export. Export the project as JSON-MIN or CSV.")
    if len(keys) * len(records) > 20 * sum(map(len, records)) + 10**6:
        raise TailwiseError(f'{name} must hold records with the same keys, such as "file_name" and "label".')
    return Table.of_columns(name, {key: [record.get(key) for record in records] for key in keys}, "record")
