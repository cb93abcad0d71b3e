"""Predictions as CSV that is safe to open in a spreadsheet."""

import codecs
import csv
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, TextIO

from tailwise.errors import TailwiseError
from tailwise.escaping import for_spreadsheet, for_terminal
from tailwise.progress import log

if TYPE_CHECKING:
    from tailwise.api import Prediction


class _Lines:
    """Ends rows with a line feed. Told to do that itself, `csv` would leave a carriage return in a cell unquoted."""

    def __init__(self, file: TextIO | codecs.StreamWriter) -> None:
        self._file = file

    def write(self, row: str) -> None:
        row = row.removesuffix("\r\n")
        if self._file is sys.stdout:  # which may reach a terminal, through a pipe too
            row = for_terminal(row, keep="" if sys.stdout.isatty() else "\t\r\n")
        self._file.write(row + "\n")


def write(predictions: Iterable["Prediction"], file: TextIO | codecs.StreamWriter, top_k: int) -> None:
    """Write one row per image. It is an error if none of them can be read."""
    writer = csv.writer(_Lines(file))
    header = ["path", "label", "confidence", "error"]
    header += [f"{column}_{rank}" for rank in range(2, top_k + 1) for column in ("label", "confidence")]
    count = failed = 0
    for count, prediction in enumerate(predictions, 1):
        if count == 1:
            writer.writerow(header)
        top = [cell for label, confidence in prediction.top for cell in (for_spreadsheet(label), f"{confidence:.6f}")]
        top = [for_spreadsheet(prediction.label), *top[1:]] if top else [""] * (2 * top_k)
        writer.writerow([for_spreadsheet(prediction.path), *top[:2], for_spreadsheet(prediction.error), *top[2:]])
        failed += prediction.error is not None
    if failed == count:
        raise TailwiseError(f"No image could be read. The last was {prediction.path}: {prediction.error}.")
    if failed:
        log.warning(f"{failed:,} of {count:,} images could not be read; the column 'error' says why.")
