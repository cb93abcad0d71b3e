"""A table of text cells, whatever file it came from."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from tailwise.common.errors import TailwiseError
from tailwise.data import names
from tailwise.data.readers import words

TITLE_ROWS = 30
_SHOWN = 20  # columns in a message
Line = tuple[int, list[str]]  # a row's number and its cells


@dataclass(frozen=True)
class Table:
    name: str
    header: list[str] | None
    columns: list[list[str]]
    numbers: list[int]  # of the rows, as the user would count them
    unit: str = "line"

    @classmethod
    def of_columns(cls, name: str, columns: Mapping[Any, Iterable[Any]], unit: str = "row") -> Self:
        cells = [list(map(as_text, values)) for values in columns.values()]
        header = None if list(columns) == list(range(len(columns))) else list(map(as_text, columns))
        return cls(name, header, cells, list(range(1, 1 + max(map(len, cells), default=0))), unit)

    @classmethod
    def of_lines(
        cls, name: str, lines: list[Line], flagged: Sequence[str], is_file: Callable[[str], bool], unit: str = "line"
    ) -> Self:
        """Find the header, if there is one, below any title. `flagged` are the columns that the user has named."""
        lines = [(number, cells) for number, cells in lines if any(cells)]
        start, header = _header([cells for _, cells in lines[:TITLE_ROWS]], flagged, is_file)
        body = [(number, cells) for number, cells in lines[start:] if cells != header and not _is_comment(cells)]
        if body and _is_total(body[-1][1], is_file):
            del body[-1]
        if header and body and all(re.fullmatch(r"[(\[].{0,12}[)\]]|", cell) for cell in body[0][1]):  # units
            del body[0]
        width = len(header) if header else len(body[0][1]) if body else 0
        if header is None and width == 1:  # the first image may lack its label
            width = max(_used(cells) for _, cells in body)
        for number, cells in body:
            if _used(cells) > width:
                raise TailwiseError(f"{name}, {unit} {number}: there are more cells than columns. Is a quote missing?")
        columns = [[cells[column] if column < len(cells) else "" for _, cells in body] for column in range(width)]
        return cls(name, header, columns, [number for number, _ in body], unit)

    def __len__(self) -> int:
        return len(self.numbers)

    def select(self, rows: Sequence[int]) -> Self:
        if len(rows) == len(self):
            return self
        columns = [[cells[row] for row in rows] for cells in self.columns]
        return replace(self, columns=columns, numbers=[self.numbers[row] for row in rows])

    def where(self, row: int) -> str:
        return f"{self.name}, {self.unit} {self.numbers[row]}"

    def heading(self, column: int) -> str:
        return self.header[column] if self.header else ""

    def title(self, column: int) -> str:
        return repr(self.heading(column)) if self.heading(column) else f"column {column + 1}"

    def values(self, column: int) -> list[str]:
        """The distinct ones that are not empty, in their order."""
        return list(filter(None, dict.fromkeys(self.columns[column])))

    def filled(self, without: Iterable[int] = ()) -> list[int]:
        taken = set(without)
        return [column for column, cells in enumerate(self.columns) if column not in taken and any(cells)]

    def column(self, wanted: str) -> int | None:
        """By its position, counted from 1, or its name."""
        if wanted.isdecimal() and 1 <= int(wanted) <= len(self.columns):
            return int(wanted) - 1
        for key in (str.strip, words.plain):
            found = [column for column, heading in enumerate(self.header or ()) if key(heading) == key(wanted)]
            if len(found) > 1:
                raise self.refusal(f"has two columns named {wanted!r}", "Name the one that you mean by its number.")
            if found:
                return found[0]
        return None

    def flagged(self, flag: str, wanted: str, kind: type[TailwiseError] = TailwiseError) -> int:
        if (column := self.column(wanted)) is None:
            raise kind(str(self.refusal(f"has no column {wanted!r}", f"Pass {flag} with a column's name or number.")))
        return column

    def flags(self, flag: str, columns: Iterable[int]) -> str:
        """Alternatives that can be pasted into any shell."""

        def argument(column: int) -> str:
            name = self.heading(column)
            is_safe = name.isascii() and name.isidentifier() and self.header and self.header.count(name) == 1
            return name if is_safe and name.lower() != "none" else str(column + 1)

        return " or ".join(f"{flag} {argument(column)}" for column in list(columns)[:_SHOWN])

    def refusal(self, problem: str, advice: str) -> TailwiseError:
        def sample(column: int) -> str:
            values = ", ".join(value if len(value) <= 30 else f"…{value[-29:]}" for value in self.values(column)[:3])
            return f"{column + 1} {self.heading(column)}".strip() + f" ({values})"

        shown = "; ".join(map(sample, range(len(self.columns))[:_SHOWN])) + "; …" * (len(self.columns) > _SHOWN)
        return TailwiseError(f"{self.name} {problem}. Its columns are: {shown or 'none'}. {advice}")


def as_text(value: Any) -> str:
    """A typed cell as a CSV file would have it. Every library's way of saying "missing" is an empty cell."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict) and isinstance(value.get("path"), str):  # Hugging Face's images
        return value["path"]
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)
    if value is None or type(value).__name__ in ("NAType", "NaTType") or (isinstance(value, float) and value != value):
        return ""
    return (names.clean(value) if isinstance(value, float) else str(value)).rstrip("\0").strip()


def usual_headings(cells: Sequence[str], flagged: Sequence[str] = ()) -> int:
    """How many of the two main columns, of paths and of labels, this row would name as a header."""
    headings = {words.plain(cell) for cell in cells if len(cell) < 100}
    given = {words.plain(name) for name in flagged if not name.isdecimal()}
    return min(2, sum(not headings.isdisjoint(usual) for usual in (words.PATHS, words.LABELS)) + len(headings & given))


def _used(cells: list[str]) -> int:
    return max((column + 1 for column, cell in enumerate(cells) if cell), default=0)


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("# ") or (cells[0].startswith("#") and _used(cells) == 1)


def _is_total(cells: list[str], is_file: Callable[[str], bool]) -> bool:
    first = next(filter(None, cells))
    is_named = words.plain(first) in ("total", "totals", "grandtotal", "sum")
    return (
        is_named
        and not any(map(words.names_image, cells))
        and not is_file(first)
        and all(re.fullmatch(r"[\d.,\s+-]*", cell) for cell in cells if cell != first)
    )


def _header(
    rows: list[list[str]], flagged: Sequence[str], is_file: Callable[[str], bool]
) -> tuple[int, list[str] | None]:
    """Where the body starts, and the header."""

    def filled(row: int) -> int:
        return sum(map(bool, rows[row]))

    least = min(2, max(map(filled, range(len(rows))), default=0))  # a title fills one cell
    wide = [row for row in range(len(rows)) if filled(row) >= least]
    first = next((row for row in wide if not _is_comment(rows[row]) and any(map(words.names_image, rows[row]))), None)
    above = [row for row in wide if first is None or row < first]
    best = max(above, key=lambda row: (usual_headings(rows[row], flagged), filled(row) * bool(first)), default=None)
    if best is not None and not usual_headings(rows[best], flagged):
        if first is None and any(map(is_file, filter(None, rows[best]))):  # ids, with no header above them
            return best, None
        if first is not None and (_is_comment(rows[best]) or len(rows[best]) < _used(rows[first])):
            best = None
    if best is None:
        return next((row for row, cells in enumerate(rows) if any(map(words.names_image, cells))), 0), None
    return best + 1, rows[best]
