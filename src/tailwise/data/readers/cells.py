"""Reading a column's cells as labels: one each, or several with a separator between them."""

import ast
import re
from collections.abc import Collection, Sequence

from tailwise.common.errors import TailwiseError
from tailwise.data.readers import words
from tailwise.data.readers.found import AreSeveral
from tailwise.data.readers.table import Table
from tailwise.data.tags import Marks
from tailwise.settings import Reading

_PLAIN, _IN_NAMES = "|;", ", +/&"  # separators; the others are common in names too
_MONTH = "jan|feb|mar|mrz|apr|may|mai|jun|jul|aug|sep|oct|okt|nov|dec|dez"
_DATE = re.compile(rf"\d\d?[-. ]+(?:{_MONTH})|(?:{_MONTH})[-. ]+\d\d", re.IGNORECASE)
_ROUNDED = re.compile(r"\d[.,]\d+E\+\d\d")
_ADVICE = "Format the column as text and enter them again, or go back to the original file."


def labels(table: Table, column: int, reading: Reading) -> Sequence[str | Marks]:
    own, separator = table.columns[column], reading.label_separator
    rows = {cell: row for row, cell in reversed(list(enumerate(own)))}
    lists = {cell: found for cell, row in rows.items() if (found := _as_list(cell, table, row)) is not None}
    texts = [cell for cell in rows if cell and cell not in lists]
    if not reading.exact_labels:
        _refuse_dates(texts, table, rows)
    separator = _separator(texts, table, column, reading) if separator is None else separator
    separator = None if separator == "none" else separator
    if reading.several_labels:
        marks = {cell: Marks.of(lists[cell] if cell in lists else _parts(cell, separator)) for cell in rows}
        return [marks[cell] for cell in own]
    if separator or any(len(found) > 1 for found in lists.values()):
        raise AreSeveral(table.name, separator)
    return [next(iter(lists[cell]), "") if cell in lists else cell for cell in own]


def _parts(cell: str, separator: str | None) -> list[str]:
    return [part.strip() for part in (cell.split(separator) if separator else [cell]) if part.strip()]


def _as_list(cell: str, table: Table, row: int) -> list[str] | None:
    """As JSON or Python write one. Label Studio has {"choices": [...]}."""
    if "\n" in cell:
        raise TailwiseError(f"{table.where(row)}: a label runs over several lines. Is a quote missing?")
    if cell[:1] not in ("[", "{") or len(cell) > 10_000:
        return None
    try:  # NumPy prints an array without commas, and Python would join its strings
        value = ast.literal_eval(
            re.sub(r"(?<=['\d]) +(?=['\d])", ",", cell) if "," not in cell and '"' not in cell else cell
        )
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    value = value.get("choices", value) if isinstance(value, dict) else value
    if not isinstance(value, list | set | tuple) or any(isinstance(item, list | dict) for item in value):
        raise TailwiseError(f"{table.where(row)}: labels must be names or a list of them, not {cell[:80]}.")
    return [str(item).strip() for item in value if str(item).strip()]


def _separator(texts: Collection[str], table: Table, column: int, reading: Reading) -> str | None:
    """Labels combine: take one from a cell of several, and what is left is mostly another cell."""
    is_meant = reading.several_labels or words.words(table.heading(column))[-1:] in (("labels",), ("tags",))
    for separator in _PLAIN + _IN_NAMES:
        sets = {frozenset(_parts(cell.casefold(), separator)): cell for cell in texts}
        joined = [parts for parts in sets if len(parts) > 1]
        reduced = [parts for parts in joined if any(parts - {part} in sets for part in parts)]
        is_whole = any(all(frozenset([part]) in sets for part in parts) for parts in joined)
        is_likely = 2 * len(reduced) >= len(joined) and (len(reduced) > 1 or is_whole)
        if separator in _PLAIN:
            is_likely, is_sure = bool(joined), is_meant or bool(reduced)
        else:
            is_sure = is_meant and separator in ", "
        if is_likely and is_sure:
            return separator
        if is_likely:
            shown = "space" if separator == " " else f'"{separator}"'
            raise TailwiseError(
                f"{table.name} has labels such as {sets[(reduced or joined)[0]]!r}, which may be one name or several. "
                f"For several, pass --label-separator {shown}. For one, pass --label-separator none."
            )
    return None


def _refuse_dates(texts: Collection[str], table: Table, rows: dict[str, int]) -> None:
    """A spreadsheet turns 1-2 into 02-Jan."""
    if 0 < len(dates := [cell for cell in texts if _DATE.fullmatch(cell)]) < len(texts):
        raise TailwiseError(
            f"{table.where(rows[dates[0]])}: a spreadsheet seems to have made a date of the label {dates[0]!r}. "
            f"{_ADVICE} If such labels are meant, pass --exact-labels."
        )


def refuse_rounded(table: Table, column: int) -> None:
    """A spreadsheet saves a long number as 9.00108E+14, which is then the same for many."""
    for cell in filter(_ROUNDED.fullmatch, table.values(column)):
        raise TailwiseError(
            f"{table.where(table.columns[column].index(cell))}: a spreadsheet has rounded the numbers in "
            f"{table.title(column)}, as in {cell}. {_ADVICE}"
        )


def are_measures(values: Sequence[str]) -> bool:
    """Whether they are numbers with fractions, and so no classes."""
    return all(re.fullmatch(r"-?\d+(?:[.,]\d+)?", one) for one in values) and any(
        re.search(r"[.,]0*[1-9]", one) for one in values
    )
