"""Opening a label file, or a DataFrame, as tables."""

import json
import re
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tailwise.common.errors import TailwiseError
from tailwise.data.readers import text, words
from tailwise.data.readers.table import Table, as_text

if TYPE_CHECKING:
    from python_calamine import CalamineWorkbook

MAX_BYTES = 2**30
_WORKBOOKS, _JSON_LINES = (".xlsx", ".xlsm", ".xls", ".ods"), (".jsonl", ".ndjson")
SUFFIXES = (".csv", ".tsv", ".txt", ".json", *_JSON_LINES, *_WORKBOOKS)


def read(path: Path, flagged: Sequence[str], is_file: Callable[[str], bool]) -> dict[str, Table]:
    """The file's one table under "", or several under their sheets' or keys' names."""
    if path.stat().st_size > MAX_BYTES:
        raise TailwiseError(f"{path} is too large for a label file; the limit is {MAX_BYTES >> 30} GiB.")
    suffix = path.suffix.lower()
    if suffix in _WORKBOOKS:
        return _workbook(path, flagged, is_file)
    if suffix == ".numbers":
        raise TailwiseError(f"{path} is in Apple's own format. Export it as CSV in UTF-8.")
    try:
        content = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise TailwiseError(f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel: CSV UTF-8).") from error
    if "\0" in content:
        raise TailwiseError(f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel: CSV UTF-8).")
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


def _workbook(path: Path, flagged: Sequence[str], is_file: Callable[[str], bool]) -> dict[str, Table]:
    from python_calamine import CalamineError, CalamineWorkbook, MergedCellsNotSupported

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        try:
            sheets = {name: _rows(book, name, merges=True) for name in book.sheet_names}
        except MergedCellsNotSupported:  # OpenDocument
            if re.search(rb'number-rows-spanned="(?!1")', zipfile.Path(path, "content.xml").read_bytes()):
                raise TailwiseError(f"{path} has cells that are merged over rows. Save it as .xlsx.") from None
            sheets = {name: _rows(book, name, merges=False) for name in book.sheet_names}
    except CalamineError as error:
        raise TailwiseError(f"Cannot read the workbook {path}: {error}.") from error
    return {
        name: Table.of_lines(
            f"{path}, sheet {name!r}" if len(sheets) > 1 else str(path),
            list(enumerate(rows, 1)),
            flagged,
            is_file,
            "row",
        )
        for name, rows in sheets.items()
    }


def _rows(book: "CalamineWorkbook", name: str, merges: bool) -> list[list[str]]:
    """A cell that is merged downwards is stored once, but belongs to each of its rows that is not empty."""
    sheet = book.get_sheet_by_name(name, load_merged_cells=merges)
    rows = [list(map(as_text, cells)) for cells in sheet.to_python(skip_empty_area=False)]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if merges else ():
        for row in rows[top + 1 : bottom + 1]:
            if left < len(row) and any(row):
                row[left] = rows[top][left]
    return rows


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
            raise TailwiseError(
                f"{name} is in COCO's format. Make a table of each image's file name and its one label."
            )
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
