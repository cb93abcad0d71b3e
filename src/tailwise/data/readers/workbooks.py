"""The rows of a workbook's visible sheets, as text."""

import io
import re
import zipfile
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

from tailwise.common.errors import TailwiseError
from tailwise.common.progress import log
from tailwise.data.readers.table import as_text

if TYPE_CHECKING:
    from python_calamine import CalamineWorkbook

Rows = list[list[str]]
_FRACTION = re.compile(r"-?\d+\.\d{1,2}")


def read(content: bytes, path: Path) -> dict[str, Rows]:
    from python_calamine import CalamineError, CalamineWorkbook, MergedCellsNotSupported, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        try:
            sheets = {name: _rows(book, name, merges=True) for name in names}
        except MergedCellsNotSupported:  # OpenDocument
            if re.search(rb'number-rows-spanned="(?!1")', zipfile.ZipFile(io.BytesIO(content)).read("content.xml")):
                raise TailwiseError(f"{path} has cells that are merged over rows. Save it as .xlsx.") from None
            sheets = {name: _rows(book, name, merges=False) for name in names}
    except CalamineError as error:
        raise TailwiseError(f"Cannot read the workbook {path}: {error}.") from error
    if hidden := [name for name in book.sheet_names if name not in names]:
        log.info(f"Ignoring the hidden sheets of {path}: {', '.join(hidden)}.")
    for name, rows in sheets.items():
        if path.suffix.lower() in (".xlsx", ".xlsm") and any(_FRACTION.fullmatch(cell) for row in rows for cell in row):
            _as_shown(content, name, rows)
    return sheets


def _rows(book: "CalamineWorkbook", name: str, merges: bool) -> Rows:
    """A cell that is merged downwards is stored once, but belongs to each of its rows that is not empty."""
    sheet = book.get_sheet_by_name(name, load_merged_cells=merges)
    rows = [list(map(as_text, cells)) for cells in sheet.to_python(skip_empty_area=False)]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if merges else ():
        for row in rows[top + 1 : bottom + 1]:
            if left < len(row) and any(row):
                row[left] = rows[top][left]
    return rows


def _as_shown(content: bytes, name: str, rows: Rows) -> None:
    """Where a column shows one number in two ways, as 1.1 and 1.10, its cells get the text that they show."""
    from openpyxl import load_workbook

    shown = defaultdict[tuple[int, str], dict[int, str]](dict)
    sheet = load_workbook(io.BytesIO(content), read_only=True, data_only=True)[name]
    sheet.reset_dimensions()
    for number, (cells, texts) in enumerate(zip(sheet.iter_rows(min_row=1, min_col=1), rows, strict=False)):
        for column, (cell, text) in enumerate(zip(cells, texts, strict=False)):
            if isinstance(cell.value, float) and _FRACTION.fullmatch(text):
                places = re.fullmatch(r"[#,]*0\.(0+)", cell.number_format or "")
                shown[column, text][number] = text.ljust(text.index(".") + 1 + len(places[1] if places else ""), "0")
    for (column, _), own in shown.items():
        for number, text in own.items() if len(set(own.values())) > 1 else ():
            rows[number][column] = text
