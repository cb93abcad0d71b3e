"""Rows as CSV or as a workbook that is safe to open in a spreadsheet, or to show in a terminal."""

import csv
import io
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from tailwise.common import files
from tailwise.common.errors import TailwiseError
from tailwise.common.escaping import for_spreadsheet, for_terminal, for_workbook
from tailwise.common.progress import log
from tailwise.data.images import crops

if TYPE_CHECKING:
    from tailwise.serving.answering import Prediction

Row = Sequence[str | float | None]
_WRITTEN = {".csv": ",", ".tsv": "\t", ".xlsx": ""}
_OTHERS = (".xls", ".xlsm", ".xlsb", ".ods", ".json", ".jsonl", ".ndjson", ".parquet", ".html", ".pdf", ".gz", ".zip")
_SHEET_ROWS = 2**20 - 1


def check(out: Path | None, inputs: Sequence[Path], *, overwrite: bool) -> None:
    """Refuse, before the work starts, a file that must not or cannot be written."""
    if out is None:
        return
    suffix = out.suffix.lower()
    if out.is_file() and any(path.exists() and path.samefile(out) for path in inputs):
        raise TailwiseError(f"{out} is one of the inputs. Choose another file.")
    if out.is_file() and suffix not in _WRITTEN:
        raise TailwiseError(f"{out} exists and is not a CSV file or a workbook, so it is not replaced.")
    if suffix in _OTHERS:
        raise TailwiseError(f"tailwise cannot write {suffix} files. End the name in one of {', '.join(_WRITTEN)}.")
    if suffix == ".xlsx" and not find_spec("openpyxl"):
        raise TailwiseError("Writing a workbook needs a package: run `pip install openpyxl`, or write a .csv file.")
    files.check_free(out, overwrite=overwrite)


def write(rows: Iterable[Row], out: Path | None) -> None:
    """The first of `rows` is the header."""
    if out is None:  # which may reach a terminal, through a pipe too
        for row in rows:
            print(for_terminal(_line(row), keep="" if sys.stdout.isatty() else "\t\r\n"))
        return
    with files.atomic(out, rescue=True) as file:
        if out.suffix.lower() == ".xlsx":
            _workbook(iter(rows), file)
        else:
            file.writelines(f"{_line(row, _WRITTEN.get(out.suffix.lower(), ','))}\n".encode() for row in rows)
    log.info(f"Written to {out}.")


def _workbook(rows: Iterator[Row], file: IO[bytes]) -> None:
    """Rows that one sheet has no room for go on in the next."""
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    book, header = Workbook(write_only=True), next(rows)

    def as_cell(value: str | float | None) -> Any:
        if not isinstance(value, str) or not value:
            return value if value != "" else None
        cell = WriteOnlyCell(sheet, for_workbook(value))
        cell.data_type = "s"  # and so no formula
        return cell

    with ExitStack() as stack:  # a sheet that an error leaves open would complain at exit
        for number, row in enumerate(chain([next(rows, [])], rows)):
            if number % _SHEET_ROWS == 0:
                sheet = stack.enter_context(closing(book.create_sheet()))
                sheet.append(list(map(as_cell, header)))
            sheet.append(list(map(as_cell, row)))
    book.save(file)


def _line(row: Row, separator: str = ",") -> str:
    """`csv` quotes a carriage return only if its own lines end in one, so that ending is cut off afterwards."""
    cells = (f"{cell:.6f}" if isinstance(cell, float | int) else for_spreadsheet(cell) for cell in row)
    csv.writer(line := io.StringIO(), delimiter=separator).writerow(cells)
    return line.getvalue().removesuffix("\r\n")


def of_predictions(predictions: Iterable["Prediction"], top_k: int, classes: Sequence[str] = ()) -> Iterator[Row]:
    """A header, and one row per image. It is an error if none can be read. `classes` each get a column."""
    header = ["path", "label", "confidence", "error"]
    header += [f"{column}_{rank}" for rank in range(2, top_k + 1) for column in ("label", "confidence")]
    count = failed = unknown = 0
    has_boxes = False
    for count, prediction in enumerate(predictions, 1):
        if count == 1:
            has_boxes = prediction.box is not None
            yield header + [f"probability_{name}" for name in classes] + ["left", "top", "right", "bottom"] * has_boxes
        others = [cell for pair in prediction.top[1:top_k] for cell in pair] or [""] * (2 * top_k - 2)
        shares = dict(prediction.top)
        yield [
            prediction.path if has_boxes else crops.named(prediction.path or "", prediction.box),
            prediction.label,
            prediction.confidence,
            prediction.error,
            *others,
            *(shares.get(name, "") for name in classes),
            *(prediction.box or crops.WHOLE_IMAGE if has_boxes else ()),
        ]
        failed, unknown = failed + (prediction.error is not None), unknown + prediction.unknown
    if failed == count:
        raise TailwiseError(f"No image could be read. The last was {prediction.path}: {prediction.error}.")
    if failed:
        log.warning(f"{failed:,} of {count:,} images could not be read; the column 'error' says why.")
    if unknown:
        log.info(f"{unknown:,} of {count:,} images are unknown: unlike all that was learnt, or too doubtful.")
