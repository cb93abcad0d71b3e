"""Rows as CSV that is safe to open in a spreadsheet, or to show in a terminal."""

import csv
import io
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tailwise.common import files
from tailwise.common.errors import TailwiseError
from tailwise.common.escaping import for_spreadsheet, for_terminal
from tailwise.common.progress import log

if TYPE_CHECKING:
    from tailwise.serving.answering import Prediction

Row = Sequence[str | float | None]


def check(out: Path | None, inputs: Sequence[Path], *, overwrite: bool) -> None:
    """Refuse, before the work starts, a file that must not or cannot be written."""
    if out is None:
        return
    if out.is_file() and any(path.exists() and path.samefile(out) for path in inputs):
        raise TailwiseError(f"{out} is one of the inputs. Choose another file.")
    if out.is_file() and out.suffix.lower() != ".csv":
        raise TailwiseError(f"{out} exists and is not a CSV file, so it is not replaced.")
    files.check_free(out, overwrite=overwrite)
    files.check_writable(next(above for above in out.absolute().parents if above.exists()))


def write(rows: Iterable[Row], out: Path | None) -> None:
    if out is None:  # which may reach a terminal, through a pipe too
        for row in rows:
            print(for_terminal(_line(row), keep="" if sys.stdout.isatty() else "\t\r\n"))
        return
    with files.atomic(out) as file:
        for row in rows:
            file.write(f"{_line(row)}\n".encode())
    log.info(f"Written to {out}.")


def _line(row: Row) -> str:
    """`csv` quotes a carriage return only if its own lines end in one, so that ending is cut off afterwards."""
    cells = (f"{cell:.6f}" if isinstance(cell, float | int) else for_spreadsheet(cell) for cell in row)
    csv.writer(line := io.StringIO()).writerow(cells)
    return line.getvalue().removesuffix("\r\n")


def of_predictions(predictions: Iterable["Prediction"], top_k: int, classes: Sequence[str] = ()) -> Iterator[Row]:
    """A header, and one row per image. It is an error if none can be read. `classes` each get a column."""
    header = ["path", "label", "confidence", "error"]
    header += [f"{column}_{rank}" for rank in range(2, top_k + 1) for column in ("label", "confidence")]
    count = failed = unknown = 0
    for count, prediction in enumerate(predictions, 1):
        if count == 1:
            yield header + [f"probability_{name}" for name in classes]
        others = [cell for pair in prediction.top[1:top_k] for cell in pair] or [""] * (2 * top_k - 2)
        shares = dict(prediction.top)
        yield [
            prediction.path,
            prediction.label,
            prediction.confidence,
            prediction.error,
            *others,
            *(shares.get(name, "") for name in classes),
        ]
        failed, unknown = failed + (prediction.error is not None), unknown + prediction.unknown
    if failed == count:
        raise TailwiseError(f"No image could be read. The last was {prediction.path}: {prediction.error}.")
    if failed:
        log.warning(f"{failed:,} of {count:,} images could not be read; the column 'error' says why.")
    if unknown:
        log.info(f"{unknown:,} of {count:,} images are unknown: unlike all that was learnt, or too doubtful.")
